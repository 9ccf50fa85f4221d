"""Make one new connection to upstream, step by step, and say whose fault it is if there is none."""

import asyncio
import errno
import socket
import ssl
from enum import Enum, auto
from functools import lru_cache
from http import HTTPStatus
from time import monotonic
from typing import NamedTuple

from tokengap.config.settings import Settings
from tokengap.config.values import Address, ForwardProxy
from tokengap.core import kernel
from tokengap.core.tls import Tls, answers_certificate_request
from tokengap.core.wire import READ_BYTES, Wire
from tokengap.http import failures, headers, heads
from tokengap.http.failures import Failure
from tokengap.upstream import handshakes
from tokengap.upstream.names import HostName
from tokengap.upstream.sockets import Endpoint, open_any, open_at_once, open_one

_CLOSED = "the connection was closed"
_NO_DESCRIPTOR = (errno.EMFILE, errno.ENFILE)
_TICKS = 10  # in one --connect-timeout
_FORWARD_PROXY = "the forward proxy (--upstream-proxy)"
_CHECK_CREDENTIALS = "; check its credentials"
_REFUSAL_HINTS = {
    401: _CHECK_CREDENTIALS,
    407: _CHECK_CREDENTIALS,
    403: "; it must allow CONNECT to that port",
}


class Link(NamedTuple):
    """A link is one connection to upstream."""

    wire: Wire
    endpoint: Endpoint | None  # None for a Unix socket
    address: str | None  # upstream's, for the record; only a forward proxy knows it
    made_at: float


def link_at_once(endpoint: Endpoint) -> Link | None:
    """Make a plain connection to this host without waiting. If that fails, `Dialling` will find out why."""
    if not (sock := open_at_once(endpoint)):
        return None
    _prepare(sock)
    return Link(Wire(sock), endpoint, _name_of(endpoint), monotonic())


def _prepare(sock: socket.socket) -> None:
    kernel.prepare(sock)
    kernel.probe_when_quiet(sock)
    kernel.ask_for_stamps(sock)


@lru_cache(maxsize=256)
def _name_of(endpoint: Endpoint) -> str:
    return str(Address(*endpoint.address[:2]))


class DialStep(Enum):
    RESOLVING = auto()
    CONNECTING = auto()
    TUNNELLING = auto()  # through the forward proxy
    SECURING = auto()  # waiting for upstream's part of the TLS handshake
    COMPUTING = auto()  # waiting for our own


