"""The times that the relay hands to the measurement. Plain tuples, since one is made for every read."""

from dataclasses import dataclass

from tokengap.dialects.base import Output


@dataclass(slots=True)
class Delay:
    """Why a read did not pass straight through. Most reads have none."""

    blocked_seconds: float = 0.0  # it waited this long for the client to take it
    unread_since: float | None = None  # its bytes came in separately, at unknown times after this one
    paused: bool = False  # we were not reading because the client's queue was full
    undelivered: bool = False  # the stream was cut first, and `sent_at` is the time of the cut


Stamp = tuple[float, float, Delay | None]  # arrived_at, sent_at, delay
Chunk = tuple[Stamp, Output]
Placed = tuple[Chunk, float, float]  # and produced_at, and the model gap before it
