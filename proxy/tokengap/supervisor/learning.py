"""Keep learning the engines of a running proxy, in a small share of the supervisor's time."""

import asyncio
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from statistics import fmean
from time import monotonic, thread_time, time

from tokengap.core.faults import logging_faults
from tokengap.engine.compare import with_twins
from tokengap.engine.learn import Learned, learn
from tokengap.engine.ledger import Ledger, ledger_of, replica_names
from tokengap.engine.load import stretches
from tokengap.engine.work import Work, key_of, took_work
from tokengap.ipc.messages import Finished, Progress
from tokengap.judge.halts import Prices
from tokengap.model.budgets import Budgets
from tokengap.model.engine import Engine, Key

KEPT = 1500  # of an engine's requests, or five times as many as run at once
MAX_KEPT = 30_000
CPU_SHARE = 0.01
CPU_SAVED_SECONDS = 5.0  # so that a new engine is learned quickly
NEW_REQUESTS, NEW_SHARE = 10, 0.3  # it learns again after so many,
OLD_SECONDS = 60.0  # or after any that are this old
RATE_SECONDS = 120.0  # today's rate is over this time, or since it last changed
REPORTED_SECONDS = 1.0  # a later request may not have been reported yet
LOAD_SECONDS = 1200.0  # longer than the page's longest window
FORGOTTEN_SECONDS = 3600.0
LOOK_SECONDS = 1.0
SWITCH_SECONDS = 0.0002  # the loop waits so long for that thread after each system call; the default is 5 ms


class _Latest(Ledger):
    """It keeps the requests that ended last."""

    def __init__(self) -> None:
        super().__init__()
        self.whole_from = -math.inf  # no request that ran after this has been dropped
        self.new = self.at_once = 0
        self.learned_at = 0.0

    def trim(self) -> None:
        while len(self.works) > min(MAX_KEPT, max(KEPT, 5 * self.at_once)):
            self.whole_from = max(self.whole_from, self.works.popleft().last)

    def is_due(self, now: float) -> bool:
        many = self.new >= max(NEW_REQUESTS, NEW_SHARE * (len(self.works) - self.new))
        return many or (self.new > 0 and now > self.learned_at + OLD_SECONDS)


class Learning:
    """It is told monotonic times, and its ledgers have Unix times."""

    def __init__(self, budgets_of: Callable[[str], Budgets]) -> None:
        self._budgets_of, self._epoch = budgets_of, time() - monotonic()
        self._ledgers: dict[Key, _Latest] = {}

    def add(self, finished: Finished, now: float) -> None:
        if took_work(record := finished.record):
            ledger = ledger_of(self._ledgers, key_of(record), _Latest, now)
            ledger.add(record, finished.received_at + self._epoch)
            ledger.new += 1
            ledger.at_once = max(record.concurrency // len(self._ledgers), ledger.at_once)
            ledger.trim()

    def prices(self, key: Key) -> Prices:
        if not (ledger := self._ledgers.get(key)):
            return Prices()
        profile = ledger.learned.engine.profile
        return Prices(
            ledger.sizes.tokens_per_byte, *(profile.prefill_and_step if profile and profile.fits else ())
        )

    async def keep_up(self, running: Callable[[], Iterable[Progress]]) -> None:
        """The work is done in a thread, so that reports and requests go on being served."""
        sys.setswitchinterval(SWITCH_SECONDS)
        saved, looked_at = CPU_SAVED_SECONDS, monotonic()
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            now = monotonic()
            saved, looked_at = min(CPU_SAVED_SECONDS, saved + CPU_SHARE * (now - looked_at)), now
            self._forget(now)
            for key, ledger in sorted(self._ledgers.items(), key=lambda each: each[1].learned_at):
                if saved > 0 and ledger.is_due(now):
                    with logging_faults():
                        learned, seconds = await asyncio.to_thread(
                            _timed, self._lesson(key, ledger, running(), now)
                        )
                        ledger.adopt(learned)
                        saved -= seconds

    def learn_now(self, running: Iterable[Progress], now: float) -> None:
        """This is for callers that pass their own times."""
        running = list(running)
        for key, ledger in self._ledgers.items():
            ledger.adopt(self._lesson(key, ledger, running, now)())

    def _forget(self, now: float) -> None:
        self._ledgers = {key: e for key, e in self._ledgers.items() if now < e.used_at + FORGOTTEN_SECONDS}

    def _lesson(
        self, key: Key, ledger: _Latest, running: Iterable[Progress], now: float
    ) -> Callable[[], Learned]:
        """Copy what there is to learn from. Running requests count as neighbours of those that have ended."""
        ledger.new, ledger.learned_at = 0, now
        ledger.forget_arrivals(now + self._epoch - LOAD_SECONDS)
        works, epoch = list(ledger.works), self._epoch
        fair = [each if each.received > ledger.whole_from else each.as_no_sample() for each in works]
        tokens = fmean(each.tokens for each in works)
        for each in running:
            if each.engine == key and (each.first_at or not each.stream):
                first, sizes = each.first_at and each.first_at + epoch, ledger.sizes.of_bytes(each.body_bytes)
                works.append(Work(each.id, each.received_at + epoch, first, now + epoch, *sizes, tokens))
        ledger.at_once = len(works) - len(ledger.works)
        return partial(learn, works, fair, self._budgets_of(ledger.model))

    def engines(self, running: Iterable[Progress], now: float, window: float) -> list[Engine]:
        """Return those that had a request in that time."""
        arrived, found, until = defaultdict[Key, list[float]](list), [], now + self._epoch - REPORTED_SECONDS
        for each in running:
            arrived[each.engine].append(each.received_at + self._epoch)
        used = {key: e for key, e in self._ledgers.items() if now < e.used_at + window or key in arrived}
        for key, replica in replica_names(used):
            ledger = used[key]
            ticks = [] if ledger.learned.engine.obstacle else ledger.arrivals.ticks(arrived[key], until)
            latest = [each for each in ticks if each.end > until - RATE_SECONDS]
            rate = (
                [*stretches(latest)][-1].rate if latest and latest[-1].start > until - RATE_SECONDS else 0.0
            )
            found.append(ledger.describe(replica, rate, ticks, until - window))
        return with_twins(found)


def _timed(lesson: Callable[[], Learned]) -> tuple[Learned, float]:
    began = thread_time()
    return lesson(), thread_time() - began
