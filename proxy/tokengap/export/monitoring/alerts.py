"""Every alert is declared here, once for both Prometheus and Grafana.

An expression returns a series only while its alert should fire, and never a negative value. It uses no
recording rule, so that Grafana can run it against any store that speaks PromQL.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tokengap.export.monitoring.promql import Scope, nested
from tokengap.export.monitoring.thresholds import AlertThresholds, Burn
from tokengap.model.budgets import (
    DENIED_IN_A_ROW,
    DENIED_SHARE,
    FEW_CALLERS,
    LIMIT,
    PERCENTILE_LIMITS,
    REFUSED_PROTOCOL_SHARE,
    UNSERVED_REQUESTS,
    UNSERVED_SHARE,
    Budgets,
    Limit,
)
from tokengap.model.terms import OTHER, UNKNOWN_MODEL
from tokengap.wording.budgets import BUDGET_FOR
from tokengap.wording.buffers import usual_fixes

Severity = Literal["critical", "warning"]

MODEL, JOB, INSTANCE, CAUSE, RESULT, URL, PROTOCOL, SIDE, TAG, VALUE = (
    f"{{{{ $labels.{name} }}}}"
    for name in ("model", "job", "instance", "cause", "result", "url", "protocol", "side", "tag", "value")
)
SECONDS = "{{ $value | humanizeDuration }}"
SHARE = "{{ $value | humanizePercentage }}"
COUNT = '{{ $value | printf "%.0f" }}'
_TEST_SERVER = "Test the model server with `tokengap probe MODEL_URL`."


@dataclass(frozen=True)
class Alert:
    name: str
    severity: Severity
    expression: str
    sustained: str
    summary: str
    essential: bool = False  # in the small set to start with, where one incident raises only one alert

    def annotations(self, runbook_url: str) -> dict[str, str]:
        return {"summary": self.summary, "runbook_url": f"{runbook_url}#{self.name.lower()}"}


def alerts(limits: AlertThresholds) -> list[Alert]:
    job = Scope(limits.selector, limits.window, ("job",))
    model = job.by("model")
    every = [
        _goodput(limits, model),
        _goodput_for_long(limits, model),
        *_denied(limits, job),
        _timeouts(limits, model),
        _refused_protocol(limits, job),
        *_percentiles(limits, job),
        _burn(limits, model, "TokengapFreezesFastBurn", "critical", limits.fast_burn),
        _burn(limits, model, "TokengapFreezesSlowBurn", "warning", limits.slow_burn),
        *_upstream(limits, job),
        *_path(limits, job.by("url")),
        *_proxy(limits, job),
    ]
    return _essential(every, job) if limits.essential else every


def needed_metrics(limits: AlertThresholds) -> list[str]:
    """Return the names that a store must keep for these alerts."""
    return sorted({name for each in alerts(limits) for name in re.findall(r"(\w+)\{", each.expression)})


def _essential(every: list[Alert], job: Scope) -> list[Alert]:
    """Pick the essential alerts. The canary's alert stays quiet if another one explains its failure."""
    causes = (
        f"{job.total('ready_workers')} == 0 or {job.increase('refused_protocols_total')} >= {FEW_CALLERS}"
    )
    return [
        replace(each, expression=f"{each.expression}\nunless {job.on} ({causes})")
        if each.name == "TokengapPathDown"
        else each
        for each in every
        if each.essential
    ]


def _all(*conditions: str) -> str:
    """Join conditions with `and`. The first one gives the value."""
    return "\nand\n".join(conditions)


def _leaders(limits: AlertThresholds, scope: Scope, weight: str) -> str:
    """Give 1 to the series of most weight in each of the scope's groups, and to those that nearly tie."""
    most = f"({limits.tie_ratio} * {scope.across('max', weight)} > 0)"
    return "sgn" + nested(f"({weight})\n>= {scope.on} group_left ()\n{most}")


def _labelled(scope: Scope, condition: str, labels: str) -> str:
    return f"{nested(condition)}\n* {scope.on} group_right ()\n{nested(labels)}"


