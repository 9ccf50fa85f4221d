"""Connections to the LLM server. Idle ones are kept for a moment; there is no cap and no queue."""

import asyncio
import errno
import os
import socket
import ssl
from collections import deque
from time import monotonic
from typing import Any

import aiohappyeyeballs

from tokengap.config.settings import Settings
from tokengap.core import kernel, tls
from tokengap.core.wire import Wire, ignore
from tokengap.model.units import duration

DNS_SECONDS = 1.0
# llama-server closes the connection just after a stream's last byte, without having said that it would.
REST_AFTER_STREAM_SECONDS = 0.1


class Unreachable(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._address = settings.upstream.address
        self._loop = asyncio.get_running_loop()
        self._idle: deque[tuple[Wire, float, float]] = deque()  # with the times it is usable from and until
        self._expiry: asyncio.TimerHandle | None = None
        self._lookup: asyncio.Future[Any] | None = None
        self._lookup_expires_at = 0.0
        self._context: ssl.SSLContext | None = None
        self.load_certificates()

    def load_certificates(self) -> None:
        if self._settings.upstream.tls:
            verify = not self._settings.upstream_insecure
            self._context = tls.client_context(self._settings.upstream_ca, verify=verify)

    def take(self) -> Wire | None:
        """An idle connection that is known to be open."""
        now = monotonic()
        for index in range(len(self._idle) - 1, -1, -1):
            wire, usable_from, usable_until = self._idle[index]
            if now < usable_from:
                continue
            del self._idle[index]
            if not wire.closed and now < usable_until:
                wire.poll()  # a close may have come that the loop has not seen yet
                if not wire.closed:
                    return wire
            wire.close()
        return None

    def give_back(self, wire: Wire, *, streamed: bool) -> None:
        wire.on_any_input(wire.close)
        wire.on_drain = ignore
        wire.read_with(None)
        wire.resume()
        now = monotonic()
        usable_from = now + REST_AFTER_STREAM_SECONDS if streamed else now
        self._idle.append((wire, usable_from, now + self._settings.upstream_idle_timeout))
        if self._expiry is None:
            self._expire()

    def _expire(self) -> None:
        self._expiry, now = None, monotonic()
        while self._idle and self._idle[0][2] <= now:
            self._idle.popleft()[0].close()
        if self._idle:
            self._expiry = self._loop.call_later(self._idle[0][2] - now + 0.01, self._expire)

    async def connect(self) -> Wire:
        try:
            async with asyncio.timeout(self._settings.connect_timeout):
                sock = await self._open_socket()
                kernel.ask_for_stamps(sock)
                if self._context is None:
                    return Wire(sock)
                return await _shake_hands(Wire(sock, tls.Tls(self._context, self._address.host)))
        except OSError as error:
            raise self._explain(error) from error

    async def _open_socket(self) -> socket.socket:
        if self._address.socket_path:
            return await _open_unix(self._address.socket_path)
        try:
            found = await asyncio.shield(self._resolve())
            delay = 0.25 if len(found) > 1 else None
            return await aiohappyeyeballs.start_connection(found, happy_eyeballs_delay=delay)
        except OSError:
            self._lookup_expires_at = 0.0
            raise

    def _resolve(self) -> asyncio.Future[Any]:
        """One look-up serves every connection of the next second."""
        if self._lookup is None or (self._lookup.done() and monotonic() > self._lookup_expires_at):
            host, port = self._address.host, self._address.port
            self._lookup = asyncio.ensure_future(self._loop.getaddrinfo(host, port, type=socket.SOCK_STREAM))
            self._lookup_expires_at = monotonic() + DNS_SECONDS
        return self._lookup

    def _explain(self, error: OSError) -> Unreachable:
        if isinstance(error, TimeoutError):
            limit = duration(self._settings.connect_timeout * 1000)
            return Unreachable(
                504, "connect_timeout", f"no connection to upstream in {limit} (--connect-timeout)"
            )
        if isinstance(error, ssl.SSLCertVerificationError):
            message = f"upstream's certificate is not trusted: {error.verify_message} (see --upstream-ca)"
            return Unreachable(502, "upstream_tls", message)
        if isinstance(error, ssl.SSLError):
            return Unreachable(
                502, "upstream_tls", f"TLS with upstream failed: {error.reason}; is it plain HTTP?"
            )
        if isinstance(error, socket.gaierror):
            return Unreachable(502, "upstream_dns", f"upstream's name was not resolved: {error.strerror}")
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return Unreachable(503, "out_of_descriptors", "the proxy is out of file descriptors (ulimit -n)")
        reason = os.strerror(error.errno) if error.errno else "every address failed"
        return Unreachable(502, "upstream_unreachable", f"cannot connect to upstream: {reason}")


async def _open_unix(path: str) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.setblocking(False)
        while (code := sock.connect_ex(path)) == errno.EAGAIN:  # a full backlog, for which there is no event
            await asyncio.sleep(0.005)
        if code:
            raise OSError(code, os.strerror(code))
    except BaseException:
        sock.close()
        raise
    return sock


async def _shake_hands(wire: Wire) -> Wire:
    done = asyncio.Event()
    wire.on_any_input(done.set)
    try:
        wire.start_handshake()
        await done.wait()
        if wire.ended:
            raise (wire.tls and wire.tls.error) or ConnectionResetError(errno.ECONNRESET, "reset")
    except BaseException:
        wire.close()
        raise
    return wire
