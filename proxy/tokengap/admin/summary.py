"""/api/summary: the last minutes against the budgets, and the state of the proxy now."""

from time import time

from msgspec.structs import asdict

from tokengap.admin.sharing import shared
from tokengap.admin.window import Window
from tokengap.config.settings import Settings
from tokengap.export.status import Status
from tokengap.judge.figures import goodput_of_part, label_figures, model_figures
from tokengap.model.budgets import PERCENTILE_LIMITS
from tokengap.model.summary import Now, Step, Summary
from tokengap.model.terms import OTHER
from tokengap.model.traffic import ModelTraffic, Traffic
from tokengap.model.units import ms
from tokengap.wording import health
from tokengap.wording.diagnosis import diagnose
from tokengap.wording.engines import presented


def summarise(
    past: Window,
    status: Status,
    settings: Settings,
    now: float,
    window: float,
    model: str | None,
    traffic: bool,
) -> Summary:
    """The last three are the route's parameters."""
    steps = past.steps(now, window)
    everyone = past.models(steps, status.running, now)
    chosen = {
        name: everyone.get(name) or ModelTraffic(Traffic(), settings.budgets_of(name))
        for name in past.chosen(model, everyone)
    }
    more = [*health.of_instance(status.instance), *health.of_paths(status.paths)]
    if model and past.may_be_pooled(model, steps):
        more.append(health.TOO_MANY_MODELS)
    own = (each for each in status.engines(window) if not model or any(map(each.serves, chosen)))
    engines = presented(own, with_profiles=traffic)
    diagnosis = diagnose(chosen, settings.budgets, more, engines)
    rows = model_figures(everyone) if model else diagnosis.models
    diagnosis.model, diagnosis.models = model, label_figures(rows, everyone, settings.budgets)
    to_share = chosen
    if model == OTHER:
        to_share = {
            OTHER: ModelTraffic(Traffic.sum(each.traffic for each in chosen.values()), settings.budgets)
        }
    age = now - past.started_at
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
        traffic={name: shared(each) for name, each in to_share.items()} if traffic else None,
    )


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
