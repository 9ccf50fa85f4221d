"""Share out a long gap among those who could have caused it, and keep count of a stream's stalls."""

from collections import defaultdict, deque

from msgspec import Struct

from tokengap.model import record
from tokengap.model.terms import Cause, Kind, Reason
from tokengap.model.units import ms

LISTED_STALLS = 20
_COMPARED_STALLS = 64  # other choices settle a pause within this many stalls of the first
_CAUSES = tuple(Cause)


class Shares(Struct, gc=False):
    """Seconds of one gap, in the order of `Cause`."""

    model: float
    upstream_buffer: float
    proxy: float
    client: float
    largest: Cause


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
    shares = max(0.0, gap - upstream - proxy - client), upstream, proxy, client
    # Of equal shares, the first: a tie is the model's. Rounding keeps arithmetic from breaking one.
    microseconds = [round(share * 1e6) for share in shares]
    return Shares(*shares, _CAUSES[microseconds.index(max(microseconds))])


class Stall(Struct, gc=False):  # in an outage there are so many that collections would hold up the loop
    """`record.Stall` says what the fields of the same name mean."""

    began_at: float
    seconds: float
    shares: Shares
    choice: int
    chunk: int
    chars: int
    held_seconds: float = 0.0  # how long the output that ended it was held upstream
    reason: Reason | None = None  # but not a buffer's shape, which only the whole stream shows
    accounted: bool = False
    unsure: bool = False
    burst_chunks: int | None = None
    burst_tokens: int | None = None
    open: bool = False
    closing: bool = False
    kind_before: Kind | None = None
    kind_after: Kind | None = None
    waiting_requests: int | None = None

    @property
    def ended_at(self) -> float:
        return self.began_at + self.seconds

    @property
    def cause(self) -> Cause:
        return self.shares.largest

    def repeats(self, other: "Stall") -> bool:
        """Whether it is the same pause, seen on another choice."""
        overlap = min(self.ended_at, other.ended_at) - max(self.began_at, other.began_at)
        return self.choice != other.choice and overlap > self.seconds / 2


class StallLedger:
    """The totals of all of a stream's stalls, and the worst of them in full."""

    def __init__(self) -> None:
        self.count = 0
        self.worst: list[Stall] = []
        self.buffer_count = 0
        self.longest_held = 0.0
        self.accounted_seconds = 0.0
        self._seconds: defaultdict[tuple[Cause, Reason | None], float] = defaultdict(float)
        self._latest: deque[Stall] = deque(maxlen=_COMPARED_STALLS)

    def add(self, stalls: list[Stall], choices: int) -> list[Stall]:
        """Returns those that count."""
        counted = []
        for stall in sorted(stalls, key=lambda stall: stall.ended_at):
            if choices > 1:
                if any(map(stall.repeats, self._latest)):
                    continue
                self._latest.append(stall)
            counted.append(stall)
            self._seconds[stall.cause, stall.reason] += stall.seconds
            if stall.accounted:
                self.accounted_seconds += stall.seconds
            if stall.cause is Cause.UPSTREAM_BUFFER:
                self.buffer_count += 1
                self.longest_held = max(self.longest_held, stall.held_seconds)
        self.count += len(counted)
        self.worst += counted
        if len(self.worst) > LISTED_STALLS:
            self.worst = _worst(self.worst)
        return counted

    def seconds_by_cause(self) -> dict[Cause, float]:
        seconds = dict.fromkeys(Cause, 0.0)
        for (cause, _), each in self._seconds.items():
            seconds[cause] += each
        return seconds

    @property
    def mostly_merged(self) -> bool:
        merged = self._seconds.get((Cause.UPSTREAM_BUFFER, Reason.MERGED), 0.0)
        return 2 * merged > self.seconds_by_cause()[Cause.UPSTREAM_BUFFER]

    def fill(self, filled: record.Record, received_at: float) -> None:
        """`buffer_reason` must be set: it is the reason of each of the buffer's stalls that has no other."""

        def reason_of(cause: Cause, reason: Reason | None) -> Reason | None:
            return reason or (filled.buffer_reason if cause is Cause.UPSTREAM_BUFFER else None)

        by_reason: defaultdict[Reason | None, float] = defaultdict(float)
        for (cause, reason), seconds in self._seconds.items():
            by_reason[reason_of(cause, reason)] += seconds
        filled.stall_count = self.count
        filled.stall_ms = {cause: ms(each) for cause, each in self.seconds_by_cause().items() if each}
        filled.stall_reason_ms = {reason: ms(each) for reason, each in by_reason.items() if reason} or None
        filled.stalls = [
            record.Stall(
                at_ms=ms(stall.began_at - received_at),
                chunk=stall.chunk,
                gap_ms=ms(stall.seconds),
                model_ms=ms(stall.shares.model),
                buffering_ms=ms(max(0.0, stall.seconds - stall.shares.model)),
                cause=stall.cause,
                reason=reason_of(stall.cause, stall.reason),
                accounted=stall.accounted,
                unsure=stall.unsure,
                burst_chunks=stall.burst_chunks,
                burst_tokens=stall.burst_tokens,
                open=stall.open,
                closing=stall.closing,
                chars=stall.chars or None,
                choice=stall.choice,
                kind_before=stall.kind_before,
                kind_after=stall.kind_after,
                waiting_requests=stall.waiting_requests,
            )
            for stall in sorted(self.worst, key=lambda stall: stall.began_at)
        ]


def _worst(stalls: list[Stall]) -> list[Stall]:
    """The longest, but a slow client or a tool's runs must not crowd out another party's longest."""
    rising = sorted(stalls, key=lambda stall: stall.seconds)
    leaders = list({(stall.cause, stall.accounted): stall for stall in rising}.values())
    others = [stall for stall in reversed(rising) if not any(stall is leader for leader in leaders)]
    return (leaders + others)[:LISTED_STALLS]
