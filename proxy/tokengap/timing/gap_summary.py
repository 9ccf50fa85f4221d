"""The distribution of one stream's gaps, in bounded memory."""

import math
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter

from tokengap.model.histogram import nearest_rank
from tokengap.model.units import ms

EXACT_SAMPLES = 2048
SMALLEST_LOGGED_MS = 0.1

# Every number of two significant digits, from 1 µs up.
_EDGES_MS = [round(digits * 10.0**power, 4) for power in range(-4, 8) for digits in range(10, 100)]
_LIMITS = [edge / 1000 * (1 + 1e-6) for edge in _EDGES_MS[:-1]] + [math.inf]  # forgiving single precision


def extend(floats: "array[float]", values: list[float]) -> None:
    floats.frombytes(struct.pack(f"{len(values)}f", *values))  # several times faster than fromlist()


def _bucket(ordered: list[float], counts: Counter[int]) -> None:
    start = 0
    while start < len(ordered):
        bucket = bisect_left(_LIMITS, ordered[start])
        end = bisect_right(ordered, _LIMITS[bucket], start)
        counts[bucket] += end - start
        start = end


class Spread:
    """Percentiles are exact up to EXACT_SAMPLES, and then rounded up to two significant digits."""

    __slots__ = ("_folded", "_recent", "count", "max", "sum")

    def __init__(self) -> None:
        self.count = 0
        self.sum = 0.0
        self.max = 0.0
        self._recent = array("f")
        self._folded: Counter[int] | None = None

    def add(self, values: list[float]) -> None:
        if values:
            self.count += len(values)
            self.sum += sum(values)
            self.max = max(self.max, max(values))
            extend(self._recent, values)
            if len(self._recent) > EXACT_SAMPLES:
                self._folded = self._counts()
                self._recent = array("f")

    def _counts(self) -> Counter[int]:
        counts = Counter(self._folded)
        _bucket(sorted(self._recent), counts)
        return counts

    def summary_ms(self) -> dict[str, float]:
        ranks = [nearest_rank(percent, self.count) for percent in (50, 95, 99)]
        if self._folded is None:
            ordered = sorted(self._recent)
            values = [ms(ordered[rank - 1]) for rank in ranks]
        else:
            values, seen = [], 0
            for bucket, count in sorted(self._counts().items()):
                seen += count
                values += [_EDGES_MS[bucket] for rank in ranks[len(values) :] if rank <= seen]
        most = ms(self.max)
        p50, p95, p99 = (min(value, most) for value in values)
        return {"mean": ms(self.sum / self.count), "p50": p50, "p95": p95, "p99": p99, "max": most}

    def buckets_ms(self) -> list[tuple[float, int]]:
        """Each occupied bucket's upper edge and count, in rising order."""
        merged: dict[float, int] = {}
        for bucket, count in sorted(self._counts().items()):
            edge = max(SMALLEST_LOGGED_MS, _EDGES_MS[bucket])
            merged[edge] = merged.get(edge, 0) + count
        return list(merged.items())
