"""/metrics, through a prometheus-client collector over our plain arrays."""

import asyncio
import itertools
import mmap
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from time import monotonic, process_time
from typing import cast

from prometheus_client import Metric as Family
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.samples import Exemplar, Sample
from prometheus_client.utils import floatToGoString

from tokengap import __version__
from tokengap.config.settings import Settings
from tokengap.export.totals import Totals
from tokengap.fleet import Fleet
from tokengap.messages import StreamGauge
from tokengap.metrics import METRICS, Histogram, Metric, Pair, Tally
from tokengap.relay import kernel

PREFIX = "tokengap_"
SAMPLES_PER_TURN = 16


class _Snapshot:
    def __init__(self, families: list[Family]) -> None:
        self._families = families

    def collect(self) -> list[Family]:
        return self._families


class Exposition:
    def __init__(self, settings: Settings, totals: Totals, fleet: Fleet, dropped: Callable[[], int]) -> None:
        self._settings, self._totals, self._fleet, self._dropped = settings, totals, fleet, dropped
        self._one_at_a_time = asyncio.Lock()
        self._stamps = "process"
        if not settings.upstream.address.socket_path and (sock := kernel.hold_stamps_on()):
            sock.close()
            self._stamps = "kernel"

    async def render(self, accept: str) -> tuple[bytes, str]:
        """The body and its content type: OpenMetrics, with exemplars, if the scraper accepts it."""
        encode, content_type = choose_encoder(accept)
        families = [*map(self._request_family, METRICS), *self._gauges(), *self._own_health()]
        async with self._one_at_a_time:
            return await asyncio.to_thread(encode, _Snapshot(families)), content_type

    def _request_family(self, metric: Metric) -> Family:
        series = [
            (pair, value, tally)
            for pair, tally in self._totals.tallies.items()
            for value in _label_values(metric, tally)
        ]
        if metric.edges:
            empty = Histogram(self._totals.edges[metric.name])
            histograms = [
                (_labels(metric, pair, value), tally.histograms.get((metric.name, value), empty).copy())
                for pair, value, tally in series
            ]
            return _histogram_family(metric.name, metric.help, histograms)
        family = Family(PREFIX + metric.name.removesuffix("_total"), metric.help, "counter")
        for pair, value, tally in series:
            count = tally.counters.get((metric.name, value), 0)
            family.add_sample(PREFIX + metric.name, _labels(metric, pair, value), count)
        return family

    def _gauges(self) -> Iterator[Family]:
        sums: dict[Pair, StreamGauge] = {pair: StreamGauge() for pair in self._totals.tallies}
        for pair, gauge in self._fleet.gauges():
            total = sums[self._totals.labels.choose(pair, succeeded=False)]
            total.active += gauge.active
            total.stalled += gauge.stalled
            total.silent_since = min(total.silent_since, gauge.silent_since)
        now = monotonic()
        readers: tuple[tuple[str, str, Callable[[StreamGauge], float]], ...] = (
            ("active_streams", "Streams running now.", lambda gauge: gauge.active),
            (
                "stalled_streams",
                "Streams in a gap over the stall threshold now.",
                lambda gauge: gauge.stalled,
            ),
            (
                "longest_stall_seconds",
                "Age of the longest stall open now.",
                lambda g: max(0, now - g.silent_since),
            ),
        )
        for name, help, read in readers:
            family = GaugeMetricFamily(PREFIX + name, help, labels=["model", "api"])
            for pair, gauge in sums.items():
                family.add_metric(pair, read(gauge))
            yield family

    def _own_health(self) -> Iterator[Family]:
        fleet, settings = self._fleet, self._settings
        for name, help, value in (
            ("active_requests", "Requests running now.", sum(fleet.board.active)),
            ("waiting_requests", "Requests that have had no first chunk yet.", sum(fleet.board.waiting)),
            ("ready_workers", "Workers with a recent heartbeat.", fleet.ready_workers),
            ("stall_threshold_seconds", "A longer time between chunks is a stall.", settings.stall_threshold),
        ):
            yield GaugeMetricFamily(PREFIX + name, help, value)
        for name, help, value in (
            ("worker_restarts_total", "Workers that were replaced.", fleet.restarts),
            ("dropped_records_total", "Requests whose record was lost.", self._dropped()),
            (
                "process_cpu_seconds_total",
                "CPU time, workers included.",
                process_time() + fleet.cpu_seconds(),
            ),
        ):
            yield CounterMetricFamily(PREFIX + name, help, value)
        if resident := sum(map(_resident_bytes, fleet.pids())):
            yield GaugeMetricFamily(
                PREFIX + "process_resident_memory_bytes", "Memory, workers included.", resident
            )

        lag = self._totals.loop_lag.copy()
        yield _histogram_family("loop_lag_seconds", "How late the workers' timers ran.", [({}, lag)])
        budgets = GaugeMetricFamily(
            PREFIX + "budget_seconds", "Configured budgets.", labels=["figure", "percentile"]
        )
        for figure, percentile in itertools.product(("ttft", "tbt"), ("p50", "p99")):
            budgets.add_metric((figure, percentile), getattr(settings, f"{figure}_{percentile}_budget"))
        yield budgets
        build = GaugeMetricFamily(
            PREFIX + "build_info",
            "Version, and whose clock stamps arrivals.",
            labels=["version", "python", "stamps"],
        )
        build.add_metric((__version__, platform.python_version(), self._stamps), 1)
        yield build


def _label_values(metric: Metric, tally: Tally) -> list[str]:
    """Series start at zero, since increase() misses one that is born at 1."""
    if metric.label in ("cause", "verdict", "outcome", "reason"):
        return list(metric.values)
    if not (tally.histograms or tally.counters):
        return []  # an allowed model under an API that nobody has used
    if metric.label == "code":
        return sorted(value for name, value in tally.counters if name == metric.name)
    return list(metric.values or [""])


def _labels(metric: Metric, pair: Pair, value: str) -> dict[str, str]:
    return {"model": pair[0], "api": pair[1]} | ({metric.label: value} if metric.label else {})


def _histogram_family(name: str, help: str, histograms: list[tuple[dict[str, str], Histogram]]) -> Family:
    family = Family(PREFIX + name, help, "histogram")
    family.samples = cast(list[Sample], _HistogramSamples(family.name, histograms))
    return family


@dataclass
class _HistogramSamples:
    """Made as the encoder's thread walks them, since at the label cap there are some 20,000."""

    name: str
    histograms: list[tuple[dict[str, str], Histogram]]

    def __iter__(self) -> Iterator[Sample]:
        for labels, histogram in self.histograms:
            total = 0
            for bucket, edge in enumerate(_edge_labels(histogram.edges)):
                if bucket % SAMPLES_PER_TURN == 0:
                    os.sched_yield()  # a worker on this core must not wait out our whole time slice
                total += histogram.counts[bucket]
                exemplar = Exemplar(*histogram.exemplars[bucket]) if bucket in histogram.exemplars else None
                yield Sample(f"{self.name}_bucket", labels | {"le": edge}, total, None, exemplar)
            yield Sample(f"{self.name}_count", labels, total)
            yield Sample(f"{self.name}_sum", labels, histogram.sum)


@cache
def _edge_labels(edges: tuple[float, ...]) -> list[str]:
    return [floatToGoString(edge) for edge in (*edges, float("inf"))]  # type: ignore[no-untyped-call]


def _resident_bytes(pid: int) -> int:
    with suppress(OSError), open(f"/proc/{pid}/statm") as statm:
        return int(statm.read().split()[1]) * mmap.PAGESIZE
    return 0
