"""The text of a report's latency figures: by model, in bands, as estimates and against a baseline."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from tokengap.model.units import count, duration
from tokengap.tools.report import changes
from tokengap.tools.report.document import Band, Document, Figure, Group
from tokengap.tools.report.layout import LEVEL_STYLES, Parts, Row, brief, heading, named, remark, table
from tokengap.tools.report.measures import MEANINGS
from tokengap.tools.terminal.output import safe

REMARKS_FIRST = 4  # about the baseline, on the first screen
_UNITS = {"output_tokens": "tokens", "input_tokens": "tokens", "chunks": "chunks", "concurrency": "at once"}
_STATISTICS = ("p50", "p95", "p99", "max")
_LOW_STATISTICS = ("p50", "p5", "p1", "min")


def _value(value: float | None, unit: str) -> str:
    return f"{value:.3f}" if unit == "ratio" and value is not None else duration(value)


def _cells(figure: Figure, statistics: Iterable[str] = _STATISTICS) -> list[str]:
    tokens, chunks, load = figure.output_tokens, figure.chunks, figure.concurrency
    if tokens and (not chunks or tokens.requests >= chunks.requests):
        output = f"{tokens.p50:.0f} tok"
    else:
        output = f"{chunks.p50:.0f} ch" if chunks else "-"
    values = (_value(getattr(figure, statistic), figure.unit) for statistic in statistics)
    return [brief(figure.samples), *values, output, f"{load.p50:.0f}" if load else "-"]


def _figure_rows(group: Group) -> Iterator[Row]:
    for name, figure in group.figures.items():
        statistics = _LOW_STATISTICS if figure.unit == "ratio" else _STATISTICS
        if statistics is _LOW_STATISTICS:
            yield ["", "", "", "", *(Text(statistic, "dim") for statistic in statistics)]
        yield [MEANINGS[name].title, figure.per, figure.weighted_by, *_cells(figure, statistics)]


def figures(report: Document) -> Parts:
    for name, group in named(report.all, report.models):
        if group.figures:
            failed = group.requests - group.outcomes.get("ok", 0)
            yield heading(f"Figures for {name}: {count(group.requests, 'request')}, {failed:,} not ok")
            yield table(
                ["", "per", "weight", "n", *_STATISTICS, "output", "load"], _figure_rows(group), range(3)
            )
    if report.all.figures:
        yield _meanings(report.all)


def _band(band: Band | None) -> str:
    if band is None:
        return "not reported"
    span = f"{band.least}" if band.least == band.most else f"{band.least}-{band.most}"
    return f"{span} {_UNITS[band.of]}"


def breakdowns(report: Document) -> Parts:
    name, whole = named(report.all, report.models)[0]
    for title, bands in (
        ("TBT against concurrency (per chunk, weighted by gap)", whole.tbt_by_concurrency),
        ("TBT against output length (per chunk, weighted by gap)", whole.tbt_by_output_length),
        ("TTFT against input length (per request, weighted by request)", whole.ttft_by_input_length),
    ):
        if sum(bool(each.band) for each in bands) > 1:  # one band compares nothing
            rows = [[_band(each.band), f"{each.requests:,}", *_cells(each)] for each in bands]
            yield heading(f"{title}, {name}")
            yield table(["", "streams", "n", *_STATISTICS, "output", "load"], rows)


def estimates(report: Document) -> Parts:
    if not report.all.estimate:
        return
    yield heading(f"Estimate for {count(report.all.estimate.tokens, 'token')}: TTFT + TPOT x (tokens - 1)")
    rows, notes, extrapolated = [], [], []
    for name, group in named(report.all, report.models):
        estimate = group.estimate or report.all.estimate
        for statistic, at in (("p50", estimate.p50), ("p99", estimate.p99)):
            if at:
                times = map(duration, (at.ttft_ms, at.tpot_ms, at.response_ms))
                rows.append([name, statistic, *times, f"{at.tokens_per_second:.1f}"])
        if estimate.reason and (group.streams or not report.all.streams):
            notes.append(f"{name}: {estimate.reason}")
        elif estimate.extrapolated:
            extrapolated.append(name)
    if extrapolated:
        notes.append(
            f"No answer this long was measured for {', '.join(extrapolated)}; TPOT may be higher there."
        )
    if rows:
        yield table(["", "both at", "TTFT", "TPOT", "response time", "tokens/s"], rows, range(2))
    yield from map(Text, notes)


def comparison(report: Document) -> Parts:
    if (remarks := changes.remarks(report))[REMARKS_FIRST:]:
        yield heading("Against the baseline")
        yield from map(remark, remarks)
    for each in changes.tables(report):
        name = "all models together" if each.model is None else safe(each.model)
        yield heading(
            "Before and after for {}: {before:,} and {after:,} streams".format(name, **each.streams)
        )
        rows: list[Row] = [
            [r.figure, r.before, r.after, Text(r.change, LEVEL_STYLES[r.level])] for r in each.rows
        ]
        yield table(["", "before", "after", "change"], rows, (0, 3))
        yield from map(remark, each.notes)


def _meanings(whole: Group) -> Text:
    meanings = " ".join(f"{MEANINGS[name].title}: {MEANINGS[name].measured}." for name in whole.figures)
    return Text(
        f"\nAll are measured at the proxy, so a buffer after it does not show. {meanings} n: the number of"
        " samples. output: the median length of the answers, in tokens (tok) or chunks (ch). load: the median"
        " number of requests that were running when each began.",
        "dim",
    )
