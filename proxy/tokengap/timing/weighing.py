"""How many tokens a burst holds, and whether something held them back.

A buffer shows as silence and then about as many tokens as the model would have made in it. A model stall
is silence and then the usual trickle. docs/measurement.md gives the rule in words.
"""

from collections.abc import Sequence
from statistics import median, median_low

from tokengap.model.terms import Kind
from tokengap.timing.moments import Burst, Chunk, Weight

TOGETHER_SECONDS = 0.002
LARGEST_STEP = 8  # tokens; speculative decoding gives no more at once
AT_ONCE_TOKENS = 16  # no model makes more in TOGETHER_SECONDS, and no step's text looks like more
LONGEST_TOKEN_BYTES = 24
BYTES_PER_TOKEN = 4.5
ERROR = 1.5  # a pace, or a count of tokens from text, can be off by this factor
SIMILAR_SILENCE = 0.3
ENOUGH_BURSTS = 6  # to show a habit


def burst_of(chunks: Sequence[Chunk], silence: float) -> Burst:
    first, text_bytes, tokens, stated = chunks[0], 0, 0, True
    for chunk in chunks:
        text_bytes += chunk.output.text_bytes
        tokens += chunk.output.tokens or 0
        stated = stated and _states_its_tokens(chunk)
    length = chunks[-1].arrived_at - first.arrived_at
    return Burst(silence, len(chunks), text_bytes, tokens if stated else None, first.output.kind, length)


def _states_its_tokens(chunk: Chunk) -> bool:
    """A running count that outruns the text includes tokens that were never sent."""
    output = chunk.output
    return bool(output.tokens and not 0 < output.text_bytes < output.tokens)


def holds_many_tokens(chunk: Chunk) -> bool:
    """A tool's arguments do not count: that they come whole is a parser's doing."""
    output = chunk.output
    many = output.text_bytes > LONGEST_TOKEN_BYTES or ((output.tokens or 0) > 2 and _states_its_tokens(chunk))
    return many and output.kind is not Kind.TOOL_CALL


def unweighed(chunks: Sequence[Chunk], burst: Burst) -> Weight:
    """For a burst that leaves no doubt: one token, or a token for each reading of the server's clock."""
    chars = sum(chunk.output.chars for chunk in chunks)
    return Weight(burst, burst.chunks, chars, beyond_a_step=burst.chunks > LARGEST_STEP, corroborated=True)


