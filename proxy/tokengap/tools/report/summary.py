"""Add records up by model. What is kept depends on the range of the values, never on how many there are."""

import heapq
from collections import Counter, defaultdict
from datetime import datetime
from typing import Any

from tokengap.model.terms import Outcome
from tokengap.timing.stalls import CAUSES, VERDICTS
from tokengap.tools.report.measures import MEANINGS, Measure
from tokengap.tools.report.records import Record

MAX_MODELS = 100
MAX_FAILED_MODELS = 20  # so that mistyped names cannot crowd out real ones
OTHER_MODELS = "(other models)"
WORST_STREAMS = 5
BREAKDOWNS = {"tbt_by_concurrency": "tbt", "tbt_by_output_length": "tbt", "ttft_by_input_length": "ttft"}

Band = tuple[str, int]  # what was counted, and its bit length: bands double


def _band(record: Record, *names: str) -> Band:
    """By the first of `names` that the record has."""
    return next(((n, int(record[n]).bit_length()) for n in names if record.get(n)), ("", 0))


def _show_time(at: datetime) -> str:
    return at.isoformat(timespec="seconds").replace("+00:00", "Z")


def _succeeded(record: Record) -> bool:
    return bool(record["outcome"] == "ok" and 200 <= record.get("status", 0) < 300)


def _gaps(record: Record) -> list[tuple[float, int]]:
    """Each bucket's upper edge, but nothing longer than the stream's longest gap."""
    longest = record.get("gap_ms", {}).get("max", float("inf"))
    return [(edge if edge < longest else longest, times) for edge, times in record.get("gap_buckets_ms", ())]


class Group:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._outcomes: Counter[str] = Counter()
        self._verdicts: Counter[str] = Counter()
        self._stall_ms: Counter[str] = Counter()
        self._stalled: Counter[str] = Counter()
        self._measures: dict[str, Measure] = defaultdict(Measure)
        self._bands: dict[tuple[str, Band], Measure] = defaultdict(Measure)

    def add(self, record: Record) -> None:
        counts, outcome, gap_ms = self.counts, record["outcome"], record.get("gap_ms", {})
        counts["requests"] += 1
        if outcome == "ok" and record.get("status", 0) >= 400:
            self._outcomes["http_4xx"] += 1
        else:
            self._outcomes[outcome if outcome in tuple(Outcome) else "other"] += 1
        if "unmeasured" in record:
            counts["unmeasured_streams"] += 1
        elif "ttft_ms" in record:
            self._add_stream(record)
        elif outcome in ("client_abort", "upstream_timeout") and not record.get("chunks"):
            counts["ended_waiting"] += 1
        values = {
            "ttft": record.get("ttft_ms"),
            "mean_gap": gap_ms.get("mean"),
            "max_gap": gap_ms.get("max"),
            "tpot": record.get("tpot_ms"),
            "fluidity": record.get("fluidity"),
        }
        if _succeeded(record):
            values["end_to_end" if record.get("stream") else "unstreamed"] = record.get("duration_ms")
        for name, value in values.items():
            if value is not None:
                self._measures[name].add(record, [(value, 1)])

    def _add_stream(self, record: Record) -> None:
        self.counts["streams"] += 1
        self.counts["stalled_streams"] += bool(record.get("stall_count"))
        if record.get("verdict") in VERDICTS:
            self._verdicts[record["verdict"]] += 1
        for cause, stall_ms in record.get("stall_ms", {}).items():
            if cause in CAUSES:
                self._stall_ms[cause] += stall_ms
                self._stalled[cause] += 1
        bands = self._bands
        bands["ttft_by_input_length", _band(record, "input_tokens")].add(record, [(record["ttft_ms"], 1)])
        if gaps := _gaps(record):
            self._measures["tbt"].add(record, gaps)
            bands["tbt_by_concurrency", _band(record, "concurrency")].add(record, gaps)
            bands["tbt_by_output_length", _band(record, "output_tokens", "chunks")].add(record, gaps)

    def merge(self, other: "Group") -> None:
        for name in ("counts", "_outcomes", "_verdicts", "_stall_ms", "_stalled"):
            getattr(self, name).update(getattr(other, name))
        for name, measure in other._measures.items():
            self._measures[name].merge(measure)
        for key, measure in other._bands.items():
            self._bands[key].merge(measure)

    def _breakdown(self, name: str) -> list[dict[str, Any]]:
        rows = []
        for counted, bits in sorted((b for n, b in self._bands if n == name), key=lambda b: (not b[0], b)):
            band = {"band": {"of": counted, "from": 1 << bits - 1, "to": (1 << bits) - 1}} if counted else {}
            rows.append(band | self._bands[name, (counted, bits)].fields(BREAKDOWNS[name]))
        return rows

    def fields(self) -> dict[str, Any]:
        counted = ("requests", "streams", "stalled_streams", "unmeasured_streams", "ended_waiting")
        total_ms = sum(self._stall_ms.values())
        return {
            **{name: self.counts[name] for name in counted},
            "outcomes": dict(self._outcomes.most_common()),
            "verdicts": {verdict: self._verdicts[verdict] for verdict in VERDICTS if self._verdicts[verdict]},
            "figures": {n: self._measures[n].fields(n) for n in MEANINGS if n in self._measures},
            "stalls": {
                cause: {
                    "total_ms": round(self._stall_ms[cause], 3),
                    "share": round(self._stall_ms[cause] / total_ms, 4),
                    "streams": self._stalled[cause],
                }
                for cause in CAUSES
                if self._stall_ms[cause]
            },
            **{name: self._breakdown(name) for name in BREAKDOWNS},
        }


class Summary:
    def __init__(self) -> None:
        self.groups: dict[str, Group] = {}
        self.other_requests = 0
        self._failed_models = 0
        self._period: tuple[datetime, datetime] | None = None
        self._worst: list[tuple[float, str, str, str, str]] = []

    def add(self, record: Record) -> None:
        if record.get("api") == "other" and not record.get("stream"):
            self.other_requests += 1  # health checks and model lists would flatter every figure
            return
        at = record["started"]
        self._period = (min(self._period[0], at), max(self._period[1], at)) if self._period else (at, at)
        model = record.get("model", "unknown")
        self._group(model, record).add(record)
        if record.get("stall_count") and "max" in record.get("gap_ms", {}):
            entry = (record["gap_ms"]["max"], record["id"], _show_time(at), model, record.get("verdict", ""))
            (heapq.heappush if len(self._worst) < WORST_STREAMS else heapq.heappushpop)(self._worst, entry)

    def _group(self, model: str, record: Record) -> Group:
        if model not in self.groups:
            failed = not 200 <= record.get("status", 0) < 300
            if len(self.groups) >= MAX_MODELS or (failed and self._failed_models >= MAX_FAILED_MODELS):
                model = OTHER_MODELS
            self._failed_models += failed
        return self.groups.get(model) or self.groups.setdefault(model, Group())

    def fields(self) -> dict[str, Any]:
        everything = Group()
        for group in self.groups.values():
            everything.merge(group)
        times = [_show_time(at) for at in self._period or ()]
        busiest = sorted(self.groups, key=lambda model: (-self.groups[model].counts["requests"], model))
        return {
            **dict(zip(("first_request", "last_request"), times, strict=False)),
            "other_requests": self.other_requests,
            "all": everything.fields(),
            "models": {model: self.groups[model].fields() for model in busiest},
            "worst_streams": [
                dict(zip(("max_gap_ms", "id", "time", "model", "verdict"), entry, strict=True))
                for entry in sorted(self._worst, reverse=True)
            ],
        }
