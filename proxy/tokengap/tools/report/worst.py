"""Keep the few worst requests out of any number."""

import heapq
from collections.abc import Callable
from copy import copy

from tokengap.judge.results import badness
from tokengap.model.record import Record
from tokengap.tools.report.measures import MEANINGS, sample_of

Rank = Callable[[Record], tuple[float, ...]]  # the higher, the worse


def by_harm(record: Record) -> tuple[float, ...]:
    """Harmed requests come first, then those without a result, then the rest. Longer waits come first."""
    return (
        badness(record),
        record.result is None,
        max(record.max_gap_ms, record.ttft_ms or record.duration_ms),
    )


def _by_figure(name: str) -> Rank:
    sign = -1 if MEANINGS[name].unit == "ratio" else 1
    return lambda record: () if (value := getattr(sample_of(record), name)) is None else (sign * value,)


RANKS = {"harm": by_harm} | {name: _by_figure(name) for name in MEANINGS}


class Worst:
    def __init__(self, most: int, rank: Rank = by_harm) -> None:
        self.seen = 0
        self._most, self._rank = most, rank
        self._heap: list[tuple[tuple[float, ...], str, int, Record]] = []

    def add(self, record: Record) -> None:
        self.seen += 1
        key = self._rank(record), record.id
        if len(self._heap) < self._most:
            heapq.heappush(self._heap, (*key, self.seen, copy(record)))
        elif key > self._heap[0][:2]:
            heapq.heapreplace(self._heap, (*key, self.seen, copy(record)))

    def records(self) -> list[Record]:
        """Return the kept records, the worst first."""
        return [entry[-1] for entry in sorted(self._heap, reverse=True)]
