"""A report for people to read. It shows what the document holds, and judges nothing itself."""

from collections.abc import Iterable, Iterator, Mapping

from rich.padding import Padding
from rich.text import Text

from tokengap.model.record import Record
from tokengap.model.summary import Blocker, Figures, Finding, Period
from tokengap.model.terms import REASONS, Cause, Result, Verdict
from tokengap.model.units import count, duration, iso_time, percent, span
from tokengap.tools.report import notes, tables
from tokengap.tools.report.budgets import ROUNDED
from tokengap.tools.report.document import Budget, Document, Listing, Slice
from tokengap.tools.report.filters import options
from tokengap.tools.report.layout import Parts, Row, brief, heading, named, table
from tokengap.tools.report.sums import OTHER_MODELS
from tokengap.tools.terminal import engines
from tokengap.tools.terminal.output import VERDICT_STYLES, safe
from tokengap.tools.terminal.parts import hanging, prose, served_well, state
from tokengap.wording.engines import verdict

STEPS = 30
PERIODS = 10
VALUES = 30
CURVES = 3
_SPEED_STYLES = {"slower": "bold red", "faster": "green", "same": "", "unknown": "yellow"}
_MARK_STYLES = {"pass": "green", "fail": "bold red", "unknown": "yellow"}
_LEVEL_STYLES = {"bad": "bold red", "warning": "yellow", "good": "green", "idle": "dim"}


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counts.items())


def _logs(report: Document, label: str = "") -> Parts:
    for log in report.logs:
        yield Text(f"{label}{safe(log['name'])}: {count(log['records'], 'record')}")
    yield from (Text(safe(trouble), "yellow") for trouble in notes.troubles(report))


def _overview(report: Document) -> Parts:
    yield from _logs(report)
    if report.all.requests:
        period = f"{report.first_request} to {report.last_request}"
        yield Text(f"{count(report.all.requests, 'request')} to models, {period}")


def _goodput(report: Document) -> Parts:
    whole = report.all.goodput
    if whole.shut_out:
        others = f"; {whole.good:,} of {count(whole.callers, 'other')} were served well" * bool(whole.callers)
        denied = f"{count(whole.shut_out, 'request')} denied in an outage"
        yield Text.assemble(heading("Goodput: "), (denied, "bold red"), others)
    elif whole.callers:
        served = f" of {count(whole.callers, 'request')} were served well"
        yield Text.assemble(heading("Goodput: "), served_well(whole), served)
    else:
        return
    harms = [result for result in Result if result is not Result.GOOD and report.all.results[result]]
    rows: list[Row] = [
        [
            safe(each.model),
            served_well(each.goodput),
            percent(each.goodput.objective),
            Text("pass", "green") if each.goodput.met else Text("FAIL", "bold red"),
            f"{each.goodput.callers:,}",
            *(f"{each.results[harm]:,}" if each.results[harm] else "-" for harm in harms),
            *[f"{each.goodput.timed_out:,}"] * bool(whole.timed_out),
        ]
        for each in report.diagnosis.models
        if each.goodput.callers or each.goodput.shut_out
    ]
    yield table(
        ["", "goodput", "objective", "", "callers", *harms, *["timed out"] * bool(whole.timed_out)], rows
    )


def _blocker(blocker: Blocker) -> Text:
    facts = [f"held up {blocker.callers:,}", *map("=".join, (blocker.tags or {}).items())]
    if blocker.input_tokens:
        facts.append(count(blocker.input_tokens, "input token"))
    if blocker.upstream_id:
        facts.append(f"server's id {blocker.upstream_id}")
    return Text(safe(f"  {blocker.id}: {', '.join(facts)}"))


def _lines(finding: Finding) -> Iterator[Text]:
    yield prose(finding.text, "bold" if finding.level == "bad" else "")
    chosen, period = options(finding.where), ""
    if isinstance(finding, Period):
        period = f"--since {finding.since} --until {finding.until}\n"
        yield from map(_blocker, finding.blockers)
    elif finding.requests:
        yield Text(safe(f"Behind: {' '.join(finding.requests)}"))
    if finding.advice:
        yield prose(finding.advice)
    if chosen and OTHER_MODELS not in chosen:  # no option can choose that row
        yield Text(f"--list {period}{safe(chosen)}", "dim")


def _findings(findings: Iterable[Finding]) -> Parts:
    rows = ((Text(each.level, _LEVEL_STYLES[each.level]), Text("\n").join(_lines(each))) for each in findings)
    yield Padding(hanging(*rows), (0, 0, 0, 1))


def judgement(report: Document) -> Parts:
    """Say were callers served well, and if not, when, why, and what to do."""
    yield from _overview(report)
    yield from _goodput(report)
    if report.periods:
        worst = sorted(report.periods, key=lambda each: -(each.callers or 0))[:PERIODS]
        some = f": the {PERIODS} worst; --json has more" if len(report.periods) > PERIODS else ""
        yield heading(f"Bad periods{some}")
        yield from _findings(each for each in report.periods if each in worst)
    elif report.all.goodput.callers:
        yield Text.assemble(heading("Bad periods: "), "none stands out")
    yield heading("Findings, over the whole time")
    yield from _findings(report.diagnosis.findings)
    if report.comparison and report.comparison.engines:
        yield heading("Is it slower than the baseline?")
        yield from (prose(verdict(each), _SPEED_STYLES[each.verdict]) for each in report.comparison.engines)


def _room(report: Document) -> Parts:
    if room := engines.room(report.engines):
        yield heading("Room left")
        yield room
    for each in [each for each in report.engines if not each.unknown][:CURVES]:
        yield heading(f"Predicted for {safe(engines.label(each))}, with this mix of requests")
        yield engines.curve(each)
        yield engines.basis(each)


