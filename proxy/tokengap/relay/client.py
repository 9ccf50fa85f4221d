"""Read one request's head at a time from a client's connection, and let an Exchange do the rest."""

import asyncio
import logging
import resource
import socket
import ssl
from collections import OrderedDict
from time import monotonic

from tokengap.core import kernel
from tokengap.core.tls import Tls
from tokengap.core.wire import Wire, ignore
from tokengap.http import failures, heads
from tokengap.http.failures import Failure
from tokengap.model.terms import SetupFault
from tokengap.relay.alarm import Alarm
from tokengap.relay.exchange import Exchange
from tokengap.relay.shared import Handler, Shared
from tokengap.relay.states import Afterwards

SPARE_DESCRIPTORS = 32  # for the event loop, look-ups, files and refusals
LINGER_SECONDS = 5.0
DRAINING_LINGER_SECONDS = 1.0
RESET_AFTER_SECONDS = 0.5
_NOT_TLS = ("HTTP_REQUEST", "WRONG_VERSION_NUMBER")  # OpenSSL's words

logger = logging.getLogger("tokengap")


class Clients:
    """A worker's client connections.

    Their number is limited, so that each has a descriptor left for upstream.
    """

    def __init__(self) -> None:
        self.most = max(1, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_DESCRIPTORS) // 2)
        self.all: set[ClientConnection] = set()
        self.idle: OrderedDict[ClientConnection, None] = OrderedDict()  # without a request, oldest first
        self.grace_seconds: float | None = None  # in a drain, how long idle connections stay open
        self.drained = asyncio.Event()

    def make_room(self) -> None:
        while self.idle and len(self.all) >= self.most:
            logger.warning("closing idle connections, because file descriptors are short; raise ulimit -n")
            next(iter(self.idle)).close_if_idle()

    def forget(self, client: "ClientConnection") -> None:
        self.all.discard(client)
        self.idle.pop(client, None)
        if self.grace_seconds is not None and not self.all:
            self.drained.set()


