"""Relay an upgraded connection both ways, and show its bytes to a tap."""

from collections.abc import Callable
from time import monotonic

from tokengap.core import kernel
from tokengap.core.arrivals import Arrivals
from tokengap.core.faults import log_fault
from tokengap.core.kernel import Ancillary
from tokengap.core.loop_lag import Watch
from tokengap.core.wire import Wire
from tokengap.relay.observing import Tap
from tokengap.timing.moments import Delay, Stamp


class Tunnel:
    """Each side is read no faster than the other takes the bytes. `on_end` is told which ended, and how."""

    def __init__(
        self,
        client: Wire,
        upstream: Wire,
        watch: Watch,
        tap: Tap | None,
        on_end: Callable[[Wire, Exception | None], None],
    ) -> None:
        self._client, self._upstream, self._tap, self._on_end = client, upstream, tap, on_end
        self._errors: dict[Wire, Exception | None] = {}  # of those that have ended
        self._untaken: list[tuple[bytes, Stamp]] = []  # by the client
        self._arrivals = Arrivals(upstream, watch, since=0.0)
        client.on_data, upstream.on_data = self.from_client, self.from_upstream
        client.on_end = lambda error: self._ended(client, upstream, error)
        upstream.on_end = lambda error: self._ended(upstream, client, error)
        client.on_drain = lambda: self._check(upstream, client)
        upstream.on_drain = lambda: self._check(client, upstream)
        client.resume()
        upstream.resume()

    def from_client(self, data: bytes, ancillary: Ancillary) -> None:
        if not self._upstream.write(data):
            self._client.pause()
        self._show(lambda tap: tap.from_client(data, kernel.arrived_at(ancillary, monotonic())))

    def from_upstream(self, data: bytes, ancillary: Ancillary) -> None:
        taken, now = self._client.write(data), monotonic()
        stamp = self._arrivals.stamp(len(data), ancillary, now)
        if taken:
            self._show(lambda tap: tap.from_upstream(data, stamp))
        else:
            self._arrivals.pause(now)
            self._untaken.append((data, stamp))

    def _show_taken(self, tap: Tap) -> None:
        now = monotonic()
        for data, (arrived_at, read_at, delay) in self._untaken:
            delay = delay or Delay()
            delay.blocked_seconds, delay.undelivered = now - read_at, self._client.broken
            tap.from_upstream(data, (arrived_at, now, delay))

    def _show(self, call: Callable[[Tap], None]) -> None:
        try:
            if self._tap:
                call(self._tap)
        except Exception as error:  # a failure to measure must not end the connection
            log_fault(error)
            self._tap = None

    def _ended(self, source: Wire, sink: Wire, error: Exception | None) -> None:
        self._errors[source] = error
        self._check(source, sink)

    def _check(self, source: Wire, sink: Wire) -> None:
        if sink.unsent is not None:
            return
        if sink is self._client:
            self._show(self._show_taken)
            self._untaken.clear()
        if source.ended or sink.broken:
            ended = source if source.ended else sink
            self._show(lambda tap: tap.closed(ended is self._client))
            self._tap = None
            self._on_end(ended, self._errors.get(ended))
        elif source is self._upstream:
            self._arrivals.resume(monotonic())
        else:
            source.resume()
