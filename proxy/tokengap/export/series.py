"""Every series of /metrics, read from the totals and the status. docs/metrics.md describes them."""

import mmap
import os
import platform
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from time import process_time
from typing import Literal, NamedTuple

from tokengap.export.status import Status
from tokengap.export.totals import Pair, Totals
from tokengap.judge.running import Running
from tokengap.model.budgets import LIMITS, PERCENTILE_LIMITS
from tokengap.model.histogram import Histogram
from tokengap.model.metrics import METRICS, UNJUDGED, Metric
from tokengap.model.terms import OTHER, REASONS, REFUSED_PROTOCOLS, Api, Cause, SetupFault
from tokengap.model.traffic import Traffic
from tokengap.wording.budgets import budget_labels

Series = tuple[dict[str, str], Histogram | float]
Groups = list[tuple[dict[str, str], Traffic]]  # the labels of each

ENGINE_SECONDS = 900.0  # an engine without a request for so long has no series
_USUAL_TIMEOUTS = (("client", "good"), ("client", "none"), ("client", "abandoned"), ("upstream", "failed"))


class Family(NamedTuple):
    name: str
    help: str
    series: Iterable[Series]
    histogram: bool = False

    @property
    def kind(self) -> Literal["histogram", "counter", "gauge"]:
        return "histogram" if self.histogram else "counter" if self.name.endswith("_total") else "gauge"


def families(totals: Totals, status: Status) -> list[Family]:
    """Copy every series, since reports come in while they are written. Each starts at zero."""
    parts = (
        _of_workers(totals),
        _of_answers(totals),
        _of_tags(totals),
        _now(totals, status),
        _budgets(totals),
        _of_engines(totals, status),
    )
    return [family for part in (*parts, _of_paths(status), _own(totals, status)) for family in part]


def _labels(pair: Pair) -> dict[str, str]:
    return {"model": pair[0], "api": pair[1]}


def _on_edges(edges: tuple[float, ...], own: Histogram | None, more: Histogram | None = None) -> Histogram:
    """All series of one name get the same edges, or they could not be added up. This changes `own`."""
    total = own or Histogram(edges)
    if more:
        total.merge(more)
    total.edges = edges
    return total


def _of_workers(totals: Totals) -> Iterator[Family]:
    def series(metric: Metric) -> Iterator[Series]:
        for pair, traffic, value in ((p, t, v) for p, t in copies.items() for v in _label_values(metric, t)):
            labels = _labels(pair) | ({metric.label: value} if metric.label else {})
            if metric.edges:
                own, unjudged = map(traffic.histograms.get, ((metric.name, value), (metric.name, UNJUDGED)))
                yield labels, _on_edges(edges[metric.name], own, unjudged)
            else:
                yield labels, traffic.sums.get((metric.name, value), 0)

    edges, copies = totals.settings.edges, {pair: Traffic.sum([own]) for pair, own in totals.pairs.items()}
    for metric in METRICS:
        yield Family(metric.name, metric.help, series(metric), histogram=bool(metric.edges))
    lag = _on_edges(edges["loop_lag_seconds"], totals.loop_lag.copy())
    yield Family("loop_lag_seconds", "How late the workers' timers ran.", [({}, lag)], histogram=True)


def _label_values(metric: Metric, traffic: Traffic) -> list[str]:
    if metric.label in ("cause", "verdict", "outcome", "reason"):
        return list(metric.values)
    if metric.label == "code":
        return sorted(str(value) for name, value in traffic.sums if name == metric.name)
    # An allowed model has no histograms under an API that nobody has used.
    return list(metric.values or [""]) if traffic.histograms else []


def _table(groups: Groups, name: str, label: str) -> list[Series]:
    """Return a series for each key of one of the `Tables`. Milliseconds become seconds."""
    return [
        (labels | {label: key}, amount / 1000 if name.endswith("_ms") else amount)
        for labels, traffic in groups
        for key, amount in traffic.table(name).items()
    ]


