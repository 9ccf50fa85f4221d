"""What becomes of the workers' reports: results, reasons, totals, history, memory, the log and spans."""

import os
from collections import defaultdict
from collections.abc import Iterable
from time import monotonic

from msgspec.structs import replace

from tokengap.admin import history
from tokengap.admin.store import Store
from tokengap.config.settings import Settings
from tokengap.diagnose import traffic
from tokengap.diagnose.reasons import Neighbours
from tokengap.diagnose.results import LOST_WITH_WORKER, result_of
from tokengap.export.log import Log
from tokengap.export.totals import Totals
from tokengap.export.traces.start import start_spans
from tokengap.ipc.messages import Finished, Progress, Report
from tokengap.model.budgets import Budgets
from tokengap.model.metrics import Pair
from tokengap.model.summary import Traffic
from tokengap.model.terms import Result


class Intake:
    def __init__(self, settings: Settings) -> None:
        self.totals, self.history, self.store = Totals(settings), history.History(monotonic()), Store()
        self.neighbours = Neighbours()
        self.log = Log(settings.log) if settings.log else None
        self.spans = start_spans(os.environ)
        self.dropped_records = 0
        self._unwritten: list[tuple[Finished, Settings]] = []

    def take(self, report: Report, settings: Settings, now: float) -> None:
        """`settings` are the worker's, by which its requests began."""
        totals = self.totals
        totals.loop_lag.merge(report.loop_lag)
        self.dropped_records += report.dropped_records
        for pair, tally in report.tallies.items():
            pair = totals.label(pair)
            totals.add_tally(pair, tally)
            self.history.add(pair[0], history.of_tally(tally), now)
        for progress in report.progress.values():
            progress.labels = totals.label(progress.labels)
            self.neighbours.note(progress, settings.budgets_of(progress.model).stall_threshold)
        for finished in report.finished:
            finished.record.result = result_of(finished.record, settings.budgets_of(finished.record.model))
            self.store.add(finished)
            self._unwritten.append((finished, settings))

    def write(self, now: float, *, all_heard: bool) -> None:
        """Records whose stalls may yet get a reason wait. Whoever sees a log line finds it counted."""
        self.neighbours.advance(now, all_heard=all_heard)
        unwritten, self._unwritten, ready = self._unwritten, [], list[tuple[Finished, Settings]]()
        for finished, settings in unwritten:
            undecided = finished.record.stalls and self.neighbours.is_undecided(finished.record.id)
            (self._unwritten if undecided else ready).append((finished, settings))
        counted = defaultdict[Pair, Traffic](Traffic)
        for finished, settings in ready:
            self.neighbours.explain(finished)
            self.neighbours.forget(finished.record.id)
            self._count(finished, settings.budgets_of(finished.record.model), counted)
        self._add(counted, now)
        for finished, settings in ready:
            if self.log:
                self.log.add_record(finished, with_timeline=settings.log_timelines)
            if self.spans:
                self.spans.add(finished, settings)

    def _count(self, finished: Finished, budgets: Budgets, counted: defaultdict[Pair, Traffic]) -> None:
        record, pair = finished.record, self.totals.label(finished.labels)
        self.totals.note_model(pair, record)
        if record.tags and record.result:
            record = replace(record, tags=dict(self.totals.add_tags(record)))
        traffic.add_ending(counted[pair], record, budgets)

    def _add(self, counted: dict[Pair, Traffic], now: float) -> None:
        for pair, own in counted.items():
            self.totals.add_traffic(pair, own)
            self.history.add(pair[0], own, now)

    def lose(self, running: Iterable[Progress], now: float) -> None:
        """Their worker died. They have no record, but their callers were failed."""
        counted = defaultdict[Pair, Traffic](Traffic)
        for progress in running:
            self.neighbours.forget(progress.id)
            counted[progress.labels].merge(
                Traffic(asked=1, results={Result.FAILED: 1}, harms={LOST_WITH_WORKER: 1})
            )
        self._add(counted, now)
