"""Learn the engines of a log."""

import math
from collections.abc import Callable

from tokengap.engine.compare import with_twins
from tokengap.engine.learn import learn
from tokengap.engine.ledger import LogLedger, ledger_of, replica_names
from tokengap.engine.work import key_of, took_work
from tokengap.model.budgets import Budgets
from tokengap.model.engine import Engine, Key
from tokengap.model.record import Record

MAX_WORKS = 60_000  # of all engines; each takes about 400 bytes
CHECKED_EVERY = 2000
MANY_ENGINES = 8  # with more engines than this, the replays are shorter


class LoggedEngines:
    def __init__(self, until: float = math.inf) -> None:
        self._ledgers: dict[Key, LogLedger] = {}
        self._until, self._added = until, 0

    def add(self, record: Record) -> None:
        if not took_work(record):
            return
        started = record.started
        ledger_of(self._ledgers, key_of(record, by_host=True), LogLedger, started).add(record, started)
        self._added += 1
        while not self._added % CHECKED_EVERY and self.kept > MAX_WORKS:
            max(self._ledgers.values(), key=lambda each: len(each.works)).thin()

    @property
    def kept(self) -> int:
        return sum(len(each.works) for each in self._ledgers.values())

    def engines(self, budgets_of: Callable[[str], Budgets], shown: Callable[[str], bool]) -> list[Engine]:
        """Return the engines of the models that `shown` accepts. Today's rate is the log's mean."""
        chosen = [(self._ledgers[key], name) for key, name in replica_names(self._ledgers)]
        chosen = [(ledger, name) for ledger, name in chosen if any(map(shown, ledger.names))]
        found = []
        for ledger, replica in chosen:
            # Logs can overlap.
            works = list({(each.id, each.received): each for each in ledger.works}.values())
            fair, budgets = ledger.fair(works, self._until), budgets_of(ledger.model)
            ledger.adopt(learn(works, fair, budgets, rough=len(chosen) > MANY_ENGINES))
            distinct = len(works) / len(ledger.works) if works else 1
            ticks = [each._replace(requests=each.requests * distinct) for each in ledger.arrivals.ticks()]
            rate = sum(each.requests for each in ticks) / sum(each.seconds for each in ticks)
            found.append(ledger.describe(replica, rate, ticks, -math.inf))
        return with_twins(found)
