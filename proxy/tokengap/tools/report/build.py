"""Put a report together, as the data that `--json` prints and the text is drawn from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tokengap.tools.report import budgets
from tokengap.tools.report.estimate import estimate
from tokengap.tools.report.records import Record
from tokengap.tools.report.sources import LogError, Source
from tokengap.tools.report.summary import Summary

NAMED_MODELS = 10


@dataclass(frozen=True)
class Selection:
    models: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None

    def takes(self, record: Record) -> bool:
        return (
            (not self.models or record.get("model") in self.models)
            and (self.since is None or record["started"] >= self.since)
            and (self.until is None or record["started"] < self.until)
        )


def summarise(paths: Sequence[str], selection: Selection, on_bytes: Callable[[int], None]) -> dict[str, Any]:
    """Raises LogError if there is nothing to summarise."""
    sources = [Source(path) for path in dict.fromkeys(paths)]
    summary, left_out, models = Summary(), 0, set[str]()
    for source in sources:
        for record in source.read(on_bytes):
            if selection.takes(record):
                summary.add(record)
            else:
                left_out += 1
                if len(models) < NAMED_MODELS:
                    models.add(record.get("model", "unknown"))
    if not any(source.records for source in sources):
        raise LogError("; ".join(source.why_empty() for source in sources))
    if left_out and not summary.groups:
        raise LogError(
            f"no request in {', '.join(source.name for source in sources)} matches --model, --since and "
            f"--until (times are UTC); its models include {', '.join(sorted(models))}"
        )
    return {"logs": [source.fields() for source in sources], "left_out": left_out} | summary.fields()


def judged(summary: dict[str, Any], limits: Mapping[str, float], tokens: int | None) -> dict[str, Any]:
    for group in (summary["all"], *summary["models"].values()):
        group["budgets"] = budgets.judge(group, limits)
        if tokens:
            group["estimate"] = estimate(group, tokens)
    return {"result": budgets.overall(summary)} | summary
