"""Declare what a worker's connections share, and the calls between a connection and its request."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from tokengap.config.settings import Settings
from tokengap.core.kernel import Ancillary
from tokengap.core.loader import Core
from tokengap.core.wire import Wire
from tokengap.http.failures import Failure
from tokengap.http.heads import Request, Response
from tokengap.relay.alarm import Alarm
from tokengap.relay.observing import BaseObservation
from tokengap.relay.outflow import QueueTotal
from tokengap.relay.states import Afterwards
from tokengap.upstream.pool import Pool


class Connection(Protocol):
    shared: "Shared"
    wire: Wire
    alarm: Alarm
    peer: str | None

    def take_unread(self) -> bytes:
        """Return what the client sent beyond the request."""

    def exchange_ended(self, afterwards: Afterwards) -> None: ...


class Handler(Protocol):
    """It answers one request. Its two methods that take data return the bytes beyond that request."""

    def start(self, data: bytes) -> bytes: ...
    def on_client_data(self, data: bytes, ancillary: Ancillary, /) -> bytes: ...
    def on_client_drain(self) -> None: ...
    def on_client_end(self, error: Exception | None, /) -> None: ...
    def fail(self, failure: Failure) -> None: ...


class Responder(Protocol):
    """It answers some requests in place of upstream, and is shown the head of each real stream."""

    def handler_for(self, client: Connection, request: Request) -> Handler | None: ...
    def note_stream(self, request: Request, response: Response) -> None: ...


@dataclass(slots=True)
class Shared:
    settings: Settings
    core: Core
    observe: Callable[[Request, float], BaseObservation]  # it gets each request, and when that was received
    responder: Responder
    pool: Pool
    queue_total: QueueTotal = field(default_factory=QueueTotal)
    leaving: bool = False  # clients are asked to take their next request elsewhere
