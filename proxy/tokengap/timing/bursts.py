"""Group one choice's chunks into bursts, and work out when each chunk was produced."""

import math
from collections import deque

from tokengap.timing.moments import Burst, Chunk
from tokengap.timing.server_clock import ServerClock
from tokengap.timing.weighing import TOGETHER_SECONDS, Scale, burst_of, holds_many_tokens, unweighed

SPREAD_SECONDS = 0.15
NEIGHBOURS = 8  # later bursts that a burst waits for
HISTORY = 32  # earlier ones that it is compared with
SETTLE_SECONDS = 2.0
MAX_BURST_CHUNKS = 4096  # bounds memory and the time spent on one burst


class Placer:
    """Takes chunks in `pending`, and gives each back once its `produced_at` is settled.

    The result does not depend on how often `settle` is called.
    """

    def __init__(self, requested_at: float, stall_threshold: float, sentences: bool) -> None:
        self.pending: list[Chunk] = []
        self.clocked_chunks = 0
        self._threshold = stall_threshold
        self._sentences = sentences
        self._clock = ServerClock(requested_at)
        self._arrived_at = self._produced_at = requested_at
        self._waiting: deque[tuple[list[Chunk], Burst]] = deque()
        self._past: deque[Burst] = deque(maxlen=HISTORY)
        self._began_alone = False  # whether the first chunk came alone

    def settle(self, now: float) -> list[Chunk]:
        """`now` promises that no chunk still to come arrived before it. Infinity settles everything."""
        placed: list[Chunk] = []
        pending, start = self.pending, 0
        arrivals = [chunk.arrived_at for chunk in pending]
        arrivals.append(now)
        # First: a wait that ran out since the last call must not gain a neighbour.
        self._place_waiting(arrivals[0], placed)
        while (start := self._place_trickle(arrivals, start, placed)) < len(pending):
            first = pending[start]
            silence = first.arrived_at - self._arrived_at
            spread = SPREAD_SECONDS if first.unread_since is not None else min(SPREAD_SECONDS, silence / 4)
            reach = first.arrived_at + max(TOGETHER_SECONDS, spread)
            if max(now, pending[-1].arrived_at) <= reach and len(pending) - start <= MAX_BURST_CHUNKS:
                break
            chunks = pending[start : _burst_end(pending, start, reach)]
            self._arrived_at = chunks[-1].arrived_at
            self._waiting.append((chunks, burst_of(chunks, silence)))
            start += len(chunks)
            self._place_waiting(arrivals[start], placed)
        del pending[:start]
        return placed

    def _place_trickle(self, arrivals: list[float], start: int, placed: list[Chunk]) -> int:
        """Nearly every chunk comes alone and on time, and so was produced when it arrived."""
        if self._waiting or self.clocked_chunks or not self._past:
            return start
        pending, remember, threshold = self.pending, self._past.append, self._threshold
        last_at, produced_at, end = self._arrived_at, self._produced_at, start
        while end < len(pending):
            chunk = pending[end]
            at, output = chunk.arrived_at, chunk.output
            silence, quiet = at - last_at, arrivals[end + 1] - at
            if silence > threshold or quiet <= TOGETHER_SECONDS or quiet * 4 <= silence:
                break
            if chunk.delay is not None or output.clock is not None:
                break
            chunk.produced_at, chunk.model_gap = at, at - produced_at
            remember(Burst(silence, 1, output.text_bytes, output.tokens, output.kind))
            last_at = produced_at = at
            end += 1
        self._arrived_at, self._produced_at = last_at, produced_at
        placed += pending[start:end]
        return end

    def _place_waiting(self, now: float, placed: list[Chunk]) -> None:
        waiting = self._waiting
        while waiting:
            chunks, burst = waiting[0]
            clocked = self.clocked_chunks and chunks[-1].output.clock is not None
            # A clock tells when a chunk's last token was made, and nothing of the others.
            heavy = any(map(holds_many_tokens, chunks))
            in_doubt = heavy or (not clocked and (burst.chunks > 1 or self._sentences))
            if in_doubt and len(waiting) <= NEIGHBOURS and now - chunks[-1].arrived_at < SETTLE_SECONDS:
                return
            waiting.popleft()
            weight, sizes = unweighed(chunks, burst), [1.0] * burst.chunks
            if in_doubt:
                scale = Scale(
                    chunks, burst, list(self._past), [later for _, later in waiting], self._sentences
                )
                weight, sizes = scale.weigh(self._threshold, began_alone=self._began_alone), scale.sizes
            if self._clock.place(chunks, self._produced_at) and not (weight.merged and weight.spacing):
                self.clocked_chunks += burst.chunks
                self._produced_at, weight = chunks[-1].produced_at, unweighed(chunks, burst)
            else:
                self._place_backwards(chunks, sizes, weight.spacing)
            weight.longest_model_gap = max(chunk.model_gap for chunk in chunks)
            chunks[0].weight = weight
            placed += chunks
            self._began_alone |= burst.chunks == 1 and not self._past
            self._past.append(burst)

    def _place_backwards(self, chunks: list[Chunk], sizes: list[float], spacing: float) -> None:
        """Put each token `spacing` before the next, and none later than it arrived."""
        ends, latest = [], math.inf
        for chunk, tokens in zip(reversed(chunks), reversed(sizes), strict=True):
            ends.append(max(self._produced_at, min(chunk.arrived_at, latest)))
            latest = ends[-1] - tokens * spacing
        # A sentence is meant to come whole. And tokens further apart than a stall are the model's stalls.
        within = 0.0 if self._sentences else min(spacing, self._threshold)
        for chunk, tokens, ended_at in zip(chunks, sizes, reversed(ends), strict=True):
            chunk.produced_at = max(self._produced_at, ended_at - max(0.0, tokens - 1) * within)
            chunk.model_gap, self._produced_at = chunk.produced_at - self._produced_at, ended_at


def _burst_end(chunks: list[Chunk], start: int, reach: float) -> int:
    """TLS records and slow start spread a burst out, so later multi-chunk reads can extend it."""
    first, end = chunks[start], start + 1
    for index in range(start + 1, min(len(chunks), start + MAX_BURST_CHUNKS)):
        chunk = chunks[index]
        if chunk.arrived_at > reach:
            break
        shares_read = chunk.arrived_at == chunks[index - 1].arrived_at
        allowed = TOGETHER_SECONDS * (index - start + 1 if shares_read else 1)
        # A backlog of ours is one burst, however many reads it takes.
        backlog = first.unread_since is not None and chunk.unread_since is not None
        if chunk.arrived_at - first.arrived_at <= allowed or backlog:
            end = index + 1
    return end