def _of_answers(totals: Totals) -> Iterator[Family]:
    used = [(_labels(pair), traffic) for pair, traffic in totals.pairs.items()]
    # If upstream fails from the start, no model gets a label. So the series of `other` must exist already.
    every = used + [(_labels((OTHER, api)), Traffic()) for api in Api if (OTHER, api) not in totals.pairs]
    help = "Requests for generated output, by their result: how they were served."
    yield Family("answers_total", help, _table(every, "results", "result"))
    for field, help in (
        ("asked", "Requests for generated output, with a result or without."),
        ("denied", "Requests for generated output that got 401, 402, 403 or 404."),
    ):
        yield Family(
            f"{field}_total", help, [(labels, own.number(attrgetter(field))) for labels, own in every]
        )
    models = _by_model(totals)
    yield Family(
        "timeouts_total",
        "Requests that a timeout ended, by the timeout's side and their result.",
        _timeouts(models),
    )
    finishes = _table(models, "finish_reasons", "reason")
    yield Family("finish_reasons_total", "Answers, by why the server says that they ended.", finishes)
    causes: dict[str, Cause] = {reason: cause for cause, reasons in REASONS.items() for reason in reasons}
    reasons = [
        (own | {"cause": causes[own["reason"]]}, n) for own, n in _table(used, "stall_reason_ms", "reason")
    ]
    yield Family("stall_reason_seconds_total", "Time in stalls whose reason is known.", reasons)
    help = "Time to first token, by where it was spent."
    yield Family("ttft_part_seconds_total", help, _table(used, "ttft_parts_ms", "part"))
    for name, help in (
        ("budget_samples", "Samples that a budget applies to."),
        ("budget_exceeded", "Samples that were over their budget."),
    ):
        counts = [
            (own | {"budget": e.name}, t.sums.get((name, e.name), 0)) for own, t in used for e in LIMITS
        ]
        yield Family(f"{name}_total", help, counts)


def _by_model(totals: Totals) -> Groups:
    """Return each label's counts and sums, over all its APIs."""
    models = {model: Traffic() for model in _models(totals)}
    for (model, _), own in totals.pairs.items():
        models[model].merge(Traffic(own.requests, sums=own.sums))
    return [({"model": model}, traffic) for model, traffic in models.items()]


def _timeouts(models: Groups) -> list[Series]:
    series: list[Series] = []
    for labels, traffic in models:
        counts = traffic.by(lambda j: (str(j.timeout.side), str(j.result or "none")) if j.timeout else None)
        for side, result in dict.fromkeys([*_USUAL_TIMEOUTS, *counts]):
            series.append((labels | {"side": side, "result": result}, counts[side, result]))
    return series


def _of_tags(totals: Totals) -> Iterator[Family]:
    tagged = [
        ({"tag": key.partition("=")[0], "value": key.partition("=")[2]}, t) for key, t in totals.tags.items()
    ]
    yield Family("tag_answers_total", "Results, by a tag's value.", _table(tagged, "results", "result"))
    for name, help, field in (
        ("tag_asked_total", "Requests for generated output, by a tag's value.", "asked"),
        ("tag_client_errors_total", "Requests with a 4xx other than 429, by a tag's value.", "client_error"),
    ):
        yield Family(name, help, [(labels, own.number(attrgetter(field))) for labels, own in tagged])
    yield Family(
        "tag_stall_seconds_total", "Stall time, by a tag's value.", _table(tagged, "stall_ms", "cause")
    )
    edges = totals.settings.edges["ttft_seconds"]
    ttft = [(labels, _on_edges(edges, Histogram(edges), own.figure("ttft"))) for labels, own in tagged]
    yield Family("tag_ttft_seconds", "Time to first token, by a tag's value.", ttft, histogram=True)
    yield Family(
        "label_limit_reached",
        'Whether some models, or values of this tag, count as "other" for lack of room.',
        [
            ({"label": n}, n in totals.limits_reached)
            for n in dict.fromkeys(["model", *(t.name for t in totals.settings.tag)])
        ],
    )


def _models(totals: Totals) -> list[str]:
    return sorted({OTHER, *(model for model, _ in totals.pairs)})


def _now(totals: Totals, status: Status) -> Iterator[Family]:
    running, hanging, calls = defaultdict[Pair, list[Running]](list), Counter[str](), Counter[str]()
    for each in status.running:
        running[pair := totals.label(each.progress.target)].append(each)
        hanging[pair[0]] += bool(each.judgement.harm)
        calls[pair[0]] += bool(each.judgement.harm) and not each.progress.stream
    stalls = {pair: [each.stalled_seconds for each in running[pair]] for pair in totals.pairs}
    active = [(_labels(pair), sum(each.progress.flowing for each in running[pair])) for pair in stalls]
    yield Family("active_streams", "Streams running now.", active)
    stalled = [(_labels(pair), sum(map(bool, seconds))) for pair, seconds in stalls.items()]
    yield Family("stalled_streams", "Streams in a gap over the stall threshold now.", stalled)
    longest = [(_labels(pair), max(seconds, default=0.0)) for pair, seconds in stalls.items()]
    yield Family("longest_stall_seconds", "Age of the longest stall open now.", longest)
    for name, help, counts in (
        ("hanging_requests", "Running requests that have been silent for too long.", hanging),
        ("hanging_unstreamed_requests", "Hanging requests that are not streamed.", calls),
    ):
        yield Family(name, help, [({"model": model}, counts[model]) for model in _models(totals)])


