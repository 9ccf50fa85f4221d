"""The words for a missed budget, and for a default budget that a model has never met."""

from collections.abc import Iterable

from tokengap.judge.missed import Missed
from tokengap.model.budgets import LIMITS, Budgets
from tokengap.model.summary import Figures
from tokengap.model.units import count, duration, percent

SUGGEST = (
    "If this speed is normal for the model, give it budgets of its own. Run the proxy with `--log LOG`, and"
    " `tokengap report LOG --suggest-budgets` prints budgets that fit."
)
CHANGED = "The budgets were changed in this window, and earlier requests keep their results."
WAIT = "Choose a shorter window, or wait until the earlier requests have left the window."
BUDGET_FOR = {
    "ttft_p50": "for the median time to first token",
    "ttft_p99": "for the first token",
    "tbt_p50": "for the median time between tokens",
    "tbt_p99": "for p99 time between tokens",
    "tpot": "for the time per token",
    "max_gap": "for the longest gap in a stream",
}

_SAMPLES = {"ttft": "first token", "tbt": "gap"}


def amount(missed: Missed) -> str:
    """Return the budget, or a range if the models have different budgets."""
    return " to ".join(dict.fromkeys(duration(each * 1000) for each in (missed.least, missed.most)))


def budget_labels(budgets: Budgets) -> dict[str, str]:
    return {
        limit.setting: duration(limit.seconds(budgets) * 1000) + " (the default)" * limit.is_default(budgets)
        for limit in LIMITS
    }


def stated(missed: Missed) -> str:
    flag = f"`--{missed.limit.setting.replace('_', '-')}`"
    budget = f"{'default ' * missed.default}budget {BUDGET_FOR[missed.limit.name]}"
    return f"The {budget} is {amount(missed)} ({flag})."


def samples_over(missed: Missed, models: Iterable[Figures]) -> str:
    """Say how many samples are over a percentile's budget, in the models that miss it.

    This count is exact in every view. The percentile's own value is not: a running proxy estimates it.
    """
    own = [each.budgets[missed.limit.name] for each in models]
    over = sum(each.over or 0 for each in own if each.met is False)
    samples = sum(each.samples for each in own if each.met is False)
    return (
        f"{over:,} of {count(samples, _SAMPLES[missed.limit.figure])} ({percent(over, samples)}) took longer"
        f" than {amount(missed)}, and the budget allows {100 - (missed.limit.percent or 0)}%"
    )


def doubt(missed: Missed, models: str) -> str:
    """`models` names the models that have never met the default budget."""
    has = "has" if len(missed.never_met) == 1 else "have"
    budget = (
        f"the default budget of {duration(missed.default_seconds * 1000)} {BUDGET_FOR[missed.limit.name]}"
    )
    return f"{models} {has} never met {budget}, so that budget may be too strict."