def _with_cause(limits: AlertThresholds, scope: Scope, condition: str, weight: str) -> str:
    """Label the condition with the leading causes, or with "none": lacking one must not silence it."""
    anyway = scope.across("group", scope.series("stall_seconds_count"))
    none = f'label_replace({anyway}, "cause", "none", "", "")'
    return _labelled(scope, condition, f"{_leaders(limits, scope, weight)}\nor {scope.on}\n{none}")


def _with_budgets(model: Scope, condition: str, anyway: str, *settings: str) -> str:
    """Label the condition with these budgets. The metric `anyway` stands in where they are absent."""
    budgets = f"{model.across('topk', '1, ' + model.series('model_budget_info'))}\nor {model.on}"
    labels = nested(f"{budgets} {model.across('group', model.series(anyway))}")
    return f"{nested(condition)}\n* {model.on} group_left ({', '.join(settings)})\n{labels}"


def _budget_is(limit: Limit) -> str:
    sentence = f" The budget {BUDGET_FOR[limit.name]} is {{{{ . }}}}."
    return f"{{{{ with $labels.{limit.setting} }}}}{sentence}{{{{ end }}}}"


def _unless_well_served(model: Scope, condition: str, share: float, *also: str) -> str:
    """Keep an alert about this share of requests quiet while the model meets its own objective.

    A share that is stricter than the default objective was chosen to warn sooner, so that alert always fires.
    """
    if Budgets.good_objective + share < 1:
        return condition
    met = _all(f"{model.goodput()} >= {model.highest('good_objective_ratio')}", *also)
    return f"{condition}\nunless {nested(met)}"


def _goodput(limits: AlertThresholds, model: Scope) -> Alert:
    def below_objective(scope: Scope, goodput: str) -> str:
        objective = scope.highest("good_objective_ratio")
        condition = _all(f"{goodput} < {objective}", f"{scope.harmed()} >= {FEW_CALLERS}")
        return _labelled(scope, condition, _leaders(limits, scope, scope.by("result").harmed()))

    # A quiet model never has enough harmed requests in one window, even if it serves nobody all night.
    long = model.over(limits.long_window)
    nobody = nested(long.count("answers_total", 'result="good"') + " == 0")
    low = f"{below_objective(model, model.goodput())}\nor {model.on}\n{below_objective(long, nobody)}"
    missed = {
        LIMIT["ttft_p99"]: '"slow_start" "abandoned" "hanging"',
        LIMIT["max_gap"]: '"stalled" "abandoned" "hanging"',
        LIMIT["tpot"]: '"slow"',
    }
    return Alert(
        "TokengapGoodputLow",
        "critical",
        _with_budgets(model, low, "good_objective_ratio", *(limit.setting for limit in missed)),
        limits.confirmed,
        f"Only {SHARE} of requests for {MODEL} are served well. Main harm: {RESULT}."
        + "".join(
            f"{{{{ if eq $labels.result {results} }}}}{_budget_is(limit)}{{{{ end }}}}"
            for limit, results in missed.items()
        ),
        essential=True,
    )


def _goodput_for_long(limits: AlertThresholds, model: Scope) -> Alert:
    """Warn of harm that is too rare to page. The short window stops a past outage from raising it."""
    long, short = model.over(limits.long_window), model.over(limits.slow_burn.short)
    below = (f"{each.goodput()} < {model.highest('good_objective_ratio')}" for each in (long, short))
    return Alert(
        "TokengapGoodputSlowBurn",
        "warning",
        _all(*below, f"{long.harmed()} >= {FEW_CALLERS}"),
        limits.long_window,
        f"Only {SHARE} of requests for {MODEL} were served well in the last {limits.long_window}.",
    )


