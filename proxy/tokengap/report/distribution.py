"""Percentiles of any number of values, in bounded memory.

`Spread` rounds to two digits, which suits one stream's gaps but would show 100 ms against 101 ms as a 10%
change. Here a percentile is the largest value seen in its bucket, and a bucket is 0.1% wide.
"""

import math
from itertools import accumulate

from tokengap.timing.spread import nearest_rank

_PER_E = 1000
_SMALLEST = 0.001


class Distribution:
    __slots__ = ("_counts", "_largest", "count", "sum")

    def __init__(self) -> None:
        self.count = 0
        self.sum = 0.0
        self._counts: dict[int, int] = {}
        self._largest: dict[int, float] = {}

    def add(self, value: float, times: int = 1) -> None:
        bucket = int(math.log(value / _SMALLEST) * _PER_E) if value >= _SMALLEST else -1
        self.count += times
        self.sum += value * times
        self._counts[bucket] = self._counts.get(bucket, 0) + times
        if value > self._largest.get(bucket, -1):
            self._largest[bucket] = value

    def merge(self, other: "Distribution") -> None:
        self.count += other.count
        self.sum += other.sum
        for bucket, times in other._counts.items():
            self._counts[bucket] = self._counts.get(bucket, 0) + times
            self._largest[bucket] = max(other._largest[bucket], self._largest.get(bucket, -1))

    def percentiles(self, **percents: float) -> dict[str, float]:
        """By nearest rank, under the names given. Empty if there are no values."""
        if not self.count:
            return {}
        buckets = sorted(self._counts)
        seen = list(zip(accumulate(map(self._counts.__getitem__, buckets)), buckets, strict=True))
        ranks = {name: nearest_rank(percent, self.count) for name, percent in percents.items()}
        return {
            name: self._largest[next(bucket for so_far, bucket in seen if so_far >= rank)]
            for name, rank in ranks.items()
        }
