"""Find an engine's capacity, by replaying its own requests at other rates."""

import math
import random
from collections.abc import Sequence
from itertools import accumulate, cycle, islice
from statistics import fmean, pstdev

from tokengap.engine.load import Stretch, stretches
from tokengap.engine.replay import Replayed, Scheduler, replay
from tokengap.engine.work import Work, gaps_between
from tokengap.model.budgets import Budgets
from tokengap.model.engine import Bottleneck, Costs, SmallerSteps
from tokengap.model.terms import Result

REPLAYED = 2000  # requests in a replay, or ten times the number that run at once if that is more
CLOSER_LOOK = 5  # replay this many times more near the objective, where a few rare stalls decide
MAX_REPLAYED = 20_000
LIKE_CHANCE = 1.35  # arrivals count as random if their gaps' relative spread is within this factor of 1
HALVINGS = 8
LOWEST = 0.005  # the lowest rate to try, as a share of the rate that takes all the engine's time
_BOTTLENECKS: dict[Result, Bottleneck] = {
    Result.STALLED: "stalled",
    Result.SLOW: "slow",
    Result.SLOW_START: "slow_start",
}


def _without_trend(gaps: list[float]) -> list[float]:
    """Divide each gap by the mean gap of its stretch. That removes changes of rate, and keeps bursts."""
    if not sum(gaps):
        return [1.0]
    found = stretches([Stretch(index, index + 1, gap, 1) for index, gap in enumerate(gaps)])
    return [gap * each.rate for each in found for gap in gaps[int(each.start) : int(each.end)]]


class Workload:
    """The engine's own requests in a random order. They arrive at random, or in their original bursts."""

    def __init__(self, works: Sequence[Work], budgets: Budgets, half: int | None = None) -> None:
        """`half` takes every other request. Comparing the halves shows how much the mix varies by chance."""
        self.budgets, self._chance = budgets, random.Random(0 if half is None else 1 + half)
        self._works = [each for each in works if each.tokens][half :: 1 if half is None else 2]
        self._drawn: list[Work] = []
        self._gaps = _without_trend(gaps_between(works)[-REPLAYED:])
        # Random gaps are drawn anew, or the few clusters of a short log would recur.
        if 1 / LIKE_CHANCE < pstdev(self._gaps) < LIKE_CHANCE:
            self._gaps = [self._chance.expovariate(1) for _ in range(CLOSER_LOOK * REPLAYED)]
        self._tokens = fmean(each.tokens for each in self._works)
        self._context = fmean(each.tokens * each.mean_context for each in self._works)
        self._prompt = fmean(each.prompt for each in self._works)

    def seconds_each(self, costs: Costs) -> float:
        """Return the engine's time that one more request takes."""
        return costs.stream * self._tokens + costs.context * self._context + costs.prefill * self._prompt

    def at(self, rate: float, scheduler: Scheduler, least: int = REPLAYED) -> Replayed:
        idle = max(0.1, 1 - rate * self.seconds_each(scheduler.costs))
        at_once = min(scheduler.streams, rate * self._tokens * scheduler.costs.step / idle)
        count = round(min(MAX_REPLAYED, max(least, 10 * at_once)))
        while len(self._drawn) < count:
            self._drawn += self._chance.sample(self._works, len(self._works))
        times = list(accumulate(islice(cycle(self._gaps), count)))
        scale = count / rate / times[-1]
        requests = [(at * scale, work) for at, work in zip(times, self._drawn, strict=False)]
        return replay(scheduler, requests, self.budgets)

    def capacity(self, scheduler: Scheduler, *, rough: bool = False) -> float:
        """Return the highest rate that meets the objective, or zero if none does."""
        high = 1 / self.seconds_each(scheduler.costs)
        low = lowest = LOWEST * high
        for _ in range(HALVINGS):
            rate = math.sqrt(low * high)
            goodput, objective = self.at(rate, scheduler).goodput, self.budgets.good_objective
            if not rough and (1 - objective) / 2 < 1 - goodput < 2 * (1 - objective):
                goodput = self.at(rate, scheduler, CLOSER_LOOK * REPLAYED).goodput
            low, high = (rate, high) if goodput >= objective else (low, rate)
        return low if low > lowest else 0.0

    def bottleneck(self, scheduler: Scheduler, capacity: float, today: float) -> Bottleneck:
        """Return the most common harm a little above the capacity, or at today's rate if that is higher."""
        rate = max(1.2 * capacity, today) if capacity else LOWEST / self.seconds_each(scheduler.costs)
        results = self.at(rate, scheduler).results
        result = max(_BOTTLENECKS, key=results.__getitem__)
        limited = min(scheduler.streams, scheduler.context) < math.inf
        return "admission" if limited and capacity and result is Result.SLOW_START else _BOTTLENECKS[result]

    def smaller_steps(self, scheduler: Scheduler, capacity: float) -> SmallerSteps | None:
        """Try the largest power of two whose prefill takes at most half of the longest gap allowed."""
        room = self.budgets.max_gap_budget / 2 / (scheduler.costs.prefill or math.inf)
        if room < 64 or (tokens := 1 << int(math.log2(room))) >= scheduler.prompt_tokens:
            return None
        smaller = scheduler._replace(prompt_tokens=tokens)
        if (raised := self.capacity(smaller, rough=True)) <= capacity:
            return None
        return SmallerSteps(tokens, 1000 * self.at(raised, smaller).longest_gap, raised)
