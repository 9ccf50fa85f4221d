"""Read, write and stamp every byte of a response.

The write comes first, straight from the read callback. Measuring only gets a note of the bytes and their
times, for later. While the client blocks we go on reading into a bounded queue, because a chunk that is
read late would look as if it had been produced late. While a stream simply flows, the core takes it over.
"""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from tokengap.core.arrivals import Arrivals
from tokengap.core.fast_path import FastPath, Route
from tokengap.core.kernel import Ancillary
from tokengap.core.loader import Core
from tokengap.core.wire import Wire, ignore
from tokengap.http import bodies
from tokengap.relay.observing import BaseObservation
from tokengap.timing.moments import Delay, Stamp

STREAM_QUEUE_BYTES = 512 << 10
WORKER_QUEUE_BYTES = 64 << 20
_ENTRY_BYTES = 300  # what Python spends on a queued read besides its bytes

logger = logging.getLogger("tokengap")


@dataclass
class QueueTotal:
    """It counts the bytes that are queued for all of a worker's clients."""

    bytes: int = 0


@dataclass(slots=True)
class _Queued:
    out: bytes
    payload: bytes
    arrived_at: float
    queued_at: float
    delay: Delay

    @property
    def cost(self) -> int:
        return len(self.out) + len(self.payload) + _ENTRY_BYTES