def _slices(title: str, slices: Iterable[tuple[str, Slice]]) -> Parts:
    def row(name: str, each: Slice) -> Row:
        spreads = (
            duration(spread.get(at)) for spread in (each.ttft_ms, each.tbt_ms) for at in ("p50", "p99")
        )
        return [
            name,
            brief(each.requests),
            served_well(each.goodput),
            *spreads,
            f"{each.concurrency:,}",
            duration(sum(each.stall_ms.values()) or None),
            each.harm.replace("/", " ") if each.harm else "denied" if each.denied else "",
        ]

    names = [title, "n", "goodput", "TTFT p50", "p99", "TBT p50", "p99", "load", "stalls", "commonest harm"]
    yield table(names, (row(*each) for each in slices), (0, 9))


def _split(report: Document) -> Parts:
    if by := report.by:
        some = f": the {VALUES} most harmed of {len(by.values):,}" if len(by.values) > VALUES else ""
        yield heading(f"By {safe(by.name)}{some}")
        yield from _slices("", ((safe(each.name) or "(none)", each) for each in by.values[:VALUES]))


def _over_time(report: Document) -> Parts:
    if len(steps := report.all.steps) > 1:
        name = named(report.all, report.models)[0][0]
        yield heading(
            f"Over time, {name}: requests by when they began, in steps of {span(report.step_seconds)}"
        )
        start = len("2026-12-25T") if steps[0].name[:10] == steps[-1].name[:10] else len("2026-")
        end = -len(":00Z" if report.step_seconds >= 60 else "Z")
        yield from _slices("UTC", ((each.name[start:end].replace("T", " "), each) for each in steps))


def _budget(row: Budget, usual: Budget) -> Text:
    if row.value_ms is None:
        return Text("no samples", "dim")
    word = {"pass": "pass", "fail": "FAIL", "unknown": "close"}[row.result]
    own = f" ({duration(row.budget_ms)})" if usual.by_model and not row.by_model else ""
    return Text(f"{duration(row.value_ms)} {word}{own}", _MARK_STYLES[row.result])


def _budgets(report: Document) -> Parts:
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
        yield Text(f"close: {ROUNDED}, and the budget is within that rounding.")
    if buffered := report.diagnosis.verdicts[Verdict.UPSTREAM_BUFFER]:
        note = "came through a buffer. That makes most gaps zero and flatters TBT: see max gap."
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


def _stalls(report: Document) -> Parts:
    whole = report.all
    if not whole.streams:
        return
    yield heading(
        f"Stall time by cause: {whole.stalled_streams:,} of {count(whole.streams, 'stream')} stalled"
    )
    if rows := [row for each in _judged(report) for row in _stall_rows(*each)]:
        yield table(["", "cause", "total", "share", "stalls", "reasons"], rows, (0, 1, 5))
    if worst := report.worst_streams:
        yield heading("Worst streams")
        cells = [[*map(safe, (s.id, s.time, s.model, s.verdict)), duration(s.max_gap_ms)] for s in worst]
        yield table(["id", "time", "model", "verdict", "max gap"], cells, range(4))


def _ttft_parts(report: Document) -> Parts:
    if parts := [part for part, ms in report.diagnosis.ttft_parts_ms.items() if ms]:
        yield heading("Where the wait for the first token went (server: not explained further)")
        rows = [
            [name, *(percent(each.ttft_parts_ms[part], total_ms) for part in parts)]
            for name, each in _judged(report)
            if (total_ms := sum(each.ttft_parts_ms.values()))
        ]
        yield table(["", *parts], rows)


def _counts(report: Document) -> Parts:
    whole = report.all
    yield Text()
    if whole.requests:
        yield Text(f"Outcomes: {_listed(whole.outcomes)}")
    if finishes := {str(why): many for why, many in report.diagnosis.finish_reasons.items() if many}:
        yield Text(f"Finish reasons: {_listed(finishes)}")
    if verdicts := {str(verdict): streams for verdict, streams in whole.verdicts.items()}:
        yield Text(f"Verdicts of {count(whole.streams, 'stream')}: {_listed(verdicts)}")
    yield from (Text(safe(note)) for note in notes.left_out(report))


def _comparison(report: Document) -> Parts:
    if report.baseline and report.comparison:
        yield Text()
        yield from _logs(report.baseline, "Baseline ")
        yield from tables.changes(report.comparison)


def _request(record: Record) -> Row:
    return [
        *map(safe, (record.id, record.upstream_id or "-", iso_time(record.started), record.model)),
        state(record),
        *map(duration, (record.ttft_ms, record.max_gap_ms or None, record.duration_ms)),
    ]


def requests(report: Document) -> Parts:
    listing = report.listing or Listing(matched=0, requests=[])
    yield from _logs(report)
    shown = len(listing.requests)
    some = f"The {shown:,} worst of " if shown < listing.matched else ""
    yield heading(
        f"{some}{count(listing.matched, 'request')}{'; --limit shows more' if some else ', worst first'}"
    )
    names = ["id", "server's id", "began", "model", "result", "TTFT", "max gap", "total"]
    yield table(names, map(_request, listing.requests), range(5))


def render(report: Document) -> Parts:
    yield from judgement(report)
    for section in (
        _room,
        _split,
        _over_time,
        _budgets,
        _stalls,
        _ttft_parts,
        _counts,
        tables.figures,
        tables.breakdowns,
        tables.estimates,
        _comparison,
        tables.legend,
    ):
        yield from section(report)
