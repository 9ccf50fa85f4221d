"""Every alert, declared once for Prometheus and for Grafana.

An expression returns a series only while its alert should fire, and never a negative value. It uses no
recording rule, so that Grafana can run it against any store that speaks PromQL.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import indent
from typing import Literal

from deploy.alerts.promql import Scope
from deploy.alerts.thresholds import Burn, Thresholds

Severity = Literal["critical", "warning"]

MODEL, JOB, INSTANCE, CAUSE = (f"{{{{ $labels.{name} }}}}" for name in ("model", "job", "instance", "cause"))
SECONDS = "{{ $value | humanizeDuration }}"
SHARE = "{{ $value | humanizePercentage }}"
COUNT = '{{ $value | printf "%.0f" }}'


@dataclass(frozen=True)
class Alert:
    name: str
    severity: Severity
    expression: str
    sustained: str
    summary: str

    def annotations(self, runbook_url: str) -> dict[str, str]:
        return {"summary": self.summary, "runbook_url": f"{runbook_url}#{self.name.lower()}"}


def alerts(limits: Thresholds) -> list[Alert]:
    job = Scope(limits.selector, limits.window, ("job",))
    return [
        *_budgets(limits, job),
        _burn(limits, job.by("model"), "TokengapFreezesFastBurn", "critical", limits.fast_burn),
        _burn(limits, job.by("model"), "TokengapFreezesSlowBurn", "warning", limits.slow_burn),
        *_upstream(limits, job),
        *_proxy(limits, job),
    ]


def _all(*conditions: str) -> str:
    """The first gives the value."""
    return "\nand\n".join(conditions)


def _with_cause(limits: Thresholds, scope: Scope, condition: str, weight: str) -> str:
    """Label the condition with the causes of most weight, or with "none": lacking one must not silence it."""
    any_cause = scope.across("group", scope.series("stall_seconds_count"))
    leaders = (
        f"sgn(\n  ({weight})\n  >= {scope.on} group_left ()\n"
        f"  ({limits.tie_ratio} * {scope.across('max', weight)} > 0)\n)\nor {scope.on}\n"
        f'label_replace({any_cause}, "cause", "none", "", "")'
    )
    return f"(\n{indent(condition, '  ')}\n)\n* {scope.on} group_right ()\n(\n{indent(leaders, '  ')}\n)"


def _budgets(limits: Thresholds, job: Scope) -> Iterator[Alert]:
    model = job.by("model")

    def over_budget(figure: str, percentile: int, least: int) -> str:
        # A budget is a bucket edge, so interpolation cannot move a quantile to its other side.
        histogram, budget = f"{figure}_seconds", job.budget(figure, f"p{percentile}")
        return _all(
            f"{model.quantile(percentile / 100, histogram)}\n> {job.on} group_left ()\n{budget}",
            f"{model.increase(histogram + '_count')} >= {least}",
        )

    stall_time = model.by("cause").rate("stall_seconds_sum")
    yield Alert(
        "TokengapTbtP99OverBudget",
        "critical",
        _with_cause(limits, model, over_budget("tbt", 99, limits.min_gaps), stall_time),
        limits.sustained,
        f"p99 time between tokens of {MODEL} is {SECONDS}, over budget. Leading cause: {CAUSE}.",
    )
    yield Alert(
        "TokengapTbtMedianOverBudget",
        "warning",
        over_budget("tbt", 50, limits.min_gaps),
        limits.sustained,
        f"Median time between tokens of {MODEL} is {SECONDS}, over budget.",
    )
    yield Alert(
        "TokengapTtftP99OverBudget",
        "critical",
        over_budget("ttft", 99, limits.min_requests),
        limits.sustained,
        f"p99 time to first token of {MODEL} is {SECONDS}, over budget.",
    )
    yield Alert(
        "TokengapTtftMedianOverBudget",
        "warning",
        over_budget("ttft", 50, limits.min_requests),
        limits.sustained,
        f"Median time to first token of {MODEL} is {SECONDS}, over budget.",
    )


def _burn(limits: Thresholds, model: Scope, name: str, severity: Severity, burn: Burn) -> Alert:
    long, short = model.over(burn.long), model.over(burn.short)
    most = f"{burn.factor * limits.freeze_share:g}"
    burning = _all(
        *(f"{each.share_beyond('max_gap_seconds', limits.not_frozen)} > {most}" for each in (long, short)),
        f"{long.increase('max_gap_seconds_count')} >= {limits.min_requests}",
    )
    # Only freezes vote: many short stalls may have another cause.
    cause = short.by("cause")
    brief = cause.increase("stall_seconds_bucket", limits.not_frozen)
    freezes = f"{cause.increase('stall_seconds_count')} - {brief}"
    return Alert(
        name,
        severity,
        _with_cause(limits, model, burning, freezes),
        burn.sustained,
        f"{SHARE} of {MODEL} streams in the last {burn.long} froze for over {limits.freeze_seconds:g}s. "
        f"Leading cause: {CAUSE}.",
    )


def _upstream(limits: Thresholds, job: Scope) -> Iterator[Alert]:
    model = job.by("model")
    # By verdict, since a buffer that holds the whole response leaves no stall, and a p99 near zero.
    buffered = model.share("streams_total", 'verdict="upstream_buffer"')
    yield Alert(
        "TokengapUpstreamBuffering",
        "critical",
        _all(
            f"{buffered} > {limits.buffered_share}",
            f"{model.increase('streams_total')} >= {limits.min_requests}",
        ),
        limits.sustained,
        f"{SHARE} of {MODEL} streams are held by a buffer between the model server and the proxy.",
    )
    failed = model.share("requests_total", 'outcome=~"upstream_.*"')
    yield Alert(
        "TokengapUpstreamErrors",
        "critical",
        _all(
            f"{failed} > {limits.upstream_error_share}",
            f"{model.increase('requests_total')} >= {limits.min_requests}",
        ),
        limits.sustained,
        f"{SHARE} of {MODEL} requests fail upstream.",
    )
    yield Alert(
        "TokengapStreamsHung",
        "critical",
        _all(
            f"{model.highest('longest_stall_seconds')} > {limits.hung_seconds}",
            f"{model.total('stalled_streams')} / {model.total('active_streams')} >= {limits.hung_share}",
        ),
        limits.outage,
        f"Streams of {MODEL} are hung now, the oldest for {SECONDS}.",
    )
    # A server that never begins an answer gives no TTFT, no gap and, until a timeout, no error.
    # The count of waiting requests includes those that are not streamed, so any answer is a sign of life.
    waiting = job.across("sum", f"min_over_time({job.series('waiting_requests')}[{job.window}])")
    watched = job.across("group", f"{job.series('waiting_requests')} offset {job.window}")
    answered = job.rate("requests_total", 'outcome="ok"', 'api!="other"')
    yield Alert(
        "TokengapRequestsStuck",
        "critical",
        f"{waiting} >= {limits.stuck_requests}\nand\n{watched}\n"
        f"unless\n{job.rate('hold_seconds_count')} > 0\nunless\n{answered} > 0",
        limits.outage,
        f"{COUNT} requests to {JOB} are waiting, and nothing has been answered for {limits.window}.",
    )


def _proxy(limits: Thresholds, job: Scope) -> Iterator[Alert]:
    instance, model = job.by("instance"), job.by("model")
    own_stalls = instance.by("cause").increase("stall_seconds_count", 'cause="proxy"')
    yield Alert(
        "TokengapProxyStalling",
        "critical",
        f"{own_stalls} >= {limits.proxy_stalls}",
        limits.sustained,
        f"The proxy at {INSTANCE} itself caused {COUNT} stalls in the last {limits.window}.",
    )
    yield Alert(
        "TokengapDown",
        "critical",
        f"{instance.across('max', f'up{{{limits.selector}}}')} == 0\n"
        f"or\n{instance.highest('ready_workers')} == 0",
        limits.outage,
        f"The proxy at {INSTANCE} cannot be scraped, or has no worker that answers.",
    )
    yield Alert(
        "TokengapAbsent",
        "critical",
        f"absent(up{{{limits.selector}}})",
        limits.sustained,
        "Prometheus has no tokengap target, so no other tokengap alert can fire.",
    )
    unmeasured = model.increase("unmeasured_streams_total")
    streams = f"({unmeasured} + {model.increase('streams_total')})"
    yield Alert(
        "TokengapStreamsUnmeasured",
        "warning",
        _all(
            f"{unmeasured}\n/ {streams}\n> {limits.unmeasured_share}", f"{streams} >= {limits.min_requests}"
        ),
        limits.sustained,
        f"{SHARE} of {MODEL} streams are relayed but not measured.",
    )
