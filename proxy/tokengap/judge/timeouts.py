"""Find the timeouts that end requests. One request cannot show one, but several that end at one age can.

People who press stop do so at all ages, and a load test ends at one moment. So the evidence is requests that
ended at different moments, after lengths of time that are too alike for chance.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import count
from statistics import median
from typing import Generic, Literal, NamedTuple

from tokengap.judge.endings import CLOSING_MS, side_of, silence_ms
from tokengap.model.budgets import FEW_CALLERS
from tokengap.model.record import Record
from tokengap.model.terms import Outcome
from tokengap.model.traffic import Each

MAX_ENDINGS, MAX_SECONDS = 1000, 3600  # limits on the endings that are compared
SHORTEST_SECONDS = 1.8  # a timeout of 2 s begins a little before its request gets here
CHANCE = 1e-7  # similar lengths must be less likely than this; a busy proxy tests a million a day
AROUND = 0.25  # without a timeout, lengths would spread evenly within this share on each side
DENSITY = 4  # similar lengths must be this many times as dense as that even spread
CHANCE_WITH_RETRIES = 2e-3  # retries need less evidence, because an SDK does not retry when a user stops it
BAND = 0.07  # every timer fires within this share of its length
LEAST_SPREAD_SECONDS = 0.01  # the precision of the proxy's own times
LEAST_REACH_SECONDS = 0.1  # a timer on a busy machine fires this late
MOMENT_SECONDS = 0.05  # requests that end within this were ended together, and are one piece of evidence
APART_SECONDS = 1.5
TRUSTED_SECONDS = 60  # for this long, a timeout that was found is not tested again
ROUND_SECONDS = 0.05
HEAD_START_SECONDS = 0.1  # a client's timer starts about this long before its request gets here
_OK = Outcome.OK

Scale = tuple[str, Literal["age", "silence"]]  # with the side that ended the requests


class _Ending(NamedTuple):
    seconds: float  # on one scale
    number: int
    at: float
    record: Record


class _Cluster(NamedTuple):
    scale: Scale
    centre: float
    spread: float
    members: list[_Ending]

    def holds(self, seconds: float) -> bool:
        return abs(seconds - self.centre) <= max(self.spread, LEAST_REACH_SECONDS)

    @property
    def is_round(self) -> bool:
        return abs(self.centre - round(self.centre)) <= ROUND_SECONDS


class _Known(NamedTuple):
    cluster: _Cluster
    timeout_ms: float
    at: float


class Timeouts(Generic[Each]):
    """Finds timeouts, and sets `timeout_ms` in the records that they ended, including earlier records."""

    def __init__(self, max_seconds: float = MAX_SECONDS) -> None:
        self._max_seconds = max_seconds
        self._numbers = count()
        self._oldest_first: deque[dict[Scale, _Ending]] = deque()
        self._sorted: defaultdict[Scale, list[_Ending]] = defaultdict(list)
        self._unexplained: dict[int, Each] = {}  # by an ending's number
        self._known: dict[Scale, _Known] = {}

    def see(self, record: Record, each: Each) -> list[Each]:
        """Return the `each` of every earlier record that this one shows to have timed out."""
        if not (lengths := _lengths(record)):
            return []
        number, at = next(self._numbers), record.ended
        own = {scale: _Ending(seconds, number, at, record) for scale, seconds in lengths.items()}
        self._remember(own, at)
        for scale, seconds in lengths.items():
            known = self._known.get(scale)
            if known and abs(at - known.at) < TRUSTED_SECONDS and known.cluster.holds(seconds):
                record.timeout_ms = record.timeout_ms or known.timeout_ms
                return []
        if clusters := [found for scale in lengths if (found := self._cluster(scale, lengths[scale]))]:
            return self._mark(min(clusters, key=lambda found: (not found.is_round, found.spread)), at)
        self._unexplained[number] = each
        return []

    def _remember(self, own: dict[Scale, _Ending], at: float) -> None:
        while self._oldest_first:
            oldest = next(iter(self._oldest_first[0].values()))
            if len(self._oldest_first) < MAX_ENDINGS and abs(at - oldest.at) <= self._max_seconds:
                break
            self._unexplained.pop(oldest.number, None)
            for scale, ending in self._oldest_first.popleft().items():
                del self._sorted[scale][bisect_left(self._sorted[scale], ending[:2])]
        self._oldest_first.append(own)
        for scale, ending in own.items():
            insort(self._sorted[scale], ending)

    def _cluster(self, scale: Scale, seconds: float) -> _Cluster | None:
        """Return the endings of about this length, if only a timer can explain them."""
        endings = self._sorted[scale]

        def within(centre: float, reach: float) -> slice:
            return slice(*(bisect_left(endings, (edge,)) for edge in (centre - reach, centre + reach)))

        near = [each.seconds for each in endings[within(seconds, BAND * seconds)]]
        if len(near) < FEW_CALLERS:
            return None
        centre = near[len(near) // 2]
        distances = [abs(each - centre) for each in near]
        spread = LEAST_SPREAD_SECONDS + min(3 * median(distances), max(distances))
        around, alike = within(centre, AROUND * centre), endings[within(centre, spread)]
        share, others = spread / (AROUND * centre), around.stop - around.start - len(alike)
        if len(alike) < DENSITY * share * (len(alike) + others):
            return None
        found = _Cluster(scale, centre, spread, endings[within(centre, max(spread, LEAST_REACH_SECONDS))])
        return found if found.holds(seconds) and _is_timer(found, alike, share, others) else None

    def _mark(self, found: _Cluster, at: float) -> list[Each]:
        timeout_ms = _length_ms(found)
        if (known := self._known.get(found.scale)) and known.cluster.holds(found.centre):
            timeout_ms = known.timeout_ms  # otherwise one timeout would get several findings
        self._known[found.scale] = _Known(found._replace(members=[]), timeout_ms, at)
        earlier = []
        for each in found.members:
            if not each.record.timeout_ms:
                each.record.timeout_ms = timeout_ms
                if each.number in self._unexplained:
                    earlier.append(self._unexplained.pop(each.number))
        return earlier


def with_timeouts(records: Iterable[Record]) -> Iterator[Record]:
    """Yield a log's records. One that may have timed out waits until later records can confirm that.

    Logs come in any order, so no record is too old to be compared.
    """
    timeouts, undecided = Timeouts[None](math.inf), deque[Record]()
    for record in records:
        if (record.outcome is _OK and record.status != 408) or not _lengths(record):
            yield record
            continue
        timeouts.see(record, None)
        undecided.append(record)
        if len(undecided) > MAX_ENDINGS:
            yield undecided.popleft()
    yield from undecided


def _lengths(record: Record) -> dict[Scale, float]:
    """Return how long an unfinished request had run, and how long it had been silent."""
    if not (side := side_of(record)):
        return {}
    lengths: dict[Scale, float] = {(side, "age"): record.duration_ms, (side, "silence"): silence_ms(record)}
    return {scale: each / 1000 for scale, each in lengths.items() if each >= SHORTEST_SECONDS * 1000}


def _is_timer(found: _Cluster, alike: list[_Ending], share: float, others: int) -> bool:
    """Say whether only a timer explains these endings.

    `share` is the chance that one ending is this close by accident. `others` is the number of nearby endings
    that were not this close.
    """
    moments: list[float] = []
    for at in sorted(each.at for each in alike):
        if not moments or at - moments[-1] > MOMENT_SECONDS:
            moments.append(at)
    if len(alike) < FEW_CALLERS or len(moments) < 3 or moments[-1] - moments[0] < APART_SECONDS:
        return False
    chunks = {each.record.chunks for each in alike}
    if found.scale[1] == "age" and len(chunks) == 1 and all(chunks) and not found.is_round:
        return False  # each ended after the same number of chunks, at a steady pace

    def is_less_likely(endings: int, chance: float) -> bool:
        same = endings - 1
        return math.log(math.comb(same + others, same)) + same * math.log(share) < math.log(chance)

    retried = found.scale[0] == "client" and 2 * sum(bool(each.record.retry) for each in alike) >= len(alike)
    return is_less_likely(len(alike), CHANCE) and is_less_likely(
        len(moments), CHANCE_WITH_RETRIES if retried else CHANCE
    )


def _length_ms(found: _Cluster) -> float:
    """Leave out the time that upstream took to close a flowing stream, and round as people set timeouts."""
    seconds = found.centre
    if found.scale == ("upstream", "age"):
        closing_ms = min((silence_ms(e.record) for e in found.members if e.record.chunks), default=0.0)
        seconds -= closing_ms / 1000 if CLOSING_MS / 2 < closing_ms <= CLOSING_MS else 0
    for whole in (5 * round(seconds / 5), round(seconds)):
        if abs(whole - HEAD_START_SECONDS - seconds) <= found.spread + HEAD_START_SECONDS + ROUND_SECONDS:
            return whole * 1000.0
    return round(seconds, 1 if seconds < 10 else 0) * 1000
