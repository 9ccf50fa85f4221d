"""Mark each budget as passed, failed or unknown, and decide the result of `--check`."""

from collections.abc import Iterable, Iterator, Mapping

from tokengap.model.budgets import PERCENTILE_LIMITS
from tokengap.model.summary import Diagnosis, Figures
from tokengap.tools.report.document import Budget, Figure, Group, Mark

ROUNDED = "the log rounds gaps up to two digits"


def marked(judged: Figures, figures: Mapping[str, Figure]) -> Iterator[Budget]:
    """Yield a row for each budget. The log's exact percentiles also replace the estimates in `judged`."""
    for limit in PERCENTILE_LIMITS:
        each, statistic = judged.budgets[limit.name], f"p{limit.percent}"
        each.value_ms = getattr(figures.get(limit.figure), statistic, None)
        close = limit.figure == "tbt" and each.met and (each.value_ms or 0) > each.budget_ms
        reason = "no samples" if each.value_ms is None else ROUNDED if close else None
        yield Budget(
            figure=limit.figure,
            statistic=statistic,
            budget_ms=each.budget_ms,
            by_model=each.by_model,
            samples=each.samples,
            value_ms=each.value_ms,
            result="unknown" if reason else "pass" if each.met else "fail",
            reason=reason,
        )


def overall(diagnosis: Diagnosis, groups: Iterable[Group]) -> Mark:
    marks = {row.result for group in groups for row in group.budgets if row.samples}
    if diagnosis.findings[0].level == "bad" or "fail" in marks:
        return "fail"
    return "pass" if marks == {"pass"} else "unknown"
