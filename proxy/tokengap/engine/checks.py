"""Fit an engine, and check that the costs can be those of one engine whose whole traffic was seen."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from tokengap.engine.compare import plain_profile
from tokengap.engine.fit import fit
from tokengap.engine.limits import scheduler_of
from tokengap.engine.replay import Scheduler
from tokengap.engine.samples import Sample, Surroundings, mean_mix, mean_pace, median_error
from tokengap.engine.work import Work, quantile
from tokengap.model.engine import Costs, Obstacle, Profile

MIN_SAMPLES = 30
MAX_SAMPLES = 1500
MAX_ERROR = 0.15
BETTER_THAN_CONSTANT = 0.6  # the fit's error must be under this share of the error of one constant pace
MIN_LOAD = 0.04  # load must explain at least this share of the time per token
MAX_UNEXPLAINED = 0.4
# A prompt costs the other streams what it costs itself. The fit may differ from that by these factors:
MOST_PREFILL, LEAST_PREFILL = 1.3, 0.7
WHOLE_WAIT = 1.2  # a prompt cannot cost the other streams more than this many times its own wait
FEW_ALONE = 16  # these checks need this many prompts that waited with no other prompt
STRETCHES = 6


class Fitted(NamedTuple):
    samples: list[Sample]
    profile: Profile | None
    obstacle: Obstacle | None
    costs: Costs | None = None  # set even if the costs cannot be trusted
    scheduler: Scheduler | None = None


def fit_engine(works: Sequence[Work], around: Surroundings) -> Fitted:
    """Fit the engine's costs, or say why that fails. `works` are in order of time."""
    usable = [each for each in works if each.steps and not each.obstacle]
    profile = plain_profile(works)
    for obstacle, streams in Counter(each.obstacle for each in works if each.obstacle).most_common(1):
        if streams > len(usable):
            return Fitted([], profile, obstacle)
    samples = [around.sample(each) for each in usable[:: 1 + len(usable) // MAX_SAMPLES]]
    if len(samples) < MIN_SAMPLES or not profile:
        return Fitted(samples, profile, Obstacle.FEW)
    costs = fit(samples)
    if doubt := _doubt(samples, around, costs):
        return Fitted(samples, replace(profile, steady=doubt is Obstacle.STEADY), doubt, costs)
    if not (scheduler := scheduler_of(samples, around, costs)):
        return Fitted(samples, profile, Obstacle.POOR_FIT, costs)
    # Streams that ran together have similar errors, so each half gets a few long stretches of time.
    halves = (
        [s for at, s in enumerate(samples) if STRETCHES * at // len(samples) % 2 == odd] for odd in (0, 1)
    )
    fits = [costs, *(each if any(each[1:]) else costs for each in map(fit, halves))]
    return Fitted(samples, replace(profile, fits=fits, mix=mean_mix(samples)), None, costs, scheduler)


def _doubt(samples: Sequence[Sample], around: Surroundings, costs: Costs) -> Obstacle | None:
    """Say why these costs cannot be trusted."""
    usual, error = median(each.pace for each in samples), median_error(samples, costs)
    pace = costs.pace(mean_mix(samples))
    if error >= BETTER_THAN_CONSTANT * median(abs(usual / each.pace - 1) for each in samples):
        return Obstacle.STEADY
    if pace - costs.step <= MIN_LOAD * pace:
        return Obstacle.STEADY
    alone = [each for each in samples if around.read_in_wait(each.work, costs) < 1.1 * each.work.prompt]
    own_cost = _cost_to_itself([each.work for each in alone], costs)
    at_most = quantile((each.work.wait / max(1, each.work.prompt) for each in _longer_half(samples)), 0.2)
    if costs.prefill > min(at_most * WHOLE_WAIT, MOST_PREFILL * (own_cost or math.inf)):
        return Obstacle.UNSEEN_TRAFFIC
    if costs.prefill < LEAST_PREFILL * (own_cost or _cost_of_one_size(alone)):
        return Obstacle.SEVERAL_ENGINES
    real = mean_pace(samples)
    return Obstacle.POOR_FIT if error > MAX_ERROR or abs(1 - pace / real) > MAX_UNEXPLAINED else None


def _longer_half(samples: Sequence[Sample]) -> list[Sample]:
    return sorted(samples, key=lambda each: each.work.prompt)[len(samples) // 2 :]


def _cost_to_itself(alone: list[Work], costs: Costs) -> float:
    """Return the seconds that each prompt token adds to a request's own wait, or zero if that is not seen.

    It uses the shorter waits, which include the least queueing.
    """
    if (some := len(alone) // 4) < FEW_ALONE // 4:
        return 0.0
    rising = sorted(alone, key=lambda each: each.prompt)
    short, long = rising[:some], rising[-some:]
    size, wait = median(each.prompt for each in short), quantile((each.wait for each in short), 0.25)
    slopes = [
        (each.wait - wait) / (each.prompt - size)
        for each in long
        if each.wait - wait > costs.step and each.prompt > 1.5 * size
    ]
    return quantile(slopes, 0.25) if 2 * len(slopes) > some else 0.0


def _cost_of_one_size(alone: list[Sample]) -> float:
    """Return the most that a prompt token can cost, if all prompts have a similar length.

    Both the requests' own waits and the streams' longest gaps limit that cost.
    """
    hit = [
        e for e in alone if e.largest_prompt and e.work.longest_gap > 2 * e.work.usual_gap and not e.paused
    ]
    if len(hit) < max(FEW_ALONE, len(alone) / 2):
        return 0.0
    by_waits = quantile(((e.work.wait - 1.25 * e.work.usual_gap) / e.work.prompt for e in hit), 0.25)
    return min(by_waits, median((e.work.longest_gap - e.work.usual_gap) / e.largest_prompt for e in hit))
