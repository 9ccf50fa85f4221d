"""Turn one choice's chunks into gaps and stalls. A request with `n > 1` has several choices."""

from math import nan

from tokengap.dialects.base import LONGEST_WORD_BYTES, REASONING, TEXT, TOOL_CALL, Output
from tokengap.model.terms import Cause, Kind, Reason
from tokengap.timing import bulk
from tokengap.timing.bursts import BurstQueue
from tokengap.timing.fluidity import Fluidity
from tokengap.timing.held import HABIT_BURSTS
from tokengap.timing.moments import Chunk, Stamp
from tokengap.timing.rows import ROW, TBT, Run, values
from tokengap.timing.samples import Samples, Thresholds
from tokengap.timing.stalls import TimedStall, shares_of
from tokengap.timing.unread import UnreadChunks
from tokengap.timing.waits import Waits


class ChoiceTiming:
    """It exists from the choice's first chunk. `first` and `last` are settled and were delivered."""

    def __init__(
        self, received_at: float, requested_at: float, thresholds: Thresholds, waits: Waits, sentences: bool
    ) -> None:
        self.queue = BurstQueue(requested_at, thresholds.stall, sentences)
        self.first: Chunk | None = None
        self.last: Chunk | None = None
        self.resumed: Chunk | None = None  # the chunk or run that ended the latest stall, or else the first
        self.chunks = self.chars = self.reasoning_chunks = self.reasoning_chars = self._tool_chunks = 0
        self.fluidity = Fluidity(thresholds.ttft_deadline, thresholds.gap_deadline)
        self.delivered = True  # whether the client was sent all that arrived
        self.final_gap = 0.0  # after the last chunk, until the closing event or a cut
        # These chunks say nothing of the model's speed: the first burst, and those that we read late.
        self.untimed_chunks = self.untimed_chars = 0
        self.untimed_seconds = 0.0  # the gaps before them
        self.unread: UnreadChunks | None = None  # once the client or this proxy has delayed a chunk
        self._first_burst_chunks = 1
        self._received_at = received_at
        self._thresholds = thresholds
        self._waits = waits
        self._sentences = sentences

    def settle(self, now: float, samples: Samples) -> bytes:
        """Add to `samples`, and return rows for the timeline."""
        timeline, chunks = b"", []
        for each in self.queue.settle(now):
            if isinstance(each, Chunk):
                chunks.append(each)
                continue
            if chunks:
                timeline += self._add_chunks(chunks, samples)
                chunks = []
            timeline += self._add_run(each, samples)
        return timeline + self._add_chunks(chunks, samples) if chunks else timeline

    def _add_chunks(self, chunks: list[Chunk], samples: Samples) -> bytes:
        before, rows, threshold = (self.last, self.chunks, self.chars), [], self._thresholds.stall
        for chunk in chunks:
            last, output, unread = self.last, chunk.output, False
            model_gap = by_model = chunk.model_gap
            if chunk.delay is not None:
                if (since := chunk.delay.unread_since) is not None:
                    self._estimate_arrival(chunk, since)
                    unread, model_gap = True, nan  # A guess is no sample.
                if chunk.delay.undelivered:
                    if self.delivered and last:
                        self._count_final_gap(last, chunk, samples, closing=False)
                    self.delivered = False
                    continue
                self.unread = self.unread or UnreadChunks(threshold)
                if since is not None:
                    self.unread.add(self.chunks + 1, since, chunk.sent_at - chunk.delay.blocked_seconds)
            if last is None:
                self.first = self.resumed = chunk
                self._first_burst_chunks = chunk.burst.chunks if chunk.burst else 1
                self.fluidity.begin(chunk.sent_at - self._received_at)
            elif (tbt := chunk.sent_at - last.sent_at) > threshold and not self._is_a_sentences_time(
                tbt, chunk
            ):
                self.resumed, by_model = chunk, self._model_part(chunk)
                samples.stalls.append(stall := self._stall_before(last, chunk))
                unread = unread and not stall.accounted  # `tpot` subtracts that time already.
                if stall.cause is Cause.MODEL:
                    model_gap = chunk.model_gap
            if unread or self.chunks < self._first_burst_chunks:
                self.untimed_chunks += 1
                self.untimed_chars += output.chars
                self.untimed_seconds += chunk.arrived_at - (last or chunk).arrived_at
            self.last = chunk
            self.chunks += 1
            self.chars += output.chars
            if output.kind is not TEXT:
                self._count_kind(output.kind, 1, output.chars)
            at, held = chunk.arrived_at, chunk.arrived_at - chunk.produced_at
            rows.append(ROW.pack(at, chunk.sent_at, model_gap, by_model, held, output.chars, 0, 0))
        return self._add_gaps(b"".join(rows), *before, samples)[0] if rows else b""

    def _estimate_arrival(self, chunk: Chunk, unread_since: float) -> None:
        """The kernel kept only the last arrival of what we read late. Assume that no hop held the chunk."""
        earliest = max(chunk.produced_at, unread_since, self.last.arrived_at if self.last else unread_since)
        chunk.arrived_at = min(chunk.arrived_at, earliest)
        if self.chunks == self.untimed_chunks and chunk.sent_at - unread_since > self._thresholds.stall:
            chunk.produced_at = chunk.arrived_at  # No timed chunk shows that the model had begun earlier.

    def _add_run(self, run: Run, samples: Samples) -> bytes:
        """The queue has made sure that a run's stalls are the model's, and need no closer look."""
        last, chunks, chars, threshold = self.last, self.chunks, self.chars, self._thresholds.stall
        self.last, self.chunks = run.chunk(-1), chunks + len(run)
        timeline, self.chars, longest = self._add_gaps(run.rows, last, chunks, chars, samples)
        if run.output.kind is not TEXT:
            self._count_kind(run.output.kind, self.chunks - chunks, self.chars - chars)
        if last and longest > threshold:
            self.resumed = self.last
            samples.plain_stalls += bulk.steps.stalls(run.rows, threshold, last.sent_at, chunks, chars)
        return timeline

    def _add_gaps(
        self, rows: bytes, last: Chunk | None, chunks: int, chars: int, samples: Samples
    ) -> tuple[bytes, int, float]:
        """The arguments are from before the rows. Return the timeline, `chars` and the longest gap."""
        since = last or self.first
        assert since and self.last
        table, timeline, chars, longest = bulk.steps.gaps(
            rows, self._received_at, since.arrived_at, since.sent_at, chunks, chars
        )
        samples.table += table
        gaps = self.chunks - (chunks or 1)
        if not self.fluidity.add_if_all_met(gaps, self.last.sent_at - since.sent_at, longest):
            self.fluidity.add(values(table, TBT))
        return timeline, chars, longest

    def _count_kind(self, kind: Kind, chunks: int, chars: int) -> None:
        if kind is REASONING:
            self.reasoning_chunks += chunks
            self.reasoning_chars += chars
        elif kind is TOOL_CALL:  # a chunk without text is the name of a new call
            self._tool_chunks = self._tool_chunks + chunks if chars else 0

    def end(self, stamp: Stamp, samples: Samples, *, closing: bool) -> None:
        """Count the wait for the closing event, or else the one that it was cut in. Call this last."""
        last, resumed = self.last, self.resumed
        if last and resumed and self.delivered:
            end = Chunk(*stamp, Output(last.output.choice, last.output.kind))
            if end.unread_since is not None:
                end.arrived_at = max(last.arrived_at, min(end.arrived_at, end.unread_since))
            # No output shows the cause. Blame a buffer for as long as it held the last burst.
            in_that_burst = resumed.burst and last.arrived_at - resumed.arrived_at <= resumed.burst.length
            held = resumed.held_upstream if in_that_burst else 0.0
            end.produced_at = max(last.arrived_at, end.arrived_at - held)
            end.model_gap = end.produced_at - last.arrived_at
            self._count_final_gap(last, end, samples, closing=closing)
        self.fluidity.add_open(self.final_gap)

    def _count_final_gap(self, last: Chunk, end: Chunk, samples: Samples, *, closing: bool) -> None:
        self.final_gap = max(0.0, end.sent_at - last.sent_at)
        if self.final_gap > self._thresholds.stall and not self._is_a_sentences_time(self.final_gap, last):
            stall = self._stall(last, end, assembling=closing and last.output.kind is Kind.TOOL_CALL)
            stall.closing, stall.open = closing, not closing
            stall.unsure = stall.cause is Cause.UPSTREAM_BUFFER
            samples.stalls.append(stall)

    def _is_a_sentences_time(self, gap: float, chunk: Chunk) -> bool:
        """Say whether the model spent the gap on a chunk like this, which its API sends whole by design."""
        threshold, burst = self._thresholds.stall, chunk.burst
        if burst is None or not self._sentences:
            return False
        # Audio has no tokens to count, and only its usual rhythm to go by.
        spacing = min(burst.spacing, threshold) if chunk.output.chars else burst.spacing
        making = min(chunk.model_gap, burst.tokens * spacing)
        return gap - making <= max(threshold, gap / 2)

    def _model_part(self, chunk: Chunk) -> float:
        """Behind a buffer, a model stall can lie between two chunks that then come together."""
        return chunk.burst.longest_model_gap if chunk.burst else chunk.model_gap

    def _stall_before(self, last: Chunk, chunk: Chunk) -> TimedStall:
        before, after, burst = last.output.kind, chunk.output.kind, chunk.burst
        together = burst.chunks if burst else 1
        # If arguments that had been flowing just flow on, then nothing was being put together.
        one_token = together == 1 and 0 < chunk.output.text_bytes <= LONGEST_WORD_BYTES
        flows_on = one_token and self._tool_chunks >= HABIT_BURSTS
        stall = self._stall(last, chunk, assembling=after is Kind.TOOL_CALL and not flows_on)
        stall.burst_chunks = together
        if before is not after:
            stall.kind_before, stall.kind_after = before, after
        if burst:
            if round(burst.tokens) > together:
                stall.burst_tokens = round(burst.tokens)
            if stall.cause in (Cause.MODEL, Cause.UPSTREAM_BUFFER):
                stall.unsure = burst.unsure
            if stall.cause is Cause.UPSTREAM_BUFFER and burst.merged and not self._sentences:
                stall.reason = Reason.MERGED
        return stall

    def _stall(self, last: Chunk, chunk: Chunk, *, assembling: bool) -> TimedStall:
        """`assembling` says that the server may have been putting a tool call together."""
        gap, upstream_gap = chunk.sent_at - last.sent_at, chunk.arrived_at - last.arrived_at
        awaited, waited = self._waits.between(last.arrived_at, chunk.arrived_at)
        model = max(self._model_part(chunk), waited)
        client = chunk.held_by_client - last.held_by_client
        blocked = chunk.delay.blocked_seconds if chunk.delay else 0.0
        shares = shares_of(gap, model, upstream_gap - model, gap - upstream_gap - client, client, blocked)
        stall = TimedStall(
            last.sent_at, gap, shares, shares.largest, last.output.choice, self.chunks, self.chars
        )
        stall.held_seconds = chunk.held_upstream
        if stall.cause is Cause.MODEL and waited >= gap / 2:
            # The model reads a tool's result as it does a prompt, and may take as long over it.
            stall.reason, stall.accounted = awaited, gap - waited <= self._thresholds.ttft_deadline
        elif stall.cause is Cause.MODEL and assembling:
            stall.reason = Reason.TOOL
        return stall
