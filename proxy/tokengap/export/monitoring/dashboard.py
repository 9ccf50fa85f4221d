"""The dashboard's rows are questions, in the order that someone who was paged asks them."""

import json
from collections.abc import Iterator

from tokengap.export.monitoring.panels import Graph, Heatmap, Panel, Row, Stat, Table, laid_out, variable
from tokengap.export.monitoring.promql import Scope, nested
from tokengap.export.monitoring.thresholds import AlertThresholds
from tokengap.model.budgets import DENIED_IN_A_ROW, DENIED_SHARE, FEW_CALLERS, PERCENTILE_LIMITS
from tokengap.model.terms import OTHER
from tokengap.wording.buffers import usual_fixes
from tokengap.wording.engines import UNSEEN_LIMIT

PROXIES = Scope('job=~"$job", instance=~"$instance"', "$__rate_interval")  # for metrics that have no model
STREAMS = PROXIES.where('model=~"$model"')
TAGS = PROXIES.where('tag=~"$tag"').by("tag", "value")
VLLM = Scope('job=~"$vllm_job", model_name=~"$model"', "$__rate_interval", prefix="vllm:")
EACH_PROXY, EACH_MODEL = PROXIES.by("instance"), STREAMS.by("model")

BETWEEN_SENDS = "at the proxy, from sending one chunk to the client until sending the next"
TO_FIRST_SEND = "at the proxy, from receiving the request's headers until sending the first chunk"
AT_END = "at the proxy, when each stream ends"
AT_REQUEST_END = "at the proxy, when each request ends"
FROM_USAGE = "from the usage that the server reports, when each request ends"
AT_SCRAPE = "in the proxy, at the last scrape"
AT_RESULT = f"{AT_REQUEST_END}; a request that is hanging counts at once"
FIGURES = {
    "ttft": ("TTFT", "Time to first token", "streams", TO_FIRST_SEND),
    "tbt": ("TBT", "Time between tokens", "gaps", BETWEEN_SENDS),
}


