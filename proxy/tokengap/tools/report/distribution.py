"""Percentiles of any number of values, in bounded memory.

They are exact while there are few different values. Past that, a percentile is the largest value seen in
its bucket. Buckets end at round numbers, so that none lies on both sides of a budget.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import accumulate
from operator import mul
from typing import Any

from tokengap.model.histogram import percentile
from tokengap.model.record import Buckets, Record


@cache
def _edges(digits: int) -> list[float]:
    """Every number of so many significant digits."""
    numbers = range(10 ** (digits - 1), 10**digits)
    return [0.0, *(round(number * 10.0**power, 6) for power in range(-5, 12) for number in numbers)]


def round_down(value: float, digits: int) -> float:
    """The nearest number of so many significant digits that is less than this one."""
    return _edges(digits)[max(0, bisect_left(_edges(digits), value) - 1)]


class Gaps:
    """Streams' TBT, in the log's buckets. These round it up, so the largest sample is kept apart."""

    __slots__ = ("_counts", "_largest")

    def __init__(self) -> None:
        self._counts: defaultdict[float, int] = defaultdict(int)
        self._largest = 0.0

    def add(self, buckets: Buckets, record: Record) -> None:
        counts, top = self._counts, 0.0
        for top, times in buckets:
            counts[top] += times
        if top > self._largest:
            if gap := record.gap_ms:
                # `max` may be a closing silence, which is no sample. Of under 100, p99 is the largest.
                top = min(top, gap.max if gap.p99 is None or (record.chunks or 101) > 100 else gap.p99)
            self._largest = max(self._largest, top)

    def merge(self, other: "Gaps") -> None:
        counts = self._counts
        for edge, times in other._counts.items():
            counts[edge] += times
        self._largest = max(self._largest, other._largest)

    def counted(self) -> Buckets:
        return [(min(edge, self._largest), times) for edge, times in sorted(self._counts.items())]


class Distribution:
    __slots__ = ("_counts", "_digits", "_excess", "_fold_at")

    def __init__(self, digits: int = 3) -> None:
        self._digits = digits
        self._counts: Counter[float] = Counter()
        self._fold_at = 4 * 10**digits
        self._excess = 0.0  # what folding has added to the sum

    def add(self, value: float) -> None:
        self._counts[value] = self._counts.get(value, 0) + 1
        if len(self._counts) >= self._fold_at:
            self._fold()

    def add_all(self, values: Iterable[float]) -> None:
        """A mapping gives each value's count."""
        self._counts.update(values)
        if len(self._counts) >= self._fold_at:
            self._fold()

    def merge(self, other: "Distribution") -> None:
        self._excess += other._excess
        self.add_all(other._counts)

    def _fold(self) -> None:
        edges, values, total = _edges(self._digits), sorted(self._counts), self._total()
        before = [0, *accumulate(map(self._counts.__getitem__, values))]
        folded, start = {}, 0
        while start < len(values):
            end = bisect_right(values, edges[bisect_left(edges, values[start])], start)
            folded[values[end - 1]], start = before[end] - before[start], end
        self._counts = Counter(folded)
        self._excess += self._total() - total
        self._fold_at = max(self._fold_at, 3 * len(folded))

    def _total(self) -> float:
        return float(sum(map(mul, self._counts, self._counts.values())))

    def mean(self) -> float:
        return (self._total() - self._excess) / self._counts.total()

    def counted(self) -> Buckets:
        return sorted(self._counts.items())


def statistics(counted: Buckets, **percents: float) -> dict[str, Any]:
    """The number of samples and, if there are any, these percentiles."""
    found = {name: percentile(counted, percent) for name, percent in percents.items() if counted}
    return {"samples": sum(times for _, times in counted)} | found
