"""Decide whose turn it is among a name's addresses. Times are passed in.

Requests go round the addresses of one family, because a server with both an IPv6 and an IPv4 address would
otherwise get a double share. The resolver's first family is used while any of its addresses works.
"""

from collections.abc import Sequence

from tokengap.upstream.sockets import Endpoint

REST_SECONDS = 10.0  # as nginx's fail_timeout


class Rotation:
    def __init__(self) -> None:
        self.endpoints: dict[Endpoint, float] = {}  # in the order of their turns, with the end of each rest
        self._families: list[int] = []

    def update(self, found: Sequence[Endpoint]) -> None:
        """Known addresses keep their order, since many resolvers shuffle each answer."""
        new = dict.fromkeys(found, 0.0)
        kept = {endpoint: until for endpoint, until in self.endpoints.items() if endpoint in new}
        self.endpoints = kept | new | kept
        self._families = list(dict.fromkeys(endpoint.family for endpoint in found))

    def _rank(self, endpoint: Endpoint, now: float) -> tuple[bool, int]:
        return self.endpoints[endpoint] > now, self._families.index(endpoint.family)

    def take_turn(self, now: float) -> Endpoint | None:
        if len(self.endpoints) < 2:
            return next(iter(self.endpoints), None)
        chosen = min(self.endpoints, key=lambda endpoint: self._rank(endpoint, now))
        self.endpoints[chosen] = self.endpoints.pop(chosen)
        return chosen

    def order(self, first: Endpoint | None, now: float) -> list[Endpoint]:
        """Order the addresses.

        Those that failed lately come last, so a request fails only if every one does.
        """
        if first not in self.endpoints:
            first = self.take_turn(now)
        return sorted(self.endpoints, key=lambda endpoint: (endpoint != first, self._rank(endpoint, now)))

    def note_connection(self, tried: Sequence[Endpoint], now: float) -> None:
        """Note that the last of these addresses took the connection.

        The others refused or were slow, and now rest. So one address is always left.
        """
        *passed_over, endpoint = tried
        for each in passed_over:
            if each in self.endpoints:
                self.endpoints[each] = now + REST_SECONDS
        if endpoint in self.endpoints:
            if passed_over:  # it has had a turn
                del self.endpoints[endpoint]
            self.endpoints[endpoint] = 0.0
