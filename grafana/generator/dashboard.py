"""The dashboard: four questions, in the order that someone who was paged asks them."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

from grafana_foundation_sdk.builders.dashboard import Dashboard, DatasourceVariable, QueryVariable, Row
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from deploy.alerts.promql import Scope
from deploy.alerts.thresholds import Thresholds
from grafana.generator.panels import DATASOURCE, About, Line, buckets, figure, graph

PROXIES = Scope('instance=~"$instance"', "$__rate_interval")  # for metrics that have no model
STREAMS = Scope('instance=~"$instance", model=~"$model"', "$__rate_interval")
EACH_PROXY = PROXIES.by("instance")

BETWEEN_SENDS = "between one chunk and the next being handed to the kernel for the client"
TO_FIRST_SEND = "from the proxy receiving the request's head to its sending the first chunk"
AT_END = "at the proxy, when each stream ends"
FROM_USAGE = "from the usage that the server reports, when each request ends"
AT_SCRAPE = "in the proxy, at the last scrape"
FIGURES = {
    "ttft": ("TTFT", "Time to first token", "streams", TO_FIRST_SEND),
    "tbt": ("TBT", "Time between tokens", "gaps", BETWEEN_SENDS),
}


def dashboard(limits: Thresholds) -> dict[str, Any]:
    board = (
        Dashboard("tokengap")
        .uid("tokengap")
        .description("How long users wait for tokens, and who is to blame.")
        .tags(["tokengap", "llm"])
        .time("now-30m", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_variable("model", "tokengap_requests_total"))
        .with_variable(_variable("instance", "tokengap_build_info"))
    )
    ids = count(1)
    for question, panels in (
        ("Are users within budget?", _budget(limits)),
        ("Who is to blame?", _blame()),
        ("Under what load?", _load()),
        ("Is the proxy itself healthy?", _health()),
    ):
        board.with_row(Row(question).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)))
    document: dict[str, Any] = json.loads(JSONEncoder().encode(board.build()))
    return document


def _variable(label: str, metric: str) -> QueryVariable:
    return (
        QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({metric}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(VariableOption(text="All", value="$__all"))
    )


def _percentiles(histogram: str, *, exemplars: bool = False) -> list[Line]:
    return [
        Line("p50", STREAMS.quantile(0.5, histogram), "blue"),
        Line("p99", STREAMS.quantile(0.99, histogram), "orange", exemplars=exemplars),
    ]


def _budget(limits: Thresholds) -> Iterator[Any]:
    recent = STREAMS.over(limits.window)  # as the alerts see it
    for key, (short, name, samples, point) in FIGURES.items():
        for percentile in (50, 99):
            quantile = recent.quantile(percentile / 100, f"{key}_seconds")
            yield figure(
                f"{short} p{percentile} / budget",
                About(
                    "percent of the budget",
                    f"p{percentile} of all {samples} in the last {limits.window}",
                    point,
                    f"{name}. Over 100% is over budget.",
                ),
                "percentunit",
                f"({quantile} >= 0) / {PROXIES.budget(key, f'p{percentile}')}",  # >= 0 drops NaN
                red_from=1,
            )
    stalled = recent.share("streams_total", 'verdict!="smooth"')
    yield figure(
        "Streams that stalled",
        About(
            "percent of measured streams",
            f"share in the last {limits.window}",
            AT_END,
            "Streams with a gap over the stall threshold, or that came all at once from a buffer.",
        ),
        "percentunit",
        f"{stalled} >= 0",
        red_from=None,
    )
    yield figure(
        "Stalled now",
        About("streams", "sum over replicas", AT_SCRAPE, "Streams in a gap over the stall threshold."),
        "none",
        STREAMS.total("stalled_streams"),
        red_from=1,
    )
    yield figure(
        "Longest open stall",
        About("seconds", "maximum over replicas", AT_SCRAPE, "A hung stream shows here before it ends."),
        "s",
        STREAMS.highest("longest_stall_seconds"),
        red_from=limits.hung_seconds,
    )
    yield figure(
        "Waiting now",
        About(
            "requests",
            "sum over replicas, for all models",
            AT_SCRAPE,
            "Requests with no first chunk yet. One that is not streamed waits until its response's head.",
        ),
        "none",
        PROXIES.total("waiting_requests"),
        red_from=None,
    )
    for key, (short, name, samples, point) in FIGURES.items():
        yield graph(
            f"{name} ({short})",
            About(
                "seconds",
                f"p50 and p99 of all {samples}, from buckets summed over replicas",
                point,
                "Dashed lines are the budgets. A buffer that holds the whole response makes TBT look "
                "perfect, and moves the wait into TTFT.",
            ),
            "s",
            [
                *_percentiles(f"{key}_seconds", exemplars=key == "ttft"),
                Line("p50 budget", PROXIES.budget(key, "p50"), "blue", dashed=True),
                Line("p99 budget", PROXIES.budget(key, "p99"), "orange", dashed=True),
            ],
        )
    yield graph(
        "Share of streams that stalled",
        About(
            "percent of measured streams",
            "share of those that ended",
            AT_END,
            "One freeze in a thousand gaps does not move p99 TBT, yet its user saw it.",
        ),
        "percentunit",
        [
            Line("stalled or buffered", STREAMS.share("streams_total", 'verdict!="smooth"'), "orange"),
            Line(
                f"froze over {limits.freeze_seconds:g}s",
                STREAMS.share_beyond("max_gap_seconds", limits.not_frozen),
                "red",
            ),
            Line("objective for freezes", f"vector({limits.freeze_share})", "red", dashed=True),
        ],
    )


def _blame() -> Iterator[Any]:
    yield graph(
        "Model gap against buffering gap",
        About(
            "seconds",
            "p99 of each over all gaps; percentiles do not add up",
            "model gap by the server's clock, or inferred from arrivals; buffering gap is the rest of TBT",
            "Whichever follows TBT is the one to fix.",
        ),
        "s",
        [
            Line("model gap p99", STREAMS.quantile(0.99, "model_gap_seconds"), "orange"),
            Line("buffering gap p99", STREAMS.quantile(0.99, "buffering_gap_seconds"), "blue"),
            Line("TBT p99", STREAMS.quantile(0.99, "tbt_seconds"), "text", dashed=True),
        ],
    )
    yield graph(
        "Stall seconds by cause",
        About(
            "seconds of stall per second",
            "sum over streams; each stall goes whole to its main cause",
            BETWEEN_SENDS,
            "A value of 2 means that two streams were stalled, on average.",
        ),
        "short",
        [Line("{{cause}}", STREAMS.by("cause").rate("stall_seconds_sum"))],
        stacked=True,
    )
    yield graph(
        "Verdicts",
        About(
            "streams per second",
            "rate by verdict",
            AT_END,
            "The cause with the most stall time in each stream. A buffer that holds the whole response "
            "shows here, and not among the stalls.",
        ),
        "short",
        [Line("{{verdict}}", STREAMS.by("verdict").rate("streams_total"))],
        stacked=True,
    )
    yield graph(
        "Max gap per response",
        About(
            "seconds",
            "p50 and p99, over streams, of each one's longest gap",
            BETWEEN_SENDS,
            "Each dot is an exemplar. Follow its id to that stream on the admin page.",
        ),
        "s",
        _percentiles("max_gap_seconds", exemplars=True),
        width=12,
    )
    yield buckets(
        "TBT heatmap",
        About(
            "gaps per second, in buckets of seconds",
            "histogram summed over replicas",
            BETWEEN_SENDS,
            "One band is a steady model. A band near zero with another far above it is a buffer.",
        ),
        STREAMS.by("le").rate("tbt_seconds_bucket"),
        width=12,
    )


def _load() -> Iterator[Any]:
    yield graph(
        "Concurrency",
        About(
            "streams, or requests",
            "sum over replicas; requests are for all models",
            "in the proxy, at each scrape",
            "Read it with the panel beside it.",
        ),
        "short",
        [
            Line("streams running", STREAMS.total("active_streams"), "green"),
            Line("streams stalled", STREAMS.total("stalled_streams"), "red"),
            Line("requests waiting", PROXIES.total("waiting_requests"), "yellow"),
        ],
    )
    yield graph(
        "TBT at that concurrency",
        About(
            "seconds",
            "p50 and p99 of all gaps",
            BETWEEN_SENDS,
            "TBT that climbs with concurrency means that the server's batches are too full.",
        ),
        "s",
        _percentiles("tbt_seconds"),
    )
    yield graph(
        "Outcomes",
        About(
            "requests per second", "rate by outcome", "at the proxy, when each request ends", "A 4xx is ok."
        ),
        "reqps",
        [Line("{{outcome}}", f"{STREAMS.by('outcome').rate('requests_total')} > 0")],
        stacked=True,
    )
    yield graph(
        "Output length",
        About(
            "tokens",
            "mean, p50 and p99 over requests",
            FROM_USAGE,
            "OpenAI-style streams report usage only when the caller asks for it.",
        ),
        "short",
        [*_percentiles("request_output_tokens"), Line("mean", STREAMS.mean("request_output_tokens"), "text")],
    )
    yield graph(
        "Time per output token (TPOT)",
        About(
            "seconds",
            "p50 and p99, over streams, of (last chunk - first chunk) / (output tokens - 1)",
            f"{AT_END}, where the server reported tokens",
            "An average within each stream, so it hides stalls.",
        ),
        "s",
        _percentiles("tpot_seconds", exemplars=True),
    )
    yield graph(
        "Fluidity",
        About(
            "percent of a stream's deadlines met",
            "mean and p10 over streams",
            f"{AT_END}; the deadlines are the p99 budgets",
            "Higher is better. Early tokens earn slack for later ones.",
        ),
        "percentunit",
        [
            Line("mean", STREAMS.mean("fluidity_ratio"), "blue"),
            Line("p10", STREAMS.quantile(0.1, "fluidity_ratio"), "orange"),
        ],
    )
    yield graph(
        "Tokens per second: per user",
        About(
            "output tokens per second in one stream",
            "1 / TPOT, for the median stream and for the slowest 1%",
            f"{AT_END}, where the server reported tokens",
            "The speed that one reader sees after the first token. A whole-response buffer inflates it.",
        ),
        "short",
        [
            Line("median stream", f"1 / {STREAMS.quantile(0.5, 'tpot_seconds')}", "blue"),
            Line("slowest 1%", f"1 / {STREAMS.quantile(0.99, 'tpot_seconds')}", "orange"),
        ],
    )
    output = STREAMS.rate("request_output_tokens_sum")
    yield graph(
        "Tokens per second: total output",
        About("output tokens per second", "sum over all requests", FROM_USAGE, "What the servers generate."),
        "short",
        [Line("output", output, "blue")],
    )
    yield graph(
        "Tokens per second: input plus output",
        About(
            "input and output tokens per second",
            "sum over all requests",
            FROM_USAGE,
            "Long prompts raise it without any user seeing faster text.",
        ),
        "short",
        [Line("input + output", f"{STREAMS.rate('request_input_tokens_sum')} + {output}", "blue")],
    )


def _health() -> Iterator[Any]:
    yield graph(
        "Hold",
        About(
            "seconds",
            "p50 and p99 of chunks, for each replica",
            "from a chunk's last byte reaching this host to the kernel taking it for the client",
            "The delay that the proxy adds. A client that reads slowly raises it too.",
        ),
        "s",
        [
            Line("{{instance}} p50", STREAMS.by("instance").quantile(0.5, "hold_seconds")),
            Line("{{instance}} p99", STREAMS.by("instance").quantile(0.99, "hold_seconds")),
        ],
    )
    yield graph(
        "Loop lag",
        About(
            "seconds",
            "p99 of timer ticks, for each replica",
            "in each worker, from when a timer was due to when it ran",
            "It rises when a worker is short of CPU, or throttled.",
        ),
        "s",
        [Line("{{instance}}", EACH_PROXY.quantile(0.99, "loop_lag_seconds"))],
    )
    yield graph(
        "CPU",
        About(
            "cores",
            "mean, for each replica",
            "user and system time of the supervisor and all its workers",
            "A worker can fill one core. Add workers well before that.",
        ),
        "short",
        [Line("{{instance}}", EACH_PROXY.rate("process_cpu_seconds_total"))],
    )
    yield graph(
        "Memory",
        About(
            "bytes",
            "resident size, for each replica",
            "the supervisor and all its workers, at each scrape (Linux only)",
            "Pages that the processes share are counted once for each.",
        ),
        "bytes",
        [Line("{{instance}}", EACH_PROXY.total("process_resident_memory_bytes"))],
    )
    restarted = f"resets({PROXIES.series('loop_lag_seconds_count')}[{PROXIES.window}])"
    yield graph(
        "Restarts and lost records",
        About(
            "events",
            "count in the rate interval, summed over replicas",
            "in the supervisor; a proxy's own restart shows as its counters returning to zero",
            "A worker that dies cuts its streams. A lost record is a missing log line.",
        ),
        "short",
        [
            Line("worker restarts", PROXIES.increase("worker_restarts_total"), "red"),
            Line("proxy restarts", PROXIES.across("sum", restarted), "orange"),
            Line("lost records", PROXIES.increase("dropped_records_total"), "purple"),
        ],
    )
    yield graph(
        "Unmeasured streams",
        About(
            "streams per second",
            "rate by reason",
            AT_END,
            "These were relayed whole, but the latency panels above do not cover them.",
        ),
        "short",
        [Line("{{reason}}", STREAMS.by("reason").rate("unmeasured_streams_total"))],
        stacked=True,
    )
