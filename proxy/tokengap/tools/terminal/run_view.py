"""Draw an agent's calls on one time axis, for `show --trace`."""

from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from tokengap.model.terms import Cause
from tokengap.model.units import duration, percent
from tokengap.tools.terminal import parts
from tokengap.tools.terminal.output import VERDICT_STYLES, safe
from tokengap.tools.terminal.sentences import Sentences
from tokengap.wording.advice import CULPRITS
from tokengap.wording.agent_run import DOING, AgentRun, Part, Stretch

# Each is drawn over those before it, so that a short stall is not lost in its column.
_MARKS = {
    Part.OUTSIDE: ("_", "magenta"),
    Part.GENERATING: ("=", "green"),
    Part.WAITING: (".", "cyan"),
    Part.STALLED: ("#", "red"),
}
_SHORT_STALLS = "+"


def _stall_mark(cause: Cause) -> tuple[str, str]:
    return cause[0], VERDICT_STYLES[cause]


def _mark(stretch: Stretch) -> tuple[str, str]:
    if shares := stretch.stalled_shares:
        return _SHORT_STALLS, VERDICT_STYLES[max(shares, key=shares.__getitem__)]
    return _stall_mark(stretch.cause) if stretch.cause else _MARKS[stretch.part]


def _split(run: AgentRun) -> Table:
    """The table of where the time went is also the key to the marks."""
    made, length = parts.table("", "", "", "", right=(2, 3)), run.duration_ms or 1
    for part, ms in run.parts_ms.items():
        made.add_row(Text(*_MARKS[part]), DOING[part], duration(ms), percent(ms, length))
        for cause, own in run.stall_ms.items() if part is Part.STALLED else ():
            label = f"  caused by {CULPRITS[cause]}"
            made.add_row(Text(*_stall_mark(cause)), label, duration(own), percent(own, length))
    if any(each.stalled_shares for call in run.calls for each in call.stretches):
        made.add_row(_SHORT_STALLS, "generating, with shorter stalls in between")
    return made


def _bar(stretches: list[Stretch], length_ms: float, columns: int) -> Text:
    cells = [(" ", "")] * columns
    for each in sorted(stretches, key=lambda each: list(_MARKS).index(each.part)):
        first, end = (round(at_ms / length_ms * columns) for at_ms in (each.at_ms, each.end_ms))
        first = min(first, columns - 1)
        for column in range(first, min(columns, max(first + 1, end))):
            cells[column] = _mark(each)
    return Text.assemble(*cells)


def run_view(out: Console, run: AgentRun) -> Group:
    length = run.duration_ms or 1
    wide, several = out.width >= parts.WIDE_COLUMNS, len({call.source for call in run.calls}) > 1
    columns = max(20, min(out.width, 160) - 42 - wide * (15 + 16 * several))
    extra = ["RESULT", "FROM"][: wide * (1 + several)]
    calls = parts.table("CALLS", "MODEL", parts.axis(length, columns), "TOTAL", *extra, right=(3,))
    for call in run.calls:
        record = call.record
        about = (
            parts.result_of(record),
            Text(safe(call.source[-14:]), "dim"),
        )
        bar = _bar(call.stretches, length, columns)
        calls.add_row(
            safe(record.id),
            parts.name(record.model, 12),
            bar,
            duration(record.duration_ms),
            *about[: len(extra)],
        )
    calls.add_row(
        "the run", "", _bar(run.stretches, length, columns), duration(run.duration_ms), style="bold"
    )

    title = Text.assemble((run.headline, "bold"), "  ", (safe(f"{run.trace_id}  {run.time}"), "dim"))
    notes = Sentences(safe(" ".join(run.notes)), "dim") if run.notes else None
    return parts.spaced(title, _split(run), parts.advice(run.advice), calls, notes)
