"""Each figure of a report: what it means, and the samples and conditions that it rests on."""

from collections.abc import Sequence
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from tokengap.model.record import Buckets, Record
from tokengap.model.terms import Outcome
from tokengap.tools.report.distribution import Distribution, Gaps, statistics
from tokengap.tools.report.document import Band, Condition, Figure

CONDITIONS = ("output_tokens", "chunks", "concurrency")
_OK = Outcome.OK


class Meaning(NamedTuple):
    title: str
    per: str
    measured: str
    weighted_by: str = "request"
    unit: str = "ms"


MEANINGS = {
    "ttft": Meaning("TTFT", "request", "request head received to first chunk sent"),
    "tbt": Meaning("TBT", "chunk", "one chunk sent to the next, all streams' gaps pooled", weighted_by="gap"),
    "mean_gap": Meaning("mean gap", "chunk", "first chunk sent to last, over chunks - 1"),
    "max_gap": Meaning("max gap", "chunk", "a stream's longest TBT, or the silence that it ended in"),
    "tpot": Meaning("TPOT", "token", "the time for each of the tokens that the server reported"),
    "end_to_end": Meaning(
        "end to end", "request", "request head received to last byte sent, of completed streams"
    ),
    "unstreamed": Meaning("unstreamed", "request", "the same, of answers that came in one piece"),
    "fluidity": Meaning(
        "fluidity", "chunk", "share of send deadlines met, with the proxy's p99 budgets", unit="ratio"
    ),
}


class Sample(Struct, gc=False):
    """One request's value of each figure, and its conditions. It is small, so thousands can wait."""

    ttft: float | None
    tbt: float | None  # a request has many: their p99
    mean_gap: float | None
    max_gap: float | None
    tpot: float | None
    end_to_end: float | None
    unstreamed: float | None
    fluidity: float | None
    output_tokens: int | None
    chunks: int | None
    concurrency: int


def sample_of(record: Record) -> Sample:
    gap = record.gap_ms
    completed = record.outcome is _OK and 200 <= (record.status or 0) < 300
    total_ms = record.duration_ms if completed and record.duration_ms else None
    return Sample(
        record.ttft_ms,
        gap.p99 if gap else None,
        gap.mean if gap else None,
        gap.max if gap else None,
        record.tpot_ms,
        total_ms if record.stream else None,
        None if record.stream else total_ms,
        record.fluidity,
        record.output_tokens,
        record.chunks,
        record.concurrency,
    )


class Measure:
    """One figure's samples, with the output length and load of the requests that gave them."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._requests = 0
        self._gaps, self._values = Gaps(), Distribution()  # TBT has the first, and the others the second
        self._conditions = {name: Distribution() for name in CONDITIONS}

    def add(self, samples: Sequence[Sample]) -> None:
        """Those without this figure are passed over. By columns, the loops run in C."""
        values = list(map(attrgetter(self.name), samples))
        if not all(values):
            have = [value is not None for value in values]
            samples, values = list(compress(samples, have)), list(compress(values, have))
        self._values.add_all(values)
        self._add_conditions(samples)

    def add_gaps(self, gaps: Gaps, samples: Sequence[Sample]) -> None:
        self._gaps.merge(gaps)
        self._add_conditions(samples)

    def _add_conditions(self, samples: Sequence[Sample]) -> None:
        self._requests += len(samples)
        for name, seen in self._conditions.items():
            seen.add_all(filter(None, map(attrgetter(name), samples)))

    def merge(self, other: "Measure") -> None:
        self._requests += other._requests
        self._gaps.merge(other._gaps)
        self._values.merge(other._values)
        for name, seen in self._conditions.items():
            seen.merge(other._conditions[name])

    def counted(self) -> Buckets:
        return self._gaps.counted() or self._values.counted()

    def figure(self, band: Band | None = None) -> Figure:
        meaning = MEANINGS[self.name]
        if meaning.unit == "ratio":  # its bad tail is the low one
            fields = statistics(self.counted(), p50=50, p5=5, p1=1, min=0)
        else:
            fields = statistics(self.counted(), p50=50, p95=95, p99=99, max=100)
        for name, seen in self._conditions.items():
            if (found := statistics(seen.counted(), p50=50, max=100))["samples"]:
                fields[name] = Condition(requests=found.pop("samples"), **found)
        return Figure(
            band=band,
            unit=meaning.unit,
            per=meaning.per,
            weighted_by=meaning.weighted_by,
            measured=f"at the proxy: {meaning.measured}",
            requests=self._requests,
            mean=None
            if self.name == "tbt"
            else round(self._values.mean(), 4),  # that of edges would be too high
            **fields,
        )
