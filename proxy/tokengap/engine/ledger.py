"""What is kept of one engine's requests, in bounded memory, and what was last learned from them."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import TypeVar

from msgspec.structs import replace

from tokengap.engine.compare import difference, is_slower
from tokengap.engine.learn import Learned, rounded
from tokengap.engine.load import Arrivals, Stretch, risen_from, stretches
from tokengap.engine.work import Sizes, Work, work_of
from tokengap.model.engine import Engine, Key, Obstacle, Peak, Profile
from tokengap.model.record import Record
from tokengap.model.terms import Result
from tokengap.model.units import iso_time

MAX_ENGINES = 64
MAX_NAMES = 32  # of the models that share an engine
MAIN_SHARE = 0.1  # an engine is named after a model that has at least this share of its requests
PROFILE_SECONDS = 300.0
PROFILES = 12
SLICE_SECONDS = 300.0
IDLE_SECONDS = 30.0
MAX_PEAKS = 20
PEAK_EDGE_SECONDS = 15.0  # a peak also harms the streams that came just before it, and just after


class Ledger:
    def __init__(self) -> None:
        self.works: deque[Work] = deque()
        self.sizes, self.arrivals, self.names = Sizes(), Arrivals(), Counter[str]()
        self.learned = Learned(Engine(model="", samples=0, obstacle=Obstacle.FEW))
        self.used_at = -math.inf
        self._harmed = {each: Arrivals() for each in (Result.STALLED, Result.SLOW_START, Result.SLOW)}
        self._earlier: deque[Profile] = deque(maxlen=PROFILES)

    def add(self, record: Record, received: float) -> None:
        self.arrivals.add(received)
        if record.result in self._harmed:
            self._harmed[record.result].add(received)
        if len(self.names) < MAX_NAMES or record.model in self.names:
            self.names[record.model] += 1
        if self._wants(received, record.duration_ms / 1000):
            self.works.append(work_of(record, received, self.sizes))

    def _wants(self, received: float, seconds: float) -> bool:
        return True

    @property
    def model(self) -> str:
        """Return the engine's name. It labels series, so it must not flip between two busy adapters."""
        least = min(MAIN_SHARE * self.names.total(), max(self.names.values()))
        return min(name for name, requests in self.names.items() if requests >= least)

    def adopt(self, learned: Learned) -> None:
        self._remember(self.learned.engine.profile, PROFILE_SECONDS)
        self._remember(learned.earlier, 0)
        self.learned, engine = learned, learned.engine
        engine.tokens_estimated = self.sizes.estimated > self.sizes.counted and not engine.obstacle
        if now := engine.profile:
            now.counted = self.sizes.estimated <= self.sizes.counted
            for then in filter(None, (learned.earlier, *reversed(self._earlier))):
                recent = now.until - then.until < PROFILES * PROFILE_SECONDS or then is learned.earlier
                if recent and is_slower(found := difference([then], [now])):
                    engine.than_before, engine.changed_at = found, iso_time(then.until)
                    break

    def _remember(self, profile: Profile | None, seconds_apart: float) -> None:
        if profile and (not self._earlier or profile.until > self._earlier[-1].until + seconds_apart):
            self._earlier.append(profile)

    def forget_arrivals(self, before: float) -> None:
        for each in (self.arrivals, *self._harmed.values()):
            each.forget(before)

    def describe(self, replica: str | None, rate: float, ticks: list[Stretch], since: float) -> Engine:
        """Return the engine with its load.

        `rate` is today's rate, and peaks are looked for from `since` on.
        """
        names = sorted(self.names) if len(self.names) > 1 else []
        engine = replace(self.learned.engine, model=self.model, models=names, replica=replica)
        if engine.obstacle or not engine.capacity_range:
            return engine
        engine.requests_per_second = rounded(rate)
        engine.utilization = round(min(1.0, rate * self.learned.seconds_each), 3)
        if found := list(stretches(ticks)):
            before = risen_from(found, found[-1]._replace(seconds=1, requests=rate))
            engine.rose_from_per_second = before and rounded(before)
            self._add_peaks(engine, found, engine.capacity_range[0] or math.inf, since)
        return engine

    def _add_peaks(self, engine: Engine, found: list[Stretch], least: float, since: float) -> None:
        runs = (list(run) for full, run in groupby(found, lambda each: each.rate >= least) if full)
        highest = [
            (max(run, key=lambda e: e.rate), run[0].start, run[-1].end) for run in runs if run[-1].end > since
        ]
        highest = sorted(highest, key=lambda each: -each[0].rate)[:MAX_PEAKS]
        engine.peaks = [
            Peak(
                since=iso_time(start),
                until=iso_time(end),
                per_second=rounded(top.rate),
                from_per_second=(before := risen_from(found, top)) and rounded(before),
            )
            for top, start, end in highest
        ]
        times = [
            (max(since, start - PEAK_EDGE_SECONDS), end + PEAK_EDGE_SECONDS) for _, start, end in highest
        ]
        # A percentile can be missed although no request has that result. Then all requests are used.
        own = {r: e if e.during(since, math.inf) else self.arrivals for r, e in self._harmed.items()}
        engine.results_of_peaks = [
            result
            for result, each in own.items()
            if 2 * sum(each.during(*time) for time in times) > each.during(since, math.inf)
        ]


