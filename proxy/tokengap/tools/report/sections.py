"""The parts of the text report that follow the findings: room, time, budgets, stalls and counts."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from tokengap.model.summary import Figures
from tokengap.model.terms import REASONS, Cause, Verdict
from tokengap.model.units import count, duration, percent, span
from tokengap.tools.report import notes
from tokengap.tools.report.budgets import ROUNDED
from tokengap.tools.report.document import Budget, Document, Slice
from tokengap.tools.report.layout import Parts, Row, brief, heading, named, table
from tokengap.tools.terminal import engines
from tokengap.tools.terminal.output import VERDICT_STYLES, safe
from tokengap.tools.terminal.parts import served_well

VALUES = 30
CURVES = 3
STRETCHES = 5  # without records
_MARK_STYLES = {"pass": "green", "fail": "bold red", "unknown": "yellow"}


def room(report: Document) -> Parts:
    """The first screen has already said all that is known of one engine without a capacity."""
    known = [each for each in report.engines if not each.unknown]
    if (known or report.engines[1:]) and (listed := engines.room(report.engines)):
        yield heading("Capacity")
        yield listed
    for each in known[:CURVES]:
        yield heading(f"Predicted for {safe(engines.label(each))}, with this mix of requests")
        yield engines.curve(each)
        yield engines.basis(each)


def _slices(title: str, slices: list[tuple[str, Slice | str]]) -> Parts:
    """A row is a slice, or a text that says why there is none."""
    with_denied = any(isinstance(each, Slice) and each.goodput.denied for _, each in slices)

    def row(name: str, each: Slice | str) -> Row:
        if isinstance(each, str):
            return [name, *[""] * (8 + with_denied), Text(each, "yellow")]
        spreads = (spread.get(at) for spread in (each.ttft_ms, each.tbt_ms) for at in ("p50", "p99"))
        return [
            name,
            brief(each.requests),
            served_well(each.goodput),
            *[f"{each.goodput.denied:,}" if each.goodput.denied else "-"] * with_denied,
            *map(duration, spreads),
            f"{each.concurrency:,}",
            duration(sum(each.stall_ms.values()) or None),
            each.harm.replace("/", " ") if each.harm else "",
        ]

    counted = [title, "n", "goodput", *["denied"] * with_denied]
    names = [*counted, "TTFT p50", "p99", "TBT p50", "p99", "load", "stalls", "commonest harm"]
    yield table(names, (row(*each) for each in slices), (0, len(names) - 1))


def split(report: Document) -> Parts:
    if by := report.by:
        some = f": the {VALUES} most harmed of {len(by.values):,}" if len(by.values) > VALUES else ""
        yield heading(f"By {safe(by.name)}{some}")
        yield from _slices("", [(safe(each.name) or "(none)", each) for each in by.values[:VALUES]])


def over_time(report: Document) -> Parts:
    if len(steps := report.all.steps) < 2:
        return
    name = named(report.all, report.models)[0][0]
    yield heading(f"Over time, {name}: requests by when they began, in steps of {span(report.step_seconds)}")
    start = len("2026-12-25T") if steps[0].name[:10] == steps[-1].name[:10] else len("2026-")
    end = -len(":00Z" if report.step_seconds >= 60 else "Z")
    rows: list[tuple[str, Slice | str]] = [(each.name, each) for each in steps]
    rows += ((e.since, f"no records for {duration(e.seconds * 1000)}") for e in report.no_records[:STRETCHES])
    rows.sort(key=lambda row: row[0])
    yield from _slices("UTC", [(at[start:end].replace("T", " "), each) for at, each in rows])


def _budget(row: Budget, usual: Budget) -> Text:
    if row.value_ms is None:
        return Text("no samples", "dim")
    word = {"pass": "pass", "fail": "FAIL", "unknown": "close"}[row.result]
    own = f" ({duration(row.budget_ms)})" if usual.by_model and not row.by_model else ""
    return Text(f"{duration(row.value_ms)} {word}{own}", _MARK_STYLES[row.result])


def budgets(report: Document) -> Parts:
    whole = report.all
    hidden = report.periods and report.result != "fail"
    but = " over the whole time, but see the bad periods" if hidden else ""
    yield Text.assemble(heading("Budgets: "), (report.result.upper(), _MARK_STYLES[report.result]), but)
    groups = [(name, group) for name, group in named(whole, report.models) if group.streams]
    rows: list[Row] = [
        ["budget", "", *("by model" if row.by_model else duration(row.budget_ms) for row in whole.budgets)]
    ]
    rows += (
        [name, brief(group.streams), *map(_budget, group.budgets, whole.budgets)] for name, group in groups
    )
    if groups:
        yield table(
            ["", "streams", *(f"{row.figure.upper()} {row.statistic}" for row in whole.budgets)], rows
        )
    else:
        yield Text("No stream gave a sample of TTFT or TBT.")
    if any(row.reason == ROUNDED for _, group in groups for row in group.budgets):
        yield Text(f"close: {ROUNDED}, so the true value may be over or under the budget.")
    if buffered := report.diagnosis.verdicts[Verdict.UPSTREAM_BUFFER]:
        note = "came through a buffer. A buffer makes most gaps zero, so TBT looks too good. See max gap."
        yield Text(f"{count(buffered, 'stream')} {note}", "yellow")


def _judged(report: Document) -> list[tuple[str, Figures]]:
    return named(report.diagnosis, {each.model or "": each for each in report.diagnosis.models})


def _stall_rows(name: str, figures: Figures) -> Iterator[Row]:
    for cause in filter(figures.stall_ms.get, Cause):
        ms, spent = figures.stall_ms[cause], figures.stall_reason_ms
        reasons = sorted(filter(spent.get, REASONS.get(cause, ())), key=lambda reason: -spent[reason])
        yield [
            name,
            Text(cause, VERDICT_STYLES[cause]),
            duration(ms),
            percent(ms, sum(figures.stall_ms.values())),
            f"{figures.stalls[cause]:,}",
            ", ".join(f"{reason} {duration(spent[reason])}" for reason in reasons),
        ]


def stalls(report: Document) -> Parts:
    whole = report.all
    if not whole.streams:
        return
    yield heading(
        f"Stall time by cause: {whole.stalled_streams:,} of {count(whole.streams, 'stream')} stalled"
    )
    if rows := [row for each in _judged(report) for row in _stall_rows(*each)]:
        yield table(["", "cause", "total", "share", "stalls", "reasons"], rows, (0, 1, 5))
    if worst := report.worst_streams:
        yield heading("Streams with the longest stalls")
        cells = [[*map(safe, (s.id, s.time, s.model, s.verdict)), duration(s.max_gap_ms)] for s in worst]
        yield table(["id", "began", "model", "verdict", "max gap"], cells, range(4))


def ttft_parts(report: Document) -> Parts:
    """The table is left out if it would say only that the wait was in the server."""
    whole = report.diagnosis.ttft_parts_ms
    parts = [part for part, ms in whole.items() if ms]
    if any(100 * whole[part] >= sum(whole.values()) for part in parts if part != "server"):
        yield heading("Where the wait for the first token went (server: the server gave no details)")
        rows = [
            [name, *(percent(each.ttft_parts_ms[part], total_ms) for part in parts)]
            for name, each in _judged(report)
            if (total_ms := sum(each.ttft_parts_ms.values()))
        ]
        yield table(["", *parts], rows)


def _listed(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counts if number)


def counts(report: Document) -> Parts:
    whole = report.all
    yield Text()
    for title, counted in (
        ("Outcomes", whole.outcomes.items()),
        ("Finish reasons", report.diagnosis.finish_reasons.items()),
        (f"Verdicts of {count(whole.streams, 'stream')}", whole.verdicts.items()),
    ):
        if listed := _listed(counted):
            yield Text(f"{title}: {listed}")
    yield from (Text(safe(note)) for note in notes.left_out(report))