def _denied(limits: AlertThresholds, job: Scope) -> Iterator[Alert]:
    model, unserved, served = job.by("model"), f'model="{OTHER}"', f'model!="{OTHER}"'
    of_all = f"{model.denied(unserved)}\n/ {job.on} group_left () {job.count('asked_total')}"
    branches = (
        model.shut_out(FEW_CALLERS, served),
        model.over(limits.recent).shut_out(DENIED_IN_A_ROW, served),
        _all(model.shut_out(UNSERVED_REQUESTS, unserved), f"{of_all} >= {UNSERVED_SHARE}"),
    )
    everything = "label_replace" + nested(f'{job.shut_out(FEW_CALLERS)},\n"model", "all", "", ""')

    # One team that retries in a loop can be nearly all requests, while the others are served.
    tag, value = job.by("tag").over(limits.recent), job.by("tag", "value").over(limits.recent)
    errors, asked = value.increase("tag_client_errors_total"), value.increase("tag_asked_total")
    one_team = _all(
        f"{errors} > {tag.on} group_left () {DENIED_SHARE} * {tag.increase('tag_client_errors_total')}",
        f"{asked} < {tag.on} group_left () {tag.increase('tag_asked_total')}",
    )

    def others_served(scope: Scope) -> str:
        good = scope.over(limits.recent).increase("answers_total", 'result="good"')
        return f"unless {scope.on} " + nested(f"{good} > 1\nand {job.on} {nested(one_team)}")

    by_model = nested("\nor\n".join(map(nested, branches)))
    yield Alert(
        "TokengapRequestsDenied",
        "critical",
        f"{by_model}\n{others_served(model)}\nor {job.on}\n{everything}\n{others_served(job)}",
        limits.confirmed,
        f"{SHARE} of the requests for {MODEL} are denied with a 4xx. "
        "Look for an expired API key, a model that was removed, or AWS signing of the Host header.",
        essential=True,
    )
    serving = job.over(limits.recent).increase("answers_total", 'result="good"')
    yield Alert(
        "TokengapTagDenied",
        "warning",
        f"({errors} >= {FEW_CALLERS})\n/ {asked} >= {DENIED_SHARE}\nand {job.on} {serving} > 1",
        limits.confirmed,
        f"{SHARE} of the requests with {TAG}={VALUE} are denied with a 4xx, while others are served.",
    )


def _timeouts(limits: AlertThresholds, model: Scope) -> Alert:
    return Alert(
        "TokengapTimeouts",
        "warning",
        f"{model.by('side').count('timeouts_total')} >= {FEW_CALLERS}",
        limits.confirmed,
        f"A timeout on the {SIDE} side ended {COUNT} requests for {MODEL} in the last {limits.window}. "
        "The admin page shows how long that timeout is, and where to look for it.",
    )


def _refused_protocol(limits: AlertThresholds, job: Scope) -> Alert:
    refused = job.by("protocol").count("refused_protocols_total")
    everyone = nested(f"{refused}\n+ {job.on} group_left ()\n{job.count('asked_total')}")
    return Alert(
        "TokengapProtocolRefused",
        "critical",
        _all(f"{refused} >= {FEW_CALLERS}", f"{refused}\n/ {everyone} >= {REFUSED_PROTOCOL_SHARE}"),
        limits.confirmed,
        f"{JOB} refused {COUNT} connections that used the wrong protocol ({PROTOCOL}). "
        "Check the mesh or load balancer in front of the proxy.",
        essential=True,
    )


