"""Each figure of a report: what it means, its samples, and the conditions under which they were taken."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from itertools import chain, compress
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from tokengap.model.histogram import Histogram, round_edges
from tokengap.model.record import Buckets, Record
from tokengap.model.terms import Outcome
from tokengap.model.traffic import Traffic
from tokengap.model.units import ms
from tokengap.tools.report.document import Band, Condition, Figure

CONDITIONS = ("output_tokens", "chunks", "concurrency")
LOAD = ("concurrency", "")  # the histogram of a row, of which only the largest sample is read
_OK = Outcome.OK


class Meaning(NamedTuple):
    title: str
    per: str
    measured: str
    weighted_by: str = "request"
    unit: str = "ms"


MEANINGS = {
    "ttft": Meaning("TTFT", "request", "from receiving the request's headers to sending the first chunk"),
    "tbt": Meaning(
        "TBT", "chunk", "from one chunk to the next, over the gaps of all streams", weighted_by="gap"
    ),
    "mean_gap": Meaning("mean gap", "chunk", "the mean of one stream's gaps"),
    "max_gap": Meaning("max gap", "chunk", "a stream's longest gap, or the silence that it ended in"),
    "tpot": Meaning("TPOT", "token", "the time per output token, where the server reported tokens"),
    "end_to_end": Meaning("end to end", "request", "the whole time of a completed stream"),
    "unstreamed": Meaning("unstreamed", "request", "the whole time of an answer that was not streamed"),
    "fluidity": Meaning(
        "fluidity",
        "chunk",
        "the share of chunks that were sent in time, by the proxy's p99 budgets",
        unit="ratio",
    ),
}


class Sample(Struct, gc=False):
    """One request's value of each figure, and its conditions. It is small, because a batch has thousands."""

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
    completed = record.outcome is _OK and record.succeeded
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


def samples_of(traffic: Traffic, figure: str, band: Hashable = "", digits: int = 3) -> Histogram:
    """Times are in seconds. The log rounds TBT to two digits. Other samples are exact while they are few."""
    key = (f"{figure}_seconds", band)
    if found := traffic.histograms.get(key):
        return found
    if figure == "tbt":
        return traffic.histogram(key, round_edges(2))
    return traffic.histogram(key, round_edges(digits), exact=4 * 10**digits)


class Gaps:
    """Streams' gaps, counted in the log's own buckets and unit. This is most of a report's work."""

    __slots__ = ("_counts", "_largest_ms")

    def __init__(self) -> None:
        self._counts: defaultdict[float, int] = defaultdict(int)
        self._largest_ms = 0.0

    def add(self, buckets: Buckets, record: Record) -> None:
        counts, top = self._counts, 0.0
        for top, times in buckets:
            counts[top] += times
        if top > self._largest_ms:
            if gap := record.gap_ms:
                # `max` may be a closing silence, which is no sample. With under 100 gaps, p99 is the largest.
                top = min(top, gap.max if gap.p99 is None or (record.chunks or 101) > 100 else gap.p99)
            self._largest_ms = max(self._largest_ms, top)

    def histogram(self) -> Histogram:
        counts = {edge_ms / 1000: times for edge_ms, times in self._counts.items()}
        return Histogram(round_edges(2), counts=counts, max=self._largest_ms / 1000)


