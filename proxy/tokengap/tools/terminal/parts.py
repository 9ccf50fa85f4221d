"""Pieces that `top`, `show` and `report` draw."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokengap.judge.endings import only_closed
from tokengap.model.record import Record
from tokengap.model.summary import Finding, Goodput
from tokengap.model.terms import REASONS, Cause, Outcome, Reason, Result, Verdict
from tokengap.model.units import duration, percent, span
from tokengap.tools.terminal.output import VERDICT_STYLES, safe

WIDE_COLUMNS = 108
_MARKS = {"bad": ("!!", "red"), "warning": ("!", "yellow"), "good": ("ok", "green"), "idle": ("-", "dim")}

Name = TypeVar("Name", bound=str)


def prose(sentence: str, style: str = "") -> Text:
    """Backticks stay, because nothing else marks code when the output is piped."""
    text = Text(safe(sentence), style)
    text.highlight_regex(r"`[^`]*`", "not dim cyan")
    return text


def cause(name: str, reason: str | None = None) -> Text:
    return Text(f"{name}: {reason}" if reason else name, VERDICT_STYLES.get(name, ""))


def _main_reason(record: Record, verdict: Verdict) -> Reason | None:
    if verdict is Verdict.UPSTREAM_BUFFER:
        return record.buffer_reason
    spent = record.stall_reason_ms or {}
    own = [reason for reason in spent if verdict is Verdict.MODEL and reason in REASONS[Cause.MODEL]]
    return max(own, key=spent.__getitem__, default=None)


def result_of(record: Record) -> Text:
    """Return the result alone, as `top --result` and `report --where result=` take it."""
    style = "dim" if not record.result else "green" if record.result is Result.GOOD else "red"
    return Text(record.result or "-", style)


def state(record: Record) -> Text:
    """Say in one text how a request went, or how it is going."""
    harmed = record.result not in (None, Result.GOOD) and not record.overdue
    return Text(", ").join(filter(None, [result_of(record) if harmed else None, details(record)]))


def details(record: Record) -> Text:
    """Say what the result does not: a timeout, the verdict, and an unusual outcome or status."""
    if record.overdue:
        what = "no first token" if record.waiting else "stalled"
        what = what if record.meant_as_stream else "no answer"
        return Text(f"{what} for {duration(record.silent_ms)}", "red")
    harmed = record.result not in (None, Result.GOOD)
    words = [Text(f"timeout of {duration(record.timeout_ms)}", "red")] if record.timeout_ms else []
    if record.verdict and not (
        (harmed or words) and (record.verdict is Verdict.SMOOTH or only_closed(record))
    ):
        words.append(cause(record.verdict, _main_reason(record, record.verdict)))
    if record.error_status:
        words.append(Text(f"{record.error_status} inside a 200", "dim"))
    elif record.outcome is not Outcome.OK:
        words.append(Text(record.outcome or "running", "dim"))
    elif (record.status or 0) >= 400:
        words.append(Text(f"HTTP {record.status}", "dim"))
    unjudged = "unmeasured" if record.unmeasured else "no output" if record.stream else "not a stream"
    return Text(", ").join(words) or Text("" if harmed else unjudged, "dim")


def served_well(goodput: Goodput) -> Text:
    if goodput.shut_out:  # the share would count only the requests from before the outage
        return Text("denied", "bold red")
    style = {True: "green", False: "bold red", None: ""}[goodput.met]
    return Text(percent(goodput.good, goodput.callers) if goodput.callers else "-", style)


def name(value: str, width: int, among: Iterable[str] = ()) -> Text:
    """Shorten a name by cutting a part out. The cut falls where it keeps the most of `among` different."""

    def cut(text: str, start: int) -> str:
        return text if len(text) <= width else f"{text[:start]}…{text[len(text) - (width - 1 - start) :]}"

    names = set(among)
    starts = sorted(range(width), key=lambda start: abs(start - width // 3))
    best = max(starts, key=lambda start: len({cut(each, start) for each in names})) if value[width:] else 0
    text = Text(safe(cut(value, best)))
    text.truncate(width, overflow="ellipsis")  # some characters take two columns
    return text


def shares(parts_ms: Mapping[Name, float], each: int = 1) -> str:
    """List the parts of a time, the largest first. Each time is divided by `each`."""
    whole, ranked = sum(parts_ms.values()), sorted(parts_ms.items(), key=lambda part: -part[1])
    return ", ".join(f"{part} {duration(ms / each)} ({percent(ms, whole)})" for part, ms in ranked if ms)


def axis(length_ms: float, columns: int) -> str:
    half = "0".ljust(columns // 2 - 3) + duration(length_ms / 2)
    return half + duration(length_ms).rjust(columns - len(half))


def table(*headings: str, right: Sequence[int] = ()) -> Table:
    made = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headings))
    for index, heading in enumerate(headings):
        made.add_column(heading, justify="right" if index in right else "left", no_wrap=True)
    return made


def hanging(*rows: tuple[Text, Text]) -> Table:
    """Return labels, each with text that wraps beside it."""
    made = table("", "")
    made.columns[1].no_wrap, made.columns[1].overflow = False, "fold"
    for row in rows:
        made.add_row(*row)
    return made


def findings(found: Iterable[Finding], *, with_advice: bool = True) -> Table:
    """The first finding always comes with its advice."""
    rows = []
    for position, finding in enumerate(found):
        text = prose(finding.text, "" if position else "bold")
        if finding.advice and (with_advice or not position):
            text = Text.assemble(text, " ", prose(finding.advice, "dim"))
        if finding.requests:
            text.append(safe(f" Caused by {', '.join(finding.requests)}."))
        rows.append((Text(*_MARKS[finding.level]), text))
    return hanging(*rows)


def advice(sentences: Iterable[str]) -> Table | None:
    rows = [(Text("Try", "bold"), prose(sentence)) for sentence in sentences]
    return hanging(*rows) if rows else None


def spaced(*blocks: RenderableType | None) -> Group:
    """Return the blocks that exist, with an empty line between them."""
    return Group(*[part for block in blocks if block is not None for part in ("", block)][1:])


def requests(title: str, records: Sequence[Record], unix_time: float, width: int) -> RenderableType:
    if not records:
        return Text(f"{title}: none", "dim")
    wide = width >= WIDE_COLUMNS
    figures = ["TTFT", "MAX GAP", *["CHUNKS", "TOTAL"] * wide]
    made = table(title, "AGO", "MODEL", "RESULT", "DETAILS", *figures, right=(1, 5, 6, 7, 8))
    told, models = [details(record) for record in records], {record.model for record in records}
    # The model's name is cut first and then the details. Ids, results and figures are never cut.
    room = width - 48 - 18 * wide - max(len("RESULT"), *(len(record.result or "") for record in records))
    for_model = min(max(map(len, [*models, "MODEL"])), max(8, room - max(map(len, told))))
    for record, words in zip(records, told, strict=True):
        words.truncate(max(len("DETAILS"), room - for_model), overflow="ellipsis")
        made.add_row(
            safe(record.id),
            Text(span(unix_time - record.ended), "dim"),
            name(record.model, for_model, models),
            result_of(record),
            words,
            duration(record.ttft_ms),
            Text(duration(record.max_gap_ms or None), "bold" if record.stall_count else ""),
            *[f"{record.chunks or 0:,}", duration(record.duration_ms)] * wide,
        )
    return made


def print_trimmed(out: Console, renderable: RenderableType) -> None:
    """Print without spaces at the ends of lines. Replace what the output's encoding cannot hold."""
    for segments in out.render_lines(renderable, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        line.plain = line.plain.encode(out.encoding, "replace").decode(out.encoding)
        out.print(line, soft_wrap=True)
