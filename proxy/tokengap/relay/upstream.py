"""Connections to the LLM server. Idle ones are kept for a moment; there is no cap."""

import asyncio
import ssl
from collections import deque
from time import monotonic
from typing import NamedTuple

from tokengap.config.settings import Settings
from tokengap.core import tls
from tokengap.core.wire import Wire, ignore
from tokengap.relay.dialling import Dialling
from tokengap.relay.names import Name

# llama-server closes the connection just after a stream's last byte, without having said that it would.
REST_AFTER_STREAM_SECONDS = 0.1


class _Idle(NamedTuple):
    wire: Wire
    usable_from: float
    usable_until: float


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._name = Name((settings.upstream_proxy or settings.upstream).address)
        self._idle: deque[_Idle] = deque()
        self._expiry: asyncio.TimerHandle | None = None
        self._context: ssl.SSLContext | None = None
        if settings.upstream.tls:
            self._context = tls.client_context(settings.upstream_ca, verify=not settings.upstream_insecure)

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
        wire.resume()
        now = monotonic()
        usable_from = now + REST_AFTER_STREAM_SECONDS if streamed else now
        self._idle.append(_Idle(wire, usable_from, now + self._settings.upstream_idle_timeout))
        if self._expiry is None:
            self._expire()

    def _expire(self) -> None:
        self._expiry, now, idle = None, monotonic(), self._idle
        while idle and idle[0].usable_until <= now:
            idle.popleft().wire.close()
        if idle:
            self._expiry = asyncio.get_running_loop().call_later(
                idle[0].usable_until - now + 0.01, self._expire
            )

    async def connect(self) -> Wire:
        """Raises Failure."""
        return await Dialling(self._settings, self._name, self._context).connect()
