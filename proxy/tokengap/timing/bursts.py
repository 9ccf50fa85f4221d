"""Work out when each chunk was produced, from the server's clock or else from the shape of arrivals.

A buffer shows as silence and then about as many chunks as the model would have made in it. A model stall
is silence and then the usual trickle. docs/measurement.md gives the rule in words.
"""

from collections import deque
from dataclasses import dataclass
from statistics import median_low

from tokengap.dialects.base import TOOL_CALL
from tokengap.timing.moments import Chunk, Placed
from tokengap.timing.server_clock import ServerClock

TOGETHER_SECONDS = 0.002
SPREAD_SECONDS = 0.15
LARGEST_STEP = 8  # chunks; no decoding step gives more
NEIGHBOURS = 8  # later bursts that a burst waits for
HISTORY = 32  # earlier ones that it is compared with
SIMILAR_SILENCE = 0.3
CADENCE_NEIGHBOURS = 3
SETTLE_SECONDS = 2.0
AT_ONCE_CHUNKS = 16
MAX_BURST_CHUNKS = 4096  # bounds memory and the time spent on one burst

Shape = tuple[float, int, float]  # the silence before a burst, its number of chunks, its pace


@dataclass(frozen=True)
class Opening:
    """The first burst, which alone can show that an answer came all at once."""

    wait_seconds: float
    chunks: int
    dense: bool
    unread_seconds: float


class Placer:
    """Takes one choice's chunks in `pending`, and gives each back once its `produced` time is settled."""

    def __init__(self, requested_at: float, stall_threshold: float) -> None:
        self.pending: list[Chunk] = []
        self.opening: Opening | None = None
        self.clocked_chunks = 0
        self.last_held_seconds = 0.0  # how long the latest burst's first chunk was held
        self._threshold = stall_threshold
        self._clock = ServerClock(requested_at)
        self._arrived_at = self._produced_at = requested_at
        self._waiting: deque[tuple[list[Chunk], Shape]] = deque()
        self._past: deque[Shape] = deque(maxlen=HISTORY)
        self._any_settled = False
        self._came_alone = False  # whether any chunk has

    def settle(self, now: float) -> list[Placed]:
        """`now` promises that no chunk still to come arrived before it. Infinity settles everything."""
        placed: list[Placed] = []
        pending, waiting, start, total = self.pending, self._waiting, 0, len(self.pending)
        if waiting:  # first: a wait that ran out since the last call must not gain a neighbour
            self._settle_waiting(pending[0][0][0] if pending else now, placed)
        while start < total:
            chunk = pending[start]
            arrived_at = chunk[0][0]
            silence = arrived_at - self._arrived_at
            if silence > 4 * SPREAD_SECONDS or (chunk[0][2] and _was_unread(chunk)):
                reach = arrived_at + SPREAD_SECONDS
            else:
                reach = arrived_at + (silence / 4 if silence > 4 * TOGETHER_SECONDS else TOGETHER_SECONDS)
            if (pending[start + 1][0][0] if start + 1 < total else now) > reach:
                if self._any_settled and not waiting and chunk[1].clock is None and not self.clocked_chunks:
                    # Nearly every chunk: alone, so it was produced when it arrived.
                    placed.append((chunk, arrived_at, arrived_at - self._produced_at))
                    self._past.append((silence, 1, silence))
                    self._arrived_at = self._produced_at = arrived_at
                    self.last_held_seconds, self._came_alone = 0.0, True
                    start += 1
                    continue
                end = start + 1
            elif max(now, pending[-1][0][0]) > reach or total - start > MAX_BURST_CHUNKS:
                end = _burst_end(pending, start, reach)
            else:
                break
            self._close(pending[start:end], silence)
            self._settle_waiting(now if end == total else pending[end][0][0], placed)
            start = end
        del pending[:start]
        return placed

    def _close(self, burst: list[Chunk], silence: float) -> None:
        first_at, self._arrived_at = burst[0][0][0], burst[-1][0][0]
        self._waiting.append(
            (burst, (silence, len(burst), (silence + self._arrived_at - first_at) / len(burst)))
        )
        if self.opening is None:
            times = [chunk[0][0] for chunk in burst]
            spans = zip(times, times[AT_ONCE_CHUNKS:], strict=False)
            dense = any(last - first <= TOGETHER_SECONDS for first, last in spans)
            delay = burst[0][0][2]
            unread = first_at - delay.unread_since if delay and delay.unread_since is not None else 0.0
            self.opening = Opening(silence, len(burst), dense, unread)

    def _settle_waiting(self, now: float, placed: list[Placed]) -> None:
        waiting = self._waiting
        while waiting:
            burst, shape = waiting[0]
            needs_neighbours = len(burst) > 1 and not (self.clocked_chunks and burst[-1][1].clock is not None)
            if needs_neighbours and len(waiting) <= NEIGHBOURS and now - burst[-1][0][0] < SETTLE_SECONDS:
                return
            waiting.popleft()
            result = self._clock.place(burst, self._produced_at)
            if result is None:
                result = self._infer(burst, shape)
            else:
                self.clocked_chunks += len(burst)
            placed += result
            self._produced_at = result[-1][1]
            self.last_held_seconds = burst[0][0][0] - result[0][1]
            self._came_alone |= len(burst) == 1
            self._past.append(shape)
            self._any_settled = True

    def _infer(self, burst: list[Chunk], shape: Shape) -> list[Placed]:
        times = [chunk[0][0] for chunk in burst]
        if len(burst) > 1 and (spacing := self._held_spacing(burst, shape)):
            for index in range(len(times) - 2, -1, -1):
                times[index] = max(self._produced_at, min(times[index], times[index + 1] - spacing))
        gaps = [after - before for before, after in zip([self._produced_at, *times], times, strict=False)]
        return list(zip(burst, times, gaps, strict=True))

    def _held_spacing(self, burst: list[Chunk], shape: Shape) -> float:
        """How far apart the burst's chunks were produced, or zero if it was not held."""
        silence, size, pace = shape
        delay = burst[0][0][2]
        if delay and delay.paused:
            return pace  # upstream may have been blocked by us, so its silence says nothing of the model
        held_by_us = _was_unread(burst[0])
        step_sized = size <= LARGEST_STEP and not held_by_us
        if step_sized and (silence <= self._threshold or not self._any_settled):
            return 0.0
        before, after = list(self._past), [later for _, later in self._waiting]
        if step_sized and _looks_speculative(silence, [*before, shape, *after]):
            return 0.0
        if not held_by_us and self._came_alone and _looks_parsed(burst, after, self._threshold):
            return 0.0
        near = [*before[-CADENCE_NEIGHBOURS:], shape, *after[:CADENCE_NEIGHBOURS]]
        # Of two in the middle, the lower: a prefill or a stall only ever adds to a pace.
        return min(pace, median_low(each[2] for each in near))


