"""Finished requests, kept for the API. Troubled ones outlive ordinary ones, and the worst outlive both."""

import heapq
from collections import OrderedDict
from typing import Any

from tokengap.messages import Finished

RECENT_BYTES = 12 << 20
TROUBLED_BYTES = 12 << 20
WORST_COUNT = 100
WORST_SECONDS = 24 * 3600


def badness_ms(record: dict[str, Any]) -> float:
    """The longest that a stalled or buffered stream kept its reader waiting."""
    if record.get("verdict", "smooth") == "smooth":
        return 0.0
    return float(record["gap_ms"]["max"] if record["stall_count"] else record["ttft_ms"])


class _Ring:
    def __init__(self, max_bytes: int) -> None:
        self.by_id: OrderedDict[str, Finished] = OrderedDict()
        self._room = max_bytes

    def add(self, finished: Finished) -> None:
        self.by_id[finished.record["id"]] = finished
        self._room -= finished.size
        while self._room < 0:
            self._room += self.by_id.popitem(last=False)[1].size


class Store:
    def __init__(self) -> None:
        self._recent = _Ring(RECENT_BYTES)
        self._troubled = _Ring(TROUBLED_BYTES)
        self._worst: list[tuple[float, str, Finished]] = []

    def add(self, finished: Finished) -> None:
        record = finished.record
        badness = badness_ms(record)
        (self._troubled if badness or record["outcome"] != "ok" else self._recent).add(finished)
        if badness:
            self._worst = [each for each in self._worst if each[2].started > finished.started - WORST_SECONDS]
            self._worst = heapq.nlargest(
                WORST_COUNT, [*self._worst, (badness, record["id"], finished)], _rank
            )

    def get(self, id: str) -> Finished | None:
        found = self._recent.by_id.get(id) or self._troubled.by_id.get(id)
        return found or next((each[2] for each in self._worst if each[1] == id), None)

    def all(self) -> list[Finished]:
        """The newest first."""
        by_id = {**self._recent.by_id, **self._troubled.by_id, **{id: each for _, id, each in self._worst}}
        return sorted(by_id.values(), key=lambda each: -each.started)


def _rank(entry: tuple[float, str, Finished]) -> float:
    return entry[0]
