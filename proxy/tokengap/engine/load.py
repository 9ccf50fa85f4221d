"""Find the rate of an engine's requests, and whether it rose by more than chance.

They may come in any order.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

TICK_SECONDS = 2.0
MAX_TICKS = 1024  # with more, each tick becomes twice as long
IDLE_SECONDS = 150.0
SHORTEST_SECONDS = 8.0  # a shorter burst is no change of load
CONVINCING = 7.0  # the logarithm of how much likelier two rates are than one
RISE = 1.3


class Stretch(NamedTuple):
    """A span of time in which the rate of requests was constant."""

    start: float
    end: float
    seconds: float  # without the times in which traffic had stopped
    requests: float

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


class Arrivals:
    def __init__(self) -> None:
        self._tick, self._counts = TICK_SECONDS, Counter[int]()

    def add(self, at: float) -> None:
        self._counts[int(at // self._tick)] += 1
        while len(self._counts) > MAX_TICKS:
            finer, self._counts, self._tick = self._counts, Counter(), 2 * self._tick
            for tick, requests in finer.items():
                self._counts[tick // 2] += requests

    def forget(self, before: float) -> None:
        self._counts = Counter({t: n for t, n in self._counts.items() if t * self._tick >= before})

    def during(self, start: float, end: float) -> int:
        return sum(n for t, n in self._counts.items() if start <= (t + 0.5) * self._tick < end)

    def ticks(self, more: Iterable[float] = (), until: float | None = None) -> list[Stretch]:
        """Return the ticks that have requests.

        Each lasts until the next one, unless traffic stopped in between.
        """
        counts = self._counts + Counter(int(at // self._tick) for at in more)
        starts = sorted(t * self._tick for t in counts if until is None or (t + 0.5) * self._tick < until)
        lengths = [later - earlier for earlier, later in pairwise(starts)]
        usual = median(lengths or [self._tick])
        lengths = [each if each < max(IDLE_SECONDS, 20 * usual) else usual for each in lengths]
        lengths += [until - last if until else self._tick / 2 for last in starts[-1:]]
        return [
            Stretch(at, at + own, own, counts[round(at / self._tick)])
            for at, own in zip(starts, lengths, strict=True)
        ]


def stretches(ticks: list[Stretch]) -> Iterator[Stretch]:
    """Split the time where the rate surely changed, and so on in each part."""
    seconds = list(accumulate((each.seconds for each in ticks), initial=0.0))
    requests = list(accumulate((each.requests for each in ticks), initial=0.0))

    def likelihood(start: int, end: int) -> float:
        count = requests[end] - requests[start]
        return count * math.log(count / (seconds[end] - seconds[start]))

    parts = [(0, len(ticks))] if ticks else []
    while parts:
        start, end = parts.pop()
        splits = (
            (likelihood(start, at) + likelihood(at, end), at)
            for at in range(start + 1, end)
            if min(seconds[at] - seconds[start], seconds[end] - seconds[at]) >= SHORTEST_SECONDS
        )
        best, at = max(splits, default=(-math.inf, 0))
        if best - likelihood(start, end) > CONVINCING:
            parts += [(at, end), (start, at)]
        else:
            yield Stretch(
                ticks[start].start,
                ticks[end - 1].end,
                seconds[end] - seconds[start],
                requests[end] - requests[start],
            )


def risen_from(found: list[Stretch], peak: Stretch) -> float | None:
    """Return the lowest rate before the peak, if the load clearly rose."""
    lowest = min(each.rate for each in found if each.start <= peak.start)
    return lowest if peak.rate > RISE * lowest else None
