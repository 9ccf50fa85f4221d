"""A client's connection: it reads one request's head at a time, and lets an Exchange do the rest."""

import asyncio
import socket
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

from tokengap.core import kernel
from tokengap.core.tls import Tls
from tokengap.core.wire import Wire, ignore
from tokengap.http import heads
from tokengap.model.units import duration
from tokengap.relay.exchange import Afterwards, Exchange

if TYPE_CHECKING:
    from tokengap.relay.server import Server

LINGER_SECONDS = 5.0
RESET_AFTER_SECONDS = 0.5
GRACE_SECONDS = 1.0  # during a drain, for a connection with no request running


class Client:
    def __init__(self, server: "Server", sock: socket.socket, peer: str | None) -> None:
        self.server = server
        self.peer = peer
        self.exchange: Exchange | None = None
        self.wire = Wire(sock, Tls(server.tls_context) if server.tls_context else None)
        self.wire.on_data, self.wire.on_end, self.wire.on_drain = self._on_data, self._on_end, self._on_drain
        self._unread = heads.HeadBuffer()
        self._idle = False  # between requests, with no byte of the next
        self._close_by = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._after(server.settings.head_timeout, self._on_timeout)

    def _after(self, seconds: float | None, callback: Callable[[], None] = ignore) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else self.server.loop.call_later(seconds, callback)

    def _on_data(self, data: bytes, ancillary: kernel.Ancillary) -> None:
        if self.exchange:
            # Reading goes on during the response, since that is how we learn that the client has left.
            self._keep(self.exchange.on_client_data(data))
            return
        now = monotonic()  # a wait for this process belongs in TTFT; the limit is for a clock step
        received_at = max(kernel.arrived_at(ancillary, now), now - self.server.settings.head_timeout)
        self._unread.data += data
        try:
            found = self._unread.take()
            if not found:
                heads.check_request_start(self._unread.data)
                if self._idle and self._unread.data:
                    self._idle = False
                    self._after(self.server.settings.head_timeout, self._on_timeout)
                return
            request = heads.parse_request(found[0])
        except heads.BadMessage as error:
            self._refuse("rejected", error.status, "bad_request", str(error))
            return
        self._idle, self.exchange = False, Exchange(self, request, received_at)
        self.wire.resume()
        rest = self.exchange.start(found[1])
        if self.exchange:
            self._keep(rest)
            self._after(None)

    def _keep(self, pipelined: bytes) -> None:
        self._unread.data += pipelined
        if len(self._unread.data) > heads.MAX_HEAD_BYTES:
            self.wire.pause()

    def take_unread(self) -> bytes:
        data, self._unread = bytes(self._unread.data), heads.HeadBuffer()
        return data

    def _refuse(self, outcome: str, status: int, code: str, message: str) -> None:
        self.exchange = Exchange(self, heads.Request(), monotonic())
        self.exchange.fail(outcome, status, code, message)

    def _on_timeout(self) -> None:
        if self._unread.data:
            limit = duration(self.server.settings.head_timeout * 1000)
            self._refuse(
                "client_timeout", 408, "head_timeout", f"no whole request head in {limit} (--head-timeout)"
            )
        else:
            self.close()

    def _on_drain(self) -> None:
        if self.wire.broken:
            self._on_end(None)
        elif self.exchange:
            self.exchange.on_client_drain()

    def _on_end(self, _: Exception | None) -> None:
        if self.exchange:
            self.exchange.on_client_lost()
        else:
            self.close()

    def exchange_ended(self, afterwards: Afterwards) -> None:
        self.exchange, wire = None, self.wire
        if afterwards == "drop" or wire.ended or wire.broken:
            if wire.unsent is not None:
                kernel.reset_on_close(wire.sock)
            self.close()
            return
        if afterwards == "keep" and not self.server.draining:
            self._idle = True
            self._after(self.server.settings.idle_timeout, self._on_timeout)
            if len(self._unread.data) <= heads.MAX_HEAD_BYTES:
                wire.resume()
            if self._unread.data:
                self.server.loop.call_soon(self._next_pipelined)
            return
        self._unread = heads.HeadBuffer()
        self._close_by = monotonic() + self.server.settings.client_timeout
        wire.on_end = self._on_end
        wire.resume()
        if afterwards == "cut":
            wire.on_data = ignore
            self._after(RESET_AFTER_SECONDS, self._reset_once_delivered)
        else:
            wire.on_data, wire.on_drain = self._linger, wire.end_writing
            if wire.unsent is None:
                wire.end_writing()
            self._linger()

    def _linger(self, *_: object) -> None:
        """Closing while an upload still comes would reset the connection, and destroy the answer."""
        quiet = GRACE_SECONDS if self.server.draining else LINGER_SECONDS
        self._after(min(quiet, self._close_by - monotonic()), self.close)

    def _reset_once_delivered(self) -> None:
        if kernel.undelivered_bytes(self.wire.sock) and monotonic() < self._close_by:
            self._after(RESET_AFTER_SECONDS, self._reset_once_delivered)
        else:
            kernel.reset_on_close(self.wire.sock)
            self.close()

    def _next_pipelined(self) -> None:
        if self._idle and not self.wire.closed:
            self._on_data(b"", [])

    def drain(self) -> None:
        """The proxy is stopping. A request that is already on its way is still served."""
        if self._idle:
            self.wire.poll()
        if self._idle and not self._unread.data:
            self.close()
        elif not (self.exchange or self.wire.closed or self._close_by):
            self._after(GRACE_SECONDS, self.close)

    def close(self) -> None:
        self._after(None)
        self.wire.close()
        self.server.forget(self)
