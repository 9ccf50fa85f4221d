"""The proxy's own budgets, and whether a summary meets them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from tokengap.config.load import load
from tokengap.config.settings import SETTINGS
from tokengap.model.units import ms

NAMES = tuple(name for name in SETTINGS if re.fullmatch(r"(ttft|tbt)_p\d+_budget", name))


def resolve(flags: Mapping[str, object], environ: Mapping[str, str], file: str | None) -> dict[str, float]:
    """In seconds, found as `serve` finds them. Raises SettingsError."""
    # The file may come from another machine, so the proxy's other settings need not hold here.
    settings = load(flags, environ, file, only=NAMES)
    return {name: getattr(settings, name) for name in NAMES}


def _bucket_floor(value_ms: float) -> float:
    """The number of two significant digits below this one: where the log's bucket begins."""
    step: float = 10.0 ** (math.ceil(math.log10(value_ms)) - 2)
    return round((math.ceil(round(value_ms / step, 6)) - 1) * step, 6)


def judge(group: dict[str, Any], budgets: Mapping[str, float]) -> list[dict[str, Any]]:
    """`result` is pass, fail, or unknown: there are no samples, or the log's rounding hides the answer."""
    rows = []
    for name, seconds in budgets.items():
        figure, statistic, _ = name.split("_")
        row: dict[str, Any] = {"figure": figure, "statistic": statistic, "budget_ms": ms(seconds)}
        value = group["figures"].get(figure, {}).get(statistic)
        if value is None:
            row |= {"result": "unknown", "reason": "no samples"}
        elif value <= row["budget_ms"]:
            row |= {"value_ms": value, "result": "pass"}
        elif figure == "tbt" and _bucket_floor(value) < row["budget_ms"]:
            row |= {"value_ms": value, "result": "unknown", "reason": "the log rounds gaps up to two digits"}
        else:
            row |= {"value_ms": value, "result": "fail"}
        rows.append(row)
    return rows


def overall(summary: dict[str, Any]) -> str:
    """A busy model must not hide a slow one, so each is judged. One without samples is not held against."""
    rows = summary["all"]["budgets"] + [
        row for group in summary["models"].values() for row in group["budgets"] if "value_ms" in row
    ]
    results = {row["result"] for row in rows}
    return next(result for result in ("fail", "unknown", "pass") if result in results)
