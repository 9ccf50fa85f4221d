"""Read, write, stamp: the step that every byte of a response takes.

The write comes first, straight from the read callback. Measuring only gets a note of the bytes and their
times, for later. While the client blocks we go on reading into a bounded queue, because a chunk that is
read late would look as if it had been produced late.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from tokengap.core import kernel
from tokengap.core.kernel import Ancillary
from tokengap.core.loop_lag import BLIND_SECONDS, Watch
from tokengap.core.short_path import MAX_NOTES, Straight
from tokengap.core.wire import Wire, ignore
from tokengap.http import bodies
from tokengap.relay.observing import Observation
from tokengap.timing.moments import Delay

STREAM_QUEUE_BYTES = 512 << 10
WORKER_QUEUE_BYTES = 64 << 20
_ENTRY_BYTES = 300  # what Python spends on a queued read besides its bytes
_CATCH_UP_SECONDS = 0.1


@dataclass
class QueueTotal:
    """Bytes queued for all of a worker's clients."""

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
        observation: Observation,
        watch: Watch,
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
        self._watch = watch
        self._total = total
        self._chunked = chunked
        # With the same framing on both sides we send the same bytes: some clients rely on chunk boundaries.
        self._reframe = chunked != isinstance(body, bodies.Chunked)
        self._straight: Straight | None = None
        self._head = b""
        self._read_at: float | None = None
        self._arrived_at = observation.requested_at
        self._queued_bytes = 0
        self._paused = self._abandoned = False
        # From when we stop reading until we have caught up. That takes several reads, and upstream may
        # have been waiting for room in our socket.
        self._unread_since: float | None = None
        self._unread_for_client = False
        self._caught_up_at = 0.0

    def start(self, head: bytes, data: bytes, ancillary: Ancillary) -> None:
        self._head = head
        self.on_data(data, ancillary)
        if not data:
            self._read_at = None
        upstream = self._upstream
        if upstream and self._chunked and not (self._reframe or upstream.tls or self._client.tls):
            self._straight = Straight(upstream, self._client, self._watch)
            self._observation.collect = self._collect
            upstream.read_with(self._straight.read)
            self._open_straight()

    @property
    def read_at(self) -> float | None:
        """When body bytes last came."""
        self._collect()
        return self._read_at

    def _collect(self) -> None:
        if self._straight and (reads := self._straight.take(self._arrived_at)):
            self._arrived_at, self._read_at, _ = reads[-1][1]
            self._observation.see(reads)

    def _open_straight(self) -> None:
        if self._straight and isinstance(self.body, bodies.Chunked):
            self._straight.open = self.body.between_chunks and not (self.queue or self._unread_since)
            self._straight.room = 0 if self._observation.waiting else MAX_NOTES

    def on_data(self, data: bytes, ancillary: Ancillary) -> None:
        body = self.body
        payload, used = body.decode(data)
        out = self._frame(data, payload, used)[self._straight.already_sent if self._straight else 0 :]
        sent = not (self.queue or self._abandoned) and (not out or self._client.write(out))
        now = monotonic()

        self._collect()
        arrived_at = kernel.arrived_at(ancillary, now)
        delay, looked_at = None, self._watch.looked_at
        if now > self._watch.blind_after or self._unread_since:
            delay = self._late_read(len(data), arrived_at, now)
            looked_at = min(looked_at, self._unread_since or now)
        if arrived_at < looked_at - BLIND_SECONDS:  # we would have seen it, so the wall clock has stepped
            arrived_at = looked_at
        self._arrived_at, self._read_at = max(arrived_at, self._arrived_at), now

        if not sent:
            self._enqueue(_Queued(out, payload, self._arrived_at, now, delay or Delay()))
        elif payload:
            self._observation.see([(payload, (self._arrived_at, now, delay))])
        self._open_straight()
        if body.done or body.error:
            self.on_body_end()

    def _frame(self, data: bytes, payload: bytes, used: int) -> bytes:
        self.surplus |= used != len(data)
        head, self._head = self._head, b""
        if not self._reframe:
            return head + data[:used]
        return head + (bodies.chunk(payload) if self._chunked else payload)

    def _late_read(self, size: int, arrived_at: float, now: float) -> Delay | None:
        if not self._paused and arrived_at > self._caught_up_at:
            self._unread_since = None
        newly_blind = self._unread_since is None and now > self._watch.blind_after
        if newly_blind and self._upstream and self._upstream.arrivals_were_merged(size):
            self._unread_since, self._unread_for_client = self._watch.looked_at, False
            self._caught_up_at = now + _CATCH_UP_SECONDS
        if self._unread_since is None:
            return None
        return Delay(unread_since=self._unread_since, paused=self._unread_for_client)

    def _enqueue(self, entry: _Queued) -> None:
        if not self.queue:
            self._observation.unsent_since = entry.arrived_at
        self.queue.append(entry)
        self._queued_bytes += entry.cost
        self._total.bytes += entry.cost
        full = self._queued_bytes > STREAM_QUEUE_BYTES or self._total.bytes > WORKER_QUEUE_BYTES
        if full and self._upstream and not self._paused:
            self._paused = self._unread_for_client = True
            self._unread_since = entry.queued_at
            self._upstream.pause()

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
        """The client has taken the read at the front of the queue."""
        while self.queue:
            self._dequeue(monotonic())
            if self.queue and not self._client.write(self.queue[0].out):
                break
        roomy = self._queued_bytes < STREAM_QUEUE_BYTES // 2 and self._total.bytes < WORKER_QUEUE_BYTES
        if self._paused and self._upstream and (roomy or not self.queue):
            self._paused = False
            self._read_at = monotonic()
            self._caught_up_at = self._read_at + _CATCH_UP_SECONDS
            self._upstream.resume()
        if not self.queue:
            self.on_flushed()

    def _leave_straight(self) -> None:
        self._collect()
        self._straight, self._observation.collect = None, ignore

    def upstream_left(self, *, complete: bool) -> None:
        self._leave_straight()
        self._upstream = None
        if complete and self._reframe and self._chunked:
            out, now = bodies.last_chunk(), monotonic()
            if self.queue or not self._client.write(out):
                self._enqueue(_Queued(out, b"", self._arrived_at, now, Delay()))

    def abandon(self) -> None:
        """Nothing more will be sent. What had arrived still shows whose fault the last gap was."""
        self._abandoned = True
        self._leave_straight()
        self.on_body_end = self.on_flushed = ignore
        if self._upstream and not self._paused:
            self._upstream.on_end = ignore
            self._upstream.poll()
        now = monotonic()
        while self.queue:
            self._dequeue(now)
