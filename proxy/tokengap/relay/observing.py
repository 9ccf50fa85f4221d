"""The relay makes these calls to whoever measures. They lie on a request's path, so they only take notes.

Times are on the monotonic clock. One stays None if what it marks never happened.
"""

from random import getrandbits
from typing import Protocol

from tokengap.http.heads import Response
from tokengap.model.terms import Outcome, SetupFault, Unmeasured
from tokengap.timing.moments import Read
from tokengap.timing.rows import Notes


class Flow(Protocol):
    """This is a response's body while it is being relayed."""

    def collect(self) -> float:
        """Show the core's reads. No read that is still to be shown arrived before the time returned."""


class BaseObservation:
    """This class measures nothing. It is used for requests that stay out of the figures and the log."""

    # A subclass would otherwise have over 30 attributes, and Python would then give each object a large dict.
    __slots__ = (
        "concurrency",
        "connected_at",
        "flow",
        "id",
        "may_go_to_core",
        "received_at",
        "requested_at",
        "setup_fault",
        "status",
        "unsent_since",
        "uploaded_at",
        "upstream_address",
    )

    def __init__(self, received_at: float, concurrency: int = 0) -> None:
        self.id = f"{getrandbits(64):016x}"
        self.concurrency = concurrency  # this request is included
        self.received_at = self.requested_at = received_at
        self.uploaded_at: float | None = None  # the body's last byte came, later than the head
        self.connected_at: float | None = None  # only if no idle connection to upstream was at hand
        self.unsent_since: float | None = None  # the arrival of the oldest read that the client has not taken
        self.status: int | None = None
        self.upstream_address: str | None = None
        self.setup_fault: SetupFault | None = None
        self.flow: Flow | None = None
        self.may_go_to_core = False  # it is a stream whose reads can wait for `Flow.collect`

    @property
    def stream(self) -> bool:
        return False

    def see_request_body(self, payload: bytes) -> None: ...

    def respond(self, response: Response, *, has_body: bool) -> bool:
        """Take the head as upstream sent it. Return whether it is a stream, by its label or the request."""
        return False

    def upgraded(self, response: Response) -> bool:
        """This follows `respond` if the connection has become a WebSocket. Return whether that is timed."""
        return False

    def see(self, reads: list[Read] | Notes) -> None: ...

    def see_client(self, data: bytes, arrived_at: float) -> None:
        """Take what the client sent on a WebSocket."""

    def see_close(self, outcome: Outcome, error: str | None) -> None:
        """End the responses that are open on a WebSocket. Only the first call counts."""

    def give_up(self, reason: Unmeasured) -> None:
        """Measure no more. The response is still relayed."""

    def end(self, outcome: Outcome, at: float, error: str | None, blocked_seconds: float = 0.0) -> None:
        """`blocked_seconds` is how long the client of its WebSocket had been taking nothing."""
