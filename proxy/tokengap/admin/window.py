"""The last day's traffic, as the page and `top` ask for it: by each model's real name, in a window."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from time import monotonic, time

from msgspec.structs import replace

from tokengap.admin.day import DAY_SECONDS, RECENT_SECONDS, STEP_SECONDS, Day
from tokengap.admin.store import Kept
from tokengap.export.totals import Totals
from tokengap.judge.counting import add_request, add_samples, add_stalls, recount
from tokengap.judge.denials import lately_shut_out
from tokengap.judge.history import Names
from tokengap.judge.past import Pasts
from tokengap.judge.running import Running
from tokengap.judge.ticks import Ticks
from tokengap.model.budgets import LIMITS, Budgets
from tokengap.model.judgement import Judged, Judgement
from tokengap.model.metrics import Target
from tokengap.model.record import Record
from tokengap.model.summary import Origin
from tokengap.model.terms import OTHER
from tokengap.model.traffic import TABLE_KEYS, Key, ModelTraffic, ShutOut, Traffic

MAX_SUMS = 1024
MAX_MODELS, MAX_UNSERVED_MODELS, MAX_TAG_VALUES = 100, 50, 256  # models with series come on top
MAX_TICKS = 10_000  # past these they get longer
SWEEP_TICKS_SECONDS = 60

_FIGURES: set[Key] = {(f"{limit.figure}_seconds", "") for limit in LIMITS}


class Window:
    """Its steps are counted in seconds since `started_at`. A request counts in the step in which it ended."""

    def __init__(self, totals: Totals, now: float) -> None:
        self.started_at, self.started_unix = now, time() - (monotonic() - now)
        self.totals, self.pasts = totals, Pasts()
        self._names = Names(MAX_MODELS, MAX_UNSERVED_MODELS, MAX_TAG_VALUES)
        self.day = Day(
            Names(MAX_MODELS, MAX_UNSERVED_MODELS, MAX_TAG_VALUES),
            lambda name: name in totals.labelled_models,
        )
        self.ticks = Ticks(STEP_SECONDS)  # the same requests by when they began, for the bad periods
        self.origin: Origin = "no_log"  # why nothing is known from before `day.first`
        self.unread_lines = 0  # of the log
        self._sums: dict[tuple[tuple[str, ...], int, int], Traffic] = {}  # of steps that are over
        self._swept_step = 0

    def _name(self, target: Target, now: float) -> str:
        if target.model in self.totals.labelled_models:
            return target.model
        return self._names.model(target.model, target.succeeded, now)

    def judged(
        self,
        judgement: Judgement,
        target: Target,
        tags: dict[str, str] | None,
        record: Record | None,
        now: float,
    ) -> Judged:
        return Judged(judgement, self._name(target, now), self._names.tags(tags, now), record)

    def running(self, each: Running, now: float) -> Judged:
        return self.judged(each.judgement, each.progress.target, each.progress.tags, None, now)

    def _step(self, at: float) -> int:
        return max(0, int(at - self.started_at)) // STEP_SECONDS * STEP_SECONDS

    def _current_step(self, now: float) -> int:
        """As each step begins, it forgets what is too old, and the sums that ended with the step before."""
        if (step := self._step(now)) > self._swept_step:
            new_minute = step // SWEEP_TICKS_SECONDS > self._swept_step // SWEEP_TICKS_SECONDS
            self._swept_step, recent = step, self.steps(now, RECENT_SECONDS)
            self.day.advance(step)
            self._names.forget(self.started_at + recent.start)
            self._sums = {
                (models, since, until): total
                for (models, since, until), total in self._sums.items()
                if until - since <= recent.step and since >= recent.start
            }
            if new_minute:
                self.ticks.forget(time() - DAY_SECONDS)
                self.ticks.keep_within(MAX_TICKS, DAY_SECONDS)
        return step

    def at(self, model: str, now: float) -> Traffic:
        return self.day.at(model, self._current_step(now))

    def _in_ticks(self, request: Judged) -> Judged:
        name = self.day.name(request.model, request.judgement.answered, self._swept_step)
        return request if name == request.model else replace(request, model=name)

    def count(self, request: Judged, began: float, now: float) -> None:
        """Count a request that has ended. `began` is Unix time."""
        request.counted_at = now
        add_request(self.at(request.model, now), request)
        if request.judgement.asked:
            self.ticks.add(self._in_ticks(request), began)

    def recount(self, request: Judged, began: float, timed_out: Judgement) -> None:
        """A request that was counted has since been found to have timed out."""
        old, step = request.judgement, self.day.find(request.model, self._step(request.counted_at or 0.0))
        if step and old in step.requests:  # an older step may have been dropped, or have other names
            tags = tuple(tag for tag in request.tags if (tag, old) in step.tagged)
            recount(step, replace(request, tags=tags), timed_out)
        if old.asked:
            self.ticks.recount(self._in_ticks(request), began, timed_out)
        self._sums.clear()

    def add_earlier(self, requests: Iterable[Kept]) -> None:
        """Count requests from the log, which ended before the start. They get their names and times here."""
        day, steps = self.day, defaultdict[tuple[str, int], Traffic](Traffic)
        for each in requests:
            request, second = each.judged, min(-1, math.floor(each.ended - self.started_unix))
            request.model = day.name(request.model, each.target.succeeded, self._swept_step)
            request.tags = day.names.tags(each.record.tags, self._swept_step)
            request.counted_at = self.started_at + second
            add_request(step := steps[request.model, day.start_of(second)], request)
            add_stalls(step, each.record)
            add_samples(step, each.record, self.totals.settings.edges)
            if request.judgement.asked:
                self.ticks.add(request, each.started)
            if request.judgement.answered:  # which shows how long is too long, and which budgets can be met
                past, record = self.pasts[request.model], each.record
                past.note_earlier_answer(record.stream, record.duration_ms / 1000, request.counted_at)
                past.note_budgets(record, self.totals.settings.budgets_of(record.model))
            self.note_known_since(second)
        for (model, start), traffic in steps.items():
            day.at(model, start).merge(traffic)
        if sum(map(len, self.ticks.models.values())) > MAX_TICKS:
            self.ticks.keep_within(MAX_TICKS, DAY_SECONDS)
        self._sums.clear()

    def note_known_since(self, second: int) -> None:
        if self.day.full_until is None:
            self.day.first = min(self.day.first, second)

    def remember(self, request: Judged, received_at: float, budgets: Budgets) -> None:
        """Keep what a model's past needs of a request that has ended."""
        judgement, record = request.judgement, request.record
        if judgement.asked and record:
            past = self.pasts[request.model]
            past.note_asked((received_at, judgement.denial, request.tags))
            past.note_budgets(record, budgets)
            if judgement.is_caller or judgement.denial:
                past.served_in_a_row = (past.served_in_a_row + 1) * judgement.served_well
            past.judged_at[budgets] = request.counted_at or 0.0
            if judgement.answered:
                past.note_answer(record.stream, record.duration_ms / 1000, received_at)

    def add_samples(self, target: Target, traffic: Traffic, now: float) -> None:
        """It keeps only what a view shows."""
        sums = {key: amount for key, amount in traffic.sums.items() if key[0] in TABLE_KEYS}
        histograms = {key: each for key, each in traffic.histograms.items() if key in _FIGURES}
        self.at(self._name(target, now), now).merge(Traffic(sums=sums, histograms=histograms))

    def steps(self, now: float, seconds: float) -> range:
        """Return the starts of the columns of an answer, which cover at least so many seconds."""
        return self.day.columns(max(0.0, now - self.started_at), seconds)

    def total(self, models: Iterable[str], since: int, until: int, now: float) -> Traffic:
        models, current = tuple(models), min(until, self._current_step(now))
        if (key := (models, since, current)) not in self._sums:
            if len(self._sums) >= MAX_SUMS:
                self._sums.clear()
            self._sums[key] = Traffic.sum(self.day.steps(models, since, current))
        return Traffic.sum([self._sums[key], *self.day.steps(models, max(since, current), until)])

    def counted(
        self, steps: range, now: float, own_starts: Mapping[str, int] | None = None
    ) -> dict[str, ModelTraffic]:
        """Return only the counts of each model's traffic in those steps, or else since its own start."""
        self._current_step(now)
        starts = dict.fromkeys(self.day.models_since(steps.start), steps.start) | dict(own_starts or {})
        budgets_of = self.totals.settings.budgets_of
        return {
            name: ModelTraffic(self.total([name], starts[name], steps.stop, now), budgets_of(name))
            for name in sorted(starts)
        }

    def models(
        self,
        steps: range,
        running: Iterable[Running],
        now: float,
        own_starts: Mapping[str, int] | None = None,
    ) -> dict[str, ModelTraffic]:
        """Return that traffic with each model's past, and with the streams that are running."""

        def since(name: str) -> float:
            return self.started_at + (own_starts or {}).get(name, steps.start)

        traffic = {name: each.traffic for name, each in self.counted(steps, now, own_starts).items()}
        latest = {}
        for name in traffic:
            began = since(name)
            latest[name] = [each for each in self.pasts[name].latest if each[0] >= began]
        for each in running:
            request = self.running(each, now)
            if each.progress.stream or each.judgement.harm:
                traffic.setdefault(request.model, Traffic()).count(request.judgement, request.tags)
            if request.model in latest:
                latest[request.model].append((each.progress.received_at, None, request.tags))
        shut_out = lately_shut_out(latest)
        return {
            name: self._with_past(name, own, shut_out[name], since(name)) for name, own in traffic.items()
        }

    def _with_past(self, name: str, own: Traffic, shut_out: dict[str, ShutOut], since: float) -> ModelTraffic:
        past, budgets = self.pasts[name], self.totals.settings.budgets_of(name)
        changed = name != OTHER and any(at >= since for each, at in past.judged_at.items() if each != budgets)
        served = name in self.totals.labelled_models
        return ModelTraffic(own, budgets, served, shut_out, past.habits(), changed)

    def may_be_pooled(self, model: str, steps: range) -> bool:
        """Say whether some name found no room in those steps, before this one had been given room."""
        pooled = [start for start in self.day.starts(OTHER) if start >= steps.start]
        first = min(self.day.starts(model), default=math.inf)
        return bool(pooled) and first >= min(pooled) and model not in (OTHER, *self.totals.settings.model)

    def chosen(self, model: str | None, names: Iterable[str]) -> list[str]:
        """`other` stands for all that /metrics calls so."""
        if model == OTHER:
            return [name for name in names if name not in self.totals.labelled_models]
        return [model] if model else list(names)
