"""Decide whether a buffer held a stream. The proxy, `probe` and the canary share this one rule.

A buffer shows as a silence and then about as many tokens as the model would have made in it. A model stall
shows as a silence and then the usual flow. So, where no clock says when each token was made:

1. Chunks that arrive together are a burst. Its pace is the time since the burst before, over its tokens.
2. The cadence, which is the model's time per token, is the median pace of the bursts nearby.
3. A burst was held, unless one decoding step or a tool parser explains it. Its tokens were then made a
   cadence apart. The part of the silence that they fill is the buffer's, and the rest is the model's.
4. A step explains up to STEP_TOKENS tokens if they came on time or in one event, if as many came on time in
   another burst, or if the bursts after such a silence vary in size as speculative steps do.
5. The result is unsure if the burst is a rare one, and it is as small as a step or one token would change
   who gets most of the silence.

This gives each chunk a delay, as two clocks also do. A whole stream was held if a delay made a stall, if
chunks were late again and again, or if a view nearer the model shows that its chunks were merged.
"""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from statistics import median, median_low
from typing import Literal, NamedTuple

from tokengap.dialects.base import BYTES_PER_TOKEN, LONGEST_WORD_BYTES
from tokengap.model.record import Record, Timeline, Value
from tokengap.model.terms import Basis, Cause, Kind, Reason, Verdict
from tokengap.timing.moments import Burst, BurstSize, Chunk

# Which chunks are one burst.
TOGETHER_SECONDS = 0.002  # One write arrives within this time, and few models make a step in it.
SPREAD_SECONDS = 0.15  # TLS records and TCP's slow start can spread a burst over a few round trips.
SPREAD_SHARE = 0.25  # The spread is short beside the silence before it, or two bursts would be joined.
MAX_BURST_CHUNKS = 4096  # This bounds the memory and the time that one burst takes.

# Which bursts it is compared with.
NEIGHBOURS = 8  # This many on each side give the cadence. A burst waits for the later ones.
SETTLE_SECONDS = 2.0  # It waits no longer than this, so that the metrics keep up with the stream.
HISTORY = 32  # This many earlier bursts show how the model's steps vary.
HABIT_BURSTS = 6  # This many like bursts are enough to show whether they vary.
REPEATS = 3  # What happens this often in one stream is not an accident.
SIMILAR_SILENCE = 0.3  # A model's steps differ in length by less than this share.

# What a model can do by itself.
STEP_TOKENS = 8  # Speculative decoding gives no more in one step.
INSTANT_TOKENS = 16  # No model makes more in TOGETHER_SECONDS, and no step's text looks like more.
SMALL_STEP_SHARE = 1 / 8  # At least this share of speculative steps give under half of the most.
ESTIMATE_ERROR = 1.5  # A pace, or a count of tokens from text, can be wrong by this factor.

# When a whole stream was held.
LATE_SHARE_OF_STALL = 0.25  # A chunk is late after this part of the stall threshold, which jitter is not.
LATE_CHUNK_SHARE = 1 / 3  # A buffer makes this share of all chunks late, and a lost packet does not.
MIN_ARRIVALS = 5  # An answer that came at fewer moments gave a buffer nothing to hold.
WHOLE_SHARE = 0.9  # A first burst with this much of the output is the whole answer. The rest is its tail.


def longest_spread(silence: float) -> float:
    return max(TOGETHER_SECONDS, min(SPREAD_SECONDS, SPREAD_SHARE * silence))


def burst_end(chunks: list[Chunk], start: int, reach: float) -> int:
    """A later read of several chunks extends a burst until `reach`, if it keeps the burst dense."""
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


def burst_of(chunks: Sequence[Chunk], silence: float) -> Burst:
    """Describe a burst that is not judged yet, and so has one token for each chunk."""
    text_bytes, chars, stated, all_stated = 0, 0, 0, True
    for chunk in chunks:
        text_bytes += chunk.output.text_bytes
        chars += chunk.output.chars
        stated += chunk.output.tokens or 0
        all_stated = all_stated and _stated_tokens(chunk) > 0
    count, kind, length = len(chunks), chunks[0].output.kind, chunks[-1].arrived_at - chunks[0].arrived_at
    tokens = stated if all_stated else None
    return Burst(silence, count, text_bytes, tokens, kind, length, chars, count, count > STEP_TOKENS)


