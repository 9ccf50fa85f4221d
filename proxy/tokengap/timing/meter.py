"""Measure one response from its stamped bytes. The proxy and `probe` both use this, and it never raises.

    meter = Meter(path, content_type, content_encoding, received_at=..., requested_at=...)
    meter.feed(data, arrived_at, sent_at)      # for each read, in order
    meter.finish(ended_at, complete=True)
    meter.fill(record)

The proxy appends to `backlog` instead, and calls `step` and `settle` when it has time to spare.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator

from tokengap.dialects import compression
from tokengap.dialects.base import Unmeasurable
from tokengap.dialects.reader import Reader
from tokengap.model.record import Record
from tokengap.model.terms import Outcome, Unmeasured
from tokengap.timing.moments import Delay, Stamp
from tokengap.timing.stream import StreamTiming
from tokengap.timing.timeline import Timeline
from tokengap.timing.track import Samples, Thresholds

STEP_BYTES = 8 << 10
MAX_INFLATED_BYTES = 64 << 20  # from one read, a thousand times its size

logger = logging.getLogger("tokengap")


class Meter:
    def __init__(
        self,
        path: str,
        content_type: str,
        content_encoding: str = "",
        *,
        received_at: float,
        requested_at: float | None = None,
        connected_at: float | None = None,
        uploaded_at: float | None = None,
        thresholds: Thresholds = Thresholds(),  # noqa: B008 (frozen)
        count_waiting: Callable[[float, float], int] | None = None,
    ) -> None:
        self.backlog: deque[tuple[bytes, Stamp]] = deque()
        self.backlog_bytes = 0
        self.reader: Reader[Stamp] = Reader(path, content_type)
        self.timing = StreamTiming(
            received_at, received_at if requested_at is None else requested_at, thresholds
        )
        self.timing.count_waiting = count_waiting
        self.connected_at, self.uploaded_at = connected_at, uploaded_at
        self.unmeasured: str | None = None
        self.cut_short = False
        self._stamp: Stamp = (received_at, received_at, None)  # of the read being taken apart
        self._pieces: Iterator[bytes] | None = None
        self._inflated_bytes = 0
        self._decoder = None
        try:
            self._decoder = compression.decoder_for(content_encoding)
        except Unmeasurable as error:
            self.give_up(error.reason)

    def feed(self, data: bytes, arrived_at: float, sent_at: float, delay: Delay | None = None) -> None:
        self.backlog.append((data, (arrived_at, sent_at, delay)))
        self.backlog_bytes += len(data)
        while self.step():
            pass

    def step(self) -> bool:
        """Read a bounded amount of the backlog, and say whether there is more."""
        if self.unmeasured:
            self.give_up(self.unmeasured)
            return False
        try:
            self._read_some()
        except Exception as error:
            self._fail(error)
        self._take_chunks()
        return bool(self.backlog or self._pieces)

    def _read_some(self) -> None:
        backlog, feed, room = self.backlog, self.reader.feed, STEP_BYTES
        plain_bytes = (
            -1 if self._decoder else compression.PIECE_BYTES
        )  # a read up to this size needs no pieces
        while room > 0:
            if self._pieces is None:
                if not backlog:
                    return
                data, stamp = backlog.popleft()
                self._stamp, size = stamp, len(data)
                self.backlog_bytes -= size
                if size <= plain_bytes:
                    feed(data, stamp)
                    room -= size + 1
                else:
                    self._pieces = (self._decoder or compression.Identity()).pieces(data)
                    self._inflated_bytes = 0
            elif (piece := next(self._pieces, None)) is None:
                self._pieces = None
            else:
                self._inflated_bytes += len(piece)
                if self._inflated_bytes > MAX_INFLATED_BYTES:
                    raise Unmeasurable(Unmeasured.TOO_LARGE)
                feed(piece, self._stamp)
                room -= len(piece) + 1

    def _take_chunks(self) -> None:
        if chunks := self.reader.chunks:
            self.timing.add(chunks)
            chunks.clear()

    def settle(self, now: float) -> Samples:
        """`now` promises that no read still to be added arrived before it."""
        if self._pieces:
            now = self._stamp[0]
        elif self.backlog:
            now = self.backlog[0][1][0]
        try:
            return self.timing.settle(now)
        except Exception as error:
            self._fail(error)
            self.timing.tracks.clear()
            return Samples()

    def finish(self, ended_at: float, *, complete: bool, by_close: bool = False) -> Samples:
        """`complete`: the body ended as HTTP has it. `by_close`: but only a close marked that end."""
        while self.step():
            pass
        try:
            if complete and not self.unmeasured:
                self.reader.finish(self._stamp)
            self.reader.settle_for_unknown()
        except Exception as error:
            self._fail(error)
        self._take_chunks()
        # Silence before an error event is a stall like any other. Past the answer's end there is no gap.
        dialect = self.reader.dialect
        self.cut_short = by_close and self.reader.unfinished
        cut = dialect.failed or self.cut_short or not complete
        finished = self.timing.tracks if dialect.ended and not dialect.failed else dialect.finished
        try:
            return self.timing.finish(ended_at if cut and not self.unmeasured else None, finished)
        except Exception as error:
            self._fail(error)
            return Samples()

    def give_up(self, reason: str) -> None:
        self.unmeasured = self.unmeasured or reason
        self.backlog.clear()
        self.backlog_bytes = 0
        self._pieces = self._decoder = None
        self.reader.release()

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, Unmeasurable):
            # Not the error's text, which could quote the stream.
            logger.error("measuring failed with %s; the stream is still forwarded", type(error).__name__)
        self.give_up(error.reason if isinstance(error, Unmeasurable) else "internal")

    @property
    def answered(self) -> bool:
        """Whether the stream has said that its answer is over."""
        dialect, choices = self.reader.dialect, self.timing.tracks
        return dialect.ended or bool(dialect.finished and dialect.finished >= choices.keys())

    @property
    def delivered(self) -> bool:
        """Whether the client was sent every chunk that arrived."""
        return not any(track.cut_in_gap for track in self.timing.tracks.values())

    def judge(self, outcome: Outcome) -> tuple[Outcome, str | None]:
        """The relay's `outcome` is from HTTP alone, and the stream's own events can say more. And why."""
        if self.unmeasured:
            return outcome, None
        if self.reader.dialect.failed:
            return Outcome.UPSTREAM_ERROR, None
        if outcome == Outcome.CLIENT_ABORT and self.answered and self.delivered:
            return Outcome.OK, None  # SDKs hang up at [DONE]
        if outcome == Outcome.OK and self.cut_short:
            return Outcome.UPSTREAM_CUT, "upstream closed the connection before the answer's end"
        return outcome, None

    def note_load(self, concurrency: int, at: float) -> None:
        """Gaps that end after `at` are filed under this load."""
        self.timing.loads.append((at, concurrency))

    @property
    def first_arrived_at(self) -> float | None:
        return self.timing.first_arrived_at

    @property
    def last_arrived_at(self) -> float | None:
        return self.timing.last_arrived_at

    @property
    def last_sent_at(self) -> float | None:
        return self.timing.last_sent_at

    @property
    def timeline(self) -> Timeline:
        return self.timing.timeline

    def fill(self, record: Record) -> None:
        """Set the measured fields, from what is settled."""
        dialect = self.reader.dialect
        record.stream = self.reader.stream
        if self.unmeasured and record.stream:
            record.unmeasured = Unmeasured(self.unmeasured)
        elif self.unmeasured:
            record.chunks = 0
        else:
            record.input_tokens, record.output_tokens = dialect.input_tokens, dialect.output_tokens
            record.cached_tokens, record.reasoning_tokens = dialect.cached_tokens, dialect.reasoning_tokens
            record.upstream_id, record.finish_reason = dialect.answer_id, dialect.finish_reason
            self.timing.fill(record)
