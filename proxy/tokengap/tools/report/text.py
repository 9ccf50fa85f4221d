"""A report as text. It shows the document, and judges nothing itself."""

from collections.abc import Iterable, Iterator

from rich.padding import Padding
from rich.text import Text

from tokengap.model.record import Record
from tokengap.model.summary import Blocker, Finding, Period
from tokengap.model.terms import Result
from tokengap.model.units import count, duration, iso_time, percent
from tokengap.tools.report import notes, sections, tables
from tokengap.tools.report.answer import PERIODS, Answer, answer
from tokengap.tools.report.document import Document, Listing
from tokengap.tools.report.filters import options
from tokengap.tools.report.layout import LEVEL_STYLES, Parts, Row, heading, remark, table
from tokengap.tools.report.sums import OTHER_MODELS
from tokengap.tools.report.tables import REMARKS_FIRST
from tokengap.tools.terminal.output import safe
from tokengap.tools.terminal.parts import details, hanging, prose, result_of, served_well

STEPS = 30


def _logs(report: Document) -> Parts:
    sides = [("", report), *([("Baseline ", report.baseline)] if report.baseline else [])]
    for label, side in sides:
        for log in side.logs:
            yield Text(f"{label}{safe(log['name'])}: {count(log['records'], 'record')}", "dim")


def _warnings(report: Document) -> Parts:
    yield from (prose(each, "yellow") for each in notes.warnings(report))


def _harms(report: Document) -> dict[str, int]:
    whole = report.all
    harms = {str(result): many for result, many in whole.results.items() if result is not Result.GOOD}
    harms |= {"timed out": whole.goodput.timed_out, "denied": whole.goodput.denied}
    return {name: many for name, many in harms.items() if many}


def _served(report: Document) -> Text:
    goodput, harms = report.all.goodput, sorted(_harms(report).items(), key=lambda each: -each[1])
    rest = f" Not served well: {', '.join(f'{many:,} {name}' for name, many in harms)}." if harms else ""
    if goodput.shut_out:
        others = f" {goodput.good:,} of {count(goodput.callers, 'other request')} were served well."
        outage = f"No. {count(goodput.shut_out, 'request')} denied in an outage."
        return Text.assemble((outage, "bold red"), others * bool(goodput.callers))
    if not goodput.callers:
        return Text(f"No request could be judged.{rest}")
    share = f"{percent(goodput.good, goodput.callers)} of {count(goodput.callers, 'request')}"
    against = f"the objective is {percent(goodput.objective)}"
    if not goodput.met and (goodput.share or 0) >= goodput.objective:
        against = "at least one model misses its objective"
    word = ("Yes", "bold green") if goodput.met else ("No", "bold red")
    return Text.assemble(word, f". Goodput is {share}, and {against}.{rest}")


def _answer_rows(report: Document, found: Answer) -> Iterator[tuple[str, Text]]:
    headline = found.headline
    yield "Served well", _served(report)
    if headline.level != "good":
        label = "Why not" if report.all.goodput.met is False else "But" if report.all.goodput.met else "Why"
        yield label, Text("\n").join([prose(headline.text, "bold"), *_culprits(headline)])
    if headline.advice:
        yield "Note" if headline.level == "good" else "What to do", prose(headline.advice)
    if listing := _listing(headline):
        yield "List them", listing
    if found.periods and not isinstance(headline, Period):
        when = notes.during(found.periods[0].since, found.periods[0].until)
        yield (
            "Bad periods",
            Text(
                f"The worst of {len(report.periods)} is from {when}."
                if found.periods[1:]
                else f"One, from {when}."
            ),
        )
    if found.room:
        yield "Room left", remark(found.room)
    if remarks := found.against_baseline:
        rest = [Text(f"and {len(remarks) - REMARKS_FIRST} more", "dim")] if remarks[REMARKS_FIRST:] else []
        yield "Baseline", Text("\n").join([*map(remark, remarks[:REMARKS_FIRST]), *rest])


def first_screen(report: Document) -> Parts:
    """Say whether requests were served well, why not, what to do, and how much room is left."""
    if report.first_request and report.last_request:
        requests = f"{count(report.all.requests, 'request')} for {count(len(report.models), 'model')}"
        yield Text(f"{requests}, {notes.during(report.first_request, report.last_request)}\n")
    yield hanging(*((Text(label, "bold"), text) for label, text in _answer_rows(report, answer(report))))
    if warnings := list(_warnings(report)):
        yield Text()
        yield from warnings


