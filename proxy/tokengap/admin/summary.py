"""/api/summary: a window of time against the budgets, and the state of the proxy now."""

from collections.abc import Sequence
from time import time

from msgspec.structs import asdict

from tokengap.admin.day import DAY_SECONDS, RECENT_SECONDS
from tokengap.admin.sharing import shared
from tokengap.admin.window import Window
from tokengap.config.settings import Settings
from tokengap.export.status import Status
from tokengap.judge.figures import goodput_of_part, label_figures, model_figures
from tokengap.model.budgets import FEW_CALLERS, PERCENTILE_LIMITS
from tokengap.model.summary import Finding, Now, Period, Reach, Step, Summary
from tokengap.model.terms import OTHER
from tokengap.model.traffic import Models, ModelTraffic, Traffic
from tokengap.model.units import iso_time, ms
from tokengap.wording import health
from tokengap.wording.diagnosis import diagnose
from tokengap.wording.engines import presented

USUAL_SECONDS = 300.0  # the window by which "now" is judged
OUTAGE_SECONDS = 60.0  # a model that has answered nobody for this long is down, however busy it was before


def summarise(
    past: Window,
    status: Status,
    settings: Settings,
    now: float,
    window: float,
    model: str | None,
    traffic: bool,
    periods: Sequence[Period] = (),
) -> Summary:
    """`window`, `model` and `traffic` are the route's parameters. `periods` are those of the whole day."""
    steps = past.steps(now, window)
    chosen = _chosen(past, everyone := past.models(steps, status.running, now), model)
    more = [*health.of_instance(status.instance), *health.of_paths(status.paths)]
    if model and past.may_be_pooled(model, steps):
        more.append(health.TOO_MANY_MODELS)
    own = (each for each in status.engines(window) if not model or any(map(each.serves, chosen)))
    engines = presented(own, with_profiles=traffic)
    diagnosis = diagnose(chosen, settings.budgets, more, engines)
    if window > RECENT_SECONDS or (window > OUTAGE_SECONDS and diagnosis.findings[0].level != "bad"):
        diagnosis.findings[:0] = _bad_now(past, status, now, window, model, diagnosis.findings)
    rows = model_figures(everyone) if model else diagnosis.models
    diagnosis.model, diagnosis.models = model, label_figures(rows, everyone, settings.budgets)
    to_share = chosen
    if model == OTHER:
        to_share = {
            OTHER: ModelTraffic(Traffic.sum(each.traffic for each in chosen.values()), settings.budgets)
        }
    age = now - past.started_at
    periods = [each for each in periods if not set(each.models).isdisjoint(past.chosen(model, each.models))]
    within = [each for each in periods if each.until > iso_time(time() - window)]
    return Summary(
        **asdict(diagnosis),
        unix_time=round(time(), 3),
        instance=status.instance,
        now=_now(status, past, model),
        paths=status.paths,
        window_seconds=window,
        covered_seconds=round(age - steps.start, 3),
        step_seconds=steps.step,
        steps=[
            _step(
                past.total(chosen, start, start + steps.step, now), age - start, diagnosis.goodput.objective
            )
            for start in steps
        ],
        engines=engines,
        periods=within,
        earlier_periods=len(periods) - len(within),
        reach=_reach(past, status, now),
        traffic={name: shared(each) for name, each in to_share.items()} if traffic else None,
    )


def _chosen(past: Window, everyone: Models, model: str | None) -> dict[str, ModelTraffic]:
    budgets_of = past.totals.settings.budgets_of
    return {
        name: everyone.get(name) or ModelTraffic(Traffic(), budgets_of(name))
        for name in past.chosen(model, everyone)
    }


def _bad_now(
    past: Window, status: Status, now: float, window: float, model: str | None, said: list[Finding]
) -> list[Finding]:
    """Earlier good traffic must not hide what is going on now."""
    told = [each.where for each in said if each.level == "bad"]

    def untold(seconds: float, only_if_down: bool) -> list[Finding]:
        models = _chosen(past, past.models(past.steps(now, seconds), status.running, now), model)
        if only_if_down:
            models = {name: each for name, each in models.items() if _is_down(each.traffic)}
        if not models:
            return []
        engines = presented(status.engines(seconds))
        found = diagnose(models, past.totals.settings.budgets, (), engines).findings
        return [health.as_lately(e, seconds) for e in found if e.level == "bad" and e.where not in told]

    usual = untold(USUAL_SECONDS, only_if_down=False) if window > RECENT_SECONDS else []
    return usual or untold(OUTAGE_SECONDS, only_if_down=True)


def _is_down(traffic: Traffic) -> bool:
    return traffic.number(lambda j: j.harm) >= FEW_CALLERS and not traffic.number(lambda j: j.answered)


def _reach(past: Window, status: Status, now: float) -> Reach:
    seconds, why = now - past.started_at - past.day.first, past.origin
    if seconds >= DAY_SECONDS:
        why = "day"
    elif past.day.first == past.day.full_until:
        why = "memory"
    return health.reach(min(seconds, DAY_SECONDS), why, status.instance, past.unread_lines)


def _now(status: Status, past: Window, model: str | None) -> Now:
    names = set(past.chosen(model, {each.progress.target.model for each in status.running}))
    own = [each for each in status.running if each.progress.target.model in names]
    stalls = [each.stalled_seconds for each in own if each.stalled_seconds]
    return Now(
        active_requests=status.active_requests,
        waiting_requests=status.waiting_requests,
        model_active_requests=len(own) if model else None,
        model_waiting_requests=sum(each.progress.waiting for each in own) if model else None,
        active_streams=sum(each.progress.flowing for each in own),
        stalled_streams=len(stalls),
        longest_stall_ms=ms(max(stalls)) if stalls else None,
    )


def _step(traffic: Traffic, age_seconds: float, objective: float) -> Step:
    percentiles = {
        f"{limit.name}_ms": ms(histogram.estimate(limit.percent or 0))
        for limit in PERCENTILE_LIMITS
        if (histogram := traffic.figure(limit.figure))
    }
    results, stall_ms = traffic.table("results"), traffic.table("stall_ms")
    goodput = goodput_of_part(traffic, objective)
    return Step(
        age_seconds=round(age_seconds, 3), results=results, goodput=goodput, stall_ms=stall_ms, **percentiles
    )
