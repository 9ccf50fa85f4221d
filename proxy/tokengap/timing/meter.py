"""Measure one response from its stamped bytes. The proxy and `probe` both use this, and it never raises.

    meter = Meter(path, content_type, content_encoding, received_at=..., requested_at=...)
    meter.feed(data, arrived_at, sent_at)      # for each read, in order
    meter.finish(ended_at, complete=True)
    meter.fill(record)

The proxy calls `add` instead, and calls `step` and `settle` when it has time to spare.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from itertools import groupby

from tokengap.dialects import compression
from tokengap.dialects.base import LONGEST_WORD_BYTES, Unmeasurable
from tokengap.dialects.reader import Reader
from tokengap.model.finishes import Finish, finish_of
from tokengap.model.record import Record
from tokengap.model.terms import Outcome, Reason, Unmeasured
from tokengap.timing import bulk
from tokengap.timing.moments import Delay, Read, Stamp
from tokengap.timing.rows import NOTE, Notes, Run
from tokengap.timing.samples import Samples, Thresholds
from tokengap.timing.shapes import Releases
from tokengap.timing.stream import StreamTiming
from tokengap.timing.ttft import ttft_parts_ms

STEP_BYTES = 16 << 10
MAX_INFLATED_BYTES = 64 << 20  # from one read, a thousand times its size
MAX_UNSKIMMED_BYTES = 512 << 10

logger = logging.getLogger("tokengap")


def _delay_of(read: Read) -> Delay | None:
    _, (_, _, delay) = read
    return delay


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
        load: int = 0,
        count_waiting: Callable[[float, float], int] | None = None,
        final_thresholds: Callable[[], Thresholds] | None = None,
    ) -> None:
        """`final_thresholds` is asked at the first chunk, since only the answer may name the model.

        `load` is the number of requests that were running when this one came.
        """
        self._final_thresholds = final_thresholds
        self.backlog: deque[Read | Notes] = deque()
        self.backlog_bytes = 0
        self.reader: Reader[Stamp] = Reader(path, content_type)
        self.unmeasured: Unmeasured | None = None
        self.connected_at, self.uploaded_at = connected_at, uploaded_at
        requested_at = received_at if requested_at is None else requested_at
        self._timing = StreamTiming(received_at, requested_at, thresholds, count_waiting, load)
        self.timeline, self.note_load = self._timing.timeline, self._timing.note_load
        self._stamp: Stamp = (received_at, received_at, None)  # of the read being taken apart
        self._pieces: Iterator[bytes] | None = None
        self._inflated_bytes = 0
        self._decoder = None
        try:
            self._decoder = compression.decoder_for(content_encoding)
        except Unmeasurable as error:
            self._fail(error)
        self._releases = Releases(thresholds.stall, compressed=self._decoder is not None, since=requested_at)

    def feed(self, data: bytes, arrived_at: float, sent_at: float, delay: Delay | None = None) -> None:
        self.add([(data, (arrived_at, sent_at, delay))])
        while self.step():
            pass

    def add(self, reads: list[Read] | Notes) -> None:
        if isinstance(reads, Notes):
            self.backlog.append(reads)
            self.backlog_bytes += len(reads.packed)
        elif len(reads) > 1 and self.reader.template:  # They may make a run, if they are packed.
            for delay, alike in groupby(reads, _delay_of):
                if delay is None:
                    self.add(Notes.of(alike))
                else:
                    self._add_unpacked(list(alike))
        else:
            self._add_unpacked(reads)

    def _add_unpacked(self, reads: list[Read]) -> None:
        self.backlog += reads
        for payload, _ in reads:
            self.backlog_bytes += len(payload)

    def step(self) -> bool:
        """Read a bounded amount of the backlog, and say whether there is more."""
        if self.unmeasured:
            self.give_up(self.unmeasured)
            return False
        try:
            self._read(STEP_BYTES)
        except Exception as error:
            self._fail(error)
        self._take_events()
        return bool(self.backlog or self._pieces)

    def _read(self, enough: int) -> int:
        """Read about so many bytes, and return how many."""
        backlog, reader, note, done = self.backlog, self.reader, self._releases.add, 0
        whole_bytes = -1 if self._decoder else compression.PIECE_BYTES  # a larger read is fed in pieces
        while done < enough:
            done += 1  # so that an empty read is work too
            if self._pieces is None:
                if not backlog:
                    break
                notes = backlog[0]
                if (
                    reader.template
                    and isinstance(notes, Notes)
                    and (size := self._read_run(notes, enough - done))
                ):
                    done += size
                    continue
                data, stamp = self._next_read()
                self._stamp, size = stamp, len(data)
                note(stamp[0], data)
                if size <= whole_bytes:
                    reader.feed(data, stamp)
                    done += size
                else:
                    self._pieces = (self._decoder or compression.Identity()).pieces(data)
                    self._inflated_bytes = 0
            elif (piece := next(self._pieces, None)) is None:
                self._pieces = None
            else:
                self._inflated_bytes += len(piece)
                if self._inflated_bytes > MAX_INFLATED_BYTES:
                    raise Unmeasurable(Unmeasured.TOO_LARGE)
                reader.feed(piece, self._stamp)
                done += len(piece)
        return done

    def _first_read(self) -> Read:
        return next(iter(first)) if isinstance(first := self.backlog[0], Notes) else first

    def _next_read(self) -> Read:
        if isinstance(notes := self.backlog[0], Notes):
            read = notes.take()
            self.backlog_bytes -= NOTE.size
            if not notes:
                self.backlog.popleft()
        else:
            read = notes
            self.backlog.popleft()
        self.backlog_bytes -= len(read[0])
        return read

    def _read_run(self, notes: Notes, enough: int) -> int:
        """Take the reads that fit the reader's template all at once, and return their bytes."""
        reader, timing, start = self.reader, self._timing, notes.start
        if reader.chunks or reader.marks:
            self._take_events()
        template, last_at = reader.template, timing.last_arrived_at
        if self._decoder or reader.dialect.sentences or template is None or last_at is None:
            return 0
        rows, end, longest_silence, blanks = bulk.steps.match(
            notes.packed, start, start + enough, last_at, *template.parts, LONGEST_WORD_BYTES, template.read
        )
        if rows:
            run = Run(rows, template.output)
            reader.note_repeats(len(run))
            timing.add_run(run, longest_silence, blanks)
            self._stamp, notes.start = run.last_stamp, end
            self._releases.add_run(run, longest_silence, self._stamp[0])
            self.backlog_bytes -= end - start
            if not notes:
                self.backlog.popleft()
        return end - start

    def shed_backlog(self) -> None:
        """The backlog is too large to keep. If it is one huge event or answer, it can still be measured."""
        unskimmed = 0
        try:
            while self.backlog and not self._decoder and unskimmed < MAX_UNSKIMMED_BYTES:
                if self._pieces is None and self.reader.skim(*self._first_read()):
                    _, self._stamp = self._next_read()
                else:
                    unskimmed += self._read(1)
        except Exception as error:
            self._fail(error)
        self._take_events()
        if self.backlog:
            self.give_up(Unmeasured.OVERLOAD)

    def _take_events(self) -> None:
        reader = self.reader
        if reader.marks:
            for stamp, mark in reader.marks:
                self._timing.mark(stamp, mark)
            reader.marks.clear()
        if reader.chunks:
            if self._final_thresholds:
                self._timing.thresholds, self._final_thresholds = self._final_thresholds(), None
                self._releases.quiet = self._timing.thresholds.stall
            self._timing.add(reader.chunks, reader.dialect.sentences)
            reader.chunks.clear()

    def settle(self, now: float) -> Samples:
        """`now` promises that no read still to be added arrived before it."""
        if self._pieces:
            now, _, _ = self._stamp
        elif self.backlog:
            _, (now, _, _) = self._first_read()
        try:
            return Samples() if self.unmeasured is Unmeasured.INTERNAL else self._timing.settle(now)
        except Exception as error:
            self._fail(error)
            return Samples()

    def finish(self, ended_at: float, *, complete: bool, blocked_seconds: float = 0.0) -> Samples:
        """`complete` says that the body ended as HTTP has it. For the last `blocked_seconds`, the client
        took nothing of other output on the same connection.
        """
        while (self.backlog or self._pieces) and self.step():
            pass
        try:
            if complete and not self.unmeasured:
                self.reader.finish(self._stamp)
            self.reader.settle_for_unknown()
        except Exception as error:
            self._fail(error)
        self._take_events()
        if self.unmeasured is Unmeasured.INTERNAL:
            return Samples()
        # Silence before an error event is a stall like any other. Past the answer's end there is no gap.
        dialect = self.reader.dialect
        if not self.reader.stream and type(dialect.last_text) is str and dialect.last_text:
            self._timing.blank_end.add_whole(dialect.last_text, self._stamp[0] - self._timing.requested_at)
        cut = dialect.failed or (not dialect.answered and (self.reader.unfinished or not complete))
        try:
            stamp = (ended_at - blocked_seconds, ended_at, Delay(blocked_seconds))
            return self._timing.finish(stamp if cut and not self.unmeasured else None, dialect.finished)
        except Exception as error:
            self._fail(error)
            return Samples()

    def give_up(self, reason: Unmeasured) -> None:
        """Read no more. What has been timed so far stands."""
        self.unmeasured = self.unmeasured or reason
        self.backlog.clear()
        self.backlog_bytes = 0
        self._pieces = self._decoder = None
        self.reader.release()

    def _fail(self, error: Exception) -> None:
        if isinstance(error, Unmeasurable):
            self.give_up(error.reason)
        else:
            # Not the error's text, which could quote the stream.
            logger.error("measuring failed with %s; the stream is still forwarded", type(error).__name__)
            self.unmeasured = Unmeasured.INTERNAL
            self.give_up(Unmeasured.INTERNAL)

    @property
    def answered(self) -> bool:
        """Say whether the stream has said that its answer is over."""
        return self.reader.answered

    @property
    def empty(self) -> bool:
        """Say whether a finished answer had no output, or ran to its limit in white space."""
        dialect = self.reader.dialect
        if self.unmeasured or not self.reader.read_whole:
            return False
        if self._timing.blank_end.long and finish_of(dialect.finish_reason or "") is Finish.LENGTH:
            return True
        return not (dialect.has_output or dialect.explained)

    @property
    def delivered(self) -> bool:
        """Say whether the client was sent every chunk that arrived."""
        return all(choice.delivered for choice in self._timing.choices.values())

    @property
    def waiting_for(self) -> Reason | None:
        """Give the wait that the stream says it is in now."""
        return self._timing.waits.current

    @property
    def first_arrived_at(self) -> float | None:
        return self._timing.first_arrived_at

    @property
    def last_arrived_at(self) -> float | None:
        return self._timing.last_arrived_at

    @property
    def last_sent_at(self) -> float | None:
        return self._timing.last_sent_at

    def judge(self, outcome: Outcome) -> tuple[Outcome, str | None]:
        """The relay's `outcome` is from HTTP alone. Returns what the stream's events make of it, and why."""
        if self.reader.dialect.failed:
            return Outcome.UPSTREAM_ERROR, self.reader.dialect.error
        if self.unmeasured:
            return outcome, None
        if outcome is Outcome.CLIENT_ABORT and self.answered and self.delivered:
            return Outcome.OK, None  # SDKs hang up at [DONE]
        if outcome is Outcome.OK and self.reader.unfinished:
            return Outcome.UPSTREAM_CUT, "upstream ended the response before the answer's end"
        return outcome, None

    def fill(self, record: Record) -> None:
        """Set the measured fields, from what is settled. The record's duration must be set."""
        dialect, timing = self.reader.dialect, self._timing
        record.stream, record.upstream_id = self.reader.stream, dialect.answer_id
        record.unmeasured = self.unmeasured if record.stream else None
        if dialect.failed and dialect.error_status and dialect.error_status < 500:
            record.error_status = dialect.error_status
        if not self.unmeasured:
            record.input_tokens, record.output_tokens = dialect.input_tokens, dialect.output_tokens
            record.cached_tokens, record.reasoning_tokens = dialect.cached_tokens, dialect.reasoning_tokens
            record.finish_reason = dialect.finish_reason
        elif record.stream and (timing.first is None or self.unmeasured is Unmeasured.INTERNAL):
            return
        if timing.first:
            moments = timing.received_at, timing.requested_at, self.connected_at, self.uploaded_at
            record.ttft_parts_ms = ttft_parts_ms(timing.first, dialect, *moments)
        timing.fill(record, self._releases)