class Dialling:
    def __init__(self, settings: Settings, name: HostName, context: ssl.SSLContext | None) -> None:
        self._settings, self._name, self._context = settings, name, context
        self._loop = asyncio.get_running_loop()
        self._step = DialStep.CONNECTING
        self._own_ticks = self._others_ticks = 0
        self._address: str | None = None
        self._tls: Tls | None = None

    async def connect(self, first: Endpoint | None) -> Link:
        """Try `first` before the other addresses. Raise Failure if there is no connection."""
        try:
            async with asyncio.timeout(None) as self._timeout:
                self._tick_later()
                return await self._connect(first)
        except OSError as error:
            failure = self._explain(error)
            failure.upstream_address = self._address
            raise failure from None
        finally:
            self._timer.cancel()

    def _tick_later(self) -> None:
        self._timer = self._loop.call_later(self._settings.connect_timeout / _TICKS, self._tick)

    def _tick(self) -> None:
        """Count time towards the timeout.

        Time in our own queue, or while our timer is late, does not count.
        """
        if self._step is DialStep.COMPUTING:
            self._own_ticks += 1
        else:
            self._others_ticks += 1
        if max(self._own_ticks, self._others_ticks) < _TICKS:
            self._tick_later()
        else:
            self._timeout.reschedule(0)

    async def _connect(self, first: Endpoint | None) -> Link:
        address, endpoint = self._settings.upstream.address, None
        if address.socket_path:
            sock, self._address = await open_one(socket.AF_UNIX, address.socket_path), str(address)
        else:
            endpoint, sock = await self._open_tcp(first)
            self._address = None if self._settings.upstream_proxy else _name_of(endpoint)
        try:
            _prepare(sock)
            if self._settings.upstream_proxy:
                await self._tunnel(sock, self._settings.upstream_proxy)
            if self._context:
                self._tls = Tls(self._context, address.host)
                await self._secure(sock, self._tls)
            return Link(Wire(sock, self._tls), endpoint, self._address, monotonic())
        except BaseException:
            sock.close()
            raise

    async def _open_tcp(self, first: Endpoint | None) -> tuple[Endpoint, socket.socket]:
        self._step = DialStep.RESOLVING
        order = await self._name.addresses(first)
        self._step = DialStep.CONNECTING
        try:
            tried, sock = await open_any(order)
        except OSError as error:
            if error.errno in _NO_DESCRIPTOR or not await self._name.have_moved(order):
                raise
            tried, sock = await open_any(await self._name.addresses(None))
        self._name.rotation.note_connection(tried, monotonic())
        return tried[-1], sock

    async def _receive(self, sock: socket.socket) -> bytes:
        if data := await self._loop.sock_recv(sock, READ_BYTES):
            return data
        raise ConnectionResetError(errno.ECONNRESET, _CLOSED)

    async def _tunnel(self, sock: socket.socket, proxy: ForwardProxy) -> None:
        """Open a tunnel, even for plain HTTP.

        Then the forward proxy cannot buffer, or answer in upstream's place.
        """
        self._step, target = DialStep.TUNNELLING, self._settings.upstream.address
        await self._loop.sock_sendall(sock, headers.for_forward_proxy(str(target), proxy.credentials))
        buffer, data, status = heads.HeadBuffer(), b"", 100
        while status < 200:
            try:
                while not (found := buffer.feed(data)):
                    data = await self._receive(sock)
                status, data = heads.parse_response(found[0], with_fields=False).status, found[1]
            except heads.BadMessage as error:
                message = f"the answer of {_FORWARD_PROXY} cannot be read: {error}"
                raise failures.unreachable("upstream_proxy_refused", message) from None
        if status >= 300:
            phrase = next((known.phrase for known in HTTPStatus if known == status), "")
            said = f"{status} {phrase}".strip() + _REFUSAL_HINTS.get(status, "")
            message = f"{_FORWARD_PROXY} refused to connect to {target}: {said}"
            raise failures.unreachable("upstream_proxy_refused", message)

    async def _secure(self, sock: socket.socket, tls: Tls) -> None:
        data, began_at = b"", monotonic()
        while True:
            self._step = DialStep.COMPUTING
            await handshakes.advance(tls, data, began_at)
            self._step = DialStep.SECURING
            if tls.ended:
                raise tls.error or ConnectionResetError(errno.ECONNRESET, _CLOSED)
            if answer := tls.output():
                tls.certificate_asked |= answers_certificate_request(answer)
                await self._loop.sock_sendall(sock, answer)
            if tls.established:
                return
            data = await self._receive(sock)

    def _explain(self, error: OSError) -> Failure:
        settings, step = self._settings, self._step
        limit = failures.limit(settings, "connect_timeout")
        timed_out = isinstance(error, TimeoutError)
        if error.errno in _NO_DESCRIPTOR:
            return failures.out_of_descriptors()
        if self._own_ticks >= _TICKS:
            message = f"the proxy's own queue of TLS handshakes is longer than {limit}; raise --workers"
            return failures.no_room("overloaded", message)
        if isinstance(error, ssl.SSLCertVerificationError):
            message = f"upstream's certificate is not trusted: {error.verify_message} (see --upstream-ca)"
            return failures.unreachable("upstream_tls", message)
        if self._tls and self._tls.certificate_asked and not timed_out:
            return failures.certificate_refused(settings)
        if isinstance(error, ssl.SSLError):
            speaks_tls = "ALERT" in str(error.reason)
            message = f"TLS with upstream failed: {error.reason}{'' if speaks_tls else '; is it plain HTTP?'}"
            return failures.unreachable("upstream_tls", message)
        if settings.upstream_proxy and step not in (DialStep.SECURING, DialStep.COMPUTING):
            if step is DialStep.TUNNELLING and timed_out:
                message = f"{_FORWARD_PROXY} made no connection to upstream in {limit}"
            else:
                message = f"cannot connect to {_FORWARD_PROXY}: "
                message += f"no answer in {limit}" if timed_out else str(error.strerror)
            return failures.unreachable("upstream_proxy_unreachable", message, 504 if timed_out else 502)
        if timed_out and step is DialStep.RESOLVING:
            message = f"upstream's name was not resolved in {limit}"
            return failures.unreachable("connect_timeout", message, 504)
        if timed_out:
            return failures.timeout(settings, "connect_timeout")
        if isinstance(error, socket.gaierror):
            return failures.unreachable("upstream_dns", f"upstream's name was not resolved: {error.strerror}")
        return failures.unreachable("upstream_unreachable", f"cannot connect to upstream: {error.strerror}")
