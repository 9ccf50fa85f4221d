"""Group one choice's chunks into bursts, and work out when each chunk was produced."""

import math

from tokengap.dialects.base import LONGEST_WORD_BYTES, TOOL_CALL
from tokengap.timing import bulk, held
from tokengap.timing.clocks import ServerClock
from tokengap.timing.moments import Burst, BurstSize, Chunk
from tokengap.timing.rows import Run

_UNPACKED_AT_ONCE = 8  # chunks, where a run has some that do not come alone


class BurstQueue:
    """Takes chunks in `incoming`, and gives each back once its `produced_at` is settled.

    The result does not depend on how often `settle` is called, nor on which chunks come packed in a run.
    """

    def __init__(self, requested_at: float, stall_threshold: float, sentences: bool) -> None:
        self.incoming: list[Chunk | Run] = []
        self.clocked_chunks = 0
        self._threshold = stall_threshold
        self._sentences = sentences
        self._clock = ServerClock(requested_at)
        self._arrived_at = self._produced_at = requested_at
        self._unsure_end: Run | None = None  # A later chunk may still join these chunks in a burst.
        self._pending: list[Chunk] = []
        self._waiting: list[tuple[list[Chunk], Burst]] = []
        self._past: list[BurstSize] = []
        self._latest: Run | None = None  # these follow `_past`, and are added to it only when that is needed
        self._began_alone = False  # whether the first chunk came alone
        self._undelayed = False  # whether the last settled chunk passed straight through

    def settle(self, now: float) -> list[Chunk | Run]:
        """`now` promises that no chunk still to come arrived before it. Infinity settles everything."""
        settled: list[Chunk | Run] = []
        incoming, self.incoming = self.incoming, []
        run, self._unsure_end = self._unsure_end, None
        for each in incoming:
            if isinstance(each, Run):
                run = Run(run.rows + each.rows, each.output) if run else each
            else:
                if run:
                    self._pending += self._settle_run(run, each.arrived_at, settled).chunks()
                    run = None
                self._pending.append(each)
        if run:
            self._unsure_end = self._settle_run(run, now, settled)
        else:
            self._settle_chunks(now, settled)
        return settled

    def _settle_run(self, run: Run, now: float, settled: list[Chunk | Run]) -> Run:
        """Chunks that come alone were made as they arrived, so they stay packed. Return the rest."""
        limits = held.TOGETHER_SECONDS, held.SPREAD_SHARE, held.SPREAD_SECONDS
        # A tool call's stalls need a closer look.
        word_bytes = 0 if run.output.kind is TOOL_CALL else LONGEST_WORD_BYTES
        while run.rows:
            if self._pending or self._waiting:
                self._settle_chunks(run.arrived_at, settled)
            flows = self._undelayed and self._produced_at == self._arrived_at and not self.clocked_chunks
            if flows and not (self._pending or self._waiting):
                known_until = max(now, run.last_arrived_at)
                if count := bulk.steps.lone(run.rows, known_until, self._threshold, word_bytes, *limits):
                    lone, run = run.split(count)
                    settled.append(lone)
                    self._arrived_at = self._produced_at = lone.last_arrived_at
                    self._latest = lone.after(self._latest, held.HISTORY)
                if not run.rows:
                    return run
                if run.arrived_at + held.longest_spread(run.arrived_at - self._arrived_at) >= known_until:
                    return run
            unpacked, run = run.split(_UNPACKED_AT_ONCE)
            self._pending += unpacked.chunks()
        self._settle_chunks(now, settled)
        return run

    def _settle_chunks(self, now: float, out: list[Chunk | Run]) -> None:
        pending, start = self._pending, 0
        if not (pending or self._waiting):
            return
        if self._latest:
            self._past += self._latest.bursts()
            self._latest = None
        settled: list[Chunk] = []
        arrivals = [chunk.arrived_at for chunk in pending]
        arrivals.append(now)
        # This comes first, because a burst whose wait has run out must not gain a neighbour.
        self._settle_waiting(arrivals[0], settled)
        while (start := self._settle_flowing(arrivals, start, settled)) < len(pending):
            first = pending[start]
            silence = first.arrived_at - self._arrived_at
            reach = first.arrived_at + held.longest_spread(silence)
            if max(now, pending[-1].arrived_at) <= reach and len(pending) - start <= held.MAX_BURST_CHUNKS:
                break
            chunks = pending[start : held.burst_end(pending, start, reach)]
            self._arrived_at = chunks[-1].arrived_at
            self._waiting.append((chunks, held.burst_of(chunks, silence)))
            start += len(chunks)
            self._settle_waiting(arrivals[start], settled)
        del pending[:start], self._past[: -held.HISTORY]
        if settled:
            self._undelayed = settled[-1].delay is None
            out += settled

    def _settle_flowing(self, arrivals: list[float], start: int, settled: list[Chunk]) -> int:
        """Nearly every chunk comes alone and on time. This is a quick way to the same result for those."""
        if self._waiting or not self._past:
            return start
        pending, remember, threshold = self._pending, self._past.append, self._threshold
        last_at, produced_at = self._arrived_at, self._produced_at
        together, share = held.TOGETHER_SECONDS, held.SPREAD_SHARE
        for end in range(start, len(pending)):
            chunk = pending[end]
            at, output = chunk.arrived_at, chunk.output
            silence, quiet = at - last_at, arrivals[end + 1] - at
            if silence > threshold or quiet <= together or quiet <= share * silence or chunk.delay:
                break
            if output.clock is None and not self.clocked_chunks:
                chunk.produced_at, chunk.model_gap = at, at - produced_at
            elif self._clock.time_chunk(chunk, produced_at):
                self.clocked_chunks += 1
            else:
                break
            remember(BurstSize(silence, 1, output.text_bytes, output.tokens, output.kind))
            last_at, produced_at = at, chunk.produced_at
        else:
            end = len(pending)
        self._arrived_at, self._produced_at = last_at, produced_at
        settled += pending[start:end]
        return end

    def _settle_waiting(self, now: float, settled: list[Chunk]) -> None:
        waiting = self._waiting
        while waiting:
            chunks, burst = waiting[0]
            on_time = self._past and burst.silence <= self._threshold and chunks[0].delay is None
            if on_time and burst.chunks <= held.STEP_TOKENS:
                self._time_unheld(chunks)
            elif not self._is_in_doubt(chunks):
                self._time_unheld(chunks)
                _attach(burst, chunks)
            elif len(waiting) > held.NEIGHBOURS or now - chunks[-1].arrived_at >= held.SETTLE_SECONDS:
                _attach(self._judge_and_time(chunks, burst), chunks)
            else:
                return
            del waiting[0]
            settled += chunks
            self._began_alone |= burst.chunks == 1 and not self._past
            self._past.append(burst)

    def _is_in_doubt(self, chunks: list[Chunk]) -> bool:
        """A clock tells when a chunk's last token was made, and nothing of the others."""
        clocked = self.clocked_chunks and chunks[-1].output.clock is not None
        several = len(chunks) > 1 or self._sentences
        return (several and not clocked) or any(map(held.holds_many_tokens, chunks))

    def _time_unheld(self, chunks: list[Chunk]) -> None:
        if not self._time_by_clock(chunks):
            for chunk in chunks:
                chunk.produced_at, chunk.model_gap = chunk.arrived_at, chunk.arrived_at - self._produced_at
                self._produced_at = chunk.arrived_at

    def _time_by_clock(self, chunks: list[Chunk]) -> bool:
        if clocked := self._clock.time_burst(chunks, self._produced_at):
            self.clocked_chunks += len(chunks)
            self._produced_at = chunks[-1].produced_at
        return clocked

    def _judge_and_time(self, chunks: list[Chunk], burst: Burst) -> Burst:
        after: list[BurstSize] = [later for _, later in self._waiting]
        before = self._past[-held.HISTORY :]
        judge = held.BurstJudge(chunks, burst, before, after[1:], self._threshold, self._sentences)
        judged = judge.judge(began_alone=self._began_alone)
        if not (judged.merged and judged.spacing) and self._time_by_clock(chunks):
            return burst
        self._time_backwards(chunks, judge.tokens, judged.spacing)
        return judged

    def _time_backwards(self, chunks: list[Chunk], sizes: list[float], spacing: float) -> None:
        """Put each token `spacing` before the next, and none later than it arrived."""
        ends, latest = [], math.inf
        for chunk, tokens in zip(reversed(chunks), reversed(sizes), strict=True):
            ends.append(max(self._produced_at, min(chunk.arrived_at, latest)))
            latest = ends[-1] - tokens * spacing
        within = 0.0 if self._sentences else spacing  # A sentence is meant to come whole.
        for chunk, tokens, ended_at in zip(chunks, sizes, reversed(ends), strict=True):
            chunk.produced_at = max(self._produced_at, ended_at - max(0.0, tokens - 1) * within)
            chunk.model_gap, self._produced_at = chunk.produced_at - self._produced_at, ended_at


def _attach(burst: Burst, chunks: list[Chunk]) -> None:
    burst.longest_model_gap = max(chunk.model_gap for chunk in chunks)
    chunks[0].burst = burst
