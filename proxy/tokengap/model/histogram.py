"""Counts in buckets, and the one way in which a percentile is read from them."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from msgspec import Struct

Exemplar = tuple[dict[str, str], float, float]  # labels, value, Unix time


def nearest_rank(percent: float, samples: int) -> int:
    """Counted from 1."""
    return max(1, math.ceil(round(percent * samples / 100, 9)))


def locate(counts: Iterable[int], percent: float) -> tuple[int, float]:
    """The bucket that holds a percentile, and how far through its samples that lies, from 0 to 1."""
    totals = [0, *accumulate(counts)]
    rank = nearest_rank(percent, totals[-1])
    bucket = bisect_left(totals, rank) - 1
    return bucket, (rank - totals[bucket] - 0.5) / (totals[bucket + 1] - totals[bucket])


def percentile(buckets: Sequence[tuple[float, int]], percent: float) -> float:
    """`buckets` has values in rising order, each with its count."""
    value, _ = buckets[locate((count for _, count in buckets), percent)[0]]
    return value


class Histogram(Struct, omit_defaults=True, gc=False):
    """`counts[i]` is the number of samples in (edges[i-1], edges[i]]; the last is those beyond."""

    edges: tuple[float, ...]
    counts: list[int] = []
    sum: float = 0.0
    max: float = 0.0
    exemplars: dict[int, Exemplar] = {}

    def __post_init__(self) -> None:
        self.counts = self.counts or [0] * (len(self.edges) + 1)

    @property
    def samples(self) -> int:
        return sum(self.counts)

    def add(self, value: float, labels: dict[str, str] | None = None, time: float = 0.0) -> None:
        bucket = bisect_left(self.edges, value)
        self.counts[bucket] += 1
        self.sum += value
        if value > self.max:
            self.max = value
        if labels:
            self.exemplars[bucket] = (labels, value, time)

    def add_all(self, values: list[float]) -> None:
        """A stream's samples fall in few buckets, so sorting them beats looking each one up."""
        edges, ordered, start = self.edges, sorted(values), 0
        while start < len(ordered):
            bucket = bisect_left(edges, ordered[start])
            end = bisect_right(ordered, edges[bucket], start) if bucket < len(edges) else len(ordered)
            self.counts[bucket] += end - start
            start = end
        self.sum += sum(values)
        self.max = max(self.max, *ordered[-1:], 0.0)

    def copy(self) -> "Histogram":
        return Histogram(self.edges, self.counts.copy(), self.sum, self.max, self.exemplars.copy())

    def on_edges(self, edges: tuple[float, ...]) -> "Histogram":
        """Each bucket's samples count as lying at its upper edge."""
        moved = Histogram(edges, sum=self.sum, max=self.max)
        for edge, samples in zip((*self.edges, math.inf), self.counts, strict=True):
            moved.counts[bisect_left(edges, edge)] += samples
        return moved

    def merge(self, other: "Histogram") -> None:
        """Edges differ between replicas, and after a reload that changes a budget. All of them are kept."""
        if other.edges != self.edges:
            edges = tuple(sorted({*self.edges, *other.edges}))
            if edges != self.edges:
                self.counts, self.edges, self.exemplars = self.on_edges(edges).counts, edges, {}
            other = other.on_edges(edges)
        self.counts = [ours + theirs for ours, theirs in zip(self.counts, other.counts, strict=True)]
        self.sum += other.sum
        self.max = max(self.max, other.max)
        self.exemplars.update(other.exemplars)

    def over(self, limit: float) -> int:
        """Exact if the limit is an edge."""
        return sum(self.counts[bisect_right(self.edges, limit) :]) if self.max > limit else 0

    def estimate(self, percent: float) -> float:
        """Interpolated within its bucket, and never above the largest sample."""
        if nearest_rank(percent, self.samples) == self.samples:
            return self.max
        bucket, share = locate(self.counts, percent)
        low = self.edges[bucket - 1] if bucket else 0.0
        high = min(self.edges[bucket], self.max) if bucket < len(self.edges) else low
        return min(self.max, low + (high - low) * share)
