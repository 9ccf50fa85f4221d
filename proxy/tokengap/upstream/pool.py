"""Keep idle connections to the LLM server for a moment, by address. Their number has no cap."""

import asyncio
import ssl
from collections import defaultdict, deque
from time import monotonic
from typing import NamedTuple

from tokengap.config.settings import Settings
from tokengap.core import kernel, tls
from tokengap.core.wire import ignore
from tokengap.upstream.dialling import Dialling, Link, link_at_once
from tokengap.upstream.names import HostName
from tokengap.upstream.sockets import Endpoint

# llama-server closes the connection just after a stream's last byte, without having said that it would.
WAIT_AFTER_STREAM_SECONDS = 0.1
# A Kubernetes Service picks a pod for each connection, so one that is kept sends everything to one pod.
# With TLS a new connection costs too much for this.
MAX_PLAIN_AGE_SECONDS = 1.0
# An orderly close holds one of the host's 28,000 ports for a minute. Past so many, a reset frees it at once.
MAX_ORDERLY_CLOSES, PORT_HELD_SECONDS = 1000, 60.0
_EXPIRY_CHECK_SECONDS = 0.1


class _Idle(NamedTuple):
    link: Link
    since: float


class _Kept:
    """It has the idle connections to one address. Each queue has its oldest first."""

    def __init__(self) -> None:
        self.after_stream: deque[_Idle] = deque()
        self.ready: deque[_Idle] = deque()


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._name = HostName((settings.upstream_proxy or settings.upstream).address)
        self._kept: defaultdict[Endpoint | None, _Kept] = defaultdict(_Kept)
        self._closed_at: deque[float] = deque(maxlen=MAX_ORDERLY_CLOSES)
        self._expiry: asyncio.TimerHandle | None = None
        self._context: ssl.SSLContext | None = None
        if settings.upstream.tls:
            self._context = tls.client_context(
                settings.upstream_ca,
                settings.upstream_cert,
                settings.upstream_key,
                verify=not settings.upstream_insecure,
            )

    def next_endpoint(self) -> Endpoint | None:
        """Choose the next request's address. There is none for a Unix socket, or before a look-up."""
        return None if self._settings.upstream.address.socket_path else self._name.take_turn()

    def take(self, endpoint: Endpoint | None) -> Link | None:
        """Return an idle connection that is open. The latest used is taken, so that spare ones expire."""
        if (kept := self._kept.get(endpoint)) is None:
            return None
        now, waiting, ready = monotonic(), kept.after_stream, kept.ready
        while waiting and now - waiting[0].since >= WAIT_AFTER_STREAM_SECONDS:
            ready.append(waiting.popleft())
        while ready:
            link, since = ready.pop()
            fresh = now - since < self._settings.upstream_idle_timeout and not _is_old(link, now)
            if fresh and not link.wire.closed:
                link.wire.poll()  # a close may have come that the loop has not seen yet
                if not link.wire.closed:
                    return link
            self._close(link, now)
        return None

    def give_back(self, link: Link, *, streamed: bool) -> None:
        wire, now = link.wire, monotonic()
        if _is_old(link, now):
            self._close(link, now)
            return
        wire.on_data, wire.on_end = lambda *_: wire.close(), lambda _: wire.close()
        wire.on_drain = ignore
        wire.resume()
        kept = self._kept[link.endpoint]
        (kept.after_stream if streamed else kept.ready).append(_Idle(link, now))
        if self._expiry is None:
            self._expire()

    def _close(self, link: Link, now: float) -> None:
        if link.wire.closed:
            return
        if len(self._closed_at) == MAX_ORDERLY_CLOSES and now - self._closed_at[0] < PORT_HELD_SECONDS:
            kernel.reset_on_close(link.wire.sock)
        else:
            self._closed_at.append(now)
        link.wire.close()

    def _expire(self) -> None:
        now = monotonic()
        for endpoint, kept in list(self._kept.items()):
            for idle in (kept.after_stream, kept.ready):
                while idle and idle[0].since <= now - self._settings.upstream_idle_timeout:
                    self._close(idle.popleft().link, now)
            if not (kept.after_stream or kept.ready):
                del self._kept[endpoint]
        self._expiry = None
        if self._kept:
            self._expiry = asyncio.get_running_loop().call_later(_EXPIRY_CHECK_SECONDS, self._expire)

    def connect_at_once(self, endpoint: Endpoint | None) -> Link | None:
        """Return a new connection if that takes no waiting, as it does beside the server."""
        if not (endpoint and self._name.is_fresh) or self._context or self._settings.upstream_proxy:
            return None
        if link := link_at_once(endpoint):
            self._name.rotation.note_connection([endpoint], link.made_at)
        return link

    async def connect(self, endpoint: Endpoint | None) -> Link:
        """Connect to that address if it answers, and else to another. Raise Failure if none does."""
        return await Dialling(self._settings, self._name, self._context).connect(endpoint)


def _is_old(link: Link, now: float) -> bool:
    return link.wire.tls is None and now - link.made_at > MAX_PLAIN_AGE_SECONDS
