"""Find outages in which requests were denied for a part of a log. The log's sums would hide them."""

from collections import Counter
from functools import partial

from tokengap.judge.denials import lately_shut_out
from tokengap.model.judgement import Judgement
from tokengap.model.summary import Period
from tokengap.model.traffic import EVERYONE, Models, ModelTraffic, ShutOut
from tokengap.tools.report.sums import Sums
from tokengap.wording.periods import Source


def is_all_of_traffic(model: ModelTraffic, sums: Sums, denied: int, seconds: float) -> bool:
    """Say whether a log's last denials were all of a model's requests, and not just those that had ended.

    A denial ends at once, so it is logged while other requests still run. The denials count as all requests
    if they lasted much longer than an answer takes, or came at about the usual rate of requests.
    """
    answers = filter(None, map(model.traffic.figure, ("end_to_end", "unstreamed")))
    usual_rate = model.traffic.number(lambda j: j.asked) / (sums.last + 1 - sums.first)
    return all(seconds > 2 * each.percentile(95) for each in answers) or denied > seconds * usual_rate / 2


def source_of(sums: Sums, models: Models) -> Source:
    """Return the traffic in which to search for bad periods."""
    return Source(
        sums.ticks,
        models,
        sums.blockers.describe,
        lambda name, denied, seconds: is_all_of_traffic(models[name], sums, denied, seconds),
        dated=sums.first // 86400 != sums.last // 86400,
    )


def with_latest(models: Models, sums: Sums) -> Models:
    shut_out = lately_shut_out(
        {name: sums.pasts[name].latest for name in models},
        lambda name, denied, seconds: is_all_of_traffic(models[name], sums, denied, seconds),
    )
    return {name: model._replace(shut_out=shut_out[name]) for name, model in models.items()}


def with_earlier(models: Models, periods: list[Period]) -> Models:
    """An outage that is over counts if it denied more requests than the objective allows to be harmed."""
    marked = dict(models)
    for name, model in models.items():
        denied = Counter[str]()
        for period in periods:
            if name in period.models:
                denial = period.where.get("harm", "")
                own = model.traffic.number(partial(Judgement.got, denial=denial))
                denied[denial] = min(own, denied[denial] + (period.callers or 0))
        allowed = (1 - model.budgets.good_objective) * model.traffic.number(lambda j: j.asked)
        if denied.total() > allowed:
            outage = ShutOut(denied.most_common(1)[0][0], "earlier")
            marked[name] = model._replace(shut_out={EVERYONE: outage, **model.shut_out})
    return marked
