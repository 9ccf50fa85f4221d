"""Give the true time per output token, or none.

Dividing the time that we saw by the tokens that the server counted is wrong whenever some of them were made
out of sight: before the first burst was released, as reasoning that is not sent, or while this proxy was not
reading. So those tokens are left out, and so is their time.
"""

from collections.abc import Sequence

from tokengap.timing.choice import ChoiceTiming
from tokengap.timing.held import ESTIMATE_ERROR, STEP_TOKENS

_SINGLE_TOKEN_CHARS = 6  # Chunks with no more characters on average have one token each.


def tpot(choices: Sequence[ChoiceTiming], tokens: int, reasoning_tokens: int, waited: float) -> float | None:
    """`waited` is the time that the stream spent on hosted tools and hidden reasoning."""
    thoughts = sum(each.reasoning_chunks for each in choices)
    if not thoughts:
        tokens -= reasoning_tokens
    elif max(2 * thoughts, sum(each.reasoning_chars for each in choices) / 2) < reasoning_tokens:
        return None  # only a summary was sent, and its tokens are not counted
    if any(each.resumed and each.resumed.burst and each.resumed.burst.end_unknown for each in choices):
        return None  # the end was held, so it is not known when it was made

    openings = [each.first.burst for each in choices if each.first and each.first.burst]
    spans = (each.last.arrived_at - each.first.arrived_at for each in choices if each.first and each.last)
    seconds = sum(spans) - sum(each.untimed_seconds for each in choices) - waited
    chunks, chars = sum(each.chunks for each in choices), sum(each.chars for each in choices)
    untimed_chunks = sum(each.untimed_chunks for each in choices)
    if seconds <= 0 or untimed_chunks == chunks:
        return None

    per_chunk, surplus = seconds / (chunks - untimed_chunks), tokens - chunks
    unseen_seconds = sum(each.silence for each in openings) + sum(each.final_gap for each in choices)
    single_tokens = 0 < chars <= _SINGLE_TOKEN_CHARS * chunks
    had_time = surplus * per_chunk <= ESTIMATE_ERROR * unseen_seconds
    if single_tokens and surplus > chunks / 4 + STEP_TOKENS and had_time:
        return per_chunk  # the server did not say how many tokens it kept back, but it had the time for them
    if chars and any(each.merged for each in openings):
        tokens_seen = tokens * (1 - sum(each.untimed_chars for each in choices) / chars)
    elif untimed_chunks > len(choices):
        tokens_seen = tokens * (1 - untimed_chunks / chunks)
    else:
        tokens_seen = tokens - len(choices)
    return seconds / tokens_seen if tokens_seen >= 1 else None
