"""Before and after: how each figure moved, and whether the two runs can fairly be compared."""

from typing import Any

from tokengap.timing.stalls import CAUSES
from tokengap.tools.report.measures import CONDITIONS, MEANINGS

UNLIKE_RATIO = 1.25


def _comparable(group: dict[str, Any]) -> dict[tuple[str, str, str], float]:
    values = {}
    for name, figure in group["figures"].items():
        for statistic in ("mean",) if name == "fluidity" else ("p50", "p99"):
            values[name, statistic, MEANINGS[name].unit] = figure[statistic]
    if streams := group["streams"]:  # per stream, since the logs may differ in length
        values["stalled_streams", "share", "ratio"] = round(group["stalled_streams"] / streams, 4)
        for cause in CAUSES:
            total_ms = group["stalls"].get(cause, {}).get("total_ms", 0)
            values[f"{cause}_stall_time", "per stream", "ms"] = round(total_ms / streams, 3)
    return values


def _groups(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    old, new, changes = _comparable(before), _comparable(after), []
    for key in new | old:
        if not (old.get(key) or new.get(key)):
            continue
        row: dict[str, Any] = dict(zip(("figure", "statistic", "unit"), key, strict=True))
        row |= {side: values[key] for side, values in (("before", old), ("after", new)) if key in values}
        if old.get(key) and key in new:
            row["change"] = round(new[key] / old[key] - 1, 4)
        changes.append(row)
    conditions = {}
    for name in CONDITIONS:
        was, now = (side["figures"].get("ttft", {}).get(name, {}).get("p50") for side in (before, after))
        if was and now:
            conditions[name] = {
                "before": was,
                "after": now,
                "alike": max(was / now, now / was) <= UNLIKE_RATIO,
            }
    streams = {"before": before["streams"], "after": after["streams"]}
    return {"streams": streams, "median_conditions": conditions, "changes": changes}


def compare(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    old, new = before["models"], after["models"]
    return {
        "all": _groups(before["all"], after["all"]),
        "models": {model: _groups(old[model], new[model]) for model in new if model in old},
        "only_before": [model for model in old if model not in new],
        "only_after": [model for model in new if model not in old],
    }