def _models(report: Document) -> Parts:
    harms = _harms(report)
    rows: list[Row] = []
    for each in report.diagnosis.models:
        goodput = each.goodput
        own = {"timed out": goodput.timed_out, "denied": goodput.denied}
        own |= {str(result): many for result, many in each.results.items()}
        mark = {True: Text("pass", "green"), False: Text("FAIL", "bold red"), None: Text()}[goodput.met]
        if goodput.callers or goodput.denied:
            judged: Row = [served_well(goodput), percent(goodput.objective), mark, f"{goodput.callers:,}"]
            rows.append([safe(each.model), *judged, *(f"{own[h]:,}" if own[h] else "-" for h in harms)])
    if len(rows) > 1:
        yield heading("By model")
        yield table(["", "served well", "objective", "", "judged", *harms], rows)


def _blocker(blocker: Blocker) -> Text:
    facts = [
        f"delayed {count(blocker.callers or 0, 'request')}",
        *map("=".join, (blocker.tags or {}).items()),
    ]
    if blocker.input_tokens:
        facts.append(count(blocker.input_tokens, "input token"))
    if blocker.upstream_id:
        facts.append(f"server's id {blocker.upstream_id}")
    return Text(safe(f"  {blocker.id}: {', '.join(facts)}"))


def _culprits(finding: Finding) -> Iterator[Text]:
    if isinstance(finding, Period):
        yield from map(_blocker, finding.blockers)
    elif finding.requests:
        yield Text(safe(f"Caused by {', '.join(finding.requests)}."))


def _listing(finding: Finding) -> Text | None:
    """Return the options that list the requests of a finding. No option can choose the other models."""
    chosen = options(finding.where)
    period = f"--since {finding.since} --until {finding.until}\n" if isinstance(finding, Period) else ""
    return Text(f"--list {period}{safe(chosen)}", "dim") if chosen and OTHER_MODELS not in chosen else None


def _findings(findings: Iterable[Finding]) -> Parts:
    def lines(each: Finding) -> Text:
        text = prose(each.text, "bold" if each.level == "bad" else "")
        return Text("\n").join(
            filter(None, [text, *_culprits(each), prose(each.advice or ""), _listing(each)])
        )

    rows = ((Text(each.level, LEVEL_STYLES[each.level]), lines(each)) for each in findings)
    yield Padding(hanging(*rows), (0, 0, 0, 1))


def _periods_and_findings(report: Document) -> Parts:
    found = answer(report)
    headline_is_period = isinstance(found.headline, Period)
    if found.periods:
        some = f": only the {PERIODS} worst; --json has more" if found.periods_left_out else ""
        yield heading(f"{'Other bad' if headline_is_period else 'Bad'} periods{some}")
        yield from _findings(sorted(found.periods, key=lambda each: each.since))
    elif report.all.goodput.callers and not report.periods:
        yield Text.assemble(heading("Bad periods: "), "none found")
    if found.findings:
        yield heading(f"{'Findings' if headline_is_period else 'Other findings'}, over the whole time")
        yield from _findings(found.findings)


def _request(record: Record) -> Row:
    return [
        *map(safe, (record.id, record.upstream_id or "-", iso_time(record.started), record.model)),
        result_of(record),
        details(record),
        *map(duration, (record.ttft_ms, record.max_gap_ms or None, record.duration_ms)),
    ]


def requests(report: Document) -> Parts:
    listing = report.listing or Listing(matched=0, requests=[])
    yield from _logs(report)
    yield from _warnings(report)
    shown = len(listing.requests)
    some = f"The {shown:,} worst of " if shown < listing.matched else ""
    yield heading(
        f"{some}{count(listing.matched, 'request')}{'; --limit shows more' if some else ', worst first'}"
    )
    names = ["id", "server's id", "began", "model", "result", "details", "TTFT", "max gap", "total"]
    yield table(names, map(_request, listing.requests), range(6))


def judgement(report: Document) -> Parts:
    """Return the first screen, and then each model, bad period and finding."""
    for section in (first_screen, _models, _periods_and_findings):
        yield from section(report)


def render(report: Document) -> Parts:
    for section in (
        judgement,
        sections.split,
        tables.comparison,
        tables.estimates,
        sections.room,
        sections.over_time,
        sections.budgets,
        sections.stalls,
        sections.ttft_parts,
        tables.figures,
        tables.breakdowns,
        sections.counts,
        _logs,
    ):
        yield from section(report)
