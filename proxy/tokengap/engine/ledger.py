"""What is kept of one engine's requests, in bounded memory, and what was last learned from them."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec.structs import replace

from tokengap.engine.compare import difference, is_slower
from tokengap.engine.learn import Learned, rounded
from tokengap.engine.load import Arrivals, Stretch, peak_and_before, stretches
from tokengap.engine.work import Sizes, Work, work_of
from tokengap.model.engine import Engine, Key, Obstacle, Profile, Rise
from tokengap.model.record import Record
from tokengap.model.units import iso_time

MAX_ENGINES = 64
MAX_NAMES = 32  # of the models that share an engine
MAIN_SHARE = 0.1  # of its requests, which the model that names it must have
PROFILE_SECONDS = 300.0
PROFILES = 12
SLICE_SECONDS = 300.0


class Ledger:
    def __init__(self) -> None:
        self.works: deque[Work] = deque()
        self.sizes, self.arrivals, self.names = Sizes(), Arrivals(), Counter[str]()
        self.learned = Learned(Engine(model="", samples=0, obstacle=Obstacle.FEW))
        self._earlier: deque[Profile] = deque(maxlen=PROFILES)

    def add(self, record: Record, received: float) -> None:
        self.arrivals.add(received)
        if len(self.names) < MAX_NAMES or record.model in self.names:
            self.names[record.model] += 1
        if self._wants(received, record.duration_ms / 1000):
            self.works.append(work_of(record, received, self.sizes))

    def _wants(self, received: float, seconds: float) -> bool:
        return True

    @property
    def model(self) -> str:
        """The choice must not flip between two busy adapters, since it labels series."""
        least = min(MAIN_SHARE * self.names.total(), max(self.names.values()))
        return min(name for name, requests in self.names.items() if requests >= least)

    def adopt(self, learned: Learned) -> None:
        for profile in (self.learned.engine.profile, learned.earlier):
            latest = self._earlier[-1].until if self._earlier else -math.inf
            if profile and profile.until > latest + (
                PROFILE_SECONDS if profile is not learned.earlier else 0
            ):
                self._earlier.append(profile)
        self.learned, engine = learned, learned.engine
        engine.tokens_estimated = self.sizes.estimated > self.sizes.counted and not engine.obstacle
        if now := engine.profile:
            now.counted = self.sizes.estimated <= self.sizes.counted
            for then in filter(None, (learned.earlier, *reversed(self._earlier))):
                recent = now.until - then.until < PROFILES * PROFILE_SECONDS or then is learned.earlier
                if recent and is_slower(found := difference([then], [now])):
                    engine.than_before, engine.changed_at = found, iso_time(then.until)
                    break

    def describe(self, replica: str | None, rate: float, ticks: list[Stretch], since: float) -> Engine:
        """`rate` is the one that counts as today's. Its peak is looked for from `since` on."""
        names = sorted(self.names) if len(self.names) > 1 else []
        engine = replace(self.learned.engine, model=self.model, models=names, replica=replica)
        if engine.obstacle:
            return engine
        engine.requests_per_second = rounded(rate)
        engine.utilization = round(min(1.0, rate * self.learned.seconds_each), 3)
        if ticks:
            peak, before = peak_and_before(list(stretches(ticks)), since)
            engine.peak_per_second = rounded(max(rate, peak.rate))
            engine.rise = before and Rise(from_per_second=rounded(before.rate), at=iso_time(peak.start))
        return engine


class LogLedger(Ledger):
    """It keeps slices of time that are spread over a log, since a fit needs all of a stream's neighbours."""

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

    def whole(self, until: float) -> list[Work]:
        """Requests that began after `until` are missing."""
        room = math.inf if self._length == self._period else self._length
        return [
            w for w in self.works if self._phase(w.received) + w.last - w.received < room and w.last < until
        ]


Kept = TypeVar("Kept", bound=Ledger)


def ledger_of(ledgers: dict[Key, Kept], key: Key, kind: type[Kept]) -> Kept:
    """Callers choose model names, so the engine with the fewest requests makes room for a new one."""
    if key not in ledgers:
        if len(ledgers) >= MAX_ENGINES:
            del ledgers[min(ledgers, key=lambda each: ledgers[each].names.total())]
        ledgers[key] = kind()
    return ledgers[key]


def replica_names(ledgers: Mapping[Key, Ledger]) -> Iterable[tuple[Key, str | None]]:
    """An address names a replica only if its model has several."""
    models = Counter(each.model for each in ledgers.values())
    for key, ledger in ledgers.items():
        yield key, key.replica or None if key.tagged or models[ledger.model] > 1 else None