def _percentiles(limits: AlertThresholds, job: Scope) -> Iterator[Alert]:
    model = job.by("model")
    figures = {
        "ttft": ("time to first token", limits.min_requests),
        "tbt": ("time between tokens", limits.min_gaps),
    }
    for limit in PERCENTILE_LIMITS:
        (words, least), percent, budget = figures[limit.figure], limit.percent or 0, f'budget="{limit.name}"'
        rank = "Median" if percent == 50 else f"p{percent}"
        # As in the findings, a model's few samples count only if the whole traffic misses the budget too.
        allowed, over = (100 - percent) / 100, model.increase("budget_exceeded_total", budget)
        firm = f"{over} >= {FEW_CALLERS}\nor\n{over} and {job.on} {job.over_budget(limit.name)} > {allowed}"
        expression = _all(
            model.quantile(percent / 100, f"{limit.figure}_seconds"),
            f"{model.over_budget(limit.name)} > {allowed}",
            f"{model.increase('budget_samples_total', budget)} >= {least}",
            nested(firm),
        )
        if limit.name == "tbt_p99":
            expression = _with_cause(limits, model, expression, model.by("cause").rate("stall_seconds_sum"))
        expression = _with_budgets(model, expression, "budget_samples_total", limit.setting)
        summary = f"{rank} {words} for {MODEL} is {SECONDS}, over its budget.{_budget_is(limit)}"
        summary += f" Main cause: {CAUSE}." * (limit.name == "tbt_p99")
        name = f"Tokengap{limit.figure.title()}{rank.title()}OverBudget"
        yield Alert(name, "warning" if percent == 50 else "critical", expression, limits.sustained, summary)


def _burn(limits: AlertThresholds, model: Scope, name: str, severity: Severity, burn: Burn) -> Alert:
    long, short = model.over(burn.long), model.over(burn.short)
    most = burn.factor * limits.freeze_share
    burning = _all(
        *(f"{each.share_beyond('max_gap_seconds', limits.not_frozen)} > {most:g}" for each in (long, short)),
        f"{long.increase('max_gap_seconds_count')} >= {limits.min_requests}",
    )
    # A hop that times out can take a second to close the stream, which is not the model's stall.
    flowed = short.increase("max_gap_seconds_bucket", limits.not_frozen)
    timed_out = short.increase("timeouts_total", 'side="upstream"')
    burning = nested(
        f"{burning}\nunless\n2 * {timed_out} > {short.increase('max_gap_seconds_count')} - {flowed}"
    )
    # Only long stalls decide the cause, because many short stalls may have another one.
    cause = short.by("cause")
    brief = cause.increase("stall_seconds_bucket", limits.not_frozen)
    freezes = f"{cause.increase('stall_seconds_count')} - {brief}"
    return Alert(
        name,
        severity,
        _with_cause(limits, model, _unless_well_served(short, burning, most), freezes),
        burn.sustained,
        f"{SHARE} of streams for {MODEL} in the last {burn.long} had a stall of over "
        f"{limits.freeze_seconds:g}s. Main cause: {CAUSE}.",
    )


