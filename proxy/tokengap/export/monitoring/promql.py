"""Write the PromQL that alerts and panels share. Buckets are summed over replicas before any quantile."""

from dataclasses import dataclass, replace
from textwrap import indent

from tokengap.model.budgets import DENIED_SHARE

# A series that was not seen for this long is new. A shorter absence is taken for failed scrapes.
FORGOTTEN = "1h"


def nested(expression: str) -> str:
    return f"(\n{indent(expression, '  ')}\n)"


@dataclass(frozen=True)
class Scope:
    """A scope says which series to take, over what time, and by which labels to sum them."""

    selector: str
    window: str
    labels: tuple[str, ...] = ()
    prefix: str = "tokengap_"

    def where(self, matcher: str) -> "Scope":
        return replace(self, selector=f"{self.selector}, {matcher}")

    def by(self, *labels: str) -> "Scope":
        return replace(self, labels=(*self.labels, *labels))

    def over(self, window: str) -> "Scope":
        return replace(self, window=window)

    @property
    def on(self) -> str:
        return f"on ({', '.join(self.labels)})"

    def series(self, metric: str, *matchers: str) -> str:
        return f"{self.prefix}{metric}{{{', '.join((self.selector, *matchers))}}}"

    def across(self, operator: str, expression: str) -> str:
        grouping = f" by ({', '.join(self.labels)}) " if self.labels else ""
        return operator + grouping + (nested(expression) if "\n" in expression else f"({expression})")

    def total(self, metric: str, *matchers: str) -> str:
        return self.across("sum", self.series(metric, *matchers))

    def highest(self, metric: str, *matchers: str) -> str:
        return self.across("max", self.series(metric, *matchers))

    def rate(self, metric: str, *matchers: str) -> str:
        return self.across("sum", f"rate({self.series(metric, *matchers)}[{self.window}])")

    def increase(self, metric: str, *matchers: str) -> str:
        return self.across("sum", f"increase({self.series(metric, *matchers)}[{self.window}])")

    def quantile(self, quantile: float, histogram: str) -> str:
        return f"histogram_quantile({quantile}, {self.by('le').rate(histogram + '_bucket')})"

    def mean(self, histogram: str) -> str:
        return f"{self.rate(histogram + '_sum')} / {self.rate(histogram + '_count')}"

    def share(self, counter: str, matcher: str) -> str:
        return f"{self.rate(counter, matcher)} / {self.rate(counter)}"

    def share_beyond(self, histogram: str, edge: str) -> str:
        return f"1 - {self.rate(histogram + '_bucket', edge)} / {self.rate(histogram + '_count')}"

    def budget(self, name: str) -> str:
        """Give a budget. Replicas disagree during a rollout, so this takes the highest."""
        return self.highest("model_budget_seconds", f'budget="{name}"')

    def over_budget(self, name: str) -> str:
        """Give the share of samples over a budget.

        The proxy counts them, so it is exact whatever the buckets.
        """
        matcher = f'budget="{name}"'
        return f"{self.rate('budget_exceeded_total', matcher)} / {self.rate('budget_samples_total', matcher)}"

    def count(self, counter: str, *matchers: str) -> str:
        """Count a counter's events. `increase` alone would miss those before a new series' first scrape."""
        return self.across("sum", self._counted(counter, *matchers))

    def _counted(self, counter: str, *matchers: str) -> str:
        series = self.series(counter, *matchers)
        known = f"max_over_time({series}[{FORGOTTEN}] offset {self.window})"
        return f"max_over_time({series}[{self.window}])\nunless {known}\nor increase({series}[{self.window}])"

    def callers(self) -> str:
        return self._callers('result="none"')

    def harmed(self) -> str:
        return self._callers('result=~"good|none"', 'result!="good"')

    def _callers(self, timeouts: str, *answers: str) -> str:
        """Count answers by their result, those hanging now as "hanging", and timeouts as "timeout"."""
        hanging = f'label_replace({self.series("hanging_requests")}, "result", "hanging", "", "")'
        timed_out = "sum without (result) " + nested(self._counted("timeouts_total", timeouts))
        timed_out = f'label_replace({timed_out}, "result", "timeout", "", "")'
        return self.across("sum", f"{self._counted('answers_total', *answers)}\nor {hanging}\nor {timed_out}")

    def denied(self, *matchers: str) -> str:
        """Count the requests with a 4xx other than 429."""
        statuses = self.count("responses_total", *matchers, 'api!="other"', 'code=~"4.."', 'code!="429"')
        return nested(f"{statuses} > 0\nor\n{self.count('denied_total', *matchers)}")

    def shut_out(self, least: int, *matchers: str) -> str:
        """Give the share of requests with a 4xx, where that is nearly all and few have a result.

        A 4xx inside a 200 is counted only as an upstream error. Every other error has a result.
        """
        errors = self.increase("requests_total", *matchers, 'api!="other"', 'outcome="upstream_error"')
        asked = self.count("asked_total")
        denied = nested(f"{self.denied(*matchers)} >= {least}\nor\n{errors} >= {least}")
        few_results = f"unless\n{self.count('answers_total')}\n/ {asked} > {1 - DENIED_SHARE:g}"
        return f"clamp_max({denied}\n/ {asked}, 1) >= {DENIED_SHARE}\n{few_results}"

    def goodput(self) -> str:
        """Give the goodput. It is rounded, so that 95 of 100 is not slightly under 0.95."""
        return "round" + nested(f"1 - {self.harmed()}\n/ {self.callers()},\n1e-6")