def _was_unread(chunk: Chunk) -> bool:
    delay = chunk[0][2]
    return delay is not None and delay.unread_since is not None


def _burst_end(chunks: list[Chunk], start: int, reach: float) -> int:
    """TLS records and slow start spread a burst out, so later multi-chunk reads can extend it."""
    first_at, end = chunks[start][0][0], start + 1
    unread = _was_unread(chunks[start])  # a backlog of ours is one burst, however many reads it takes
    for index in range(start + 1, min(len(chunks), start + MAX_BURST_CHUNKS)):
        arrived_at = chunks[index][0][0]
        if arrived_at > reach:
            break
        shares_read = arrived_at == chunks[index - 1][0][0]
        allowed = TOGETHER_SECONDS * (index - start + 1 if shares_read else 1)
        if arrived_at - first_at <= allowed or (unread and _was_unread(chunks[index])):
            end = index + 1
    return end


def _looks_speculative(silence: float, shapes: list[Shape]) -> bool:
    """Decoding steps take about the same time and yield varying numbers of chunks. A buffer's do not vary."""
    sizes = [size for other, size, _ in shapes if abs(other - silence) <= SIMILAR_SILENCE * silence]
    largest = max(sizes)
    return 8 * sum(size < largest / 2 for size in sizes) >= len(sizes)


def _looks_parsed(burst: list[Chunk], after: list[Shape], threshold: float) -> bool:
    """Some servers hold a tool's arguments until a value is whole. Behind one, they never trickle."""
    trickle = [size == 1 and silence <= threshold for silence, size, _ in after[:3]]
    return trickle != [True] * 3 and all(chunk[1].kind == TOOL_CALL for chunk in burst)
