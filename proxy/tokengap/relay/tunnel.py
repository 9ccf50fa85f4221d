"""Relay a WebSocket both ways, until both sides are done or one has failed.

Upstream's bytes go through an Outflow, as a response's do, so a client that stops reading is seen to be the
cause. The client is read no faster than upstream takes its bytes. When one side closes its sending half, we
close ours to the other after its last byte. To close the whole socket then would reset it, and lose what the
other side has yet to read.
"""

import math
from collections.abc import Callable
from functools import partial
from time import monotonic

from tokengap.core import kernel
from tokengap.core.kernel import Ancillary
from tokengap.core.wire import Wire
from tokengap.http import failures
from tokengap.model.terms import Outcome
from tokengap.relay.observing import BaseObservation
from tokengap.relay.outflow import Outflow

HALF_CLOSED_SECONDS = 5.0  # of quiet, once one side has closed and the other has received everything


class Tunnel:
    """One WebSocket. `on_end` is told which side ended it, and how."""

    def __init__(
        self,
        client: Wire,
        upstream: Wire,
        outflow: Outflow,
        observation: BaseObservation,
        on_end: Callable[[Wire, Exception | None], None],
    ) -> None:
        self._client, self._upstream, self._outflow = client, upstream, outflow
        self._observation, self._on_end = observation, on_end
        self._moved_at = monotonic()
        self._undelivered = 0
        client.on_data, upstream.on_data = self.from_client, outflow.on_data
        client.on_end, upstream.on_end = partial(self._on_eof, client), partial(self._on_eof, upstream)
        client.on_drain, client.on_reset = self._on_client_drain, self._drop_if_reset
        upstream.on_drain = outflow.on_flushed = self._advance
        client.resume()
        upstream.resume()

    def from_client(self, data: bytes, ancillary: Ancillary) -> None:
        now = monotonic()
        if not self._upstream.broken:  # or the bytes are dropped, while the client gets upstream's last ones
            self._moved_at = now
            if not self._upstream.write(data):
                self._client.pause()
        self._observation.see_client(data, kernel.arrived_at(ancillary, now))
        self._drop_if_reset()

    def _drop_if_reset(self) -> None:
        """After the client's half-close, or while we wait for upstream, no read of the client would tell."""
        if self._client.reset and (self._client.ended or self._waits_for_upstream):
            self._on_end(self._client, None)

    def _on_client_drain(self) -> None:
        if self._client.broken:
            self._on_end(self._client, None)
        else:
            self._outflow.on_drain()

    def _on_eof(self, source: Wire, error: Exception | None) -> None:
        self._moved_at = monotonic()
        if error and (source is self._client or failures.is_ours(error) or isinstance(error, TimeoutError)):
            self._on_end(source, error)
            return
        source.broken |= error is not None
        if source is self._client:
            self._observation.see_close(Outcome.CLIENT_ABORT, None)
        self._advance()

    @property
    def _waits_for_upstream(self) -> bool:
        return self._upstream.unsent is not None and not self._upstream.broken

    def _advance(self) -> None:
        client, upstream = self._client, self._upstream
        if upstream.ended and not self._outflow.queue:
            self._observation.see_close(Outcome.UPSTREAM_CUT, failures.WEBSOCKET_CUT)
            client.end_writing()
        if client.ended:
            upstream.end_writing()
        if self._waits_for_upstream:
            return
        if client.ended and client.writing_ended and client.unsent is None:
            self._on_end(upstream, None)
        else:
            client.resume()

    def waiting_since(self) -> tuple[float, str | None]:
        """Return since when nothing has moved, and which timeout applies. None is HALF_CLOSED_SECONDS."""
        client, upstream = self._client, self._upstream
        if not (client.ended or upstream.ended or self._waits_for_upstream):
            return math.inf, None  # a WebSocket may be quiet for as long as it likes
        to_upstream = 0 if upstream.broken else kernel.undelivered_bytes(upstream.sock)
        to_client = kernel.undelivered_bytes(client.sock)
        if to_upstream + to_client != self._undelivered:
            self._undelivered, self._moved_at = to_upstream + to_client, monotonic()
        since = max(self._moved_at, upstream.progress_at, self._outflow.read_at or 0)
        if to_upstream or self._waits_for_upstream:
            return since, "silence_timeout"
        return since, "client_timeout" if to_client else None
