"""Read logs, add their requests up, judge the sums, and put the report together."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from tokengap.engine.logged import LoggedEngines
from tokengap.judge.figures import not_served_well
from tokengap.judge.results import judge
from tokengap.judge.timeouts import with_timeouts
from tokengap.logs.log import LogError, LogReader
from tokengap.model.budgets import FEW_CALLERS
from tokengap.model.engine import Engine
from tokengap.model.judgement import Judged
from tokengap.model.record import Record
from tokengap.model.traffic import Models, ModelTraffic, Traffic
from tokengap.model.units import iso_time
from tokengap.tools.report import budgets
from tokengap.tools.report.coverage import Coverage
from tokengap.tools.report.document import Document, Listing, Split, WorstStream
from tokengap.tools.report.filters import Filters, is_tag
from tokengap.tools.report.group import group, slice_of
from tokengap.tools.report.outages import source_of, with_earlier, with_latest
from tokengap.tools.report.reasons import with_reasons
from tokengap.tools.report.sums import MAX_MODELS, MAX_STEPS, OTHER_MODELS, Sums
from tokengap.tools.report.worst import Worst
from tokengap.wording.diagnosis import diagnose
from tokengap.wording.engines import presented
from tokengap.wording.periods import periods

FEW_STEPS = 24
NAMED = 10  # models and tags, in a message


class Reading:
    """One pass over some logs. It raises LogError if they have nothing to summarise."""

    def __init__(
        self,
        paths: Sequence[str],
        filters: Filters,
        sums: Sums,
        on_bytes: Callable[[int], None],
        listed: Worst | None = None,
        *,
        with_engines: bool = True,
    ) -> None:
        self.sums = sums
        # The report itself says what was assumed.
        self._logs = [LogReader(path, warn=lambda assumption: None) for path in dict.fromkeys(paths)]
        self._filters, self._listed, self._with_engines = filters, listed, with_engines
        self._left_out = 0
        self._models: dict[str, bool] = {}  # of the requests left out, and whether each was served
        self._tags: set[str] = set()
        self._coverage = Coverage()
        self._engines = LoggedEngines(filters.period[1])
        self.engines: list[Engine] = []  # with their profiles, once the report is made
        for record in with_timeouts(with_reasons(each for log in self._logs for each in log.read(on_bytes))):
            self._add(record)
        sums.flush()
        self._check()

    def _add(self, record: Record) -> None:
        sums = self.sums
        sums.blockers.see(record)
        self._coverage.add(record)
        if record.tags and len(self._tags) < MAX_MODELS:
            self._tags.update(record.tags)
        own = sums.budgets_of(record.model)
        request = Judged(judge(record, own), record.model, (), record)
        if record.chunks:  # a budget that was met outside the chosen time has been met
            sums.pasts[record.model].note_budgets(record, own)
        elif request.judgement.answered:
            sums.pasts[record.model].note_answer(record.stream, record.duration_ms / 1000, 0.0)
        logged, record.result = record.result, request.judgement.result
        # Every request adds to its engine's load, also one that --where leaves out.
        if self._with_engines and self._filters.in_period(record):
            self._engines.add(record)
        if self._filters.tests and not self._filters.take(request):
            self._left_out += 1
            if record.model in self._models or len(self._models) < MAX_MODELS:
                self._models[record.model] = self._models.get(record.model) or record.status == 200
            return
        sums.rejudged += logged not in (None, record.result)
        sums.add(request, record)
        if self._listed:
            self._listed.add(record)

    def _check(self) -> None:
        if not any(log.records for log in self._logs):
            raise LogError("; ".join(log.why_empty() for log in self._logs))
        logs = ", ".join(log.name for log in self._logs)
        for name in (self.sums.by, *(name for name, wanted in self._filters.where if wanted)):
            if name and is_tag(name) and name not in self._tags:
                tags = ", ".join(sorted(self._tags)[:NAMED])
                known = f"its tags include {tags}" if tags else "serve adds tags with --tag"
                raise LogError(f'"{name}" is neither a field of a record nor a tag in {logs}; {known}')
        if self._left_out == sum(log.records for log in self._logs):
            raise LogError(
                f"no request in {logs} matches {' '.join(self._filters.options())};"
                f" its models include {', '.join(sorted(self._models)[:NAMED])}"
            )

    def report(self, tokens: int | None = None, steps: int = MAX_STEPS) -> Document:
        sums, totals = self.sums, self.sums.totals()
        total = Traffic.sum(totals.values())
        requests = total.number(lambda j: j.asked)
        sums.fit_steps(min(steps, max(FEW_STEPS, requests // FEW_CALLERS)))  # or each step would be noise
        models: Models = {
            name: ModelTraffic(
                traffic, sums.budgets_of(name), self._models.get(name, False), {}, sums.pasts[name].habits()
            )
            for name, traffic in totals.items()
        }
        self.engines = self._engines.engines(sums.budgets_of, models.__contains__)
        engines = presented(self.engines)
        bad_periods = periods(source_of(sums, models := with_latest(models, sums)), engines)
        models = with_earlier(models, bad_periods)
        diagnosis = diagnose(models, sums.budgets_of(OTHER_MODELS), (), engines)
        judged, all_steps = (
            {each.model: each for each in diagnosis.models},
            defaultdict[int, Traffic](Traffic),
        )
        groups = {
            name: group(totals[name], own, judged[name], tokens) for name, own in sums.steps.models.items()
        }
        for at, step in (each for own in sums.steps.models.values() for each in own.items()):
            all_steps[at].merge(step)
        whole = group(total, all_steps, diagnosis, tokens)
        return Document(
            result=budgets.overall(diagnosis, [whole, *groups.values()]),
            diagnosis=diagnosis,
            engines=engines,
            periods=bad_periods,
            logs=[log.fields() for log in self._logs],
            no_records=self._coverage.stretches(*self._filters.period),
            chosen=self._filters.options(),
            left_out=self._left_out,
            first_request=iso_time(sums.first) if groups else None,
            last_request=iso_time(sums.last) if groups else None,
            other_requests=sum(total.requests.values()) - requests,
            rejudged=sums.rejudged,
            step_seconds=sums.steps.step_seconds,
            all=whole,
            models=dict(sorted(groups.items(), key=lambda each: (-each[1].requests, each[0]))),
            worst_streams=list(map(_worst_stream, sums.worst_streams.records())),
            by=_split(sums, diagnosis.goodput.objective),
            listing=Listing(matched=listed.seen, requests=listed.records())
            if (listed := self._listed)
            else None,
        )


def _worst_stream(record: Record) -> WorstStream:
    return WorstStream(
        max_gap_ms=record.max_gap_ms,
        id=record.id,
        upstream_id=record.upstream_id,
        time=iso_time(record.started),
        model=record.model,
        verdict=record.verdict or "",
    )


def _split(sums: Sums, objective: float) -> Split | None:
    if not sums.by:
        return None
    values = [slice_of(value, each, objective) for value, each in sums.values.items()]
    values.sort(key=lambda each: (-not_served_well(each.goodput), -each.requests, each.name))
    return Split(name=sums.by, values=values)
