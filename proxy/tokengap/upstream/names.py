"""Look up a host's addresses. A resolver that is slow or down costs nothing while the last ones work."""

import asyncio
import logging
import math
import socket
from time import monotonic

from tokengap.config.values import Address
from tokengap.upstream.rotation import Rotation
from tokengap.upstream.sockets import Endpoint

FRESH_SECONDS = 1.0
PATIENCE_SECONDS = 0.05  # a look-up that ends this soon is waited for, so that a move is followed at once

logger = logging.getLogger("tokengap")


class HostName:
    """One look-up runs at a time, and serves all who ask."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self.rotation = Rotation()
        self._error: OSError | None = None  # of the last look-up
        self._lookup: asyncio.Task[None] | None = None
        self._began_at = self._fresh_until = 0.0

    def take_turn(self) -> Endpoint | None:
        """Choose the next address without waiting.

        This also starts a look-up, or kept connections would hide a new address.
        """
        now = monotonic()
        if self._known and now >= self._fresh_until:
            self._look_up()
        return self.rotation.take_turn(now)

    @property
    def is_fresh(self) -> bool:
        return monotonic() < self._fresh_until

    @property
    def _known(self) -> bool:
        return bool(self.rotation.endpoints)

    async def addresses(self, first: Endpoint | None) -> list[Endpoint]:
        """Return the addresses in the order in which to try them."""
        if not self.is_fresh:
            lookup = self._look_up()
            patience = self._began_at + PATIENCE_SECONDS - monotonic()
            if patience > 0 or not self._known:
                await asyncio.wait([lookup], timeout=patience if self._known else None)
        if self._error and not self._known:
            raise self._error.with_traceback(None)
        return self.rotation.order(first, monotonic())

    async def have_moved(self, tried: list[Endpoint]) -> bool:
        """The tried addresses took no connection. Say whether a look-up that ends soon finds others."""
        self._fresh_until = 0.0
        return set(await self.addresses(tried[0])) != set(tried)

    def _look_up(self) -> asyncio.Task[None]:
        if self._lookup is None or self._lookup.done():
            self._lookup, self._began_at = asyncio.create_task(self._resolve()), monotonic()
        return self._lookup

    async def _resolve(self) -> None:
        host, port = self._address.host, self._address.port
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            self.rotation.update([Endpoint(each[0], each[4]) for each in found])
            self._error = None
        except OSError as error:
            self._error = error
            if error.errno == socket.EAI_NONAME:  # the name is gone, and its address may be another's by now
                self.rotation.update([])
            elif self._known:
                logger.warning("%s was not resolved (%s), so its last address is used", host, error.strerror)
        is_address = any(each.address[0] == host for each in self.rotation.endpoints)  # which cannot move
        self._fresh_until = monotonic() + (math.inf if is_address else FRESH_SECONDS) if self._known else 0.0