class LogLedger(Ledger):
    """Keeps whole slices of time from a log, because a fit needs every request that ran beside a stream."""

    def __init__(self) -> None:
        super().__init__()
        self._origin: float | None = None
        self._period = self._length = SLICE_SECONDS

    def _phase(self, at: float) -> float:
        self._origin = at if self._origin is None else self._origin
        return (at - self._origin) % self._period

    def _wants(self, received: float, seconds: float) -> bool:
        return not self._length <= self._phase(received) < self._period - seconds

    def thin(self) -> None:
        """Drop every other slice, or shorten the slices if few are left."""
        slices = {(each.received - (self._origin or 0)) // self._period for each in self.works}
        if len(slices) > 3:
            self._period *= 2
        else:
            self._length /= 2
        kept = [each for each in self.works if self._wants(each.received, each.last - each.received)]
        if 10 * len(kept) > 9 * len(self.works) and self._length < 1:  # they all ran at once
            kept, self._length = [], 0.0
        self.works = deque(kept)

    def fair(self, works: list[Work], until: float) -> list[Work]:
        """Return the requests that came during a slice.

        One that outlasts its slice or `until` is no sample, because later requests are missing.
        """
        if self._length == self._period:
            return [each if each.last < until else each.as_no_sample() for each in works]
        found, last_end = [], -math.inf
        for each in sorted(works, key=lambda each: each.received):
            if each.received < (end := each.received - self._phase(each.received) + self._length):
                each.after_break, last_end = end > last_end + self._length / 2, end
                found.append(each if each.last < min(until, end) else each.as_no_sample())
        return found


Kept = TypeVar("Kept", bound=Ledger)


def ledger_of(ledgers: dict[Key, Kept], key: Key, kind: type[Kept], at: float) -> Kept:
    """Return an engine's ledger, and make room for it if it is new.

    An idle engine is dropped first. Otherwise the least used one is, because clients can invent model names.
    """

    def worth(each: Key) -> tuple[float, int]:
        return min(ledgers[each].used_at, at - IDLE_SECONDS), ledgers[each].names.total()

    if key not in ledgers:
        if len(ledgers) >= MAX_ENGINES:
            del ledgers[min(ledgers, key=worth)]
        ledgers[key] = kind()
    ledgers[key].used_at = max(ledgers[key].used_at, at)
    return ledgers[key]


def replica_names(ledgers: Mapping[Key, Ledger]) -> Iterable[tuple[Key, str | None]]:
    """An address names a replica only if its model has several."""
    models = Counter(each.model for each in ledgers.values())
    for key, ledger in ledgers.items():
        yield key, key.replica or None if key.tagged or models[ledger.model] > 1 else None