def _stated_tokens(chunk: Chunk) -> int:
    """A running count that exceeds the text includes tokens that were never sent, and is not used."""
    tokens = chunk.output.tokens or 0
    return 0 if 0 < chunk.output.text_bytes < tokens else tokens


def holds_many_tokens(chunk: Chunk) -> bool:
    """A tool's arguments count as one token, because it is a parser that makes them come whole."""
    many = chunk.output.text_bytes > LONGEST_WORD_BYTES or _stated_tokens(chunk) > 1
    return many and chunk.output.kind is not Kind.TOOL_CALL


class BurstJudge:
    """Judges one burst by those `before` and `after` it, and counts the tokens of all in the same way.

    A chunk counts as one token, unless the burst has a chunk of many. Then the count is the one that the
    stream states, or else it comes from the length of the text.
    """

    def __init__(
        self,
        chunks: list[Chunk],
        burst: Burst,
        before: list[BurstSize],
        after: list[BurstSize],
        threshold: float,
        sentences: bool,
    ) -> None:
        self._chunks, self._burst, self._before, self._after = chunks, copy(burst), before, after
        self._others, self._threshold, self._sentences = before + after, threshold, sentences
        self._by_tokens = sentences or any(map(holds_many_tokens, chunks))
        self._by_text = self._by_tokens and not burst.stated_tokens
        self._bytes_per_token = BYTES_PER_TOKEN
        if self._by_text and self._others:
            # Digits make shorter tokens, and a chunk has at least one.
            usual = sum(each.text_bytes for each in self._others) / sum(each.chunks for each in self._others)
            self._bytes_per_token = min(BYTES_PER_TOKEN, max(1.0, usual))
        self.tokens = [self._count(1, chunk.output.text_bytes, chunk.output.tokens) for chunk in chunks]

    def judge(self, *, began_alone: bool) -> Burst:
        """`began_alone` says that the stream's first chunk came alone, which a buffer does not allow."""
        burst, chunks, largest = self._burst, self._chunks, max(self.tokens)
        burst.tokens = sum(self.tokens)
        burst.merged = self._by_tokens and 2 * largest >= burst.tokens
        burst.instant = (largest > INSTANT_TOKENS and not self._sentences) or any(
            last.arrived_at - first.arrived_at <= TOGETHER_SECONDS
            for first, last in zip(chunks, chunks[INSTANT_TOKENS:], strict=False)
        )
        burst.beyond_a_step = self._is_beyond_a_step(burst.tokens)
        if (delay := chunks[0].delay) and delay.paused:
            # We may have blocked upstream, so its silence says nothing of the model.
            burst.spacing = self._pace(burst)
        elif delay and delay.socket_was_full and delay.unread_since is not None:
            # The same is true here, but only of the time in which we were not reading.
            unread_pace = (chunks[-1].arrived_at - delay.unread_since) / self._size(burst)
            burst.spacing = max(self._cadence(), min(unread_pace, self._pace(burst)))
        elif chunks[0].unread_since is not None or self._sentences:
            # It is known why these tokens came together.
            burst.spacing = self._cadence()
        elif self._may_be_held() and not (began_alone and self._is_from_a_parser()):
            self._judge_by_cadence(burst, self._cadence())
        return burst

    def _judge_by_cadence(self, burst: Burst, cadence: float) -> None:
        ends_the_flow = not self._after and any(map(self._flows, self._before[-1:]))
        if burst.beyond_a_step and ends_the_flow and self._pace(burst) > ESTIMATE_ERROR * cadence:
            # The model may have finished while this was held. That needs one fault, and a stall needs two.
            burst.spacing, burst.unsure, burst.end_unknown = self._pace(burst), True, True
            return
        silence, slack, others = burst.silence, SIMILAR_SILENCE * burst.silence, self._others
        similar = [self._size(each) for each in others if abs(each.silence - silence) <= slack]
        soon = min(self._threshold, silence / 2)
        usual = max((self._size(each) for each in others if each.silence < soon), default=0)

        def is_held(tokens: float) -> bool:
            sizes = [tokens, *similar]
            small_events = burst.merged and median(sizes) <= STEP_TOKENS
            like_a_step = small_events or tokens <= usual or _vary_as_steps_do(sizes)
            return self._is_beyond_a_step(tokens) or not like_a_step

        def fills_most(tokens: float) -> bool:
            # Two tokens have one gap between them, which is at most half of the silence.
            return tokens > 2 and (tokens - 1) * cadence > silence / 2

        held, rare = is_held(burst.tokens), len(similar) + 1 < HABIT_BURSTS
        burst.spacing = cadence if held else 0.0
        if not burst.beyond_a_step and fills_most(burst.tokens):
            # Small events that never vary can be steps, or a server's `--stream-interval`.
            burst.unsure = rare or not (held or _vary_as_steps_do([burst.tokens, *similar]))
        elif rare:
            nearly = (burst.tokens - 1, burst.tokens, burst.tokens + 1)
            burst.unsure = len({is_held(tokens) and fills_most(tokens) for tokens in nearly}) > 1

    def _may_be_held(self) -> bool:
        """The silence before a first burst may all be prefill, so that burst needs other evidence."""
        came_together = self._burst.length <= TOGETHER_SECONDS
        return bool(self._before or self._burst.instant or (self._after and came_together))

    def _is_beyond_a_step(self, tokens: float) -> bool:
        """A step's text can look like twice its tokens, but not if the other chunks are single tokens."""
        if self._by_text and STEP_TOKENS < tokens <= INSTANT_TOKENS:
            return bool(self._others) and median(map(self._size, self._others)) <= ESTIMATE_ERROR
        return tokens > STEP_TOKENS

    def _is_from_a_parser(self) -> bool:
        """Some servers send a tool's arguments only when a value is whole, and never token by token."""
        calls = [each for each in self._before if each.kind is Kind.TOOL_CALL]
        flow = sum(map(self._flows, calls + self._after)) >= REPEATS
        return not flow and all(chunk.output.kind is Kind.TOOL_CALL for chunk in self._chunks)

    def _flows(self, burst: BurstSize) -> bool:
        return burst.chunks == 1 and burst.silence <= self._threshold

    def _cadence(self) -> float:
        """Find the model's time per token around this burst. It is never more than the burst's own pace."""
        own, near = self._pace(self._burst), self._before[-NEIGHBOURS:] + self._after[:NEIGHBOURS]
        # Of two in the middle this takes the lower, because a prefill or a stall only ever adds to a pace.
        cadence = median_low([own, *map(self._pace, near)])
        for each in near:
            # A large burst's pace is a good average, so it limits the cadence where most bursts have stalls.
            if each.chunks > STEP_TOKENS and each.silence > self._threshold:
                cadence = min(cadence, ESTIMATE_ERROR * self._pace(each))
        return own if own <= cadence * (ESTIMATE_ERROR if self._by_text else 1) else cadence

    def _pace(self, burst: BurstSize) -> float:
        return (burst.silence + burst.length) / self._size(burst)

    def _size(self, burst: BurstSize) -> float:
        return self._count(burst.chunks, burst.text_bytes, burst.stated_tokens)

    def _count(self, chunks: int, text_bytes: int, stated: int | None) -> float:
        if self._by_text:
            return text_bytes / self._bytes_per_token or chunks
        return (self._by_tokens and stated) or chunks


