"""Streams running and stalled right now, kept as they change so that a report need not walk them all."""

from collections import Counter

from tokengap.messages import StreamGauge
from tokengap.metrics import Pair


class Gauges:
    def __init__(self) -> None:
        self._pairs: dict[str, Pair] = {}  # by stream id
        self._active: Counter[Pair] = Counter()
        self._stalled_since: dict[str, float] = {}

    def show(self, id: str, pair: Pair, stalled_since: float | None) -> None:
        if self._pairs.get(id) != pair:
            self.remove(id)
            self._pairs[id] = pair
            self._active[pair] += 1
        if stalled_since is None:
            self._stalled_since.pop(id, None)
        else:
            self._stalled_since[id] = stalled_since

    def remove(self, id: str) -> None:
        self._stalled_since.pop(id, None)
        if pair := self._pairs.pop(id, None):
            self._active[pair] -= 1

    def read(self) -> dict[Pair, StreamGauge]:
        gauges = {pair: StreamGauge(active) for pair, active in self._active.items() if active}
        for id, since in self._stalled_since.items():
            gauge = gauges[self._pairs[id]]
            gauge.stalled += 1
            gauge.silent_since = min(gauge.silent_since, since)
        return gauges
