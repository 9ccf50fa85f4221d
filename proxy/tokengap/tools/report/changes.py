"""A comparison with a baseline, in words. The text and the HTML page both show this."""

from collections.abc import Iterator
from typing import get_args

from msgspec import Struct

from tokengap.model.summary import Level
from tokengap.model.units import duration, percent
from tokengap.tools.report.document import Change, Changes, Document, Group, Remark
from tokengap.tools.report.measures import MEANINGS
from tokengap.wording.advice import quoted
from tokengap.wording.engines import verdict

NOTABLE_CHANGE = 0.05
NOTABLE_POINTS = 0.01  # of a share, such as goodput
_HIGH_IS_GOOD = ("goodput", "fluidity")
_SPEED_LEVELS: dict[str, Level] = {"slower": "bad", "faster": "good", "same": "idle", "unknown": "warning"}


class Row(Struct, frozen=True):
    figure: str
    before: str
    after: str
    change: str  # with "better" or "worse"
    level: Level


class Table(Struct, frozen=True):
    model: str | None  # or all models together
    streams: dict[str, int]  # before and after
    rows: list[Row]
    notes: list[Remark]


def _value(change: Change, value: float | None) -> str:
    if value is None or change.unit == "ms":
        return duration(value)
    return percent(value) if change.statistic == "share" else f"{value:.3f}"


def _moved(change: Change) -> tuple[str, Level]:
    """A share moves by points, since "25% less of 80%" can be read in two ways."""
    before, after = change.before, change.after
    if before is None or after is None:
        return "-", "idle"
    if change.statistic == "share":
        by, notable = after - before, NOTABLE_POINTS
        amount = f"{100 * by:+.1f} points"
    else:
        by, notable = after / before - 1 if before else 1.0, NOTABLE_CHANGE
        amount = "new" if not before else f"{by:+.1%}" if by < 1 else f"{by:+,.0%}"
    if abs(by) < 0.0005:
        return "same", "idle"
    better = (by > 0) == (change.figure in _HIGH_IS_GOOD)
    level: Level = "idle" if round(abs(by), 6) < notable else "good" if better else "bad"
    return f"{amount}, {'better' if better else 'worse'}", level


def _row(change: Change) -> Row:
    title = MEANINGS[change.figure].title if change.figure in MEANINGS else change.figure.replace("_", " ")
    statistic = "" if change.statistic == "share" else f" {change.statistic}"
    return Row(
        title + statistic, _value(change, change.before), _value(change, change.after), *_moved(change)
    )


def _table(model: str | None, changes: Changes) -> Table:
    notes = [
        Remark(
            "idle" if seen.alike else "warning",
            f"Median {name.replace('_', ' ')}: {seen.before:.0f} before, {seen.after:.0f} after."
            + " This alone can move the figures." * (not seen.alike),
        )
        for name, seen in changes.median_conditions.items()
    ]
    return Table(model, changes.streams, list(map(_row, changes.changes)), notes)


def tables(report: Document) -> list[Table]:
    """Each model has its own table. In the pooled one, which comes last, changes can cancel out."""
    if not (comparison := report.comparison):
        return []
    made = [_table(model, changes) for model, changes in comparison.models.items()]
    if len(made) != 1 or comparison.only_before or comparison.only_after:
        made.append(_table(None, comparison.all))
    return [each for each in made if each.rows]


def _goodput_remarks(model: str, changes: Changes, before: Group, after: Group) -> Iterator[Remark]:
    """Goodput leaves denied requests out, so it can stay at 100% in an outage."""
    names = {"goodput": f"Goodput of {quoted(model)}", "denied": f"The denied share of {quoted(model)}"}
    missed = before.goodput.met and after.goodput.met is False
    for change in changes.changes:
        row = _row(change)
        if change.figure in names and (row.level != "idle" or (missed and row.change.endswith("worse"))):
            text = f"{names[change.figure]} went from {row.before} to {row.after} ({row.change})."
            yield Remark("good" if row.level == "good" else "bad", text)


def remarks(report: Document) -> list[Remark]:
    """Say for each model what changed since the baseline. What got worse comes first."""
    if not (report.comparison and report.baseline):
        return []
    comparison, found = report.comparison, list[Remark]()
    for model, changes in comparison.models.items():
        found += _goodput_remarks(model, changes, report.baseline.models[model], report.models[model])
    found += (Remark(_SPEED_LEVELS[each.verdict], f"Speed: {verdict(each)}") for each in comparison.engines)
    for side, models in (("the baseline", comparison.only_before), ("the new log", comparison.only_after)):
        if models:
            found.append(Remark("warning", f"Only in {side}: {', '.join(map(quoted, models))}."))
    return sorted(found, key=lambda each: get_args(Level).index(each.level))
