"""Work out an engine's costs and capacity from its requests, or the reason why that is not possible."""

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean, median
from typing import NamedTuple

from msgspec.structs import replace

from tokengap.engine.capacity import Workload
from tokengap.engine.checks import MIN_SAMPLES, fit_engine
from tokengap.engine.compare import difference
from tokengap.engine.limits import prompt_limit
from tokengap.engine.replay import Scheduler
from tokengap.engine.samples import Sample, Surroundings, mean_pace, median_error
from tokengap.engine.work import Work, gaps_between
from tokengap.model.budgets import Budgets
from tokengap.model.engine import Admission, Costs, Engine, Mix, Obstacle, Point, Profile
from tokengap.model.units import ms

CHANGE = 0.15  # if the speed changes by this share, the earlier samples are left out
MARGIN = 1.15  # widens the capacity's range, beyond what the halves of the samples show
MAX_RANGE = 4.0
POINTS = 12


class Learned(NamedTuple):
    engine: Engine  # without its names and its load
    seconds_each: float = 0.0  # the engine's time that one more request takes
    earlier: Profile | None = None  # the engine before its speed changed, if it did


def learn(works: Sequence[Work], fair: Sequence[Work], budgets: Budgets, *, rough: bool = False) -> Learned:
    """Learn an engine from `fair`, an unbiased choice of its ended requests.

    `works` must have every request that ran at the same time as a sample in `fair`.
    """
    around, earlier = Surroundings(works), None
    fair = sorted(fair, key=lambda each: each.began)
    fitted = fit_engine(fair, around)
    if (changed_at := _likeliest_change(fitted.samples, fitted.costs)) is not None:
        later = [each for each in fair if each.began >= changed_at]
        before = fit_engine([each for each in fair if each.last < changed_at], around)
        after = fit_engine(later, around)
        found = difference(*([side.profile] if side.profile else [] for side in (before, after)))
        if found.verdict in ("slower", "faster") and abs(math.log1p(found.change or 0)) > CHANGE:
            fair, fitted, earlier = later, after, before.profile
    engine = Engine(model="", samples=len(fitted.samples), obstacle=fitted.obstacle, profile=fitted.profile)
    if not (fitted.scheduler and fitted.profile):
        return Learned(engine, earlier=earlier)
    workload, costs = Workload(fair, budgets), fitted.scheduler.costs
    capacity = workload.capacity(fitted.scheduler, rough=rough)
    others = [
        Workload(fair, budgets, half).capacity(fitted.scheduler._replace(costs=own), rough=True)
        for half, own in enumerate(fitted.profile.fits[1:])
    ]
    low, high = min(capacity, *others) / MARGIN, max(capacity, *others) * MARGIN
    if high > MAX_RANGE * low > 0:
        profile = replace(fitted.profile, fits=[])
        return Learned(replace(engine, obstacle=Obstacle.POOR_FIT, profile=profile), earlier=earlier)
    engine.capacity_per_second, engine.capacity_range = rounded(capacity), (rounded(low), rounded(high))
    _describe_costs(engine, fitted.samples, fitted.profile.mix, fitted.scheduler)
    _describe_limit(engine, workload, fitted.scheduler, capacity, fitted.profile.rate)
    engine.observed = _observed(fair)
    return Learned(engine, workload.seconds_each(costs), earlier)


def _likeliest_change(samples: Sequence[Sample], costs: Costs | None) -> float | None:
    """Return the time that best separates streams that were faster than the fit from slower ones."""
    if costs is None or (total := len(samples)) < 2 * MIN_SAMPLES:
        return None
    sums = list(accumulate((math.log(each.pace / costs.pace(each.mix)) for each in samples), initial=0.0))

    def step_at(index: int) -> float:
        return abs(sums[index] / index - (sums[-1] - sums[index]) / (total - index))

    best = max(
        range(MIN_SAMPLES, total - MIN_SAMPLES + 1), key=lambda at: step_at(at) ** 2 * at * (total - at)
    )
    return samples[best].work.began if step_at(best) > CHANGE / 4 else None


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _describe_costs(engine: Engine, samples: Sequence[Sample], mix: Mix, scheduler: Scheduler) -> None:
    """Fill in the costs. A stream's cost and its context's are hard to separate, so they are given as one."""
    costs = scheduler.costs
    context = costs.stream * mix.streams + costs.context * mix.context
    engine.step_ms = ms(costs.step)
    engine.context_ms_per_1k_tokens = rounded(1e6 * context / mix.context)
    engine.prefill_ms_per_1k_tokens = rounded(1e6 * costs.prefill)
    engine.error = round(median_error(samples, costs), 4)
    parts = {"step": costs.step, "context": context, "prefill": costs.prefill * mix.prompt}
    parts["unexplained"] = max(0.0, mean_pace(samples) - costs.pace(mix))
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
    engine.objective = workload.budgets.good_objective
    engine.limited_by = workload.bottleneck(scheduler, capacity, today)
    if engine.limited_by == "stalled" and (smaller := workload.smaller_steps(scheduler, capacity)):
        gap, raised = rounded(smaller.longest_gap_ms), rounded(smaller.capacity_per_second)
        engine.smaller_steps = replace(smaller, longest_gap_ms=gap, capacity_per_second=raised)
    full = 1 / workload.seconds_each(scheduler.costs)
    highest = min(1.1 * full, max(2.7 * today, 1.6 * capacity))
    for rate in (rounded(highest * number / POINTS) for number in range(1, POINTS + 1)):
        replayed = workload.at(rate, scheduler)
        engine.predicted.append(Point(rate, round(replayed.goodput, 3), ms(replayed.tpot)))


def _observed(fair: Sequence[Work]) -> list[Point]:
    """Return the measured rate, goodput and time per token in some stretches of time."""
    works, points = sorted(fair, key=lambda each: each.received), []
    size = max(MIN_SAMPLES, len(works) // (2 * POINTS))
    for start in range(0, len(works) - size + 1, size):
        own = works[start : start + size]
        if sum(gaps := gaps_between(own)) and (paces := [each.pace for each in own if each.steps]):
            goodput = round(fmean(each.good for each in own), 3)
            points.append(Point(rounded(len(gaps) / sum(gaps)), goodput, ms(median(paces))))
    return points
