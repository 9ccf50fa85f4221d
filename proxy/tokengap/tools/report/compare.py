"""Before and after: how each figure moved, and whether the two runs can fairly be compared."""

from msgspec.structs import asdict

from tokengap.engine.compare import difference
from tokengap.model.engine import Engine, ModelDifference
from tokengap.model.terms import Cause
from tokengap.tools.report.document import Change, Changes, Comparison, Document, Group, Medians
from tokengap.tools.report.measures import CONDITIONS
from tokengap.wording.engines import UNLIKE_RATIO


def _comparable(group: Group) -> dict[tuple[str, str, str], float]:
    """Return each value by its figure, statistic and unit."""
    values = {}
    if group.goodput.share is not None:
        values["goodput", "share", "ratio"] = group.goodput.share
    if group.requests:
        values["denied", "share", "ratio"] = round(group.goodput.denied / group.requests, 6)
    for name, figure in group.figures.items():
        for statistic in ("mean",) if figure.unit == "ratio" else ("p50", "p99"):
            values[name, statistic, figure.unit] = getattr(figure, statistic)
    if streams := group.streams:  # per stream, since the logs may differ in length
        values["stalled_streams", "share", "ratio"] = round(group.stalled_streams / streams, 4)
        for cause in Cause:
            total_ms = group.stalls[cause].total_ms if cause in group.stalls else 0
            values[f"{cause}_stall_time", "per stream", "ms"] = round(total_ms / streams, 3)
    return values


def _changes(before: Group, after: Group) -> Changes:
    old, new, changes = _comparable(before), _comparable(after), []
    for figure, statistic, unit in new | old:
        was, now = (side.get((figure, statistic, unit)) for side in (old, new))
        if was or now:
            change = round(now / was - 1, 4) if was and now is not None else None
            changes.append(
                Change(figure=figure, statistic=statistic, unit=unit, before=was, after=now, change=change)
            )
    conditions = {}
    for name in CONDITIONS:
        first, second = (getattr(side.figures.get("ttft"), name, None) for side in (before, after))
        if first and second:
            alike = max(first.p50 / second.p50, second.p50 / first.p50) <= UNLIKE_RATIO
            conditions[name] = Medians(before=first.p50, after=second.p50, alike=alike)
    streams = {"before": before.streams, "after": after.streams}
    return Changes(streams=streams, median_conditions=conditions, changes=changes)


def _difference(model: str, *sides: list[Engine]) -> ModelDifference:
    """A replica that has just started has no fit. Such replicas count only if no replica has a fit."""
    profiles = [[each.profile for each in side if each.profile and each.serves(model)] for side in sides]
    fitted = [[each for each in side if each.fits] for side in profiles]
    return ModelDifference(model=model, **asdict(difference(*(fitted if all(fitted) else profiles))))


def compare(before: Document, after: Document, *engines: list[Engine]) -> Comparison:
    """`engines` are those of each side, with their profiles."""
    old, new = before.models, after.models
    return Comparison(
        all=_changes(before.all, after.all),
        models={model: _changes(old[model], new[model]) for model in new if model in old},
        only_before=[model for model in old if model not in new],
        only_after=[model for model in new if model not in old],
        engines=[_difference(model, *engines) for model in new if model in old and new[model].streams],
    )
