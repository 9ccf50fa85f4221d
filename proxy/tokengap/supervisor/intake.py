"""What becomes of the workers' reports: each record is judged, counted, kept, logged and sent as a span."""

import asyncio
import math
import os
from collections.abc import Callable, Iterable
from time import monotonic, time
from typing import NamedTuple

from msgspec.structs import astuple, replace

from tokengap.admin.store import Kept, Store
from tokengap.admin.window import Window
from tokengap.config.settings import Settings
from tokengap.export.log import Log, line_of
from tokengap.export.totals import Totals
from tokengap.export.traces.start import start_spans
from tokengap.ipc.messages import Progress, Report
from tokengap.judge.counting import add_request, recount
from tokengap.judge.reasons import Neighbours
from tokengap.judge.results import judge
from tokengap.judge.timeouts import Timeouts
from tokengap.model.budgets import Budgets
from tokengap.model.judgement import WORKER_DIED, Harm, Judged, Judgement
from tokengap.model.terms import Result
from tokengap.model.traffic import Traffic
from tokengap.supervisor.learning import Learning

_LOST = Judgement(Result.FAILED, Harm(Result.FAILED, WORKER_DIED), asked=True)


class _Counted(NamedTuple):
    kept: Kept
    budgets: Budgets
    total: Traffic  # the series that count it

    def judge_again(self) -> Judgement:
        return judge(self.kept.record, self.budgets)


class Intake:
    def __init__(self, settings: Settings) -> None:
        self.totals, self.store = Totals(settings), Store()
        self.learning = Learning(lambda model: self.totals.settings.budgets_of(model))
        self.neighbours = Neighbours(self.learning.prices)
        self.window = Window(self.totals, monotonic())
        self._logs: list[Log] = []  # with those that a reload has closed, whose losses still count
        self._closing: list[asyncio.Future[None]] = []
        self.log = self._open_log(settings)
        self.spans = start_spans(os.environ)
        self.dropped_records = 0
        self._timeouts = Timeouts[_Counted]()
        self._unwritten: list[tuple[Kept, Settings]] = []

    def _open_log(self, settings: Settings) -> Log | None:
        if not settings.log:
            return None
        self._logs.append(Log(settings.log))
        return self._logs[-1]

    def _close_soon(self, close: Callable[[], None]) -> None:
        self._closing.append(asyncio.get_running_loop().run_in_executor(None, close))

    def configure(self, settings: Settings) -> None:
        if settings.log != self.totals.settings.log:
            old, self.log = self.log, self._open_log(settings)
            if old:
                self._close_soon(old.close)
        self.totals.configure(settings)

    @property
    def lost_records(self) -> int:
        return self.dropped_records + sum(log.dropped for log in self._logs)

    def expect_last_records(self) -> None:
        """The running requests' records come all at once, and no more follow."""
        if self.log:
            self.log.max_queued_bytes = math.inf

    async def close(self) -> None:
        self.write(monotonic(), all_heard=True)
        for output in (self.log, self.spans):
            if output:
                self._close_soon(output.close)
        await asyncio.gather(*self._closing)

    def take(self, report: Report, settings: Settings, now: float) -> None:
        """`settings` are the worker's, by which its requests began."""
        self.totals.loop_lag.merge(report.loop_lag)
        self.dropped_records += report.dropped_records
        for own, traffic in report.traffic.items():
            self.totals.add_samples(own, traffic, settings.budgets_of(own.model))
            self.window.add_samples(own, traffic, now)
        target = None
        for progress in report.progress.values():
            if progress.target != target:
                self.totals.label(target := progress.target)
                stall_threshold = settings.budgets_of(target.model).stall_threshold
            self.neighbours.note(progress, stall_threshold)
        for finished in report.finished:
            record = finished.record
            judgement = judge(record, settings.budgets_of(record.model))
            record.result = judgement.result
            judged = self.window.judged(judgement, finished.target, record.tags, record, now)
            self.store.add(kept := Kept(*astuple(finished), judged=judged))
            self._unwritten.append((kept, settings))
            self.neighbours.note_usage(record)
            self.learning.add(finished, now)

    def write(self, now: float, *, all_heard: bool) -> None:
        """Records whose stalls may yet get a reason wait. Whoever sees a log line finds it counted."""
        self.neighbours.advance(now, all_heard=all_heard)
        unwritten, self._unwritten = self._unwritten, []
        lines: list[bytes] = []
        try:
            self._write(unwritten, lines, now, all_heard)
        finally:
            if self.log and lines:
                self.log.add(lines)

    def _write(
        self, unwritten: list[tuple[Kept, Settings]], lines: list[bytes], now: float, all_heard: bool
    ) -> None:
        for kept, settings in unwritten:
            record = kept.record
            if record.stalls and not all_heard and self.neighbours.is_undecided(record.id):
                self._unwritten.append((kept, settings))
                continue
            counted = _Counted(kept, settings.budgets_of(record.model), self.totals.of(kept.target))
            explained = self.neighbours.explain(kept)
            self.neighbours.forget(record.id)
            for earlier in self._timeouts.see(record, counted):
                self._recount(earlier)
            if explained or record.timeout_ms:  # both are a part of the harm, and never change the result
                kept.judged.judgement = counted.judge_again()
            self._count(kept.judged, counted.total, record.tags, kept.started, now)
            self.window.remember(kept.judged, kept.received_at, counted.budgets)
            if self.log:
                lines.append(line_of(kept, with_timeline=settings.log_timelines))
            if self.spans:
                self.spans.add(kept, settings)

    def _count(
        self, request: Judged, total: Traffic, tags: dict[str, str] | None, began: float, now: float
    ) -> None:
        self.window.count(request, began, now)
        add_request(total, replace(request, tags=()) if request.tags else request)
        if tags and request.judgement.asked:  # these series would fall if it were counted anew
            self.totals.add_tags(tags, request.judgement, request.record)

    def _recount(self, counted: _Counted) -> None:
        """Later requests have shown that this one timed out."""
        request, judgement = counted.kept.judged, counted.judge_again()
        self.window.recount(request, counted.kept.started, judgement)
        recount(counted.total, replace(request, tags=()), judgement)
        request.judgement = judgement

    def lose(self, running: Iterable[Progress], now: float) -> None:
        """Their worker died. They have no record, but they count as failed."""
        for each in running:
            self.neighbours.forget(each.id)
            request = self.window.judged(
                replace(_LOST, api=each.target.api), each.target, each.tags, None, now
            )
            self._count(
                request, self.totals.of(each.target), each.tags, time() - (now - each.received_at), now
            )
