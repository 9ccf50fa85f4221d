"""A chunk has three moments: the model produces it, it arrives here, and it is sent to the client."""

from dataclasses import dataclass

from msgspec import Struct

from tokengap.dialects.base import Output
from tokengap.model.terms import Kind


@dataclass(slots=True)
class Delay:
    """Why a read did not pass straight through. Most reads have none."""

    blocked_seconds: float = 0.0  # it waited this long for the client to take it
    unread_since: float | None = None  # its bytes came in separately, at unknown times after this one
    paused: bool = False  # we were not reading because the client's queue was full
    undelivered: bool = False  # the stream was cut first, and `sent_at` is the time of the cut
    socket_was_full: bool = False  # so much was unread that upstream may have had to wait for us


Stamp = tuple[float, float, Delay | None]  # arrived_at, sent_at, delay; bare, since every read has one
Read = tuple[bytes, Stamp]  # with its payload


class BurstSize(Struct, gc=False):
    """A burst is chunks that arrived together, usually one. This much of it is kept for later ones."""

    silence: float  # before it
    chunks: int
    text_bytes: int
    stated_tokens: int | None
    kind: Kind  # of the first chunk
    length: float = 0.0  # in seconds, from its first chunk to its last


class Burst(BurstSize):
    """It adds what the rule in `held.py` has found."""

    chars: int = 0
    tokens: float = 0.0
    beyond_a_step: bool = False  # It has too many tokens for one decoding step.
    instant: bool = False  # They came faster than any model makes them.
    merged: bool = False  # Most of them came in one event.
    spacing: float = 0.0  # The seconds from one token to the next, if they were held.
    unsure: bool = False
    end_unknown: bool = False  # The model may have made the last token long before it came.
    longest_model_gap: float = 0.0


class Chunk(Struct, gc=False):
    arrived_at: float
    sent_at: float
    delay: Delay | None
    output: Output
    produced_at: float = 0.0  # of its first token
    model_gap: float = 0.0  # from the token before
    burst: Burst | None = None  # on a burst's first chunk, unless that was small and came on time

    @property
    def unread_since(self) -> float | None:
        return self.delay.unread_since if self.delay else None

    @property
    def held_upstream(self) -> float:
        return max(0.0, self.arrived_at - self.produced_at)

    @property
    def held_by_client(self) -> float:
        if self.delay is None:
            return 0.0
        return self.sent_at - self.arrived_at if self.delay.paused else self.delay.blocked_seconds