def _upstream(limits: AlertThresholds, job: Scope) -> Iterator[Alert]:
    model = job.by("model")

    def too_many(counter: str, matcher: str, most: float, *excuses: str) -> str:
        enough = f"{model.increase(counter)} >= {limits.min_requests}"
        condition = _all(f"{model.share(counter, matcher)} > {most}", enough)
        return _unless_well_served(model, condition, most, *excuses)

    # This uses verdicts, because a buffer that holds the whole response leaves no stall, and a p99 near zero.
    flowing = f"{model.over_budget('tbt_p99')} <= 0.01"
    yield Alert(
        "TokengapUpstreamBuffering",
        "critical",
        too_many("streams_total", 'verdict="upstream_buffer"', limits.buffered_share, flowing),
        limits.sustained,
        f"{SHARE} of streams for {MODEL} are held by a buffer between the model and the proxy. "
        "To find it, run `tokengap probe MODEL_URL HOP_URL`.",
    )
    failing = too_many("requests_total", 'outcome=~"upstream_.*"', limits.upstream_error_share)
    no_callers = model.increase("answers_total", f'model="{UNKNOWN_MODEL}"') + " == 0"
    others_served = job.increase("answers_total", 'result="good"') + " > 0"
    yield Alert(
        "TokengapUpstreamErrors",
        "critical",
        f"{failing}\nunless\n({no_callers} and {job.on} {others_served})",  # as a failing health check
        limits.sustained,
        f"{SHARE} of requests for {MODEL} fail upstream. Read the model server's log.",
    )
    hanging = model.total("hanging_requests")  # past the model's own budget, and unaccounted for
    hung = _all(
        f"{model.highest('longest_stall_seconds')} > {limits.hung_seconds:g}",
        f"{model.total('stalled_streams')} / {model.total('active_streams')} >= {limits.hung_share}",
        f"{hanging} > 0",
    )
    yield Alert(
        "TokengapStreamsHung",
        "critical",
        _unless_well_served(model, hung, limits.hung_share, f"{hanging} < {FEW_CALLERS}"),
        limits.outage,
        f"Streams for {MODEL} are hanging. The longest has been silent for {SECONDS}. {_TEST_SERVER}",
    )
    yield Alert(
        "TokengapCallsHung",
        "critical",
        f"{model.total('hanging_unstreamed_requests')} >= {FEW_CALLERS}",
        limits.outage,
        f"{COUNT} requests for {MODEL} that are not streamed have waited far longer than usual. "
        + _TEST_SERVER,
    )
    # A server that never begins an answer gives no TTFT, no gap and, until a timeout, no error.
    # The count of waiting requests includes unstreamed ones, so any answer shows that upstream works.
    waiting = job.across("sum", f"min_over_time({job.series('waiting_requests')}[{job.window}])")
    watched = job.across("group", f"{job.series('waiting_requests')} offset {job.window}")
    answered = job.rate("requests_total", 'outcome="ok"', 'api!="other"')
    yield Alert(
        "TokengapRequestsStuck",
        "critical",
        f"{waiting} >= {limits.stuck_requests}\nand\n{watched}\n"
        f"unless\n{job.rate('hold_seconds_count')} > 0\nunless\n{answered} > 0",
        limits.outage,
        f"{COUNT} requests to {JOB} are waiting, and upstream has answered nothing for {limits.window}. "
        + _TEST_SERVER,
    )


def _path(limits: AlertThresholds, url: Scope) -> Iterator[Alert]:
    yield Alert(
        "TokengapPathBuffered",
        "critical",
        f"{url.highest('path_buffered')} == 1",
        limits.confirmed,
        f"A hop between the proxy and {URL} buffers answers. {usual_fixes()}",
        essential=True,
    )
    yield Alert(
        "TokengapPathDown",
        "critical",
        f"{url.highest('path_up')} == 0",
        limits.confirmed,
        f"The proxy's test request (canary) to {URL} fails. The admin page says why. "
        "Check the ingress, DNS and certificate.",
        essential=True,
    )


def _proxy(limits: AlertThresholds, job: Scope) -> Iterator[Alert]:
    instance, model = job.by("instance"), job.by("model")
    own_stalls = instance.by("cause").increase("stall_seconds_count", 'cause="proxy"')
    yield Alert(
        "TokengapProxyStalling",
        "critical",
        f"{own_stalls} >= {limits.proxy_stalls}",
        limits.sustained,
        f"The proxy at {INSTANCE} itself caused {COUNT} stalls in the last {limits.window}. "
        "Check its CPU limit and throttling.",
    )
    yield Alert(
        "TokengapDown",
        "critical",
        f"{instance.across('max', f'up{{{limits.selector}}}')} == 0\n"
        f"or\n{instance.highest('ready_workers')} == 0",
        limits.outage,
        f"The proxy at {INSTANCE} cannot be scraped, or has no worker that answers.",
        essential=True,
    )
    yield Alert(
        "TokengapAbsent",
        "critical",
        f"absent(up{{{limits.selector}}})",
        limits.sustained,
        "Prometheus has no tokengap target, so no other tokengap alert can fire.",
        essential=True,
    )
    yield Alert(
        "TokengapReloadFailed",
        "warning",
        f"{instance.highest('config_reload_successful')} == 0",
        limits.sustained,
        f"The proxy at {INSTANCE} refused its new settings, and still uses the old ones. A restart would "
        "fail. Its standard error names the mistake.",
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
        f"{SHARE} of streams for {MODEL} are forwarded but not measured. The admin page says why.",
    )
