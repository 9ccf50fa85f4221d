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
_EXPIRY_CHECK_SECONDS = 0.1


class _Idle(NamedTuple):
    wire: Wire
    since: float


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._name = Name((settings.upstream_proxy or settings.upstream).address)
        self._resting: deque[_Idle] = deque()  # each oldest first
        self._ready: deque[_Idle] = deque()
        self._expiry: asyncio.TimerHandle | None = None
        self._context: ssl.SSLContext | None = None
        if settings.upstream.tls:
            self._context = tls.client_context(settings.upstream_ca, verify=not settings.upstream_insecure)

    def take(self) -> Wire | None:
        """An idle connection that is known to be open: the latest used, so that spare ones expire."""
        now, resting, ready = monotonic(), self._resting, self._ready
        while resting and now - resting[0].since >= REST_AFTER_STREAM_SECONDS:
            ready.append(resting.popleft())
        while ready:
            wire, since = ready.pop()
            if not wire.closed and now - since < self._settings.upstream_idle_timeout:
                wire.poll()  # a close may have come that the loop has not seen yet
                if not wire.closed:
                    return wire
            wire.close()
        return None

    def give_back(self, wire: Wire, *, streamed: bool) -> None:
        wire.on_any_input(wire.close)
        wire.on_drain = ignore
        wire.resume()
        (self._resting if streamed else self._ready).append(_Idle(wire, monotonic()))
        if self._expiry is None:
            self._expire()

    def _expire(self) -> None:
        used_before = monotonic() - self._settings.upstream_idle_timeout
        for idle in (self._resting, self._ready):
            while idle and idle[0].since <= used_before:
                idle.popleft().wire.close()
        self._expiry = None
        if self._resting or self._ready:
            self._expiry = asyncio.get_running_loop().call_later(_EXPIRY_CHECK_SECONDS, self._expire)

    async def connect(self) -> Wire:
        """Raises Failure."""
        return await Dialling(self._settings, self._name, self._context).connect()
