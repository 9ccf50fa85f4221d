"""Streams running and stalled right now, kept as they change so that a report need not walk them all."""

import math
from collections import Counter, defaultdict

from tokengap.ipc.messages import StreamGauge
from tokengap.model.metrics import Pair


class Gauges:
    def __init__(self) -> None:
        self._pairs: dict[str, Pair] = {}  # by stream id
        self._active: Counter[Pair] = Counter()
        self._stalled_since: defaultdict[Pair, dict[str, float]] = defaultdict(dict)

    def show(self, id: str, pair: Pair, stalled_since: float | None) -> None:
        if self._pairs.get(id) != pair:
            self.remove(id)
            self._pairs[id] = pair
            self._active[pair] += 1
        if stalled_since is None:
            self._stalled_since[pair].pop(id, None)
        else:
            self._stalled_since[pair][id] = stalled_since

    def remove(self, id: str) -> None:
        if pair := self._pairs.pop(id, None):
            self._active[pair] -= 1
            self._stalled_since[pair].pop(id, None)

    def is_stalled(self, id: str) -> bool:
        return id in self._pairs and id in self._stalled_since[self._pairs[id]]

    def read(self) -> dict[Pair, StreamGauge]:
        return {
            pair: StreamGauge(self._active[pair], len(stalled), min(stalled.values(), default=math.inf))
            for pair, stalled in self._stalled_since.items()
            if self._active[pair]
        }
