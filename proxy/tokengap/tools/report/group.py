"""One model's requests added up. What is kept depends on the range of the values, never on their number."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from tokengap.model.budgets import Budgets
from tokengap.model.record import Record
from tokengap.model.summary import Figures, Traffic
from tokengap.model.terms import Cause, Outcome
from tokengap.model.units import iso_time
from tokengap.tools.report.distribution import Gaps
from tokengap.tools.report.document import Band, Budget, Figure, Group, StallTime
from tokengap.tools.report.measures import MEANINGS, Measure, Sample, sample_of
from tokengap.tools.report.slices import SliceSum

_GAVE_UP = (Outcome.CLIENT_ABORT, Outcome.UPSTREAM_TIMEOUT)


class _Bands(dict[int, Measure]):
    """One figure against a field, in bands that double. The key is the field's bit length.

    It is negative for the second field, which stands in where a request lacks the first.
    """

    def __init__(self, figure: str, *fields: str) -> None:
        self._figure, self._fields = figure, fields

    def __missing__(self, bits: int) -> Measure:
        return self.setdefault(bits, Measure(self._figure))

    def merge(self, other: "_Bands") -> None:
        for bits, measure in other.items():
            self[bits].merge(measure)

    def total(self) -> Measure:
        total = Measure(self._figure)
        for measure in self.values():
            total.merge(measure)
        return total

    def figures(self) -> list[Figure]:
        order = sorted(self, key=lambda bits: (not bits, bits > 0, abs(bits)))
        return [self[bits].figure(self._band(bits)) for bits in order if self[bits].counted()]

    def _band(self, bits: int) -> Band | None:
        above = 1 << abs(bits)
        return Band(of=self._fields[bits < 0], least=above // 2, most=above - 1) if bits else None


@dataclass(slots=True)
class _Alike:
    """Streams of one step of time, one band of load and one of length."""

    gaps: Gaps = field(default_factory=Gaps)
    streams: list[Sample] = field(default_factory=list)
    parts: list[Sample] = field(default_factory=list)  # a stream that ran under several loads is one at each


class GroupSum:
    def __init__(self, step_seconds: int) -> None:
        self.steps: defaultdict[int, SliceSum] = defaultdict(SliceSum)  # by Unix time
        self._step = step_seconds
        self._counts: Counter[str] = Counter()
        self._stall_ms: Counter[Cause] = Counter()  # in gaps; a diagnosis adds the time of answers held whole
        self._stalled: Counter[Cause] = Counter()
        self._by_load = _Bands("tbt", "concurrency")
        self._by_output = _Bands("tbt", "output_tokens", "chunks")
        self._by_input = _Bands("ttft", "input_tokens")
        self._others = {name: Measure(name) for name in MEANINGS if name not in ("ttft", "tbt")}
        # These wait for a flush. Gaps are most of the work, so they are counted once for their three tables.
        self._samples: defaultdict[int, list[Sample]] = defaultdict(list)  # by band of input
        self._alike: defaultdict[tuple[int, int, int], _Alike] = defaultdict(_Alike)

    def add(self, record: Record, at: int, budgets: Budgets) -> str | None:
        """It began at this Unix time. Returns its harm, or else its result."""
        at -= at % self._step
        sample = sample_of(record)
        self._samples[(record.input_tokens or 0).bit_length()].append(sample)
        if record.ttft_ms is None or record.stall_count or record.sentences:
            self._count(record)
        if record.gap_buckets_ms:
            length = (record.output_tokens or 0).bit_length() or -(record.chunks or 0).bit_length()
            by_load = record.gap_buckets_by_load_ms or {record.concurrency: record.gap_buckets_ms}
            for load, buckets in by_load.items():
                alike = self._alike[at, load.bit_length(), length]
                alike.gaps.add(buckets, record)
                alike.parts.append(
                    sample if load == sample.concurrency else replace(sample, concurrency=load)
                )
            alike.streams.append(sample)
        return self.steps[at].add(record, budgets)

    def flush(self) -> None:
        for (at, load, length), alike in self._alike.items():
            self.steps[at - at % self._step].gaps.merge(alike.gaps)
            self._by_load[load].add_gaps(alike.gaps, alike.parts)
            self._by_output[length].add_gaps(alike.gaps, alike.streams)
        for bits, samples in self._samples.items():
            self._by_input[bits].add(samples)
        if samples := list(chain.from_iterable(self._samples.values())):
            for measure in self._others.values():
                measure.add(samples)
        self._alike.clear()
        self._samples.clear()

    def _count(self, record: Record) -> None:
        counts = self._counts
        if record.ttft_ms is not None:
            counts["stalled"] += bool(record.stall_count)
            counts["sentences"] += record.sentences
            self._stall_ms.update(record.stall_ms)
            self._stalled.update(list(record.stall_ms or ()))
        elif record.unmeasured:
            counts["unmeasured"] += 1
        elif record.outcome in _GAVE_UP:
            counts["ended_waiting"] += 1
        counts["http_4xx"] += record.outcome is Outcome.OK and (record.status or 0) >= 400

    def merge(self, other: "GroupSum") -> None:
        for at, step in other.steps.items():
            self.steps[at].merge(step)
        self._counts.update(other._counts)
        self._stall_ms.update(other._stall_ms)
        self._stalled.update(other._stalled)
        self._by_load.merge(other._by_load)
        self._by_output.merge(other._by_output)
        self._by_input.merge(other._by_input)
        for name, measure in other._others.items():
            self._others[name].merge(measure)

    def lengthen_steps(self, seconds: int) -> None:
        shorter, self.steps, self._step = self.steps, defaultdict(SliceSum), seconds
        for at, step in shorter.items():
            self.steps[at - at % seconds].merge(step)

    def traffic(self) -> Traffic:
        total = Traffic()
        for step in self.steps.values():
            total.merge(step.traffic)
        return total

    def measures(self) -> dict[str, Measure]:
        """Those with samples."""
        every = {"ttft": self._by_input.total(), "tbt": self._by_output.total()} | self._others
        return {name: measure for name, measure in every.items() if measure.counted()}

    def group(self, judged: Figures, figures: dict[str, Figure], budgets: list[Budget]) -> Group:
        counts, total_ms = self._counts, self._stall_ms.total()
        outcomes = Counter[str]({str(outcome): number for outcome, number in self.traffic().outcomes.items()})
        outcomes.update(ok=-counts["http_4xx"], http_4xx=counts["http_4xx"])
        return Group(
            goodput=judged.goodput,
            results=judged.results,
            budgets=budgets,
            requests=outcomes.total(),
            streams=figures["ttft"].requests if "ttft" in figures else 0,
            stalled_streams=counts["stalled"],
            unmeasured_streams=counts["unmeasured"],
            sentence_streams=counts["sentences"],
            ended_waiting=counts["ended_waiting"],
            outcomes=dict((+outcomes).most_common()),
            verdicts={verdict: streams for verdict, streams in judged.verdicts.items() if streams},
            figures=figures,
            stalls={
                cause: StallTime(
                    total_ms=round(ms, 3), share=round(ms / total_ms, 4), streams=self._stalled[cause]
                )
                for cause in Cause
                if (ms := self._stall_ms[cause])
            },
            tbt_by_concurrency=self._by_load.figures(),
            tbt_by_output_length=self._by_output.figures(),
            ttft_by_input_length=self._by_input.figures(),
            steps=[self.steps[at].slice(iso_time(at), judged.goodput.objective) for at in sorted(self.steps)],
        )