def dashboard(limits: AlertThresholds) -> str:
    rows = (
        Row("Are requests served well?", _goodput(limits)),
        Row("Are tokens within budget?", _budgets(limits)),
        Row("Who is to blame, and why?", _blame()),
        Row("Which model, replica or team?", _comparison(limits)),
        Row("Does a hop between the proxy and the clients buffer? (needs --canary-url)", _canary()),
        Row("How much room is left?", _room()),
        Row("Under what load?", _load()),
        Row("Is the proxy itself healthy?", _health()),
        Row("What does vLLM itself say? (needs its metrics)", _vllm(), collapsed=True),
    )
    variables = [
        {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
        variable("job", "Job", "label_values(tokengap_build_info, job)"),
        variable("instance", "Instance", 'label_values(tokengap_build_info{job=~"$job"}, instance)'),
        variable("model", "Model", f"label_values({PROXIES.series('requests_total')}, model)"),
        variable("tag", "Tag", f"label_values({PROXIES.series('tag_answers_total')}, tag)"),
        variable("vllm_job", "vLLM's job", "label_values(vllm:num_requests_running, job)"),
    ]
    board = {
        "uid": "tokengap",
        "title": "tokengap",
        "description": "Whether requests are served well and, if not, who is to blame.",
        "tags": ["tokengap", "llm"],
        "schemaVersion": 42,
        "time": {"from": "now-30m", "to": "now"},
        "timezone": "browser",
        "refresh": "30s",
        "graphTooltip": 1,  # one crosshair for all panels
        "annotations": {},
        "templating": {"list": variables},
        "panels": laid_out(rows),
    }
    return json.dumps(board, indent=2) + "\n"


def _add_percentiles(graph: Graph, histogram: str, *, exemplars: bool = False) -> None:
    """Grafana asks for a histogram's exemplars only on the first query that uses it."""
    graph.line("p50", STREAMS.quantile(0.5, histogram), "blue", exemplars=exemplars)
    graph.line("p99", STREAMS.quantile(0.99, histogram), "orange")


def _goodput(limits: AlertThresholds) -> Iterator[Panel]:
    recent = STREAMS.over(limits.window)
    each = recent.by("job", "model")  # as the alerts see it
    lately = f"in the last {limits.window}"
    outage = each.over(limits.recent).shut_out(DENIED_IN_A_ROW, f'model!="{OTHER}"')
    outage = f"{nested(outage)}\nor {nested(recent.shut_out(FEW_CALLERS))}"

    stat = Stat("Goodput", "percent of requests", width=5)
    stat.note = (
        "The share of requests that were served well: the result was good, and no timeout cut them off. "
        "It is 0 while nearly all requests are denied."
    )
    stat.measures(f"share {lately}", AT_RESULT)
    stat.value(f"0 * sum({outage}) or {recent.goodput()} >= 0")  # which drops NaN
    yield stat

    stat = Stat("Models below objective", "models", red_from=1, width=5)
    stat.note = "Each model is checked alone, so a busy healthy model cannot hide a small failing one."
    stat.measures(f"count {lately}", AT_RESULT)
    below = f"({each.goodput()} >= 0) < bool {each.highest('good_objective_ratio')}"
    stat.value(f"sum(sgn({outage}) or {below})")
    yield stat

    stat = Stat("Hanging now", "requests", red_from=1, width=5)
    stat.note = "Running streams that have been silent for longer than the budget for the first token or for "
    stat.note += "the longest gap, and unstreamed requests that have waited far longer than usual."
    stat.measures("sum over replicas", AT_SCRAPE)
    stat.value(STREAMS.total("hanging_requests"))
    yield stat

    stat = Stat("Denied", "percent of requests for output", red_from=DENIED_SHARE, width=5)
    stat.note = "Requests that got a 4xx other than 429. If nearly all requests do, look for an expired API "
    stat.note += "key or a model that was removed."
    stat.measures(f"share in the last {limits.recent}", AT_REQUEST_END)
    latest = STREAMS.over(limits.recent)
    stat.value(f"{latest.denied()} / {latest.count('asked_total')} >= 0")
    yield stat

    stat = Stat("Refused protocols", "connections", red_from=FEW_CALLERS, width=4)
    stat.note = "Connections that used a protocol that the proxy's port does not accept, such as HTTP/2. "
    stat.note += "They do not count in goodput."
    stat.measures(f"count {lately}", "at the proxy, when each connection is refused")
    stat.value(PROXIES.over(limits.window).count("refused_protocols_total"))
    yield stat

    graph = Graph("Goodput by model", "percent of requests", width=12)
    graph.note = "The dashed line is the highest objective of these models."
    graph.measures("share", AT_RESULT)
    graph.line("{{model}}", f"{EACH_MODEL.goodput()} >= 0")
    graph.line("objective", STREAMS.highest("good_objective_ratio"), "text", dashed=True)
    yield graph

    graph = Graph("Results", "requests per second", width=12, stacked=True)
    graph.note = (
        "How each request was served. failed: no complete answer. refused: 429. abandoned: the client "
    )
    graph.note += "left after a long wait. buffered: held by a buffer upstream. stalled: a gap over the "
    graph.note += "budget. slow_start: a late first token. empty: no output. slow: too much time per token."
    graph.measures("rate by result", AT_REQUEST_END)
    graph.line("{{result}}", STREAMS.by("result").rate("answers_total"))
    yield graph

    graph = Graph("Timeouts", "requests per second", stacked=True)
    graph.note = "Requests that a timeout ended, on the client's side of the proxy or upstream. "
    graph.note += "The admin page shows how long each timeout is."
    graph.measures("rate by side", "at the proxy, once several requests were cut after the same time")
    graph.line("{{side}}", STREAMS.by("side").rate("timeouts_total"))
    yield graph

    graph = Graph("Statuses", "requests per second", stacked=True)
    graph.note = "HTTP statuses. A request with a 4xx other than 429 is not in the panel Results."
    graph.measures("rate by status", AT_REQUEST_END)
    graph.line("{{code}}", f"{STREAMS.by('code').rate('responses_total')} > 0")
    yield graph

    graph = Graph("Finish reasons", "requests per second", stacked=True)
    graph.note = "If `length` rises, more answers are cut off at their token limit."
    graph.measures("rate by reason", f"{AT_REQUEST_END}, as the server reports it")
    graph.line("{{reason}}", STREAMS.by("reason").rate("finish_reasons_total"))
    yield graph


def _budgets(limits: AlertThresholds) -> Iterator[Panel]:
    each = EACH_MODEL.over(limits.window).by("job")
    for limit in PERCENTILE_LIMITS:
        short, name, samples, point = FIGURES[limit.figure]
        quantile = each.quantile((limit.percent or 0) / 100, f"{limit.figure}_seconds")
        stat = Stat(f"{short} p{limit.percent} / budget", "percent of the budget", red_from=1)
        stat.note = f"{name}, as a share of its budget, for the worst model. Over 100% misses the budget."
        stat.measures(f"p{limit.percent} of a model's {samples} in the last {limits.window}", point)
        stat.value(f"max(({quantile} >= 0) / {each.budget(limit.name)})")
        yield stat

    stat = Stat("Streams that stalled", "percent of measured streams")
    stat.note = "Streams with a gap over the stall threshold, or that came all at once from a buffer."
    stat.measures(f"share in the last {limits.window}", AT_END)
    stat.value(STREAMS.over(limits.window).share("streams_total", 'verdict!="smooth"') + " >= 0")
    yield stat

    stat = Stat("Stalled now", "streams", red_from=1)
    stat.note = "Streams that have now been silent for longer than the stall threshold."
    stat.measures("sum over replicas", AT_SCRAPE)
    stat.value(STREAMS.total("stalled_streams"))
    yield stat

    stat = Stat("Longest open stall", "seconds", red_from=limits.hung_seconds)
    stat.note = "The longest stall that has not ended yet. A hanging stream shows here at once."
    stat.measures("maximum over replicas", AT_SCRAPE)
    stat.value(STREAMS.highest("longest_stall_seconds"))
    yield stat

    stat = Stat("Waiting now", "requests")
    stat.note = "Requests with no first chunk yet. An unstreamed one waits until its response's headers."
    stat.measures("sum over replicas, for all models", AT_SCRAPE)
    stat.value(PROXIES.total("waiting_requests"))
    yield stat

    for key, (short, name, samples, point) in FIGURES.items():
        graph = Graph(f"{name} ({short})", "seconds")
        graph.note = "Dashed lines are the highest budgets of the chosen models. A buffer that holds "
        graph.note += "the whole response makes TBT look perfect, and moves the wait into TTFT."
        graph.measures(f"p50 and p99 of all {samples}, from buckets summed over replicas", point)
        _add_percentiles(graph, f"{key}_seconds", exemplars=key == "ttft")
        graph.line("p50 budget", STREAMS.budget(f"{key}_p50"), "blue", dashed=True)
        graph.line("p99 budget", STREAMS.budget(f"{key}_p99"), "orange", dashed=True)
        yield graph

    graph = Graph("Share of streams that stalled", "percent of measured streams")
    graph.note = "One long stall in a thousand gaps does not change p99 TBT, but the user sees it."
    graph.measures("share of those that ended", AT_END)
    graph.line("stalled or buffered", STREAMS.share("streams_total", 'verdict!="smooth"'), "orange")
    frozen = STREAMS.share_beyond("max_gap_seconds", limits.not_frozen)
    graph.line(f"stalled over {limits.freeze_seconds:g}s", frozen, "red")
    graph.line("objective for long stalls", f"vector({limits.freeze_share})", "red", dashed=True)
    yield graph


def _blame() -> Iterator[Panel]:
    graph = Graph("Stall seconds by cause", "seconds of stall per second", stacked=True)
    graph.note = "A value of 2 means that two streams were stalled, on average."
    graph.measures("sum over streams; all of a stall counts for its main cause", BETWEEN_SENDS)
    graph.line("{{cause}}", STREAMS.by("cause").rate("stall_seconds_sum"))
    yield graph

    graph = Graph("Stall seconds by reason", "seconds of stall per second", stacked=True)
    graph.note = (
        "Why the model stalled. prefill: it read another request's prompt. setup: it prepared for a small "
        "request. engine: all streams paused. alone: the other streams kept flowing. tool: in a tool call. "
        "reasoning: it reasoned without streaming. first_gap: right after the first token.\n\n"
        "How a buffer held tokens. merged: many in one event. size: in bursts of a fixed size. "
        "timer: in bursts at a fixed interval. whole: until the answer was complete."
    )
    graph.measures("sum over streams, of the stalls whose reason is known", AT_END)
    by_reason = STREAMS.by("cause", "reason").rate("stall_reason_seconds_total")
    graph.line("{{cause}}: {{reason}}", f"{by_reason} > 0")
    yield graph

    graph = Graph("Parts of TTFT", "seconds", stacked=True)
    graph.note = "Where the time to first token went. `server` is time that upstream did not explain. "
    graph.note += "`hold` is time in the proxy."
    point = f"{AT_END}; queue and prefill as the server reports them"
    graph.measures("mean over streams; the parts add up to the mean TTFT", point)
    parts = STREAMS.by("part").rate("ttft_part_seconds_total")
    graph.line("{{part}}", f"{parts} / on () group_left () ({STREAMS.rate('streams_total')} > 0)")
    yield graph

    graph = Graph("Model gap against buffering gap", "seconds", width=12)
    graph.note = (
        "The model gap is the time that the model took for a chunk. The buffering gap is the time that "
    )
    graph.note += "was added on the way. Fix the one that rises with TBT."
    point = "model gap by the server's clock, or inferred from arrivals; buffering gap is the rest of TBT"
    graph.measures("p99 of each over all gaps; percentiles do not add up", point)
    graph.line("model gap p99", STREAMS.quantile(0.99, "model_gap_seconds"), "orange")
    graph.line("buffering gap p99", STREAMS.quantile(0.99, "buffering_gap_seconds"), "blue")
    graph.line("TBT p99", STREAMS.quantile(0.99, "tbt_seconds"), "text", dashed=True)
    yield graph

    graph = Graph("Verdicts", "streams per second", width=12, stacked=True)
    graph.note = "The cause with the most stall time in each stream. "
    graph.note += "A buffer that holds the whole response shows here, and not among the stalls."
    graph.measures("rate by verdict", AT_END)
    graph.line("{{verdict}}", STREAMS.by("verdict").rate("streams_total"))
    yield graph

    graph = Graph("Max gap per response", "seconds", width=12)
    graph.note = "Each dot is one stream (an exemplar). Click its id to open it on the admin page."
    graph.measures("p50 and p99, over streams, of each one's longest gap", BETWEEN_SENDS)
    _add_percentiles(graph, "max_gap_seconds", exemplars=True)
    graph.line("budget", STREAMS.budget("max_gap"), "red", dashed=True)
    yield graph

    heatmap = Heatmap("TBT heatmap", "gaps per second, in buckets of seconds", width=12)
    heatmap.note = "One band means a steady model. A band near zero and another far above mean a buffer."
    heatmap.measures("histogram summed over replicas", BETWEEN_SENDS)
    heatmap.query("{{le}}", STREAMS.by("le").rate("tbt_seconds_bucket"), format="heatmap")
    yield heatmap


def _comparison(limits: AlertThresholds) -> Iterator[Panel]:
    each = EACH_MODEL.by("instance").over(limits.window)
    columns = {
        "Goodput, %": f"100 * {each.goodput()}",
        "Objective, %": f"100 * {each.highest('good_objective_ratio')}",
        "Judged requests": each.callers(),
        "Harmed": each.harmed(),
        "TTFT p99, ms": f"1000 * {each.quantile(0.99, 'ttft_seconds')}",
        "TBT p99, ms": f"1000 * {each.quantile(0.99, 'tbt_seconds')}",
        "Stall time, s": each.increase("stall_seconds_sum"),
        "Streams now": each.total("active_streams"),
    }
    busy = f"{each.increase('asked_total')} + {each.total('hanging_requests')} > 0"
    rounded = {title: f"round({value}, 0.1) >= 0\nand {busy}" for title, value in columns.items()}
    table = Table("Models and replicas", rounded)
    table.note = "Each model that is in use, on each replica of the proxy. The lowest goodput is first."
    table.measures(f"over the last {limits.window}", AT_RESULT)
    yield table

    for title, unit, expression in (
        ("Goodput", "percent of requests", TAGS.share("tag_answers_total", 'result="good"')),
        (
            "Denied",
            "percent of requests",
            f"{TAGS.rate('tag_client_errors_total')} / {TAGS.rate('tag_asked_total')}",
        ),
        ("Stall seconds", "seconds of stall per second", TAGS.rate("tag_stall_seconds_total")),
        ("TTFT p99", "seconds", TAGS.quantile(0.99, "tag_ttft_seconds")),
    ):
        graph = Graph(f"{title} by tag", unit, width=6)
        graph.note = "This needs --tag. Goodput by tag uses only results, and does not count timeouts."
        graph.measures("for each value of the chosen tags, over all models", AT_END)
        graph.line("{{tag}}={{value}}", f"{expression} >= 0")
        yield graph


def _canary() -> Iterator[Panel]:
    url = PROXIES.by("url")
    for title, unit, gauge, note in (
        (
            "Canary gets through",
            "percent of replicas",
            "path_up",
            "A canary is the proxy's test request to itself, through a public URL. "
            "If it fails, the admin page says why.",
        ),
        ("Canary is buffered", "percent of replicas", "path_buffered", usual_fixes()),
        ("Canary's longest hold", "seconds", "path_hold_seconds", "The longest that a hop held a chunk."),
    ):
        graph = Graph(title, unit)
        graph.note = note
        graph.measures("mean over replicas", "by the latest canaries through each public URL")
        graph.line("{{url}}", url.across("avg", url.series(gauge)))
        yield graph


def _vllm() -> Iterator[Panel]:
    point = "by vLLM in its engine's output, and by the proxy at the client's socket"
    for title, ours, theirs, note in (
        (
            "TBT",
            "tbt_seconds",
            "inter_token_latency_seconds",
            "If only the proxy's figure rises, check the hops between vLLM and the proxy.",
        ),
        (
            "TTFT",
            "ttft_seconds",
            "time_to_first_token_seconds",
            "vLLM's figure includes unstreamed requests.",
        ),
    ):
        graph = Graph(f"{title}: vLLM's and the proxy's", "seconds", width=12)
        graph.note = note
        graph.measures("p50 and p99", point)
        _add_percentiles(graph, ours)
        graph.line("vLLM p50", VLLM.quantile(0.5, theirs), "blue", dashed=True)
        graph.line("vLLM p99", VLLM.quantile(0.99, theirs), "orange", dashed=True)
        yield graph

    graph = Graph("vLLM's queue", "requests")
    graph.note = "If requests hang while this queue is long, vLLM needs more capacity."
    graph.measures("sum over replicas", "at each scrape")
    graph.line("waiting in vLLM", VLLM.total("num_requests_waiting"), "yellow")
    graph.line("running in vLLM", VLLM.total("num_requests_running"), "green")
    graph.line("hanging at the proxy", STREAMS.total("hanging_requests"), "red")
    yield graph

    graph = Graph("vLLM's preemptions", "preemptions, or seconds of stall, per second")
    graph.note = "A preempted stream stalls while the others keep flowing, so these lines rise together."
    graph.measures("rate", point)
    graph.line("preemptions", VLLM.rate("num_preemptions_total"), "red")
    graph.line("stalled alone", STREAMS.rate("stall_reason_seconds_total", 'reason="alone"'), "orange")
    yield graph

    graph = Graph("vLLM's KV cache", "percent in use")
    graph.note = "When the KV cache is full, vLLM preempts running requests, and they stall."
    graph.measures("for each server", "by vLLM, at each scrape")
    graph.line("{{instance}}", VLLM.by("instance").highest("kv_cache_usage_perc"))
    yield graph


def _room() -> Iterator[Panel]:
    each, legend = EACH_MODEL.by("instance", "replica"), "{{model}} {{replica}} at {{instance}}"
    point = "estimated by the proxy from each engine's recent streams; absent while there is no estimate"
    load, capacity = map(each.highest, ("engine_requests_per_second", "engine_capacity_requests_per_second"))

    graph = Graph("Load against capacity", "percent of the capacity", width=6)
    graph.note = "Over 100%, goodput is predicted to miss its objective. " + UNSEEN_LIMIT
    graph.measures("requests a second, divided by the capacity", point)
    graph.line(legend, f"{load} / ({capacity} > 0)")
    graph.line("capacity", "vector(1)", "red", dashed=True)
    yield graph

    graph = Graph("Capacity", "requests per second", width=6)
    graph.note = "Capacity depends on the requests: longer prompts lower it."
    graph.measures("the highest rate of requests that meets the objective, for each engine", point)
    graph.line(legend, capacity)
    yield graph

    graph = Graph("Utilization", "percent of the engine's time", width=6)
    graph.note = "At 50%, tokens come at half the speed of a stream that runs alone."
    graph.measures("the share of time that the requests take, for each engine", point)
    graph.line(legend, each.highest("engine_utilization_ratio"))
    yield graph

    graph = Graph("Step without load", "seconds", width=6)
    graph.note = "The time of one decoding step with no load. If it rises, the engine itself is slower."
    graph.measures("for each engine", point)
    graph.line(legend, each.highest("engine_step_seconds"))
    yield graph


def _load() -> Iterator[Panel]:
    graph = Graph("Concurrency", "streams, or requests")
    graph.note = "Compare this with the panel TBT at that concurrency."
    graph.measures("sum over replicas; requests are for all models", "in the proxy, at each scrape")
    graph.line("streams running", STREAMS.total("active_streams"), "green")
    graph.line("streams stalled", STREAMS.total("stalled_streams"), "red")
    graph.line("requests waiting", PROXIES.total("waiting_requests"), "yellow")
    yield graph

    graph = Graph("TBT at that concurrency", "seconds")
    graph.note = "TBT that climbs with concurrency means that the server's batches are too full."
    graph.measures("p50 and p99 of all gaps", BETWEEN_SENDS)
    _add_percentiles(graph, "tbt_seconds")
    yield graph

    graph = Graph("Outcomes", "requests per second", stacked=True)
    graph.note = "How each request ended, and on whose side. A 4xx from upstream counts as `ok`."
    graph.measures("rate by outcome", AT_REQUEST_END)
    graph.line("{{outcome}}", f"{STREAMS.by('outcome').rate('requests_total')} > 0")
    yield graph

    graph = Graph("Output length", "tokens")
    graph.note = "OpenAI-style streams report usage only when the client asks for it."
    graph.measures("mean, p50 and p99 over requests", FROM_USAGE)
    _add_percentiles(graph, "request_output_tokens")
    graph.line("mean", STREAMS.mean("request_output_tokens"), "text")
    yield graph

    counted = f"{AT_END}, where the server reported tokens"
    graph = Graph("Time per output token (TPOT)", "seconds")
    graph.note = "An average within each stream, so it hides stalls."
    graph.measures("p50 and p99, over streams, of (last chunk - first chunk) / (output tokens - 1)", counted)
    _add_percentiles(graph, "tpot_seconds", exemplars=True)
    graph.line("budget", STREAMS.budget("tpot"), "red", dashed=True)
    yield graph

    graph = Graph("Fluidity", "percent of a stream's deadlines met")
    graph.note = "The share of a stream's tokens that came in time. Higher is better. "
    graph.note += "When a token comes early, the next ones may come later by that much."
    graph.measures("mean and p10 over streams", f"{AT_END}; the deadlines are the p99 budgets")
    graph.line("mean", STREAMS.mean("fluidity_ratio"), "blue")
    graph.line("p10", STREAMS.quantile(0.1, "fluidity_ratio"), "orange")
    yield graph

    graph = Graph("Tokens per second: per user", "output tokens per second in one stream")
    graph.note = "The speed that one user sees after the first token. A buffer can make it look too high."
    graph.measures("1 / TPOT, for the median stream and for the slowest 1%", counted)
    graph.line("median stream", f"1 / {STREAMS.quantile(0.5, 'tpot_seconds')}", "blue")
    graph.line("slowest 1%", f"1 / {STREAMS.quantile(0.99, 'tpot_seconds')}", "orange")
    yield graph

    output = STREAMS.rate("request_output_tokens_sum")
    graph = Graph("Tokens per second: total output", "output tokens per second")
    graph.note = "What the servers generate."
    graph.measures("sum over all requests", FROM_USAGE)
    graph.line("output", output, "blue")
    yield graph

    graph = Graph("Tokens per second: input plus output", "input and output tokens per second")
    graph.note = "Long prompts raise it without any user seeing faster text."
    graph.measures("sum over all requests", FROM_USAGE)
    graph.line("input + output", f"{STREAMS.rate('request_input_tokens_sum')} + {output}", "blue")
    yield graph


def _health() -> Iterator[Panel]:
    graph = Graph("Hold", "seconds")
    graph.note = "The delay that the proxy adds. A client that reads slowly raises it too."
    point = "from when a chunk's last byte reaches this host until the proxy has sent it to the client"
    graph.measures("p50 and p99 of chunks, for each replica", point)
    graph.line("{{instance}} p50", STREAMS.by("instance").quantile(0.5, "hold_seconds"))
    graph.line("{{instance}} p99", STREAMS.by("instance").quantile(0.99, "hold_seconds"))
    yield graph

    graph = Graph("Loop lag", "seconds")
    graph.note = "How late the proxy's workers run. It rises when a worker is short of CPU, or throttled."
    point = "in each worker, from when a timer was due to when it ran"
    graph.measures("p99 of timer ticks, for each replica", point)
    graph.line("{{instance}}", EACH_PROXY.quantile(0.99, "loop_lag_seconds"))
    yield graph

    graph = Graph("CPU", "cores")
    graph.note = "A worker can use at most one core. Raise --workers well before that."
    graph.measures("mean, for each replica", "user and system time of the supervisor and all its workers")
    graph.line("{{instance}}", EACH_PROXY.rate("process_cpu_seconds_total"))
    yield graph

    graph = Graph("Memory", "bytes")
    graph.note = "Memory that the processes share is counted once for each process."
    point = "the supervisor and all its workers, at each scrape (Linux only)"
    graph.measures("resident size, for each replica", point)
    graph.line("{{instance}}", EACH_PROXY.total("process_resident_memory_bytes"))
    yield graph

    graph = Graph("Restarts and lost records", "events")
    graph.note = "A worker that dies cuts its streams. A lost record is a missing log line."
    point = "in the supervisor; a proxy's own restart shows as its counters returning to zero"
    graph.measures("count in the rate interval, summed over replicas", point)
    restarted = f"resets({PROXIES.series('loop_lag_seconds_count')}[{PROXIES.window}])"
    graph.line("worker restarts", PROXIES.increase("worker_restarts_total"), "red")
    graph.line("proxy restarts", PROXIES.across("sum", restarted), "orange")
    graph.line("lost records", PROXIES.increase("dropped_records_total"), "purple")
    graph.line("lost spans", PROXIES.increase("spans_dropped_total"), "blue")
    yield graph

    graph = Graph("Unmeasured streams", "streams per second", stacked=True)
    graph.note = "These streams were forwarded as usual, but the latency panels do not include them."
    graph.measures("rate by reason", AT_END)
    graph.line("{{reason}}", STREAMS.by("reason").rate("unmeasured_streams_total"))
    yield graph
