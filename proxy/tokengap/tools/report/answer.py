"""What a report says first: why requests were harmed, what to do, and how much room is left.

The text and the HTML page both show this.
"""

from collections.abc import Sequence

from msgspec import Struct

from tokengap.judge.load import NEARLY_FULL
from tokengap.model.engine import Engine
from tokengap.model.summary import Finding, Level, Period
from tokengap.model.units import count, rate
from tokengap.tools.report import changes
from tokengap.tools.report.document import Document, Remark
from tokengap.wording.engines import LIMITS, capacity_of, name_of

PERIODS = 10


class Answer(Struct, kw_only=True):
    headline: Finding
    room: Remark | None
    against_baseline: list[Remark]
    # These two do not repeat the headline.
    periods: list[Period]  # the worst first
    findings: list[Finding]
    periods_left_out: int


def answer(report: Document) -> Answer:
    """A month that meets its objective may contain an outage. Then the worst period is the headline."""
    findings = report.diagnosis.findings
    periods = sorted(report.periods, key=lambda each: -(each.callers or 0))[:PERIODS]
    headline = periods[0] if periods and findings[0].level != "bad" else findings[0]
    return Answer(
        headline=headline,
        room=_room(report.engines),
        against_baseline=changes.remarks(report),
        periods=[each for each in periods if each is not headline],
        findings=[each for each in findings if each is not headline],
        periods_left_out=len(report.periods) - len(periods),
    )


def _highest_rate(engine: Engine) -> float:
    return max([engine.requests_per_second or 0, *(peak.per_second for peak in engine.peaks)])


def _share_used(engine: Engine) -> float:
    return _highest_rate(engine) / engine.capacity_per_second if engine.capacity_per_second else float("inf")


def _room(engines: Sequence[Engine]) -> Remark | None:
    """Describe the engine that came nearest to its capacity. An average alone would hide an overload."""
    if not engines:
        return None
    known = [each for each in engines if not each.unknown]
    if not known:
        return Remark("idle", f"The capacity of {name_of(engines[0])} is unknown. {engines[0].unknown}")
    engine = max(known, key=_share_used)
    name, used, mean = name_of(engine), _share_used(engine), engine.requests_per_second or 0
    if capacity := engine.capacity_per_second:
        peak = f", and {used:.0%} at its peak" if _highest_rate(engine) > mean else ""
        text = (
            f"{name} used {mean / capacity:.0%} of its capacity on average{peak}. Its average load was"
            f" {rate(mean)} requests a second. By this log, it can take {capacity_of(engine)}."
        )
    else:
        text = f"{name} has no room within these budgets. At any load, {LIMITS[engine.limited_by or 'slow']}."
    if others := len(known) - 1:
        text += f" {count(others, 'other engine')} had more room."
    if unknown := len(engines) - len(known):
        text += f" The capacity of {count(unknown, 'other engine')} is unknown."
    level: Level = "bad" if used > 1 else "warning" if used >= NEARLY_FULL else "good"
    return Remark(level, text)
