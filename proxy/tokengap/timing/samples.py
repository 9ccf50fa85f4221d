"""A meter takes thresholds, and gives samples while a stream runs."""

from msgspec import Struct

from tokengap.timing.stalls import TimedStall


class Thresholds(Struct, frozen=True, gc=False):
    stall: float = 0.15
    ttft_deadline: float = 2.0
    gap_deadline: float = 0.15


class Silence(Struct, array_like=True, gc=False):
    """No output came, on any choice, for longer than the stall threshold."""

    began_at: float
    ended_at: float
    upstreams: bool = True  # If not, another party caused it, and it says nothing of the engine.


class Samples(Struct, gc=False):
    """It has what has been settled since the last call, in seconds."""

    table: bytes = b""  # `rows.SAMPLES` for each chunk
    stalls: list[TimedStall] = []
    plain_stalls: bytes = b""  # a table of those in runs, which are the model's and not in `stalls`
    silences: list[Silence] = []
    first: tuple[float, float] | None = None  # TTFT and upstream TTFT, given once
