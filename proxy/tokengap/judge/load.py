"""Which harm an engine's load explains, and which engines are nearly full."""

import math
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from tokengap.judge.conclusions import Conclusion, Topic, about_harm
from tokengap.model.engine import Engine
from tokengap.model.judgement import Harm
from tokengap.model.terms import Cause, Reason, Result, TtftPart
from tokengap.model.traffic import Models

NEARLY_FULL = 0.8  # of the capacity
UNEXPLAINED_SHARE = 0.1  # if more of the time per token is unexplained, load is not the only cause
_IN_THE_SERVER = (None, TtftPart.SERVER, TtftPart.QUEUE, TtftPart.PREFILL)


def fullness(engine: Engine) -> float:
    """Return today's rate as a share of the capacity, or zero if there is none."""
    return (engine.requests_per_second or 0) / (engine.capacity_per_second or math.inf)


def _peak_fullness(engine: Engine) -> float:
    return engine.peaks[0].per_second / (engine.capacity_per_second or math.inf)


def is_wait(harm: Harm) -> bool:
    return (harm.result is Result.SLOW_START and harm.part in _IN_THE_SERVER) or harm.when == "start"


def _explains(engine: Engine, harm: Harm) -> bool:
    parts = engine.pace_parts_ms or {}
    if not (engine.capacity_per_second and engine.peaks):
        return False
    # A dead engine also makes requests wait, so this needs a measured limit on admission.
    if harm.when == "start":
        return engine.limited_by == "admission" and fullness(engine) >= 1 and harm.result is not Result.FAILED
    if harm.result not in engine.results_of_peaks:
        return False
    if harm.cause is Cause.MODEL and harm.reason is Reason.PREFILL:
        return True
    by_steps = harm.result is Result.SLOW or (harm.cause is Cause.MODEL and not harm.reason) or is_wait(harm)
    return by_steps and parts["unexplained"] < UNEXPLAINED_SHARE * sum(parts.values())


def with_peaks_of(engine: Engine, since: str, until: str) -> Engine:
    """Return the engine with only its peaks in that time. Those peaks may explain any result."""
    peaks = [each for each in engine.peaks if each.since < until and each.until > since]
    return replace(engine, peaks=peaks, results_of_peaks=list(Result))


def overloaded_behind(found: Conclusion, engines: Sequence[Engine]) -> Engine | None:
    """Return the engine whose load explains a bad conclusion: the one that was furthest over its capacity."""
    if not (found.level == "bad" and found.topic in (Topic.HARM, Topic.PERCENTILE) and found.harm):
        return None
    own = [each for each in engines if any(map(each.serves, found.models)) and _explains(each, found.harm)]
    if not all(any(each.serves(model) for each in own) for model in found.models):
        return None  # one model's load says nothing about another model
    worst = max(own, key=_peak_fullness, default=None)
    # A percentile's budget can be missed well within the capacity, which is about goodput.
    return None if worst and found.topic is Topic.PERCENTILE and _peak_fullness(worst) < 1 else worst


def split_by_overload(found: Conclusion, models: Models, engines: Sequence[Engine]) -> list[Conclusion]:
    """Models with the same harm share a conclusion, unless load explains it for only some of them."""
    if not (found.topic is Topic.HARM and found.harm and found.models[1:]):
        return [found]
    groups = defaultdict[int, list[str]](list)
    for name in found.models:
        groups[id(overloaded_behind(replace(found, models=[name]), engines))].append(name)
    if len(groups) == 1:
        return [found]
    return [about_harm(found.harm.kind, models, names, bad=True) for names in groups.values()]
