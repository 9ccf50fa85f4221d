"""The one kind of histogram, for a stream, a series and a report alike, and how percentiles are read."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cache
from itertools import accumulate
from typing import Any

from msgspec import Struct

BEYOND = 1e300  # the edge of the last bucket; JSON has no infinity

Exemplar = tuple[dict[str, str], float, float]  # labels, value, Unix time


def nearest_rank(percent: float, samples: int) -> int:
    """Return the place of a percentile among so many samples, counted from 1."""
    return max(1, math.ceil(round(percent * samples / 100, 9)))


def add_up(total: dict[Any, Any], amounts: Mapping[Any, float]) -> None:
    for key, amount in amounts.items():
        total[key] = total.get(key, 0) + amount


@cache
def round_edges(digits: int) -> tuple[float, ...]:
    """Return every number of so many significant digits, from a millionth up. Most budgets are one."""
    numbers = range(10 ** (digits - 1), 10**digits)
    return tuple(float(f"{n}e{power - digits}") for power in range(-5, 10) for n in numbers)


class Histogram(Struct, omit_defaults=True, gc=False):
    """It counts samples by their bucket's upper edge.

    With `exact`, it counts them by their own values instead, until there are more different ones than that.
    """

    edges: tuple[float, ...]
    exact: int = 0
    counts: dict[float, int] = {}
    sum: float = 0.0
    max: float = 0.0
    exemplars: dict[float, Exemplar] = {}  # by edge

    @property
    def samples(self) -> int:
        return sum(self.counts.values())

    def copy(self) -> "Histogram":
        return Histogram(
            self.edges, self.exact, self.counts.copy(), self.sum, self.max, self.exemplars.copy()
        )

    def edge_of(self, value: float) -> float:
        bucket = bisect_left(self.edges, value)
        return self.edges[bucket] if bucket < len(self.edges) else BEYOND

    def add(self, value: float, labels: dict[str, str] | None = None, time: float = 0.0) -> None:
        """With `labels`, the sample becomes the exemplar of its bucket."""
        key = value if self.exact else self.edge_of(value)
        self.counts[key] = self.counts.get(key, 0) + 1
        self.sum += value
        if value > self.max:
            self.max = value
        if labels:
            self.exemplars[key] = (labels, value, time)
        if 0 < self.exact < len(self.counts):
            self._round_up()

    def add_all(self, values: Collection[float]) -> None:
        if not values:
            return
        self.sum += sum(values)
        if self.exact:
            add_up(self.counts, counted := Counter(values))
            self.max = max(self.max, max(counted))
            if len(self.counts) > self.exact:
                self._round_up()
            return
        # A stream's samples fall in few buckets, so sorting them beats looking each one up.
        ordered, counts, start = sorted(values), self.counts, 0
        self.max = max(self.max, ordered[-1])
        while start < len(ordered):
            edge = self.edge_of(ordered[start])
            end = bisect_right(ordered, edge, start)
            counts[edge], start = counts.get(edge, 0) + end - start, end

    def _round_up(self) -> None:
        exact, self.counts, self.exact = self.counts, {}, 0
        for value, samples in exact.items():
            edge = self.edge_of(value)
            self.counts[edge] = self.counts.get(edge, 0) + samples

    def merge(self, other: "Histogram") -> None:
        """Edges differ between replicas, and after a reload that changes a budget. All of them are kept."""
        if other.edges is not self.edges and other.edges != self.edges:
            self.edges = tuple(sorted({*self.edges, *other.edges}))
        add_up(self.counts, other.counts)
        self.sum += other.sum
        self.max = max(self.max, other.max)
        self.exemplars.update(other.exemplars)
        if (self.exact or other.exact) and not (other.exact and len(self.counts) <= self.exact):
            self._round_up()

    def by_bucket(self) -> list[int]:
        """Return the number of samples in each bucket. The last number is of those beyond the edges."""
        counts = [0] * (len(self.edges) + 1)
        for value, samples in self.counts.items():
            counts[bisect_left(self.edges, value)] += samples
        return counts

    def over(self, limit: float) -> int:
        """Count the samples above a limit, without those of a bucket that lies on both sides of it."""
        least = (limit if self.exact else self.edge_of(limit * (1 - 1e-9))) * (1 + 1e-9)
        return sum(samples for value, samples in self.counts.items() if value > least)

    def _locate(self, percent: float) -> tuple[float, float]:
        """Return the value that a percentile is counted by, and the share of its samples before it."""
        values = sorted(self.counts)
        totals = [0, *accumulate(map(self.counts.__getitem__, values))]
        rank = nearest_rank(percent, totals[-1])
        index = bisect_left(totals, rank) - 1
        return values[index], (rank - totals[index] - 0.5) / self.counts[values[index]]

    def percentile(self, percent: float) -> float:
        """Return a percentile that is never too low, and never above the largest sample."""
        return min(self._locate(percent)[0], self.max)

    def estimate(self, percent: float) -> float:
        """Return a percentile that is interpolated within its bucket, for buckets that are wide."""
        if nearest_rank(percent, self.samples) == self.samples:
            return self.max
        edge, share = self._locate(percent)
        low = self.edges[bucket - 1] if (bucket := bisect_left(self.edges, edge)) else 0.0
        high = low if edge == BEYOND else min(edge, self.max)
        return min(self.max, low + (high - low) * share)
