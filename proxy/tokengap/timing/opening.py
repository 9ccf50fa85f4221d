"""A hold that ended with a stream's first burst. It leaves no gap behind, so it is no stall."""

from typing import NamedTuple

from tokengap.model.terms import Cause, Reason
from tokengap.timing.choice import Choice

WHOLE_SHARE = 0.9


class OpeningHold(NamedTuple):
    cause: Cause
    seconds: float
    reason: Reason | None = None


def opening_hold(choice: Choice, unexplained: float, threshold: float) -> OpeningHold | None:
    """`unexplained` is the part of the wait for it that was not an upload, a queue or the like."""
    first = choice.first
    if not (first and (weight := first.weight) and weight.beyond_a_step):
        return None
    burst = weight.burst
    share = weight.chars / choice.chars if weight.merged and choice.chars else burst.chunks / choice.chunks
    at_once = weight.dense and share > 0.5
    if first.unread_since is not None and first.sent_at - first.arrived_at > threshold:
        # We were not looking, so the burst says nothing of upstream.
        return OpeningHold(Cause.PROXY, first.sent_at - first.arrived_at) if at_once else None
    held = first.held_upstream if weight.dense or weight.corroborated else 0.0
    if at_once and held <= threshold and first.unread_since is None:
        held = burst.silence  # the bursts after it were its own tail, and no guide to the model's pace
    if (held := min(held, unexplained)) <= threshold:
        return None
    reason = Reason.WHOLE if share >= WHOLE_SHARE else Reason.MERGED if weight.merged else None
    return OpeningHold(Cause.UPSTREAM_BUFFER, held, reason)
