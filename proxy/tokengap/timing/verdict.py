"""Give a stream that had a stall, or whose start was held, its verdict."""

from tokengap.model.record import Record
from tokengap.model.terms import Cause, Reason, Verdict
from tokengap.model.units import ms
from tokengap.timing.held import OpeningHold
from tokengap.timing.shapes import Releases, shape_of
from tokengap.timing.stalls import StallTotals

_RELEASES_PER_STALL = 3  # With more, most silences are the model's, and do not show the buffer's shape.


def fill_verdict(
    record: Record, stalls: StallTotals, opening: OpeningHold | None, releases: Releases
) -> None:
    """Output that was held before the first chunk makes no stall, but it counts like one."""
    seconds = stalls.by_cause()
    if opening:
        seconds[opening.cause] += opening.seconds
    record.verdict = Verdict(max(seconds, key=seconds.__getitem__))  # A tie is the model's.
    if not seconds[Cause.UPSTREAM_BUFFER]:
        return
    held = opening if opening and opening.cause is Cause.UPSTREAM_BUFFER else None
    record.buffer_held_ms = ms(max(stalls.longest_held, held.seconds if held else 0.0))
    if held and held.reason:
        record.buffer_reason = held.reason
    elif stalls.mostly_merged:
        record.buffer_reason = Reason.MERGED
    elif 1 < len(found := releases.found()) <= _RELEASES_PER_STALL * (stalls.buffer_count + 1):
        record.buffer_reason = shape_of([found]).reason
