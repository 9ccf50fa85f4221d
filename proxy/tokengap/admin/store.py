"""Finished requests, kept for the API within a fixed amount of memory.

Each kind of request has its own ring, so that a flood of health checks or of 502s evicts no stalled stream.
Beside the rings, the worst streams of each verdict stay for a day.
"""

import heapq
from collections import OrderedDict, defaultdict
from typing import Any

from tokengap.ipc.messages import Finished

RING_BYTES = {"stalled": 12 << 20, "smooth": 10 << 20, "failed": 3 << 20, "other": 1 << 20}
WORST_COUNT = 40  # for each verdict, and again for the slowest first tokens
WORST_SECONDS = 24 * 3600
_SWEEP_SECONDS = 60
_KEY_BYTES = 2500  # an unpickled record has its own copy of every key


def badness_ms(record: dict[str, Any]) -> float:
    """The longest that a stalled or buffered stream kept its reader waiting."""
    if record.get("verdict", "smooth") == "smooth":
        return 0.0
    return float(record["gap_ms"]["max"] if record["stall_count"] else record["ttft_ms"])


def ended(finished: Finished) -> float:
    """Unix time."""
    return finished.started + float(finished.record["duration_ms"]) / 1000


class _Ring:
    def __init__(self, max_bytes: int) -> None:
        self.by_id: OrderedDict[str, Finished] = OrderedDict()
        self._room = max_bytes

    def add(self, finished: Finished) -> None:
        self.by_id[finished.record["id"]] = finished
        self._room -= finished.size + _KEY_BYTES
        while self._room < 0 and self.by_id:
            self._room += self.by_id.popitem(last=False)[1].size + _KEY_BYTES


class _Worst:
    def __init__(self) -> None:
        self.by_id: dict[str, Finished] = {}
        self._heap: list[tuple[float, str]] = []  # the mildest first

    def offer(self, rank: float, finished: Finished) -> None:
        id = finished.record["id"]
        self.by_id[id] = finished
        if len(self._heap) < WORST_COUNT:
            heapq.heappush(self._heap, (rank, id))
        else:
            self.by_id.pop(heapq.heappushpop(self._heap, (rank, id))[1], None)

    def forget(self, before: float) -> None:
        self.by_id = {id: each for id, each in self.by_id.items() if ended(each) >= before}
        self._heap = sorted(entry for entry in self._heap if entry[1] in self.by_id)


class Store:
    def __init__(self) -> None:
        self._rings = {kind: _Ring(max_bytes) for kind, max_bytes in RING_BYTES.items()}
        self._worst: defaultdict[str, _Worst] = defaultdict(_Worst)
        self._sweep_at = 0.0

    def add(self, finished: Finished) -> None:
        record = finished.record
        if finished.started > self._sweep_at:
            self._sweep_at = finished.started + _SWEEP_SECONDS
            for worst in self._worst.values():
                worst.forget(before=finished.started - WORST_SECONDS)
        if badness := badness_ms(record):
            self._rings["stalled"].add(finished)
            self._worst[record["verdict"]].offer(badness, finished)
        elif record["outcome"] != "ok":
            self._rings["failed"].add(finished)
        else:
            self._rings["smooth" if record["stream"] else "other"].add(finished)
        if "ttft_ms" in record:
            self._worst["ttft"].offer(record["ttft_ms"], finished)

    def _shelves(self) -> list[dict[str, Finished]]:
        return [ring.by_id for ring in self._rings.values()] + [each.by_id for each in self._worst.values()]

    def get(self, id: str) -> Finished | None:
        return next((shelf[id] for shelf in self._shelves() if id in shelf), None)

    def all(self) -> list[Finished]:
        """Each once, in no order."""
        return list({id: each for shelf in self._shelves() for id, each in shelf.items()}.values())
