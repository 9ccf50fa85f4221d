"""The metrics that workers count: their names, label values and edges."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from tokengap.model.terms import Api, Cause, Outcome, Unmeasured, Verdict

FLUIDITY_EDGES = (0.1, 0.25, 0.5, 0.75, 0.8, 0.9, 0.95, 0.99, 0.999, 1.0)
BUFFERING_CAUSES = tuple(cause for cause in Cause if cause is not Cause.MODEL)
# In place of a label's value, this marks gaps between whole sentences, which no budget is meant for.
UNJUDGED = "unjudged"

Edges = dict[str, tuple[float, ...]]  # by a metric's name


class Target(Struct, frozen=True, array_like=True, gc=False):
    """This is what a request went to. It decides under which names the request is counted."""

    model: str
    api: Api
    succeeded: bool  # upstream answered with a 2xx, so the model's name is no typing error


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
    Metric("ttft_seconds", "Time from the request's headers to sending the first chunk.", "request"),
    Metric("upstream_ttft_seconds", "Time from asking upstream to the first chunk's arrival.", "request"),
    Metric("max_gap_seconds", "Longest gap of each stream, including a gap that ended in a cut.", "gap"),
    Metric("tpot_seconds", "Time per output token of each stream whose server reported tokens.", "gap"),
    Metric("fluidity_ratio", "Share of its deadlines that each stream met.", "fluidity"),
    Metric(
        "request_duration_seconds",
        "Time from the request's headers to its end.",
        "request",
        "stream",
        ("true", "false"),
    ),
    Metric("request_input_tokens", "Input tokens of each request, as the server reported.", "token"),
    Metric("request_output_tokens", "Output tokens of each request, as the server reported.", "token"),
    Metric("buffering_seconds_total", "Buffering time within stalls.", None, "cause", BUFFERING_CAUSES),
    Metric("requests_total", "Finished requests.", None, "outcome", tuple(Outcome)),
    Metric("responses_total", "Finished requests that were sent a status.", None, "code"),
    Metric("streams_total", "Finished, measured streams.", None, "verdict", tuple(Verdict)),
    Metric(
        "unmeasured_streams_total", "Streams forwarded but not measured.", None, "reason", tuple(Unmeasured)
    ),
)
