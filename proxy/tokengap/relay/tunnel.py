"""Relay an upgraded connection both ways. It is not timed."""

from collections.abc import Callable
from functools import partial

from tokengap.core.wire import Wire


class Tunnel:
    def __init__(self, client: Wire, upstream: Wire, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        for source, sink in ((client, upstream), (upstream, client)):
            source.on_data = partial(self.forward, source, sink)
            source.on_end = sink.on_drain = partial(self._check, source, sink)
            source.resume()

    def forward(self, source: Wire, sink: Wire, data: bytes, _: object = None) -> None:
        if not sink.write(data):
            source.pause()

    def _check(self, source: Wire, sink: Wire, _: object = None) -> None:
        if sink.unsent is None:
            if source.ended or sink.broken:
                self._on_end()
            else:
                source.resume()
