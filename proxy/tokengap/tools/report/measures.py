"""Each figure of a report: what it means, and the samples and conditions that it rests on."""

from dataclasses import dataclass
from typing import Any

from tokengap.tools.report.distribution import Distribution
from tokengap.tools.report.records import Record


@dataclass(frozen=True)
class Meaning:
    title: str
    per: str
    weighted_by: str
    measured: str
    unit: str = "ms"


MEANINGS = {
    "ttft": Meaning("TTFT", "request", "request", "request head received to first chunk sent"),
    "tbt": Meaning("TBT", "chunk", "gap", "one chunk sent to the next, all streams' gaps pooled"),
    "mean_gap": Meaning("mean gap", "chunk", "request", "first chunk sent to last, over chunks - 1"),
    "max_gap": Meaning("max gap", "chunk", "request", "a stream's longest TBT, or the silence it was cut in"),
    "tpot": Meaning("TPOT", "token", "request", "first chunk sent to last, over reported tokens - 1"),
    "end_to_end": Meaning(
        "end to end", "request", "request", "request head received to last byte sent, of completed streams"
    ),
    "unstreamed": Meaning("unstreamed", "request", "request", "the same, of answers that came in one piece"),
    "fluidity": Meaning(
        "fluidity", "chunk", "request", "share of send deadlines met, with the proxy's p99 budgets", "ratio"
    ),
}
CONDITIONS = ("output_tokens", "chunks", "concurrency")


class Measure:
    """One figure's samples, with the output length and load of the requests that gave them."""

    __slots__ = ("_conditions", "requests", "values")

    def __init__(self) -> None:
        self.requests = 0
        self.values = Distribution()
        self._conditions = {name: Distribution() for name in CONDITIONS}

    def add(self, record: Record, samples: list[tuple[float, int]]) -> None:
        self.requests += 1
        self.values.add(samples)
        for name, seen in self._conditions.items():
            if number := record.get(name):
                seen.add([(number, 1)])

    def merge(self, other: "Measure") -> None:
        self.requests += other.requests
        self.values.merge(other.values)
        for name, seen in self._conditions.items():
            seen.merge(other._conditions[name])

    def fields(self, name: str) -> dict[str, Any]:
        meaning, values = MEANINGS[name], self.values
        fields: dict[str, Any] = {
            "unit": meaning.unit,
            "per": meaning.per,
            "weighted_by": meaning.weighted_by,
            "measured": f"at the proxy: {meaning.measured}",
            "samples": values.count,
            "requests": self.requests,
        }
        if name != "tbt":  # the mean of bucket edges would be too high
            fields["mean"] = round(values.mean, 4)
        if name == "fluidity":  # its bad tail is the low one
            fields |= values.percentiles(p50=50, p5=5, p1=1, min=0)
        else:
            fields |= values.percentiles(p50=50, p95=95, p99=99, max=100)
        for condition, seen in self._conditions.items():
            if seen.count:
                fields[condition] = {"requests": seen.count} | seen.percentiles(p50=50, max=100)
        return fields
