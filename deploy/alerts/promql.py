"""The PromQL that alerts and panels share. Buckets are summed across replicas before a quantile is taken."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Scope:
    """Which series, over what time, summed by which labels."""

    selector: str
    window: str
    labels: tuple[str, ...] = ()

    def by(self, *labels: str) -> "Scope":
        return replace(self, labels=(*self.labels, *labels))

    def over(self, window: str) -> "Scope":
        return replace(self, window=window)

    @property
    def on(self) -> str:
        return f"on ({', '.join(self.labels)})"

    def series(self, metric: str, *matchers: str) -> str:
        return f"tokengap_{metric}{{{', '.join((self.selector, *matchers))}}}"

    def across(self, operator: str, expression: str) -> str:
        grouping = f" by ({', '.join(self.labels)}) " if self.labels else ""
        return f"{operator}{grouping}({expression})"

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

    def budget(self, figure: str, percentile: str) -> str:
        """The highest, where replicas disagree during a rollout."""
        return self.highest("budget_seconds", f'figure="{figure}"', f'percentile="{percentile}"')
