"""The metrics that workers count: their names, label values and edges, and the plain arrays that hold them.

Workers fill a `Tally` and hand it over whole; the supervisor adds it to its own. Nothing here takes a lock.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Literal

from tokengap.model.histogram import Histogram
from tokengap.model.terms import OTHER, Api, Cause, Outcome, Unmeasured, Verdict

MAX_PAIRS = 32
FLUIDITY_EDGES = (0.1, 0.25, 0.5, 0.75, 0.8, 0.9, 0.95, 0.99, 0.999, 1.0)
BUFFERING_CAUSES = tuple(cause for cause in Cause if cause is not Cause.MODEL)
UNJUDGED = (
    "unjudged"  # in place of a label's value: gaps between whole sentences, which no budget is meant for
)

Pair = tuple[str, str]  # model, api
Series = tuple[str, str]  # a metric's name, and the value of its own label ("" if it has none)
Edges = dict[str, tuple[float, ...]]  # by a metric's name


@dataclass(frozen=True)
class Metric:
    name: str
    help: str
    edges: Literal["gap", "hold", "request", "token", "fluidity"] | None = None  # None: a counter
    label: str | None = None
    values: tuple[str, ...] = ()  # the label values that start at zero


METRICS = (
    Metric("tbt_seconds", "Time between chunks as sent to the client.", "gap"),
    Metric("upstream_gap_seconds", "Time between chunks as they reached this host.", "gap"),
    Metric("model_gap_seconds", "Time between chunks as the model server produced them.", "gap"),
    Metric("buffering_gap_seconds", "The part of each time between chunks that is not the model's.", "gap"),
    Metric("hold_seconds", "Time from a chunk reaching this host to its being sent.", "hold"),
    Metric("stall_seconds", "Gaps over the stall threshold, by main cause.", "gap", "cause", tuple(Cause)),
    Metric("ttft_seconds", "Time from the request's head to the first chunk being sent.", "request"),
    Metric("upstream_ttft_seconds", "Time from asking upstream to the first chunk's arrival.", "request"),
    Metric("max_gap_seconds", "Longest gap of each stream, one that it was cut in included.", "gap"),
    Metric("tpot_seconds", "Time per output token of each stream whose server reported tokens.", "gap"),
    Metric("fluidity_ratio", "Share of its deadlines that each stream met.", "fluidity"),
    Metric("request_duration_seconds", "Time from head to end.", "request", "stream", ("true", "false")),
    Metric("request_input_tokens", "Input tokens of each request, as the server reported.", "token"),
    Metric("request_output_tokens", "Output tokens of each request, as the server reported.", "token"),
    Metric("buffering_seconds_total", "Buffering time within stalls.", None, "cause", BUFFERING_CAUSES),
    Metric("requests_total", "Finished requests.", None, "outcome", tuple(Outcome)),
    Metric("responses_total", "Finished requests that were sent a status.", None, "code"),
    Metric("streams_total", "Finished, measured streams.", None, "verdict", tuple(Verdict)),
    Metric(
        "unmeasured_streams_total", "Streams relayed but not understood.", None, "reason", tuple(Unmeasured)
    ),
)


class Tally:
    """The histograms and counters of one pair of labels. Series exist only once they are touched."""

    __slots__ = ("counters", "edges", "histograms")

    def __init__(self, edges: Edges) -> None:
        self.edges = edges
        self.histograms: dict[Series, Histogram] = {}
        self.counters: dict[Series, float] = {}

    def histogram(self, name: str, value: str = "") -> Histogram:
        found = self.histograms.get((name, value))
        if found is None:
            found = self.histograms[name, value] = Histogram(self.edges[name])
        return found

    def count(self, name: str, value: str, amount: float = 1) -> None:
        self.counters[name, value] = self.counters.get((name, value), 0) + amount

    def copy(self) -> "Tally":
        twin = Tally(self.edges)
        twin.histograms = {series: histogram.copy() for series, histogram in self.histograms.items()}
        twin.counters = self.counters.copy()
        return twin

    def merge(self, other: "Tally") -> None:
        for (name, value), histogram in other.histograms.items():
            self.histogram(name, "" if value == UNJUDGED else value).merge(histogram)
        for series, amount in other.counters.items():
            self.count(*series, amount)


class Labels:
    """Which pairs of labels have series. Callers choose model names, so their number needs a cap.

    The supervisor's copy is the authority. Each worker has one too, which bounds what it reports.
    """

    def __init__(self, allowed_models: Iterable[str], configured_models: Container[str] = ()) -> None:
        """Without `allowed_models`, a name gets series by succeeding once, or by having its own budgets."""
        self.pairs: set[Pair] = {(model, api) for model in allowed_models for api in Api}
        self._room = 0 if self.pairs else MAX_PAIRS
        self._configured = configured_models

    @property
    def full(self) -> bool:
        return len(self.pairs) >= self._room > 0

    def choose(self, pair: Pair, succeeded: bool) -> Pair:
        if pair in self.pairs:
            return pair
        model, api = pair
        if self._room and (model in self._configured or (succeeded and not self.full)) and model != OTHER:
            self.pairs.add(pair)
            return pair
        return (OTHER, api)
