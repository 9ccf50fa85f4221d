"""Divide a long gap among the parties that could have caused it, and count a stream's stalls."""

import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import starmap
from operator import attrgetter, itemgetter

from msgspec import Struct
from msgspec.structs import astuple

from tokengap.model.record import Record, Stall
from tokengap.model.terms import Cause, Kind, Reason
from tokengap.model.units import ms
from tokengap.timing.rows import BEGAN_AT, SAMPLES, SECONDS

LISTED_STALLS = 20
_COMPARED_STALLS = 64  # other choices settle a pause within this many stalls of the first
_CAUSES = tuple(Cause)
_MODEL, _BUFFER = Cause.MODEL, Cause.UPSTREAM_BUFFER  # Looking a member up in its enum is slow.


class Shares(Struct, gc=False):
    """It has each party's seconds of one gap, in the order of `Cause`."""

    model: float
    upstream_buffer: float
    proxy: float
    client: float

    @property
    def largest(self) -> Cause:
        """A tie is the model's, since it is the first. Rounding keeps arithmetic from breaking a tie."""
        microseconds = [round(share * 1e6) for share in astuple(self)]
        return _CAUSES[microseconds.index(max(microseconds))]


def shares_of(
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


class TimedStall(Struct, gc=False):
    """This is a record's `Stall` with exact times. Its `reason` is not yet a buffer's shape."""

    began_at: float
    seconds: float
    shares: Shares
    cause: Cause
    choice: int
    chunk: int
    chars: int
    burst_chunks: int | None = None
    held_seconds: float = 0.0  # how long the output that ended it was held upstream
    reason: Reason | None = None
    accounted: bool = False
    unsure: bool = False
    burst_tokens: int | None = None
    open: bool = False
    closing: bool = False
    kind_before: Kind | None = None
    kind_after: Kind | None = None
    waiting_requests: int | None = None

    @classmethod
    def of_plain(cls, row: Sequence[float], choice: int) -> "TimedStall":
        seconds, proxy, began_at, chunk, chars = row
        shares = Shares(seconds - proxy, 0.0, proxy, 0.0)
        return cls(began_at, seconds, shares, _MODEL, choice, int(chunk), int(chars), burst_chunks=1)

    @property
    def ended_at(self) -> float:
        return self.began_at + self.seconds

    def repeats(self, other: "TimedStall") -> bool:
        """Say whether it is the same pause, seen on another choice."""
        overlap = min(self.ended_at, other.ended_at) - max(self.began_at, other.began_at)
        return self.choice != other.choice and overlap > self.seconds / 2

    def listed(self, received_at: float) -> Stall:
        return Stall(
            at_ms=ms(self.began_at - received_at),
            gap_ms=ms(self.seconds),
            model_ms=ms(self.shares.model),
            buffering_ms=ms(max(0.0, self.seconds - self.shares.model)),
            chars=self.chars or None,
            **{name: getattr(self, name) for name in _ALIKE},
        )


_ALIKE = {*TimedStall.__struct_fields__} & {*Stall.__struct_fields__} - {"chars"}
_BEGAN_AT, _ENDED_AT = attrgetter("began_at"), attrgetter("ended_at")
_LENGTH_AND_TIME = itemgetter(SECONDS, BEGAN_AT)
_PLAIN = (_MODEL, None)
_KEPT = struct.Struct("=6d")


class StallTotals:
    """Adds up all of a stream's stalls, and keeps the worst of them in full.

    `count_waiting` gives the most requests that waited for their first chunk between two times.
    """

    def __init__(self, count_waiting: Callable[[float, float], int] | None, first_choice: int) -> None:
        self.count = self.buffer_count = 0
        self.longest_held = self.accounted_seconds = 0.0
        self._count_waiting, self._first_choice = count_waiting, first_choice
        self._seconds: dict[tuple[Cause, Reason | None], float] = {}
        self._worst: list[TimedStall] = []
        self._plain = bytearray()  # rows of the longest plain stalls, each with the requests that waited
        self._least_plain = 0.0  # a shorter one cannot be among them
        self._latest: list[TimedStall] = []  # only if there are several choices

    def add(self, stalls: list[TimedStall], choices: int) -> list[TimedStall]:
        """Return those that count. A pause that shows on several choices counts once."""
        if choices > 1:
            stalls = list(filter(self._is_new, sorted(stalls, key=_ENDED_AT)))
        self.count += len(stalls)
        for stall in stalls:
            key = stall.cause, stall.reason
            self._seconds[key] = self._seconds.get(key, 0.0) + stall.seconds
            if stall.accounted:
                self.accounted_seconds += stall.seconds
            if stall.cause is _BUFFER:
                self.buffer_count += 1
                self.longest_held = max(self.longest_held, stall.held_seconds)
            elif stall.cause is _MODEL and self._count_waiting:
                stall.waiting_requests = self._count_waiting(stall.began_at, stall.ended_at)
        self._worst = _worst(self._worst + stalls)
        return stalls

    def _is_new(self, stall: TimedStall) -> bool:
        if is_new := not any(map(stall.repeats, self._latest)):
            self._latest = [*self._latest[1 - _COMPARED_STALLS :], stall]
        return is_new

    def add_plain(self, table: bytes) -> None:
        """In an outage every gap may be one of these, so they stay packed."""
        total, count_waiting, least = self._seconds.get(_PLAIN, 0.0), self._count_waiting, self._least_plain
        for seconds, proxy, began_at, chunk, chars in SAMPLES.iter_unpack(table):
            total += seconds
            if seconds >= least:
                waiting = count_waiting(began_at, began_at + seconds) if count_waiting else 0
                self._plain += _KEPT.pack(seconds, proxy, began_at, chunk, chars, waiting)
        self._seconds[_PLAIN] = total
        self.count += len(table) // SAMPLES.size
        if len(self._plain) > 2 * LISTED_STALLS * _KEPT.size:
            longest = sorted(_KEPT.iter_unpack(self._plain), key=_LENGTH_AND_TIME)[-LISTED_STALLS:]
            self._plain = bytearray().join(starmap(_KEPT.pack, longest))
            self._least_plain = longest[0][SECONDS]

    def worst(self) -> list[TimedStall]:
        stalls = self._worst.copy()
        for *row, waiting in _KEPT.iter_unpack(self._plain):
            stalls.append(TimedStall.of_plain(row, self._first_choice))
            stalls[-1].waiting_requests = int(waiting) if self._count_waiting else None
        return _worst(stalls)

    def by_cause(self) -> dict[Cause, float]:
        """Return the seconds of each cause, in the order of `Cause`."""
        totals = dict.fromkeys(_CAUSES, 0.0)
        for (cause, _), seconds in self._seconds.items():
            totals[cause] += seconds
        return totals

    @property
    def mostly_merged(self) -> bool:
        return 2 * self._seconds.get((_BUFFER, Reason.MERGED), 0.0) > self.by_cause()[_BUFFER]

    def fill(self, record: Record, received_at: float) -> None:
        """`buffer_reason` must be set: it is the reason of each of the buffer's stalls that has no other."""

        def reason_of(cause: Cause, reason: Reason | None) -> Reason | None:
            return reason or (record.buffer_reason if cause is _BUFFER else None)

        by_reason: defaultdict[Reason | None, float] = defaultdict(float)
        for (cause, reason), seconds in self._seconds.items():
            by_reason[reason_of(cause, reason)] += seconds
        record.stall_count = self.count
        record.stall_ms = {cause: ms(each) for cause, each in self.by_cause().items() if each}
        record.stall_reason_ms = {reason: ms(each) for reason, each in by_reason.items() if reason} or None
        record.stalls = [stall.listed(received_at) for stall in sorted(self.worst(), key=_BEGAN_AT)]
        for listed in record.stalls:
            listed.reason = reason_of(listed.cause, listed.reason)


def _worst(stalls: list[TimedStall]) -> list[TimedStall]:
    """Keep the longest. A slow client or a tool's runs must not push out another party's longest."""
    if len(stalls) <= LISTED_STALLS:
        return stalls
    leaders: dict[tuple[Cause, bool], TimedStall] = {}
    falling = sorted(stalls, key=attrgetter("seconds", "began_at"), reverse=True)
    others = [each for each in falling if leaders.setdefault((each.cause, each.accounted), each) is not each]
    return [*leaders.values(), *others][:LISTED_STALLS]
