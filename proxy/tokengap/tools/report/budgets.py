"""Put a log's figures before the judge, and say what follows for each budget and for `--check`."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping

from tokengap.model.budgets import LIMITS, PERCENTILE_LIMITS, Budgets
from tokengap.model.histogram import Histogram
from tokengap.model.summary import Diagnosis, Figures
from tokengap.tools.report.distribution import round_down
from tokengap.tools.report.document import Budget, Figure, Group, Mark
from tokengap.tools.report.measures import Measure

ROUNDED = "the log rounds gaps up to two digits"


def _least(figure: str, value_ms: float) -> float:
    """What a sample was at the least. One that may have been within a budget is not held against it."""
    return round_down(value_ms, 2) + 0.001 if figure == "tbt" else value_ms


def histograms(measures: Mapping[str, Measure], budgets: Budgets) -> dict[str, Histogram]:
    """With the budgets as their edges: enough to count what is over each."""
    made = {}
    for figure in {limit.figure for limit in LIMITS} & measures.keys():
        edges = tuple(sorted({limit.seconds(budgets) for limit in LIMITS if limit.figure == figure}))
        made[figure] = histogram = Histogram(edges)
        for value_ms, times in measures[figure].counted():
            histogram.max = _least(figure, value_ms) / 1000
            histogram.counts[bisect_left(edges, histogram.max)] += times
    return made


def marked(judged: Figures, figures: Mapping[str, Figure]) -> list[Budget]:
    """It also puts the log's own percentiles into `judged`, in place of estimates between those edges."""
    rows = []
    for limit in PERCENTILE_LIMITS:
        each, statistic = judged.budgets[limit.name], f"p{limit.percent}"
        each.value_ms, each.beyond_buckets = getattr(figures.get(limit.figure), statistic, None), False
        reason = None
        if each.value_ms is None:
            reason = "no samples"
        elif each.met and _least(limit.figure, each.value_ms) <= each.budget_ms < each.value_ms:
            reason = ROUNDED
        rows.append(
            Budget(
                figure=limit.figure,
                statistic=statistic,
                budget_ms=each.budget_ms,
                samples=each.samples,
                value_ms=each.value_ms,
                result="unknown" if reason else "pass" if each.met else "fail",
                reason=reason,
            )
        )
    return rows


def overall(diagnosis: Diagnosis, groups: Iterable[Group]) -> Mark:
    marks = {row.result for group in groups for row in group.budgets if row.samples}
    if diagnosis.findings[0].level == "bad" or "fail" in marks:
        return "fail"
    return "pass" if marks == {"pass"} else "unknown"
