"""Every worker's increments, added up. They outlive the workers, so counters never go backwards."""

from tokengap.config.settings import Settings
from tokengap.ipc.messages import Report
from tokengap.model.histogram import Histogram
from tokengap.model.metrics import Labels, Pair, Tally, edges_by_metric


class Totals:
    def __init__(self, settings: Settings) -> None:
        self.edges = edges_by_metric(settings)
        self.labels = Labels(settings.model)
        self.tallies: dict[Pair, Tally] = {pair: Tally(self.edges) for pair in sorted(self.labels.pairs)}
        self.loop_lag = Histogram(self.edges["loop_lag_seconds"])
        self.dropped_records = 0

    def add(self, report: Report) -> None:
        for pair in report.gauges:
            self._tally(pair)
        for pair, tally in report.tallies.items():
            self._tally(pair).merge(tally)
        self.loop_lag.merge(report.loop_lag)
        self.dropped_records += report.dropped_records

    def _tally(self, pair: Pair) -> Tally:
        # A worker reports a model's own name only once that pair has had a 2xx.
        pair = self.labels.choose(pair, succeeded=True)
        if pair not in self.tallies:
            self.tallies[pair] = Tally(self.edges)
        return self.tallies[pair]
