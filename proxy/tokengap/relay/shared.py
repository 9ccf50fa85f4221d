"""What a worker's connections have in common, and what an exchange knows of the one that it runs on."""

from dataclasses import dataclass, field
from typing import Protocol

from tokengap.config.settings import Settings
from tokengap.core.wire import Wire
from tokengap.relay.alarm import Alarm
from tokengap.relay.likeness import Likeness
from tokengap.relay.observing import Observer
from tokengap.relay.outflow import QueueTotal
from tokengap.relay.states import Afterwards
from tokengap.relay.upstream import Pool


@dataclass(slots=True)
class Shared:
    settings: Settings
    observer: Observer
    pool: Pool
    likeness: Likeness
    queue_total: QueueTotal = field(default_factory=QueueTotal)
    leaving: bool = False  # asking clients to take their next request elsewhere


class Connection(Protocol):
    shared: Shared
    wire: Wire
    alarm: Alarm
    peer: str | None

    def take_unread(self) -> bytes:
        """What the client sent beyond the request."""

    def exchange_ended(self, afterwards: Afterwards) -> None: ...
