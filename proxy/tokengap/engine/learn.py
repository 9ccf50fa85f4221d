"""From an engine's requests to all that can be said of it, or to the reason why nothing can."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean, median
from typing import NamedTuple

from msgspec.structs import replace

from tokengap.engine.capacity import Workload
from tokengap.engine.compare import difference, plain_profile
from tokengap.engine.fit import fit
from tokengap.engine.limits import prompt_limit, scheduler_of
from tokengap.engine.replay import Scheduler
from tokengap.engine.samples import Sample, Surroundings
from tokengap.engine.work import Work, gaps_between, quantile
from tokengap.model.budgets import Budgets
from tokengap.model.engine import Admission, Costs, Engine, Mix, Obstacle, Point, Profile
from tokengap.model.units import ms

MIN_SAMPLES = 30
MAX_SAMPLES = 1500
MAX_ERROR = 0.15
BETTER_THAN_CONSTANT = 0.6  # the fit's error, as a share of that of one pace for all streams
MIN_LOAD = 0.04  # of the pace
MAX_UNEXPLAINED = 0.4
# A prompt costs the other streams what it costs itself. The fit may differ from that by these factors:
MOST_PREFILL, LEAST_PREFILL = 1.3, 0.7
WHOLE_WAIT = 1.2  # and it cannot cost them much more than it waited in all
CHANGE = 0.15  # in speed, after which the earlier samples are another engine's
MARGIN = 1.15  # of a capacity, beyond what the halves of the samples show
MAX_RANGE = 4.0
STRETCHES = 6
POINTS = 12


class Learned(NamedTuple):
    engine: Engine  # without its names and its load
    seconds_each: float = 0.0  # of the engine's time, for one more request
    earlier: Profile | None = None  # if its speed has changed


class Fitted(NamedTuple):
    samples: list[Sample]
    profile: Profile | None
    obstacle: Obstacle | None
    scheduler: Scheduler | None = None


def learn(works: Sequence[Work], whole: Sequence[Work], budgets: Budgets) -> Learned:
    """`whole` are those of `works` that have ended, and of whose neighbours none is missing."""
    around, earlier = Surroundings(works), None
    whole = sorted(whole, key=lambda each: each.began)
    fitted = fit_engine(whole, around)
    if (changed_at := _likeliest_change(fitted.samples)) is not None:
        later = [each for each in whole if each.began >= changed_at]
        before, after = (
            fit_engine([w for w in whole if w.last < changed_at], around),
            fit_engine(later, around),
        )
        found = difference(*([side.profile] if side.profile else [] for side in (before, after)))
        if found.verdict in ("slower", "faster") and abs(math.log1p(found.change or 0)) > CHANGE:
            whole, fitted, earlier = later, after, before.profile
    engine = Engine(model="", samples=len(fitted.samples), obstacle=fitted.obstacle, profile=fitted.profile)
    if not (fitted.scheduler and fitted.profile):
        return Learned(engine, earlier=earlier)
    workload, costs = Workload(whole, budgets), fitted.scheduler.costs
    capacity = workload.capacity(fitted.scheduler)
    others = [
        Workload(whole, budgets, half).capacity(fitted.scheduler._replace(costs=own), rough=True)
        for half, own in enumerate(fitted.profile.fits[1:])
    ]
    low, high = min(capacity, *others) / MARGIN, max(capacity, *others) * MARGIN
    if high > MAX_RANGE * low > 0:
        profile = replace(fitted.profile, fits=[])
        return Learned(replace(engine, obstacle=Obstacle.POOR_FIT, profile=profile), earlier=earlier)
    engine.capacity_per_second, engine.capacity_range = rounded(capacity), (rounded(low), rounded(high))
    _describe_costs(engine, fitted.samples, fitted.scheduler)
    _describe_limit(engine, workload, fitted.scheduler, capacity, fitted.profile.rate)
    engine.observed = _observed(whole)
    return Learned(engine, workload.seconds_each(costs), earlier)


def fit_engine(whole: Sequence[Work], around: Surroundings) -> Fitted:
    """`whole` is in order of time."""
    usable = [each for each in whole if each.steps and not each.obstacle]
    samples = [around.sample(each) for each in usable[:: 1 + len(usable) // MAX_SAMPLES]]
    profile = plain_profile(whole)
    for obstacle, streams in Counter(each.obstacle for each in whole if each.obstacle).most_common(1):
        if streams > len(usable):
            return Fitted([], profile, obstacle)
    if len(samples) < MIN_SAMPLES or not profile:
        return Fitted(samples, profile, Obstacle.FEW)
    costs = fit(samples)
    if doubt := _doubt(samples, around, costs):
        return Fitted(samples, replace(profile, steady=doubt is Obstacle.STEADY), doubt)
    if not (scheduler := scheduler_of(samples, around, costs)):
        return Fitted(samples, profile, Obstacle.POOR_FIT)
    # Streams that ran together err together, so the halves take turns in a few long stretches.
    halves = (
        [s for at, s in enumerate(samples) if STRETCHES * at // len(samples) % 2 == odd] for odd in (0, 1)
    )
    fits = [costs, *(each if any(each[1:]) else costs for each in map(fit, halves))]
    return Fitted(samples, replace(profile, fits=fits, mix=_mean_mix(samples)), None, scheduler)


def _mean_mix(samples: Sequence[Sample]) -> Mix:
    weights = [each.work.steps for each in samples]
    return Mix(*(fmean(values, weights) for values in zip(*(each.mix for each in samples), strict=True)))


def _doubt(samples: Sequence[Sample], around: Surroundings, costs: Costs) -> Obstacle | None:
    """Say why these costs cannot be those of one engine whose whole traffic was seen."""
    usual, error = median(each.pace for each in samples), median(each.error(costs) for each in samples)
    pace = costs.pace(_mean_mix(samples))
    if error >= BETTER_THAN_CONSTANT * median(abs(usual / each.pace - 1) for each in samples):
        return Obstacle.STEADY
    if pace - costs.step <= MIN_LOAD * pace:
        return Obstacle.STEADY
    own_cost = _cost_to_itself(samples, around, costs)
    at_most = quantile((each.work.wait / max(1, each.work.prompt) for each in _longer_half(samples)), 0.05)
    if costs.prefill > min(at_most * WHOLE_WAIT, MOST_PREFILL * (own_cost or math.inf)):
        return Obstacle.UNSEEN_TRAFFIC
    if costs.prefill < LEAST_PREFILL * own_cost:
        return Obstacle.SEVERAL_ENGINES
    real = fmean([each.work.pace for each in samples], [each.work.steps for each in samples])
    return Obstacle.POOR_FIT if error > MAX_ERROR or abs(1 - pace / real) > MAX_UNEXPLAINED else None


def _longer_half(samples: Sequence[Sample]) -> list[Sample]:
    return sorted(samples, key=lambda each: each.work.prompt)[len(samples) // 2 :]


def _cost_to_itself(samples: Sequence[Sample], around: Surroundings, costs: Costs) -> float:
    """Return how much longer a prompt waits for each further token, or zero if that cannot be seen.

    It looks only at those that shared their wait with no other, and at the quicker of them.
    """
    works = (each.work for each in samples)
    alone = [w for w in works if around.prompt_tokens(w.received, w.began + costs.step / 2) < 1.1 * w.prompt]
    alone.sort(key=lambda each: each.prompt)
    if (some := len(alone) // 4) < 4:
        return 0.0
    short, long = alone[:some], alone[-some:]
    size, wait = median(each.prompt for each in short), quantile((each.wait for each in short), 0.25)
    slopes = [
        (each.wait - wait) / (each.prompt - size)
        for each in long
        if each.wait - wait > costs.step and each.prompt > 1.5 * size
    ]
    return quantile(slopes, 0.25) if 2 * len(slopes) > some else 0.0


def _likeliest_change(samples: Sequence[Sample]) -> float | None:
    """Return the time that best parts the streams that beat the fit from those that did not."""
    if (total := len(samples)) < 2 * MIN_SAMPLES:
        return None
    costs = fit(samples)
    sums = list(accumulate((math.log(each.pace / costs.pace(each.mix)) for each in samples), initial=0.0))

    def step_at(index: int) -> float:
        return abs(sums[index] / index - (sums[-1] - sums[index]) / (total - index))

    best = max(
        range(MIN_SAMPLES, total - MIN_SAMPLES + 1), key=lambda at: step_at(at) ** 2 * at * (total - at)
    )
    return samples[best].work.began if step_at(best) > CHANGE / 4 else None


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _describe_costs(engine: Engine, samples: Sequence[Sample], scheduler: Scheduler) -> None:
    """The cost of a stream is hard to tell from that of its context, so they are given as one."""
    costs, mix = scheduler.costs, _mean_mix(samples)
    context = costs.stream * mix.streams + costs.context * mix.context
    engine.step_ms = ms(costs.step)
    engine.context_ms_per_1k_tokens = rounded(1e6 * context / mix.context)
    engine.prefill_ms_per_1k_tokens = rounded(1e6 * costs.prefill)
    engine.error = round(median(each.error(costs) for each in samples), 4)
    pace = fmean([each.work.pace for each in samples], [each.work.steps for each in samples])
    parts = {"step": costs.step, "context": context, "prefill": costs.prefill * mix.prompt}
    parts["unexplained"] = max(0.0, pace - costs.pace(mix))
    engine.pace_parts_ms = {name: ms(seconds) for name, seconds in parts.items()}
    if limit := prompt_limit(samples, costs):
        engine.prefill_tokens_per_step = round(float(f"{limit:.2g}"))
    if scheduler.streams < math.inf:
        engine.admission = Admission(streams=round(scheduler.streams))
    elif scheduler.context < math.inf:
        engine.admission = Admission(context_tokens=round(float(f"{scheduler.context:.2g}")))


def _describe_limit(
    engine: Engine, workload: Workload, scheduler: Scheduler, capacity: float, today: float
) -> None:
    engine.objective, engine.limited_by = (
        workload.budgets.good_objective,
        workload.bottleneck(scheduler, capacity, today),
    )
    if engine.limited_by == "stalled" and (smaller := workload.smaller_steps(scheduler, capacity)):
        gap, raised = rounded(smaller.longest_gap_ms), rounded(smaller.capacity_per_second)
        engine.smaller_steps = replace(smaller, longest_gap_ms=gap, capacity_per_second=raised)
    full = 1 / workload.seconds_each(scheduler.costs)
    highest = min(1.1 * full, max(2.7 * today, 1.6 * capacity))
    for rate in (rounded(highest * number / POINTS) for number in range(1, POINTS + 1)):
        replayed = workload.at(rate, scheduler)
        engine.predicted.append(Point(rate, round(replayed.goodput, 3), ms(replayed.tpot)))


def _observed(whole: Sequence[Work]) -> list[Point]:
    """Return how callers fared in some stretches of time, each with its rate."""
    works, points = sorted(whole, key=lambda each: each.received), []
    size = max(MIN_SAMPLES, len(works) // (2 * POINTS))
    for start in range(0, len(works) - size + 1, size):
        own = works[start : start + size]
        if sum(gaps := gaps_between(own)) and (paces := [each.pace for each in own if each.steps]):
            goodput = round(fmean(each.good for each in own), 3)
            points.append(Point(rounded(len(gaps) / sum(gaps)), goodput, ms(median(paces))))
    return points
