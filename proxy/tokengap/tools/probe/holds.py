"""Decide whether one stretch of the path held chunks, given how long each of them spent in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from tokengap.timing.bursts import AT_ONCE_CHUNKS, LARGEST_STEP, TOGETHER_SECONDS

MIN_ARRIVALS = 5  # to call a stream a trickle
_RELEASES = 3  # fewer could be chance


@dataclass(frozen=True)
class Hold:
    longest_ms: float
    measured: bool  # by two clocks, and not from the shape of arrivals
    held: bool
    throughout: bool  # as a buffer holds, and not just once as a lost packet does


def arrivals(times_ms: Sequence[float]) -> int:
    """How many separate times chunks came."""
    return len(times_ms[:1]) + sum(b - a > TOGETHER_SECONDS * 1000 for a, b in pairwise(times_ms))


def of_delays(delays_ms: Sequence[float], stall_ms: float, *, measured: bool, stalled: bool = False) -> Hold:
    """`stalled` says that the meter has already charged a stall to this stretch."""
    late = [delay > stall_ms / 4 for delay in delays_ms]
    very_late = sum(delay > stall_ms for delay in delays_ms)
    releases = sum(this and not following for this, following in pairwise([*late, False]))
    # A fast model fills a buffer before a gap becomes a stall. It will stall when the model is busy.
    steady = releases >= _RELEASES and 4 * sum(late) >= len(late)
    # An inferred delay in one small burst could as well be the model's own.
    long = very_late > (0 if measured else max(AT_ONCE_CHUNKS, len(late) / 2))
    held = stalled or steady or long
    throughout = steady or (held and 2 * sum(late) >= len(late))
    return Hold(max(delays_ms, default=0.0), measured, held, throughout)


def on_arrival(fields: Mapping[str, Any], timeline: Mapping[str, Any], stall_ms: float) -> Hold:
    """What was held between the model and a meter: the probe's, or the proxy's."""
    delays = [at - made for made, at in zip(timeline["produced_ms"], timeline["arrived_ms"], strict=True)]
    measured = fields["basis"] == "server_clock"
    arrived = timeline["arrived_ms"]
    if not measured and arrivals(arrived) >= MIN_ARRIVALS and fields["gap_ms"]["max"] < stall_ms / 4:
        # A very fast model, or one burst that the network has spread out.
        return Hold(max(delays), measured, held=False, throughout=False)
    # Without a clock, a few small bursts among a model's stalls may be steps of speculative decoding.
    stalled = fields["verdict"] == "upstream_buffer" or any(
        stall["cause"] == "upstream_buffer" and (measured or stall.get("burst_chunks", 0) > LARGEST_STEP)
        for stall in fields["stalls"]
    )
    return of_delays(delays, stall_ms, measured=measured, stalled=stalled)
