"""A host name's addresses. A resolver that is slow or down costs nothing while the last ones still work."""

import asyncio
import logging
import socket
from itertools import chain, zip_longest
from time import monotonic

from tokengap.config.values import Address
from tokengap.relay.sockets import Endpoint

FRESH_SECONDS = 1.0
PATIENCE_SECONDS = 0.05  # a look-up that ends this soon is waited for, so that a move is followed at once

logger = logging.getLogger("tokengap")


class Name:
    """One look-up runs at a time, and serves all who ask."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._known: list[Endpoint] = []
        self._error: OSError | None = None  # of the last look-up
        self._lookup: asyncio.Task[None] | None = None
        self._began_at = self._fresh_until = 0.0

    async def addresses(self) -> list[Endpoint]:
        if monotonic() >= self._fresh_until:
            lookup = self._look_up()
            patience = self._began_at + PATIENCE_SECONDS - monotonic()
            if patience > 0 or not self._known:
                await asyncio.wait([lookup], timeout=patience if self._known else None)
        if self._error and not self._known:
            raise self._error.with_traceback(None)
        return self._known

    async def have_moved(self, tried: list[Endpoint]) -> bool:
        """Those took no connection. Whether a look-up that ends soon finds others."""
        self._fresh_until = 0.0
        return set(await self.addresses()) != set(tried)

    def _look_up(self) -> asyncio.Task[None]:
        if self._lookup is None or self._lookup.done():
            self._lookup, self._began_at = asyncio.create_task(self._resolve()), monotonic()
        return self._lookup

    async def _resolve(self) -> None:
        host, port = self._address.host, self._address.port
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            self._known, self._error = _alternate([Endpoint(each[0], each[4]) for each in found]), None
        except OSError as error:
            self._error = error
            if error.errno == socket.EAI_NONAME:  # the name is gone, and its address may be another's by now
                self._known = []
            elif self._known:
                logger.warning("%s was not resolved (%s), so its last address is used", host, error.strerror)
        self._fresh_until = monotonic() + FRESH_SECONDS if self._known else 0.0


def _alternate(endpoints: list[Endpoint]) -> list[Endpoint]:
    """Between IPv6 and IPv4, so that a broken route costs one attempt's wait."""
    first = [each for each in endpoints if each.family == endpoints[0].family]
    others = [each for each in endpoints if each not in first]
    return [each for each in chain(*zip_longest(first, others)) if each]
