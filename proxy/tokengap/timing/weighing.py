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
LONGEST_TOKEN_CHARS = 24
CHARS_PER_TOKEN = 4.5
TEXT_ERROR = 1.5  # a count of tokens from text can be off by this factor
SIMILAR_SILENCE = 0.3
ENOUGH_SIMILAR = 6


def stated_tokens(chunks: Sequence[Chunk]) -> int | None:
    """A running count that outruns the text includes tokens that were never sent."""
    tokens = sum(chunk.output.tokens or 0 for chunk in chunks)
    chars = sum(chunk.output.chars for chunk in chunks)
    believable = all(chunk.output.tokens for chunk in chunks) and not 0 < chars < tokens * 0.7
    return tokens if believable else None


def holds_many_tokens(chunk: Chunk) -> bool:
    """A tool's arguments do not count: that they come whole is a parser's doing."""
    output = chunk.output
    if output.kind is Kind.TOOL_CALL:
        return False
    return output.chars > LONGEST_TOKEN_CHARS or (bool(output.tokens) and (stated_tokens([chunk]) or 0) > 2)


class Scale:
    """Weighs one burst against those `before` and `after` it, all in the same unit."""

    def __init__(
        self, chunks: list[Chunk], burst: Burst, before: list[Burst], after: list[Burst], sentences: bool
    ) -> None:
        self._chunks, self._burst, self._before, self._after = chunks, burst, before, after
        self._sentences = sentences
        self._by_tokens = sentences or any(map(holds_many_tokens, chunks))
        self._by_text = self._by_tokens and not burst.stated_tokens
        self._chars_per_token = CHARS_PER_TOKEN
        if self._by_text and (others := sum(each.chunks for each in before + after)) >= LARGEST_STEP:
            # Chinese and digits have shorter tokens, and a chunk has at least one.
            usual = sum(each.chars for each in before + after) / others
            self._chars_per_token = min(CHARS_PER_TOKEN, max(1.0, usual))
        self.sizes = [self._tokens(1, chunk.output.chars, chunk.output.tokens) for chunk in chunks]

    def weigh(self, threshold: float, *, came_alone: bool) -> Weight:
        """`came_alone` says whether any chunk of this stream has."""
        burst, chunks = self._burst, self._chunks
        weight = Weight(burst, sum(self.sizes), corroborated=bool(self._before or self._after))
        weight.beyond_a_step = weight.tokens > (AT_ONCE_TOKENS if self._by_text else LARGEST_STEP)
        if weight.tokens <= 1 and not self._sentences:
            return weight
        largest = max(self.sizes)
        weight.merged = self._by_tokens and 2 * largest >= weight.tokens and largest > 2
        weight.dense = (largest > AT_ONCE_TOKENS and not self._sentences) or any(
            last.arrived_at - first.arrived_at <= TOGETHER_SECONDS
            for first, last in zip(chunks, chunks[AT_ONCE_TOKENS:], strict=False)
        )
        if chunks[0].delay and chunks[0].delay.paused:
            # Upstream may have been blocked by us, so its silence says nothing of the model.
            weight.spacing = self._pace(burst)
        elif chunks[0].unread_since is not None or self._sentences:
            weight.spacing = self._cadence()
        elif not (came_alone and self._looks_parsed(threshold)):
            self._judge(weight, threshold)
        return weight

    def _judge(self, weight: Weight, threshold: float) -> None:
        burst = self._burst
        if burst.silence <= threshold and burst.chunks <= LARGEST_STEP:
            return
        if weight.beyond_a_step:
            weight.spacing, weight.unsure = self._cadence(), not weight.corroborated
            return
        if not self._before:
            return  # the wait for a first token is no guide to the pace
        others = self._before + self._after
        similar = [weight.tokens] + [
            self._size(each)
            for each in others
            if abs(each.silence - burst.silence) <= SIMILAR_SILENCE * burst.silence
        ]
        on_time = [self._size(each) for each in others if each.silence < burst.silence / 2]
        speculative = _vary_as_steps_do(similar, AT_ONCE_TOKENS if self._by_text else LARGEST_STEP)
        usual = sum(size >= weight.tokens / TEXT_ERROR for size in on_time) >= 2
        one_step = weight.merged and median(similar) <= LARGEST_STEP
        cadence = self._cadence()
        if not (speculative or usual or one_step):
            weight.spacing = cadence
        could_be_held = (weight.tokens - 1) * cadence > burst.silence / 2
        weight.unsure = could_be_held and (len(similar) < ENOUGH_SIMILAR or (one_step and not speculative))

    def _tokens(self, chunks: int, chars: int, stated: int | None) -> float:
        if self._by_text:
            return chars / self._chars_per_token or chunks
        return (self._by_tokens and stated) or chunks

    def _size(self, burst: Burst) -> float:
        return self._tokens(burst.chunks, burst.chars, burst.stated_tokens)

    def _pace(self, burst: Burst) -> float:
        return (burst.silence + burst.length) / self._size(burst)

    def _cadence(self) -> float:
        """The model's time per token around this burst."""
        reach = 8 if self._by_text else 3  # one token's text says little
        own = self._pace(self._burst)
        paces = map(self._pace, self._before[-reach:] + self._after[:reach])
        # Of two in the middle, the lower: a prefill or a stall only ever adds to a pace.
        cadence = median_low([own, *paces])
        return own if own <= cadence * (TEXT_ERROR if self._by_text else 1) else cadence

    def _looks_parsed(self, threshold: float) -> bool:
        """Some servers hold a tool's arguments until a value is whole. Behind one, they never trickle."""
        trickle = sum(each.chunks == 1 and each.silence <= threshold for each in self._after[:3])
        return trickle < 3 and all(chunk.output.kind is Kind.TOOL_CALL for chunk in self._chunks)


def _vary_as_steps_do(sizes: list[float], largest_step: int) -> bool:
    """Decoding steps take about the same time and yield varying numbers of tokens. A buffer's vary little."""
    largest = max(sizes)
    return largest <= largest_step and 8 * sum(size < largest / 2 for size in sizes) >= len(sizes)
