"""Split the time to the first token into its parts."""

from tokengap.dialects.base import Dialect
from tokengap.model.terms import TtftPart
from tokengap.model.units import ms
from tokengap.timing.moments import Chunk

_PARTS = tuple(TtftPart)
_HOLD = TtftPart.HOLD
_CLOCK_ERROR = 1.1  # a server's account may exceed the wait that we saw by this factor, and be believed


def ttft_parts_ms(
    first: Chunk,
    dialect: Dialect,
    received_at: float,
    requested_at: float,
    connected_at: float | None,
    uploaded_at: float | None,
) -> dict[TtftPart, float]:
    """Return the known parts. They add up to the TTFT, since the moments are rounded and not the parts."""
    ends = {_HOLD: requested_at}  # and again at the end
    if connected_at is not None:
        ends[TtftPart.CONNECT] = connected_at
    if uploaded_at is not None:  # the body is passed on as it comes, so connecting hides some of this
        ends[TtftPart.UPLOAD] = uploaded_at
    asked_at, queue, prefill = max(ends.values()), dialect.queue_seconds, dialect.prefill_seconds
    if (queue or 0) + (prefill or 0) <= _CLOCK_ERROR * (first.arrived_at - asked_at):
        if queue is not None:
            ends[TtftPart.QUEUE] = asked_at + queue
        if prefill is not None:
            ends[TtftPart.PREFILL] = asked_at + (queue or 0) + prefill
    ends[TtftPart.SERVER] = first.arrived_at

    parts, counted = dict.fromkeys(filter(ends.__contains__, _PARTS), 0.0), 0.0
    for part, ended_at in ends.items():
        until = max(counted, ms(min(ended_at, first.arrived_at) - received_at))
        parts[part], counted = round(until - counted, 3), until
    parts[_HOLD] = round(parts[_HOLD] + ms(first.sent_at - received_at) - counted, 3)
    return parts