def _vary_as_steps_do(sizes: list[float]) -> bool:
    """Some speculative steps give one token, and many give few. A timer's bursts vary little."""
    largest = max(sizes)
    small = sum(size < largest / 2 for size in sizes)
    return min(sizes) <= 1 and largest <= INSTANT_TOKENS and small >= SMALL_STEP_SHARE * len(sizes)


class OpeningHold(NamedTuple):
    """A hold of a stream's first burst leaves no gap behind, so it is no stall."""

    cause: Cause
    seconds: float
    reason: Reason | None = None


def opening_hold(
    first: Chunk, chunks: int, chars: int, unexplained: float, threshold: float
) -> OpeningHold | None:
    """`chunks` and `chars` are the whole answer's. `unexplained` is the `server` part of the TTFT."""
    if not ((burst := first.burst) and burst.beyond_a_step):
        return None
    share = burst.chars / chars if chars else burst.chunks / chunks
    most_at_once = burst.instant and share > 0.5
    if first.unread_since is not None and first.sent_at - first.arrived_at > threshold:
        # We were not reading, so the burst says nothing of upstream.
        return OpeningHold(Cause.PROXY, first.sent_at - first.arrived_at) if most_at_once else None
    held = first.held_upstream
    if most_at_once and held <= threshold:
        held = burst.silence  # The later bursts were its own tail, and do not show the cadence.
    if (held := min(held, unexplained)) <= threshold:
        return None
    reason = Reason.WHOLE if share >= WHOLE_SHARE else Reason.MERGED if burst.merged else None
    return OpeningHold(Cause.UPSTREAM_BUFFER, held, reason)


