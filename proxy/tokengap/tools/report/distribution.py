"""Percentiles of any number of values, in bounded memory.

`Spread` rounds to two digits, which suits one stream's gaps but would show 100 ms against 101 ms as a 10%
change. Here a percentile is the largest value seen in its bucket, and buckets end at the numbers of
three significant digits, so that none lies on both sides of a budget.
"""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from tokengap.model.histogram import nearest_rank

_EDGES = [0.0, *(round(digits * 10.0**power, 6) for power in range(-5, 8) for digits in range(100, 1000))]
_MAX_RECENT = 512


class Distribution:
    __slots__ = ("_counts", "_largest", "_recent", "_sum")

    def __init__(self) -> None:
        self._recent: dict[float, int] = {}  # most values repeat, and counting them is cheaper than a search
        self._counts: dict[int, int] = {}
        self._largest: dict[int, float] = {}
        self._sum = 0.0

    @property
    def count(self) -> int:
        return sum(self._counts.values()) + sum(self._recent.values())

    @property
    def mean(self) -> float:
        self._fold()
        return self._sum / self.count

    def add(self, samples: Iterable[tuple[float, int]]) -> None:
        """Each value, with how many times it was seen."""
        recent = self._recent
        for value, times in samples:
            recent[value] = recent.get(value, 0) + times
        if len(recent) > _MAX_RECENT:
            self._fold()

    def _fold(self) -> None:
        for value, times in self._recent.items():
            bucket = bisect_left(_EDGES, value)
            self._sum += value * times
            self._counts[bucket] = self._counts.get(bucket, 0) + times
            if value > self._largest.get(bucket, -1):
                self._largest[bucket] = value
        self._recent.clear()

    def merge(self, other: "Distribution") -> None:
        other._fold()
        self._sum += other._sum
        for bucket, times in other._counts.items():
            self._counts[bucket] = self._counts.get(bucket, 0) + times
            self._largest[bucket] = max(other._largest[bucket], self._largest.get(bucket, -1))

    def percentiles(self, **percents: float) -> dict[str, float]:
        """By nearest rank, under the names given. Empty if there are no values."""
        self._fold()
        if not self._counts:
            return {}
        buckets = sorted(self._counts)
        seen = list(zip(accumulate(map(self._counts.__getitem__, buckets)), buckets, strict=True))
        ranks = {name: nearest_rank(percent, self.count) for name, percent in percents.items()}
        return {
            name: self._largest[next(bucket for so_far, bucket in seen if so_far >= rank)]
            for name, rank in ranks.items()
        }