class Outflow:
    """`on_body_end` is called when the body is done or faulty, `on_flushed` when the queue has emptied."""

    def __init__(
        self,
        upstream: Wire,
        client: Wire,
        body: bodies.Body,
        observation: BaseObservation,
        core: Core,
        total: QueueTotal,
        *,
        chunked: bool,
    ) -> None:
        self.body = body
        self.queue: deque[_Queued] = deque()
        self.on_body_end: Callable[[], None] = ignore
        self.on_flushed: Callable[[], None] = ignore
        self.surplus = False  # upstream sent bytes beyond the body
        self._upstream: Wire | None = upstream
        self._client = client
        self._observation = observation
        self._core = core
        self._total = total
        self._chunked = chunked
        # With the same framing on both sides we send the same bytes: some clients rely on chunk boundaries.
        self._reframe = chunked != isinstance(body, bodies.Chunked)
        self._arrivals = Arrivals(upstream, core.watch, observation.requested_at)
        self._fast_path: FastPath | None = None
        self._head = b""
        self.read_at: float | None = None  # when body bytes last came, as of the last `collect`
        self._queued_bytes = 0
        self._abandoned = self._core_refused = False

    def start(self, head: bytes, data: bytes, ancillary: Ancillary) -> None:
        self._head = head
        self._observation.flow = self
        self.on_data(data, ancillary)
        if not data:
            self.read_at = None

    def on_data(self, data: bytes, ancillary: Ancillary) -> None:
        began_whole = self.body.between_chunks
        payload, out = self._frame(data)
        sent = self._write(out)
        self._note(payload, self._arrivals.stamp(len(data), ancillary, monotonic()), None if sent else out)
        if began_whole and self._observation.may_go_to_core:  # the core could have taken this read
            self.hand_to_core()

    def _frame(self, data: bytes) -> tuple[bytes, bytes]:
        """Return the payload, and the bytes that the client gets."""
        payload, used = self.body.decode(data)
        self.surplus |= used != len(data)
        head, self._head = self._head, b""
        if not self._reframe:
            return payload, head + data[:used]
        return payload, head + (bodies.chunk(payload) if self._chunked else payload)

    def _write(self, out: bytes) -> bool:
        client = self._client
        if self.queue or self._abandoned:
            return False
        return client.write(out) if out else client.unsent is None and not client.broken

    def _note(self, payload: bytes, stamp: Stamp, unsent: bytes | None) -> None:
        arrived_at, self.read_at, delay = stamp
        if unsent is not None:
            self._enqueue(_Queued(unsent, payload, arrived_at, self.read_at, delay or Delay()))
        elif payload:
            self._observation.see([(payload, stamp)])
        if self.body.done or self.body.error:
            self.on_body_end()

    def hand_to_core(self) -> None:
        """Let the core relay it, for as long as it can. Its reads are then shown only by `collect`."""
        upstream, body = self._upstream, self.body
        is_free = not (self._fast_path or self.queue or self._abandoned or self._core_refused)
        if upstream and body.between_chunks and is_free:
            route = Route(upstream, self._client, type(body) is bodies.Chunked, self._chunked, self._arrivals)
            try:
                self._fast_path = self._core.start_fast_path(route, self._take_back)
            except (OSError, MemoryError) as error:
                self._core_refused = True
                logger.warning("a stream is relayed in Python, since the core cannot take it: %r", error)

    def collect(self) -> float:
        if not self._fast_path:
            return self._core.watch.looked_at
        if reads := self._fast_path.take():
            self.read_at = self._fast_path.read_at
            self._observation.see(reads)
        return self._fast_path.looked_at

    def _take_back(self) -> None:
        if not (self._fast_path and (source := self._upstream)):
            return
        leftover = self._fast_path.stop()
        self.collect()
        self._fast_path = None
        if leftover:
            payload, out = self._frame(leftover.data)
            out = out[leftover.sent :]
            sent = self._write(out)
            arrived_at, _, delay = leftover.stamp
            self._note(payload, (arrived_at, monotonic(), delay), None if sent else out)
        if not self._arrivals.paused:  # only now, since the body has often just ended
            source.resume()

    def _enqueue(self, entry: _Queued) -> None:
        if not self.queue:
            self._observation.unsent_since = entry.arrived_at
        self.queue.append(entry)
        self._queued_bytes += entry.cost
        self._total.bytes += entry.cost
        full = self._queued_bytes > STREAM_QUEUE_BYTES or self._total.bytes > WORKER_QUEUE_BYTES
        if full and self._upstream and not self._arrivals.paused:
            self._arrivals.pause(entry.queued_at)

    def _dequeue(self, now: float) -> None:
        entry = self.queue.popleft()
        self._queued_bytes -= entry.cost
        self._total.bytes -= entry.cost
        self._observation.unsent_since = self.queue[0].arrived_at if self.queue else None
        if entry.payload:
            entry.delay.blocked_seconds = max(0.0, now - entry.queued_at)
            entry.delay.undelivered = self._abandoned
            self._observation.see([(entry.payload, (entry.arrived_at, now, entry.delay))])

    def on_drain(self) -> None:
        """Go on, now that the client has taken the read at the front of the queue."""
        while self.queue:
            self._dequeue(monotonic())
            if self.queue and not self._client.write(self.queue[0].out):
                break
        roomy = self._queued_bytes < STREAM_QUEUE_BYTES // 2 and self._total.bytes < WORKER_QUEUE_BYTES
        if self._arrivals.paused and self._upstream and (roomy or not self.queue):
            self.read_at = monotonic()
            self._arrivals.resume(self.read_at)
        if not self.queue:
            self.on_flushed()

    def upstream_left(self, *, complete: bool) -> None:
        self.on_body_end = ignore
        self._take_back()
        self._upstream = None
        if complete and self._reframe and self._chunked and not self._write(out := bodies.last_chunk()):
            self._enqueue(_Queued(out, b"", self._arrivals.last_at, monotonic(), Delay()))

    def abandon(self) -> None:
        """Nothing more will be sent. What had arrived still shows whose fault the last gap was."""
        self._abandoned = True
        self._observation.flow = None
        self.on_body_end = self.on_flushed = ignore
        self._take_back()
        if self._upstream and not self._arrivals.paused:
            self._upstream.on_end = ignore
            self._upstream.poll()
        now = monotonic()
        while self.queue:
            self._dequeue(now)
