"""Compare traffic with its budgets: goodput, percentiles, and the tables that every view shows."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from tokengap.judge.denials import nearly_all, with_outages
from tokengap.model.budgets import FEW_CALLERS, PERCENTILE_LIMITS, Budgets, Limit
from tokengap.model.judgement import Judgement
from tokengap.model.summary import Figures, Goodput, Percentile, TagValue
from tokengap.model.terms import OTHER
from tokengap.model.traffic import EVERYONE, TABLE_KEYS, ModelTraffic, ShutOut, Traffic
from tokengap.model.units import ms

MAX_TAG_ROWS = 100


def goodput(traffic: Traffic, objective: float) -> Goodput:
    callers, good = traffic.number(lambda j: j.is_caller), traffic.number(lambda j: j.served_well)
    hanging, timed_out = traffic.number(lambda j: j.live and j.harm), traffic.number(lambda j: j.timeout)
    figure = Goodput(objective=objective, callers=callers, good=good, hanging=hanging, timed_out=timed_out)
    figure.denied = traffic.number(lambda j: j.denied)
    if callers:
        figure.share, figure.met = round(good / callers, 6), good / callers >= objective
    return figure


def not_served_well(figure: Goodput) -> int:
    """Return the number of requests that were harmed or denied."""
    return figure.callers - figure.good + figure.denied


def _is_denied(judgement: Judgement, outage: ShutOut | None) -> bool:
    """401 to 404 always count as denied. Another 4xx does so only if it is the 4xx of an outage."""
    return judgement.denied or bool(outage and judgement.got(outage.denial))


def _denied(traffic: Traffic, outage: ShutOut | None) -> int:
    return traffic.number(lambda j: _is_denied(j, outage))


def goodput_of_part(traffic: Traffic, objective: float) -> Goodput:
    """Return the goodput of one step of time, or of one value of a field. An outage of denials fails it."""
    figure, denial = goodput(traffic, objective), nearly_all(traffic.requests.items())
    if denial and denial[1] >= FEW_CALLERS:
        figure.shut_out, figure.met = denial[1], False
        figure.denied = _denied(traffic, ShutOut(denial[0], "throughout"))
    return figure


def _percentile(limit: Limit, total: Traffic, models: Collection[ModelTraffic], usual: Budgets) -> Percentile:
    """The value is interpolated within its bucket. `met` is exact, and by each model's own budget."""
    sampled = [
        (own, limit.seconds(each.budgets)) for each in models if (own := each.traffic.figure(limit.figure))
    ]
    budgets = {budget for _, budget in sampled} or {limit.seconds(usual)}
    figure = Percentile(budget_ms=ms(max(budgets)), by_model=len(budgets) > 1, samples=0)
    if (histogram := total.figure(limit.figure)) and limit.percent:
        value, figure.samples = histogram.estimate(limit.percent), histogram.samples
        figure.value_ms, figure.beyond_buckets = ms(value), histogram.edges[-1] <= value < histogram.max
        figure.over = sum(own.over(budget) for own, budget in sampled)
        figure.met = limit.is_met(figure.samples, figure.over)
    return figure


def figures(
    total: Traffic, models: Collection[ModelTraffic], usual: Budgets, name: str | None = None
) -> Figures:
    """`total` is the sum of `models`. If the judged models differ in their budgets, `usual` is shown."""
    called = [each for each in models if each.traffic.number(lambda j: j.is_caller)]
    own = {each.budgets for each in called or models}
    shown = own.pop() if len(own) == 1 else usual
    served = goodput(total, shown.good_objective)
    if called:  # a busy healthy model must not hide a small failing one
        served.met = all(goodput(each.traffic, each.budgets.good_objective).met for each in called)
    served.denied = sum(_denied(each.traffic, each.shut_out.get(EVERYONE)) for each in models)
    for each in models:
        if outage := each.shut_out.get(EVERYONE):
            served.shut_out += each.traffic.number(partial(Judgement.got, denial=outage.denial))
            served.met = False
    tables: dict[str, Any] = {table: total.table(table) for table in TABLE_KEYS}
    return Figures(
        model=name,
        goodput=served,
        budgets={limit.name: _percentile(limit, total, models, shown) for limit in PERCENTILE_LIMITS},
        max_gap_budget_ms=ms(shown.max_gap_budget),
        **tables,
    )


def most_harmed_first(rows: Iterable[Figures]) -> list[Figures]:
    """Models that miss their objective come before all others."""
    return sorted(
        rows, key=lambda e: (e.goodput.met is not False, e.goodput.good - e.goodput.callers, e.model)
    )


def model_figures(models: Mapping[str, ModelTraffic]) -> list[Figures]:
    """Return a row for each model, with the figures that choosing that model would give."""
    alone = (with_outages({name: each}) for name, each in models.items())
    return most_harmed_first(
        figures(e.traffic, [e], e.budgets, name) for own in alone for name, e in own.items()
    )


def label_figures(own: list[Figures], models: Mapping[str, ModelTraffic], usual: Budgets) -> list[Figures]:
    """A running proxy's API has a row for each label of /metrics. Only a served model has its own."""
    rows = [each for each in own if models[each.model or ""].served]
    if others := {name: each for name, each in with_outages(models).items() if not each.served}:
        pool = figures(Traffic.sum(each.traffic for each in others.values()), others.values(), usual, OTHER)
        rows.append(replace(pool, pooled=[each for each in own if each.model in others]))
    return most_harmed_first(rows)


def callers_by_tag(traffic: Traffic) -> tuple[Counter[str], Counter[str]]:
    """Return the judged requests of each NAME=VALUE, and the harmed ones among them."""
    callers, harmed = Counter[str](), Counter[str]()
    for (tag, judgement), requests in traffic.tagged.items():
        callers[tag] += requests * judgement.is_caller
        harmed[tag] += requests * bool(judgement.harm)
    return +callers, +harmed


def tag_rows(total: Traffic, shut_out: Mapping[str, ShutOut]) -> list[TagValue]:
    """The most harmed or denied come first, and then the busiest. A row may have no judged request."""
    (callers, harmed), rows, listed = callers_by_tag(total), [], Counter[str]()
    denied, in_outage = Counter[str](), Counter[str]()
    for (key, judgement), requests in total.tagged.items():
        outage = shut_out.get(key)
        denied[key] += requests * _is_denied(judgement, outage)
        in_outage[key] += requests * bool(outage and judgement.got(outage.denial))
    for key in sorted(callers + denied, key=lambda key: (-harmed[key] - denied[key], -callers[key], key)):
        tag, _, value = key.partition("=")
        listed[tag] += 1
        if listed[tag] <= MAX_TAG_ROWS:
            counts = {"callers": callers[key], "harmed": harmed[key], "denied": denied[key]}
            rows.append(TagValue(tag=tag, value=value, shut_out=in_outage[key], **counts))
    return rows
