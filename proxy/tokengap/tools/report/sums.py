"""Add a log's requests up as they come: by model, over time and by a field."""

import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from tokengap.judge.counting import add_request, add_stalls
from tokengap.judge.endings import only_closed
from tokengap.judge.history import History, Names, longer_step
from tokengap.judge.past import Pasts
from tokengap.judge.results import blocker_of
from tokengap.judge.ticks import Ticks
from tokengap.model.budgets import Budgets
from tokengap.model.judgement import Harm, Judged
from tokengap.model.record import Record
from tokengap.model.traffic import Traffic
from tokengap.tools.report.blockers import Blockers
from tokengap.tools.report.filters import values_of
from tokengap.tools.report.measures import (
    Batch,
    Gaps,
    Sample,
    add_bands_up,
    add_to_row,
    sample_of,
    samples_of,
)
from tokengap.tools.report.usual import RandomPart
from tokengap.tools.report.worst import Worst

FLUSH_EVERY = 20_000
MAX_MODELS, MAX_UNSERVED_MODELS, MAX_VALUES = 100, 20, 1000
MAX_STEPS = 120
MAX_TICKS = 70_000  # with more, each tick gets longer
WORST_STREAMS = 5
WORST_OF_A_HARM = 3
OTHER_MODELS, OTHER_VALUES = "(other models)", "(other values)"

BudgetsOf = Callable[[str], Budgets]


class Sums:
    """The memory that these sums take depends on the range of the values, and not on their number."""

    def __init__(
        self, budgets_of: BudgetsOf, by: str | None = None, sample: RandomPart | None = None
    ) -> None:
        self.budgets_of, self.by, self._sample = budgets_of, by, sample
        self.steps = History(1)  # the time axis
        self.ticks = Ticks(1)
        self.values: defaultdict[str, Traffic] = defaultdict(Traffic)  # of the field `by`
        self.blockers, self.pasts = Blockers(), Pasts()
        self.first, self.last = sys.maxsize, 0
        self.rejudged = 0
        self.worst_streams = Worst(WORST_STREAMS, lambda record: (record.max_gap_ms,))
        self.worst_by_harm: defaultdict[Harm, Worst] = defaultdict(lambda: Worst(WORST_OF_A_HARM))
        # What has no place on the time axis: the figures, the tags, and the requests that generate nothing.
        self._timeless: defaultdict[str, Traffic] = defaultdict(Traffic)
        self._batches: defaultdict[str, Batch] = defaultdict(Batch)
        self._value_batches = defaultdict[str, tuple[list[Sample], Gaps]](lambda: ([], Gaps()))
        self._names = Names(MAX_MODELS, MAX_UNSERVED_MODELS, MAX_VALUES, OTHER_MODELS)
        self._other_names = Names(
            MAX_MODELS, MAX_UNSERVED_MODELS, 0, OTHER_MODELS
        )  # of what generates nothing
        self._values_of = values_of(by) if by else None
        self._unflushed = 0

    def add(self, request: Judged, record: Record) -> None:
        judgement, harm = request.judgement, request.judgement.harm
        served = record.succeeded
        if not judgement.asked:  # health checks and embeddings are in no figure, but they may fail
            add_request(self._timeless[self._other_names.model(record.model, served)], request)
            return
        model, tags = self._names.model(record.model, served), self._names.tags(record.tags)
        at = int(began := record.started)
        self.pasts[model].note_asked((began, judgement.denial if judgement.client_error else None, tags))
        if self._sample:
            self._sample.add(model, record)
        self._timeless[model].count_tags(judgement, tags)
        if not self.first <= at <= self.last:
            self.first, self.last = min(self.first, at), max(self.last, at)
            self.fit_steps(MAX_STEPS)
        step = at - at % self.steps.step_seconds
        _count(self.steps.at(model, step), request, record)
        self._batches[model].add(record, step)
        self.ticks.add(Judged(judgement, model, tags, record), at)
        if harm:
            self.worst_by_harm[harm].add(record)
            if blocker := blocker_of(record, harm):
                self.blockers.keep(blocker)
        if record.stall_count and record.gap_ms and not only_closed(record):
            self.worst_streams.add(record)
        for value in self._values_of(request) if self._values_of else ():
            value = value if value in self.values or len(self.values) < MAX_VALUES else OTHER_VALUES
            _count(self.values[value], request, record)
            samples, gaps = self._value_batches[value]
            samples.append(sample_of(record))
            if record.gap_buckets_ms and not record.sentences:
                gaps.add(record.gap_buckets_ms, record)
        self._unflushed += 1
        if self._unflushed >= FLUSH_EVERY:
            self.flush()

    def flush(self) -> None:
        """Call it after the last record."""
        self._unflushed = 0
        for model, batch in self._batches.items():
            batch.add_to(self._timeless[model], partial(self.steps.at, model))
        for value, (samples, gaps) in self._value_batches.items():
            add_to_row(self.values[value], samples, digits=3)
            samples_of(self.values[value], "tbt").merge(gaps.histogram())
        self._batches.clear()
        self._value_batches.clear()
        self.ticks.keep_within(MAX_TICKS, self.last - self.first)

    def fit_steps(self, most: int) -> None:
        step = self.steps.step_seconds
        while self.last // step - self.first // step >= most:
            step = longer_step(step)
        if step != self.steps.step_seconds:
            self.steps.lengthen(step)

    def totals(self) -> dict[str, Traffic]:
        """Return each model's whole traffic, with the figures' fine histograms and not those of the steps."""
        totals = {}
        for model, timeless in self._timeless.items():
            steps = (replace(each, histograms={}) for each in self.steps.models.get(model, {}).values())
            totals[model] = Traffic.sum([*steps, timeless])
            add_bands_up(totals[model])
        return totals


def _count(traffic: Traffic, request: Judged, record: Record) -> None:
    add_request(traffic, request)
    if record.stall_ms:
        add_stalls(traffic, record)