@cache
def _band(of: str, bits: int) -> Band:
    """Bands double, so a number's bit length gives its band. Band zero has requests without the field."""
    return Band(of=of, least=(1 << bits) // 2, most=(1 << bits) - 1)


class _Requests(NamedTuple):
    """The label for the conditions of the requests that gave these figures a sample in this band."""

    figures: tuple[str, ...]
    band: Hashable


class _Alike(Struct):
    """These streams share a step of time, a band of load and a band of length."""

    gaps: Gaps = field(default_factory=Gaps)
    streams: list[Sample] = []
    parts: list[Sample] = []  # a stream that ran under several loads is one at each


class Batch:
    """Some requests of one model. They are added up together, by columns, so that the loops run in C."""

    def __init__(self) -> None:
        self._by_step: defaultdict[int, list[Sample]] = defaultdict(list)
        self._by_input: defaultdict[int, list[Sample]] = defaultdict(list)
        self._alike: defaultdict[tuple[int, int, str, int], _Alike] = defaultdict(_Alike)

    def add(self, record: Record, step: int) -> None:
        self._by_step[step].append(sample := sample_of(record))
        self._by_input[(record.input_tokens or 0).bit_length()].append(sample)
        if record.gap_buckets_ms and not record.sentences:  # no TBT budget applies to sentences
            unit = "output_tokens" if record.output_tokens else "chunks"
            length = (record.output_tokens or record.chunks or 0).bit_length()
            by_load = record.gap_buckets_by_load_ms or {record.concurrency: record.gap_buckets_ms}
            for load, buckets in by_load.items():
                alike = self._alike[step, load.bit_length(), unit, length]
                alike.gaps.add(buckets, record)
                alike.parts.append(
                    sample if load == sample.concurrency else replace(sample, concurrency=load)
                )
            alike.streams.append(sample)

    def add_to(self, traffic: Traffic, step_at: Callable[[int], Traffic]) -> None:
        """Add every figure to `traffic`, TTFT and TBT in bands. Add the time axis's figures to each step."""
        bands = defaultdict[Band, list[Sample]](list)
        for (step, load, unit, length), alike in self._alike.items():
            by_load, by_length, gaps = _band("concurrency", load), _band(unit, length), alike.gaps.histogram()
            for target, band in ((step_at(step), ""), (traffic, by_load), (traffic, by_length)):
                samples_of(target, "tbt", band).merge(gaps)
            bands[by_load] += alike.parts
            bands[by_length] += alike.streams
        for band, samples in bands.items():
            _add_conditions(traffic, ("tbt",), band, samples)
        for bits, samples in self._by_input.items():
            _add_figures(traffic, ["ttft"], _band("input_tokens", bits), samples)
        _add_figures(
            traffic,
            [name for name in MEANINGS if name not in ("ttft", "tbt")],
            "",
            list(chain(*self._by_step.values())),
        )
        for step, samples in self._by_step.items():
            add_to_row(step_at(step), samples, digits=2)


def add_bands_up(traffic: Traffic) -> None:
    """Make the whole histograms of TTFT and TBT from their bands. Call this after the last batch."""
    for (name, band), histogram in list(traffic.histograms.items()):
        if isinstance(band, Band) and _is_in(band, None):
            traffic.histogram((name, ""), histogram.edges, histogram.exact).merge(histogram)


def _is_in(part: Hashable, band: Band | None) -> bool:
    """A whole figure is the sum of its bands. The bands of load are left out, as they repeat the gaps."""
    return part == band if band else not (isinstance(part, Band) and part.of == "concurrency")


def add_to_row(row: Traffic, samples: list[Sample], *, digits: int) -> None:
    """Add what a row of a table or a column of a plot shows, except for the gaps."""
    samples_of(row, "ttft", digits=digits).add_all(
        [each.ttft / 1000 for each in samples if each.ttft is not None]
    )
    row.histogram(LOAD, ()).add(max(map(attrgetter("concurrency"), samples)))


def _add_figures(traffic: Traffic, names: Iterable[str], band: Hashable, samples: list[Sample]) -> None:
    """Figures that the same requests have also have the same conditions, which are counted once."""
    sharing = defaultdict[bytes, list[str]](list)
    for name in names:
        values, scale = list(map(attrgetter(name), samples)), 1000 if MEANINGS[name].unit == "ms" else 1
        have = b"\1" * len(values) if all(values) else bytes([each is not None for each in values])
        samples_of(traffic, name, band).add_all([each / scale for each in compress(values, have)])
        sharing[have].append(name)
    for have, alike in sharing.items():
        _add_conditions(traffic, tuple(alike), band, list(compress(samples, have)))


def _add_conditions(
    traffic: Traffic, figures: tuple[str, ...], band: Hashable, samples: list[Sample]
) -> None:
    traffic.add("requests", label := _Requests(figures, band), len(samples))
    for name in CONDITIONS:
        values = list(filter(None, map(attrgetter(name), samples)))
        traffic.histogram((name, label), round_edges(3), exact=4000).add_all(values)


def figure_of(traffic: Traffic, name: str, band: Band | None = None) -> Figure | None:
    """Return None if the figure has no samples."""
    meaning, label, fields = MEANINGS[name], band or "", dict[str, Any]()
    if not ((values := traffic.histograms.get((f"{name}_seconds", label))) and values.samples > 0):
        return None
    if meaning.unit == "ratio":  # its bad tail is the low one
        fields |= {
            key: round(values.percentile(at), 4)
            for key, at in (("p50", 50), ("p5", 5), ("p1", 1), ("min", 0))
        }
    else:
        fields |= {
            key: ms(values.percentile(at))
            for key, at in (("p50", 50), ("p95", 95), ("p99", 99), ("max", 100))
        }
    if name != "tbt":  # the mean of its edges would be too high
        fields["mean"] = round(values.sum / values.samples * (1000 if meaning.unit == "ms" else 1), 4)
    labels = [each for _, each in traffic.sums if isinstance(each, _Requests)]
    labels = [each for each in labels if name in each.figures and _is_in(each.band, band)]
    for condition in CONDITIONS:
        seen = Histogram(round_edges(3), exact=4000)
        for each in labels:
            seen.merge(traffic.histograms[condition, each])
        if seen.counts:
            fields[condition] = Condition(requests=seen.samples, p50=seen.percentile(50), max=seen.max)
    return Figure(
        band=band if band and band.most else None,
        unit=meaning.unit,
        per=meaning.per,
        weighted_by=meaning.weighted_by,
        measured=f"at the proxy: {meaning.measured}",
        samples=values.samples,
        requests=int(sum(traffic.sums["requests", each] for each in labels)),
        **fields,
    )


def in_bands(traffic: Traffic, name: str, *fields: str) -> list[Figure]:
    """Return a figure in bands of a field. A second field stands in where a request lacks the first."""
    bands = [band for key, band in traffic.histograms if key == f"{name}_seconds" and isinstance(band, Band)]
    bands = sorted(
        (e for e in bands if e.of in fields), key=lambda band: (not band.most, band.of, band.least)
    )
    return [figure for band in bands if (figure := figure_of(traffic, name, band))]