Evidence = Literal["measured", "inferred", "unsure"]  # Two clocks measure, and `BurstJudge` infers.


class Hold(Value):
    """It says whether one part of the path held a stream."""

    held: bool
    longest_ms: float
    basis: Evidence
    throughout: bool  # It held much of the stream as a buffer does, and not a little as a lost packet does.


def hold_of_delays(
    delays_ms: Sequence[float], stall_ms: float, basis: Evidence = "measured", stalled_ms: float = 0.0
) -> Hold:
    """Judge by each chunk's delay. `stalled_ms` is the longest hold that is known to have made a stall."""
    late = [delay > LATE_SHARE_OF_STALL * stall_ms for delay in delays_ms]
    many_late = sum(late) >= LATE_CHUNK_SHARE * len(late)
    releases = sum(this and not following for this, following in pairwise([*late, False]))
    longest = round(max([stalled_ms, *delays_ms]), 3)
    stalled = stalled_ms > 0 or (basis == "measured" and longest > stall_ms)
    # A fast model fills a buffer before a gap becomes a stall. It will stall when the model is busy.
    held = stalled or (many_late and releases >= REPEATS)
    return Hold(held, longest, basis, throughout=held and many_late)


def hold_on_arrival(record: Record, timeline: Timeline, stall_ms: float) -> Hold:
    """Judge the path from the model to a meter, which is the probe's or the proxy's."""
    stalls = [stall for stall in record.stalls or () if stall.cause is Cause.UPSTREAM_BUFFER]
    # One unsure stall that leans to the model is only worth a note. Many leave the whole answer open.
    doubts = sum(stall.unsure for stall in record.stalls or ())
    unsure = all(stall.unsure for stall in stalls) if stalls else doubts >= REPEATS
    basis: Evidence = "measured" if record.basis is Basis.SERVER_CLOCK else "unsure" if unsure else "inferred"
    delays = [at - made for made, at in zip(timeline.produced_ms, timeline.arrived_ms, strict=True)]
    # Among a slow model's stalls, a few small bursts may be steps of speculative decoding.
    beyond_a_step = any((stall.burst_tokens or stall.burst_chunks or 0) > STEP_TOKENS for stall in stalls)
    stalled = beyond_a_step or record.verdict is Verdict.UPSTREAM_BUFFER
    return hold_of_delays(delays, stall_ms, basis, (record.buffer_held_ms or 0.0) if stalled else 0.0)


def hold_by_merging(nearer: Record, further: Record, stall_ms: float) -> Hold | None:
    """Slow events that could be steps were held, if a nearer view of the model has more and quicker ones."""
    near_gap, far_gap = ((each.gap_ms and each.gap_ms.p50) or 0.0 for each in (nearer, further))
    fewer = (nearer.chunks or 0) > ESTIMATE_ERROR * (further.chunks or 0)
    if fewer and far_gap >= max(stall_ms, ESTIMATE_ERROR * near_gap) and further.basis is Basis.INFERRED:
        return Hold(True, further.max_gap_ms, "inferred", throughout=True)
    return None
