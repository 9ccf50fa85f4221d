"""Share out a long gap among those who could have caused it."""

from dataclasses import dataclass
from typing import NamedTuple

from tokengap.model import record
from tokengap.model.terms import Cause, Kind
from tokengap.model.units import ms

CAUSES = ("model", "upstream_buffer", "proxy", "client")
BUFFERING_CAUSES = CAUSES[1:]
VERDICTS = ("smooth", *CAUSES)


class Shares(NamedTuple):
    """Seconds of one gap, in the order of CAUSES."""

    model: float
    upstream_buffer: float
    proxy: float
    client: float


def share_out(
    gap: float, model: float, upstream: float, proxy: float, client: float, blocked: float
) -> Shares:
    """`model` is the model gap; the next three are how much longer each party held this chunk than the last.

    Time `blocked` on the client is the client's whatever else happened: nothing could have been sent in it.
    """
    blocked = min(blocked, gap)
    model = max(0.0, min(model, gap - blocked))
    upstream, proxy, client = max(0.0, upstream), max(0.0, proxy), max(0.0, client - blocked)
    total = upstream + proxy + client
    scale = (gap - blocked - model) / total if total > 0 else 0.0
    upstream, proxy, client = upstream * scale, proxy * scale, client * scale + blocked
    return Shares(max(0.0, gap - upstream - proxy - client), upstream, proxy, client)


@dataclass(slots=True)
class Stall:
    began_at: float
    seconds: float
    shares: Shares
    choice: int
    chunk: int  # the one before it, counted from 1
    burst_chunks: int = 0  # how many came together after it; 0 if the stream was cut in it
    kinds: tuple[Kind, Kind] | None = None  # of output before and after, where they differ
    waiting_requests: int | None = None

    @property
    def cause(self) -> Cause:
        return Cause(CAUSES[self.shares.index(max(self.shares))])

    def recorded(self, received_at: float) -> record.Stall:
        before, after = self.kinds or (None, None)
        return record.Stall(
            at_ms=ms(self.began_at - received_at),
            chunk=self.chunk,
            gap_ms=ms(self.seconds),
            model_ms=ms(self.shares.model),
            buffering_ms=ms(max(0.0, self.seconds - self.shares.model)),
            cause=self.cause,
            burst_chunks=self.burst_chunks or None,
            open=not self.burst_chunks,
            choice=self.choice,
            kind_before=before,
            kind_after=after,
            waiting_requests=self.waiting_requests,
        )