class ClientConnection:
    def __init__(
        self, shared: Shared, clients: Clients, sock: socket.socket, tls: Tls | None, peer: str | None
    ) -> None:
        self.shared = shared
        self.peer = peer
        self.wire = Wire(sock, tls)
        self.wire.on_data, self.wire.on_end, self.wire.on_drain = self._on_data, self._on_end, self._on_drain
        self.alarm = Alarm(self._on_end)
        self._clients = clients
        self._exchange: Handler | None = None
        self._unread = heads.HeadBuffer()
        self._kept_alive = False  # between requests, with no byte of the next
        self._close_by: float | None = None  # once its last response is written
        clients.all.add(self)
        clients.idle[self] = None
        self._await_request()

    def _await_request(self) -> None:
        settings = self.shared.settings
        seconds = settings.idle_timeout if self._kept_alive else settings.head_timeout
        self.alarm.set(self._clients.grace_seconds or seconds, self._on_timeout)

    def _on_data(self, data: bytes, ancillary: kernel.Ancillary) -> None:
        if self._exchange:
            # Reading goes on during the response, since that is how we learn that the client has left.
            self._keep(self._exchange.on_client_data(data, ancillary))
            return
        now = monotonic()  # a wait for this process belongs in TTFT; the limit is for a clock step
        received_at = max(kernel.arrived_at(ancillary, now), now - self.shared.settings.head_timeout)
        try:
            if not (found := self._unread.feed(data)):
                heads.check_request_start(self._unread.data)
                if self._kept_alive and self._unread.data:
                    self._kept_alive = False
                    self._await_request()
                return
            request = heads.parse_request(found[0])
        except heads.OtherProtocol as error:
            self._refuse_protocol(error)
            return
        except heads.BadMessage as error:
            self._refuse(failures.bad_request(str(error), error.status))
            return
        self.wire.resume()
        exchange, clients = self._begin(request, received_at), self._clients
        if len(clients.all) - len(clients.idle) > clients.most:
            exchange.fail(failures.out_of_descriptors())
        elif rest := exchange.start(found[1]):
            self._keep(rest)

    def _begin(self, request: heads.Request, received_at: float) -> Handler:
        own_answer = self.shared.responder.handler_for(self, request)
        self._exchange = own_answer or Exchange(self, request, received_at)
        self._kept_alive = False
        del self._clients.idle[self]
        return self._exchange

    def _keep(self, pipelined: bytes) -> None:
        if self._exchange:
            self._unread.data += pipelined
            if len(self._unread.data) > heads.MAX_HEAD_BYTES:
                self.wire.pause()

    def take_unread(self) -> bytes:
        data, self._unread = bytes(self._unread.data), heads.HeadBuffer()
        return data

    def _refuse(self, failure: Failure) -> None:
        self._begin(heads.Request(), monotonic()).fail(failure)

    def _refuse_protocol(self, error: heads.OtherProtocol) -> None:
        logger.warning("a connection was refused: %s", error)  # its sender cannot read our answer
        self._refuse(failures.other_protocol(error))

    def _on_timeout(self) -> None:
        was_kept_alive = self._kept_alive
        self.wire.poll()  # closing would reset a request that has just come
        if self._exchange or self._close_by or self.wire.closed or self._kept_alive != was_kept_alive:
            return
        if not self._unread.data:
            self.close()
        elif self._clients.grace_seconds:
            self._refuse(failures.SHUTDOWN)
        else:
            self._refuse(failures.timeout(self.shared.settings, "head_timeout"))

    def _on_drain(self) -> None:
        if self.wire.broken:
            self._on_end(None)
        elif self._exchange:
            self._exchange.on_client_drain()

    def _on_end(self, error: Exception | None) -> None:
        if self._exchange:
            self._exchange.on_client_end(error)
            return
        try:
            if failures.is_ours(error) and not self._close_by:
                self._refuse(failures.OWN_FAULT)
            elif isinstance(error, ssl.SSLError) and error.reason in _NOT_TLS:
                self._refuse_protocol(heads.OtherProtocol(SetupFault.PLAIN_HTTP))
        finally:
            self.close()

    def exchange_ended(self, afterwards: Afterwards) -> None:
        self._exchange, wire = None, self.wire
        self._clients.idle[self] = None
        if afterwards is Afterwards.DROP or wire.ended or wire.broken:
            if wire.unsent is not None:
                kernel.reset_on_close(wire.sock)
            self.close()
        elif afterwards is not Afterwards.KEEP:
            self._begin_closing(afterwards)
        elif self._unread.data:
            self._kept_alive = True
            self.alarm.set(0, self._read_on)
        else:
            self._kept_alive = True
            self._await_request()
            wire.resume()

    def _read_on(self) -> None:
        """The next request may have come with the last one."""
        self._await_request()
        if len(self._unread.data) <= heads.MAX_HEAD_BYTES:
            self.wire.resume()
        self._on_data(b"", [])

    def _begin_closing(self, afterwards: Afterwards) -> None:
        wire, self._unread = self.wire, heads.HeadBuffer()
        self._close_by = monotonic() + self.shared.settings.client_timeout
        wire.on_end = self._on_end
        wire.resume()
        if afterwards is Afterwards.RESET:
            wire.on_data = ignore
            self.alarm.set(RESET_AFTER_SECONDS, self._reset_once_delivered)
        else:
            wire.on_data, wire.on_drain = self._linger, ignore
            wire.end_writing()
            self._linger()

    def _linger(self, *_: object) -> None:
        """Keep reading for a moment.

        Closing during an upload would reset the connection, and lose the answer.
        """
        assert self._close_by
        quiet = DRAINING_LINGER_SECONDS if self._clients.grace_seconds else LINGER_SECONDS
        self.alarm.set(min(quiet, self._close_by - monotonic()), self.close)

    def _reset_once_delivered(self) -> None:
        assert self._close_by
        if kernel.undelivered_bytes(self.wire.sock) and monotonic() < self._close_by:
            self.alarm.set(RESET_AFTER_SECONDS, self._reset_once_delivered)
        else:
            kernel.reset_on_close(self.wire.sock)
            self.close()

    def drain(self) -> None:
        """The worker is leaving. A request that comes within the grace is still served."""
        if not self._close_by:
            self.alarm.set(0, self._read_on)

    def close_if_idle(self) -> None:
        """Give up this idle connection's descriptor, unless a request has just come."""
        self.wire.poll()
        if self._exchange or self.wire.closed:
            return
        if not (self._kept_alive or self._close_by):  # its sender awaits an answer, or soon will
            self.wire.write(failures.out_of_descriptors().response(None, heads.Request()))
        self.close()

    def stop(self) -> None:
        if self._exchange:
            self._exchange.fail(failures.SHUTDOWN)
        self.close()

    def close(self) -> None:
        self.alarm.discard()
        self.wire.close()
        self._clients.forget(self)
