"""Time per output token: the true pace, or none.

Dividing the time that we saw by the tokens that the server counted is wrong whenever some of them were made
out of sight: before the first burst was released, or as reasoning that is not sent.
"""

from collections.abc import Sequence

from tokengap.timing.choice import Choice

_SINGLE_TOKEN_CHARS = 6  # chunks that average no more hold one token each
_FEW_TOKENS = 8


def tpot(choices: Sequence[Choice], tokens: int, reasoning_tokens: int, waited: float) -> float | None:
    """`waited` is the time that the stream spent on hosted tools and hidden reasoning."""
    chunks, chars = sum(each.chunks for each in choices), sum(each.chars for each in choices)
    thoughts, thought_chars = (
        sum(each.reasoning_chunks for each in choices),
        sum(each.reasoning_chars for each in choices),
    )
    if not thoughts:
        tokens -= reasoning_tokens
    elif max(2 * thoughts, thought_chars / 2) < reasoning_tokens:
        return None  # only a summary was sent, and its tokens are not counted

    seconds, unseen_seconds, opening_chunks, opening_chars, merged = -waited, 0.0, 0, 0, False
    for choice in choices:
        first, last = choice.first, choice.last
        if (held := choice.last_burst and choice.last_burst.weight) and held.beyond_a_step and held.unsure:
            return None  # the end was held, so it is not known when it was made
        if first and first.weight and last:
            opening = first.weight.burst
            seconds += last.arrived_at - first.arrived_at - opening.length
            unseen_seconds += opening.silence + choice.final_gap
            opening_chunks, opening_chars = (
                opening_chunks + opening.chunks,
                opening_chars + first.weight.chars,
            )
            merged |= first.weight.merged
    if seconds <= 0 or opening_chunks == chunks:
        return None

    per_chunk, surplus = seconds / (chunks - opening_chunks), tokens - chunks
    single_tokens = 0 < chars <= _SINGLE_TOKEN_CHARS * chunks
    if single_tokens and surplus > chunks / 4 + _FEW_TOKENS and surplus * per_chunk <= 1.5 * unseen_seconds:
        return per_chunk  # the server did not say how many tokens it kept back, but it had the time for them
    if merged and chars:
        tokens_seen = tokens * (1 - opening_chars / chars)
    elif opening_chunks > len(choices):
        tokens_seen = tokens * (1 - opening_chunks / chunks)
    else:
        tokens_seen = tokens - len(choices)
    return seconds / tokens_seen if tokens_seen >= 1 else None