def _budgets(totals: Totals) -> Iterator[Family]:
    settings = totals.settings
    models = {
        name: settings.budgets if name == OTHER else settings.budgets_of(name) for name in _models(totals)
    }
    yield Family(
        "stall_threshold_seconds",
        "A longer time between chunks is a stall.",
        [({}, settings.stall_threshold)],
    )
    yield Family(
        "budget_seconds",
        "Configured budgets.",
        [
            ({"figure": each.figure, "percentile": f"p{each.percent}"}, each.seconds(settings))
            for each in PERCENTILE_LIMITS
        ],
    )
    yield Family(
        "model_budget_seconds",
        "The budgets and the stall threshold of each model.",
        [
            ({"model": model, "budget": name}, seconds)
            for model, own in models.items()
            for name, seconds in (
                *((e.name, e.seconds(own)) for e in LIMITS),
                ("stall_threshold", own.stall_threshold),
            )
        ],
    )
    in_words = [({"model": model} | budget_labels(own), 1) for model, own in models.items()]
    yield Family("model_budget_info", "Each model's budgets as text, for an alert to quote.", in_words)
    objectives = [({"model": model}, own.good_objective) for model, own in models.items()]
    yield Family("good_objective_ratio", "The share of each model's results that should be good.", objectives)


def _of_engines(totals: Totals, status: Status) -> Iterator[Family]:
    known = [
        ({"model": each.model, "replica": each.replica or ""}, each)
        for each in status.engines(ENGINE_SECONDS)
        if not each.obstacle and each.model in totals.labelled_models
    ]
    for name, help, field, unit in (
        ("utilization_ratio", "The share of the engine's time that its load takes.", "utilization", 1),
        ("requests_per_second", "The engine's load now.", "requests_per_second", 1),
        (
            "capacity_requests_per_second",
            "The highest load that meets the objective.",
            "capacity_per_second",
            1,
        ),
        ("step_seconds", "The time of a step without any load.", "step_ms", 1000),
    ):
        yield Family(
            f"engine_{name}", help, [(labels, getattr(each, field) / unit) for labels, each in known]
        )


def _of_paths(status: Status) -> Iterator[Family]:
    paths = [({"url": path.url}, path) for path in status.paths]
    yield Family("path_up", "Whether the latest canary came through.", [(url, p.up) for url, p in paths])
    yield Family(
        "path_buffered", "Whether a buffer held the latest canary.", [(url, p.buffered) for url, p in paths]
    )
    holds = [(url, p.hold_ms / 1000) for url, p in paths if p.hold_ms is not None]
    yield Family("path_hold_seconds", "The longest that a chunk of the latest canary was held.", holds)


def _own(totals: Totals, status: Status) -> Iterator[Family]:
    instance = status.instance
    for name, help, value in (
        ("active_requests", "Requests running now.", status.active_requests),
        ("waiting_requests", "Requests that have had no first chunk yet.", status.waiting_requests),
        ("ready_workers", "Workers with a recent heartbeat.", status.ready_workers),
        ("config_reload_successful", "0 if the last reload was refused.", not instance.reload_failed),
        (
            "worker_restarts_total",
            "Workers that were replaced, other than by a reload.",
            status.worker_restarts,
        ),
        ("dropped_records_total", "Requests whose record was lost.", status.dropped_records),
        ("spans_dropped_total", "Spans that will not reach the collector.", status.dropped_spans),
        (
            "process_cpu_seconds_total",
            "CPU time, workers included.",
            process_time() + status.worker_cpu_seconds,
        ),
    ):
        yield Family(name, help, [({}, value)])
    faults = sum(
        (traffic.by(lambda j: j.setup_fault) for traffic in totals.pairs.values()), Counter[SetupFault]()
    )
    yield Family(
        "refused_protocols_total",
        "Connections that were refused because they used another protocol.",
        [({"protocol": protocol}, faults[protocol]) for protocol in REFUSED_PROTOCOLS],
    )
    if resident := sum(map(_resident_bytes, (os.getpid(), *(worker.pid for worker in instance.workers)))):
        yield Family("process_resident_memory_bytes", "Memory, workers included.", [({}, resident)])
    build = {"version": instance.version, "python": platform.python_version()} | status.build
    yield Family("build_info", "The version, the relay core, and the source of arrival times.", [(build, 1)])


def _resident_bytes(pid: int) -> int:
    with suppress(OSError), open(f"/proc/{pid}/statm") as statm:
        return int(statm.read().split()[1]) * mmap.PAGESIZE
    return 0
