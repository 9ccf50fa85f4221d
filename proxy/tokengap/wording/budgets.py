"""The words for a missed budget, and for a default budget that a model has never met."""

from tokengap.judge.missed import Missed
from tokengap.model.budgets import LIMITS, Budgets
from tokengap.model.summary import Figures, Percentile
from tokengap.model.units import count, duration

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


def _amount(missed: Missed) -> str:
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
    return f"The {budget} is {_amount(missed)} ({flag})."


def _over_budget(missed: Missed, models: list[Figures]) -> list[Percentile]:
    return [own for each in models if (own := each.budgets[missed.limit.name]).met is False]


def percentile(missed: Missed, models: list[Figures]) -> str:
    """For example: p99 is 3.2 s (budget 2 s). Of several models, it gives the highest value."""
    over = _over_budget(missed, models)
    worst = max(over, key=lambda each: each.value_ms or 0)
    bound = "at least " if worst.beyond_buckets else "up to " * (len(over) > 1)
    return f"p{missed.limit.percent} is {bound}{duration(worst.value_ms)} (budget {_amount(missed)})"


def samples_over(missed: Missed, models: list[Figures]) -> str:
    """For example: Of 741 first tokens, 123 took longer than 2 s."""
    over = _over_budget(missed, models)
    samples = count(sum(each.samples for each in over), _SAMPLES[missed.limit.figure])
    return f"Of {samples}, {sum(each.over or 0 for each in over):,} took longer than {_amount(missed)}"


def doubt(missed: Missed, models: str) -> str:
    """`models` names the models that have never met the default budget."""
    has = "has" if len(missed.never_met) == 1 else "have"
    budget = (
        f"the default budget of {duration(missed.default_seconds * 1000)} {BUDGET_FOR[missed.limit.name]}"
    )
    return f"{models} {has} never met {budget}, so that budget may be too strict."
