"""The budgets that requests are judged by. Flags, config keys, edges, series and views follow this list."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

from tokengap.model.histogram import nearest_rank

TPOT_FACTOR = 2.5
PACE_TOKENS = 20  # a stream needs this many tokens before its time per token is judged


def _budget(default: float | None, help: str, figure: str | None = None, percent: int | None = None) -> Any:
    return field(default=default, metadata={"help": help, "figure": figure, "percent": percent})


@dataclass(frozen=True)
class Budgets:
    """All are in seconds, except for the objective."""

    good_objective: float = _budget(0.95, "The share of requests that should be served well.")
    ttft_p50_budget: float = _budget(0.5, "Budget for the median time to first token.", "ttft", 50)
    ttft_p99_budget: float = _budget(
        2.0, "Budget for p99 time to first token. A request with a later first token is harmed.", "ttft", 99
    )
    tbt_p50_budget: float = _budget(0.04, "Budget for the median time between tokens.", "tbt", 50)
    tbt_p99_budget: float = _budget(0.15, "Budget for p99 time between tokens.", "tbt", 99)
    tpot_budget: float | None = _budget(
        None,
        f"Budget for a stream's mean time per token. By default it is {TPOT_FACTOR} times --tbt-p50-budget.",
        "tpot",
    )
    max_gap_budget: float = _budget(0.5, "Budget for the longest gap in a stream.", "max_gap")
    stall_threshold: float = _budget(0.15, "A longer time between chunks is a stall.")
    chosen: frozenset[str] = field(default=frozenset(), compare=False)  # the budgets that the user has set

    @cached_property
    def tpot(self) -> float:
        return self.tpot_budget or round(TPOT_FACTOR * self.tbt_p50_budget, 9)


class Limit(NamedTuple):
    """This is a budget for one of the histograms: for a percentile of it, or else for every sample."""

    setting: str
    figure: str
    percent: int | None

    @property
    def name(self) -> str:
        return self.setting.removesuffix("_budget")

    def seconds(self, budgets: Budgets) -> float:
        return float(getattr(budgets, self.setting) or budgets.tpot)

    def is_default(self, budgets: Budgets) -> bool:
        """A budget for the time per token that is not set follows that for the median TBT."""
        return (self.setting if getattr(budgets, self.setting) else "tbt_p50_budget") not in budgets.chosen

    def is_met(self, samples: int, over: int) -> bool:
        """Say whether the percentile is within its budget, if `over` of the samples are not."""
        return samples - over >= nearest_rank(self.percent or 0, samples)


BUDGET_FIELDS = tuple(each for each in fields(Budgets) if each.metadata)
BUDGET_NAMES = tuple(each.name for each in BUDGET_FIELDS)
LIMITS = tuple(
    Limit(each.name, each.metadata["figure"], each.metadata["percent"])
    for each in BUDGET_FIELDS
    if each.metadata["figure"]
)
LIMIT = {limit.name: limit for limit in LIMITS}
PERCENTILE_LIMITS = tuple(limit for limit in LIMITS if limit.percent)

# A stall counts for its main cause. But a buffer gets its own part of a model's stall, if that is over this.
SHARED_STALL_MS = 150

# What counts as an outage, in the findings and in the alert rules alike.
FEW_CALLERS = 5  # fewer harmed requests in a window raise no alert
FEW_SAMPLES = {"ttft": 20, "tbt": 200}  # a model's percentile needs this many samples
HUNG_SECONDS = 30.0  # a hang this long is an outage even if goodput is still high,
HUNG_SHARE = 0.1  # if this share of the running streams hang
DENIED_STATUSES = (401, 402, 403, 404)  # these count as one kind of 4xx
DENIED_SHARE = 0.9  # a 4xx is an outage only if this share of requests get one
DENIED_IN_A_ROW = 10  # it takes this many recent denials to outweigh earlier good requests
# Names that were never served may be typing errors or come from a scanner, so they need more denials.
UNSERVED_REQUESTS = 20
UNSERVED_SHARE = 0.1
# Scanners also use other protocols, so refusals must be this share of all refusals and requests together.
REFUSED_PROTOCOL_SHARE = 0.1
