"""What the supervisor and a worker say to each other, over a socket pair that nobody else holds."""

import asyncio
import math
import pickle
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from tokengap.config.settings import Settings
from tokengap.model.histogram import Histogram
from tokengap.model.metrics import Pair, Tally
from tokengap.timing.timeline import Timeline


@dataclass
class Start:
    settings: Settings
    listener_fd: int
    board_fd: int
    slot: int


@dataclass
class Order:
    """leave: ask clients to reconnect. drain: finish and exit. stop: exit now. reload: read certificates."""

    what: Literal["leave", "drain", "stop", "reload"]


@dataclass
class KnownLabels:
    pairs: set[Pair]


@dataclass
class Query:
    """For running requests: the one with this id, or those whose ids hold `search`."""

    number: int
    id: str | None = None
    search: str = ""
    limit: int = 50


@dataclass(slots=True)
class Finished:
    """A request's record, and what else the exporters need. In an Answer, the request is still running."""

    record: dict[str, Any]
    started: float  # Unix time
    timeline: Timeline | None
    trace_context: dict[str, str]  # the caller's traceparent and tracestate

    @property
    def size(self) -> int:
        """Roughly the bytes it takes in memory."""
        lists = 600 * len(self.record.get("stalls", ())) + 100 * len(self.record.get("gap_buckets_ms", ()))
        return 3000 + lists + 16 * len(self.timeline or ())


@dataclass(slots=True)
class StreamGauge:
    active: int = 0
    stalled: int = 0
    silent_since: float = math.inf  # of the longest stall, on the monotonic clock


@dataclass
class Report:
    """Increments since the last report, and the gauges as they are. It is also the heartbeat."""

    loop_lag: Histogram
    tallies: dict[Pair, Tally] = field(default_factory=dict)
    finished: list[Finished] = field(default_factory=list)
    dropped_records: int = 0
    warnings: set[str] = field(default_factory=set)
    gauges: dict[Pair, StreamGauge] = field(default_factory=dict)
    cpu_seconds: float = 0.0


@dataclass
class Answer:
    number: int
    running: list[Finished]


@dataclass
class Retiring:
    """This worker alone was sent SIGTERM, and would like to be replaced."""


class Channel(asyncio.Protocol):
    def __init__(self, on_message: Callable[[Any], None]) -> None:
        self.closed = asyncio.Event()
        self._on_message = on_message
        self._buffer = bytearray()

    async def open(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._sock = sock  # outlives the transport, which gets a copy
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=sock.dup())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            message = pickle.loads(buffer[4:end])
            del buffer[:end]
            self._on_message(message)

    def connection_lost(self, exc: Exception | None) -> None:
        """A write to a peer that has exited ends the transport, with the peer's last messages unread."""
        self.closed.set()  # those who wait for it run after this call
        with self._sock, suppress(OSError):
            while exc and (data := self._sock.recv(1 << 16)):
                self.data_received(data)

    def is_free(self) -> bool:
        return self._transport.get_write_buffer_size() == 0

    def send(self, message: object) -> None:
        if not self._transport.is_closing():
            data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            self._transport.write(len(data).to_bytes(4) + data)

    def close(self) -> None:
        """After what is buffered has been sent."""
        self._transport.close()
