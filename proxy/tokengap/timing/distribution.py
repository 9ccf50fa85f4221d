"""The distribution of one stream's gaps or holds, in bounded memory."""

import math
from copy import copy

from tokengap.model.histogram import Histogram, nearest_rank, round_edges
from tokengap.model.record import Buckets, Statistics
from tokengap.model.units import ms
from tokengap.timing import bulk
from tokengap.timing.rows import HOLD, MODEL_GAP, TBT

EXACT_SAMPLES = 2048
SMALLEST_LOGGED_MS = 0.1
_PERCENTS = (50, 95, 99)
_SAMPLE_BYTES = 4

# The buckets are wider by a millionth, since samples are kept in single precision.
_EDGES_MS = {edge * (1 + 1e-6): round(edge * 1000, 4) for edge in round_edges(2)}
_EDGES = tuple(_EDGES_MS)


class Distribution:
    """Percentiles are exact up to EXACT_SAMPLES, and then rounded up to two significant digits."""

    __slots__ = ("_folded", "_recent", "max", "sum")

    def __init__(self) -> None:
        self.sum = self.max = 0.0
        self._recent = bytearray()
        self._folded: Histogram | None = None

    def copy(self) -> "Distribution":
        twin = copy(self)
        twin._recent = self._recent.copy()
        return twin

    def add(self, floats: bytes, total: float, most: float) -> None:
        """Take samples in single precision, with their exact sum and the largest."""
        self.sum += total
        if most > self.max:
            self.max = most
        self._recent += floats
        if len(self._recent) > EXACT_SAMPLES * _SAMPLE_BYTES:
            self._folded, self._recent = self._histogram(self._ordered()), bytearray()

    @property
    def count(self) -> int:
        return len(self._recent) // _SAMPLE_BYTES + (self._folded.samples if self._folded else 0)

    def _ordered(self) -> list[float]:
        return sorted(memoryview(self._recent).cast("f"))

    def _histogram(self, ordered: list[float]) -> Histogram:
        histogram = Histogram(_EDGES, counts=dict(self._folded.counts) if self._folded else {}, max=math.inf)
        histogram.add_all(ordered)
        return histogram

    def statistics(self) -> Statistics:
        return self._statistics(self._ordered())

    def _statistics(self, ordered: list[float]) -> Statistics:
        most = ms(self.max)
        if self._folded is None:
            values = [ms(ordered[nearest_rank(percent, len(ordered)) - 1]) for percent in _PERCENTS]
        else:
            values = [_EDGES_MS[edge] for edge in map(self._histogram(ordered).percentile, _PERCENTS)]
        p50, p95, p99 = [min(value, most) for value in values]
        return Statistics(mean=ms(self.sum / self.count), p50=p50, p95=p95, p99=p99, max=most)

    def buckets_ms(self) -> Buckets:
        return self._buckets_ms(self._ordered())

    def _buckets_ms(self, ordered: list[float]) -> Buckets:
        merged: dict[float, int] = {}
        for edge, count in sorted(self._histogram(ordered).counts.items()):
            edge_ms = max(SMALLEST_LOGGED_MS, _EDGES_MS[edge])
            merged[edge_ms] = merged.get(edge_ms, 0) + count
        return list(merged.items())

    def statistics_and_buckets(self) -> tuple[Statistics, Buckets]:
        """It sorts the samples once for both."""
        ordered = self._ordered()
        return self._statistics(ordered), self._buckets_ms(ordered)


class Distributions:
    """These are a stream's. Its gaps are also kept by how many requests were running, to a power of two."""

    __slots__ = ("_by_load", "_load", "gaps", "holds", "model_gaps")

    def __init__(self, load: int) -> None:
        self.gaps, self.model_gaps, self.holds = Distribution(), Distribution(), Distribution()
        self._load = load
        self._by_load: dict[int, Distribution] = {}  # empty until the load changes

    def change_load(self, load: int) -> None:
        if self._load and not self._by_load:
            self._by_load[self._load] = self.gaps.copy()
        if self._by_load:
            load = next((known for known in self._by_load if known.bit_length() == load.bit_length()), load)
            self._by_load.setdefault(load, Distribution())
        self._load = load

    def add(self, table: bytes) -> None:
        narrow = bulk.steps.narrow
        self.gaps.add(*(gaps := narrow(table, TBT)))
        self.model_gaps.add(*narrow(table, MODEL_GAP))
        self.holds.add(*narrow(table, HOLD))
        if self._by_load:
            self._by_load[self._load].add(*gaps)

    def buckets_by_load_ms(self) -> dict[int, Buckets] | None:
        return {load: gaps.buckets_ms() for load, gaps in self._by_load.items() if gaps.count} or None