class Scale:
    """Weighs one burst against those `before` and `after` it, all in the same unit.

    That is the chunk, unless the burst has a chunk of many tokens. Then it is the token, as the stream
    counts them or else as the length of the text suggests.
    """

    def __init__(
        self, chunks: list[Chunk], burst: Burst, before: list[Burst], after: list[Burst], sentences: bool
    ) -> None:
        self._chunks, self._burst, self._before, self._after = chunks, burst, before, after
        self._others = before + after
        self._sentences = sentences
        self._by_tokens = sentences or any(map(holds_many_tokens, chunks))
        self._by_text = self._by_tokens and not burst.stated_tokens
        self._largest_step = AT_ONCE_TOKENS if self._by_text else LARGEST_STEP
        self._bytes_per_token = BYTES_PER_TOKEN
        if self._by_text and (others := sum(each.chunks for each in self._others)) >= ENOUGH_BURSTS:
            # Digits make shorter tokens, and a chunk has at least one.
            usual = sum(each.text_bytes for each in self._others) / others
            self._bytes_per_token = min(BYTES_PER_TOKEN, max(1.0, usual))
        self.sizes = [self._tokens(1, chunk.output.text_bytes, chunk.output.tokens) for chunk in chunks]

    def weigh(self, threshold: float, *, began_alone: bool) -> Weight:
        """`began_alone` says whether the stream's first chunk came alone, as it does not behind a buffer."""
        burst, chunks, tokens, largest = self._burst, self._chunks, sum(self.sizes), max(self.sizes)
        weight = Weight(burst, tokens, sum(chunk.output.chars for chunk in chunks))
        weight.corroborated = bool(self._others)
        weight.beyond_a_step = tokens > self._largest_step or (
            tokens > LARGEST_STEP and self._steps_are_small()
        )
        weight.merged = self._by_tokens and 2 * largest >= tokens and largest > 2
        weight.dense = (largest > AT_ONCE_TOKENS and not self._sentences) or any(
            last.arrived_at - first.arrived_at <= TOGETHER_SECONDS
            for first, last in zip(chunks, chunks[AT_ONCE_TOKENS:], strict=False)
        )
        if chunks[0].delay and chunks[0].delay.paused:
            # Upstream may have been blocked by us, so its silence says nothing of the model.
            weight.spacing = self._pace(burst)
        elif chunks[0].unread_since is not None or self._sentences:
            weight.spacing = self._cadence()
        elif (burst.silence <= threshold and burst.chunks <= LARGEST_STEP) or (
            began_alone and self._looks_parsed(threshold)
        ):
            pass
        elif weight.beyond_a_step:
            self._judge_large(weight, threshold)
        elif self._before:  # the wait for a first token is no guide to the pace
            self._judge_small(weight)
        return weight

    def _judge_large(self, weight: Weight, threshold: float) -> None:
        # A large burst's pace is a good average, so the quickest nearby bounds the cadence among stalls.
        large = [each for each in self._near(3) if each.chunks > LARGEST_STEP and each.silence > threshold]
        weight.spacing = min([self._cadence(), *(ERROR * self._pace(each) for each in large)])
        weight.unsure = not self._others
        own, flowed = self._pace(self._burst), _trickle(self._before[-3:], threshold) == 3
        if flowed and not self._after and own > ERROR * weight.spacing:
            # The answer may have ended while it was held. That is one fault, where a stall makes two.
            weight.spacing, weight.unsure = own, True

    def _judge_small(self, weight: Weight) -> None:
        """It could be one step of speculative decoding."""
        silence, tokens, cadence = self._burst.silence, weight.tokens, self._cadence(ERROR)
        similar = [tokens]
        similar += (
            self._size(each)
            for each in self._others
            if abs(each.silence - silence) <= SIMILAR_SILENCE * silence
        )
        on_time = [self._size(each) for each in self._others if each.silence < silence / 2]
        usual = sum(size * ERROR >= tokens for size in on_time) >= 2
        speculative = self._vary_as_steps_do(similar)
        one_step = weight.merged and median(similar) <= LARGEST_STEP
        if not (speculative or usual or one_step):
            weight.spacing = cadence
        could_be_held = (tokens - 1) * cadence > silence / 2
        weight.unsure = could_be_held and (len(similar) < ENOUGH_BURSTS or (one_step and not speculative))

    def _vary_as_steps_do(self, sizes: list[float]) -> bool:
        """Steps take about the same time, and some yield one token. A timer's bursts vary little."""
        largest, single = max(sizes), 2 if self._by_text else 1
        small = sum(size < largest / 2 for size in sizes)
        return largest <= self._largest_step and min(sizes) <= single and 8 * small >= len(sizes)

    def _steps_are_small(self) -> bool:
        return len(self._others) >= ENOUGH_BURSTS and median(map(self._size, self._others)) <= ERROR

    def _looks_parsed(self, threshold: float) -> bool:
        """Some servers hold a tool's arguments until a value is whole. Behind one, they never trickle."""
        calls = [each for each in self._before if each.kind is Kind.TOOL_CALL]
        trickles = _trickle(self._after[:3], threshold) == 3 or _trickle(calls, threshold) >= ENOUGH_BURSTS
        return not trickles and all(chunk.output.kind is Kind.TOOL_CALL for chunk in self._chunks)

    def _tokens(self, chunks: int, text_bytes: int, stated: int | None) -> float:
        if self._by_text:
            return text_bytes / self._bytes_per_token or chunks
        return (self._by_tokens and stated) or chunks

    def _size(self, burst: Burst) -> float:
        return self._tokens(burst.chunks, burst.text_bytes, burst.stated_tokens)

    def _pace(self, burst: Burst) -> float:
        return (burst.silence + burst.length) / self._size(burst)

    def _near(self, reach: int) -> list[Burst]:
        return self._before[-reach:] + self._after[:reach]

    def _cadence(self, tolerance: float = 1.0) -> float:
        """The model's time per token around this burst, or its own pace if within `tolerance` of that."""
        reach = 3
        if self._by_text:  # one token's text says little
            reach, tolerance = 8, ERROR
        own = self._pace(self._burst)
        # Of two in the middle, the lower: a prefill or a stall only ever adds to a pace.
        cadence = median_low([own, *map(self._pace, self._near(reach))])
        return own if own <= cadence * tolerance else cadence


def _trickle(bursts: list[Burst], threshold: float) -> int:
    """How many came alone and on time."""
    return sum(each.chunks == 1 and each.silence <= threshold for each in bursts)
