"""/metrics, from our plain arrays."""

import asyncio
import itertools
import mmap
import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic, process_time
from typing import NamedTuple

from aiohttp import web
from prometheus_client import Metric as Family
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder

from tokengap import __version__
from tokengap.config.settings import Settings
from tokengap.core import kernel
from tokengap.export import sample_lines
from tokengap.export.totals import Totals
from tokengap.ipc.messages import StreamGauge
from tokengap.model.histogram import Histogram
from tokengap.model.metrics import METRICS, Metric, Pair, Tally
from tokengap.supervisor.fleet import Fleet

PREFIX = "tokengap_"
# Work comes in short turns, so that a worker on this core never waits out a whole time slice of ours.
TURN_SECONDS = 0.0002
PAUSE_SECONDS = 0.001
WRITE_BYTES = 32 << 10
_END = b"# EOF\n"  # of an OpenMetrics body


@dataclass
class _Families:
    families: list[Family]

    def collect(self) -> list[Family]:
        return self.families


_Series = tuple[dict[str, str], Histogram | float]


class _Table(NamedTuple):
    name: str
    help: str
    kind: str
    series: Iterable[_Series]


class Exposition:
    def __init__(self, settings: Settings, totals: Totals, fleet: Fleet, dropped: Callable[[], int]) -> None:
        self._settings, self._totals, self._fleet, self._dropped = settings, totals, fleet, dropped
        self._stamps = "process"
        if not settings.upstream.address.socket_path and (sock := kernel.hold_stamps_on()):
            sock.close()
            self._stamps = "kernel"

    async def respond(self, request: web.Request) -> web.StreamResponse:
        """In OpenMetrics, with exemplars, if the scraper accepts it."""
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        response = web.StreamResponse(headers={"Content-Type": content_type})
        if request.method == "HEAD":
            return response
        text, pause_at = bytearray(), 0.0
        with suppress(ConnectionError):
            await response.prepare(request)
            for part in self._parts(encode, exemplars="openmetrics" in content_type):
                text += part
                if len(text) > WRITE_BYTES:
                    await response.write(bytes(text))
                    text.clear()
                if monotonic() > pause_at:
                    await asyncio.sleep(PAUSE_SECONDS)
                    pause_at = monotonic() + TURN_SECONDS
            await response.write_eof(bytes(text))
        return response

    def _parts(self, encode: Callable[[_Families], bytes], *, exemplars: bool) -> Iterator[bytes]:
        """Everything is read before the first part, since reports come in during the pauses."""
        tables, own_health = [*self._tables(), *self._gauges()], [*self._own_health()]
        for table in tables:
            name = PREFIX + table.name
            heading = Family(name.removesuffix("_total"), table.help, table.kind)
            yield encode(_Families([heading])).removesuffix(_END)
            for labels, value in table.series:
                if isinstance(value, Histogram):
                    yield sample_lines.of_histogram(name, labels, value, exemplars=exemplars)
                else:
                    yield sample_lines.of_value(name, labels, value)
        yield encode(_Families(own_health))

    def _tables(self) -> Iterator[_Table]:
        tallies = {pair: tally.copy() for pair, tally in self._totals.tallies.items()}
        for metric in METRICS:
            kind = "histogram" if metric.edges else "counter"
            yield _Table(metric.name, metric.help, kind, self._series(metric, tallies))
        lag = self._totals.loop_lag.copy()
        yield _Table("loop_lag_seconds", "How late the workers' timers ran.", "histogram", [({}, lag)])

    def _series(self, metric: Metric, tallies: dict[Pair, Tally]) -> Iterator[_Series]:
        zero = Histogram(self._totals.edges[metric.name]) if metric.edges else 0
        for (model, api), tally in tallies.items():
            values = tally.histograms if metric.edges else tally.counters
            for value in _label_values(metric, tally):
                labels = {"model": model, "api": api} | ({metric.label: value} if metric.label else {})
                yield labels, values.get((metric.name, value), zero)

    def _gauges(self) -> Iterator[_Table]:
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
            yield _Table(
                name, help, "gauge", [({"model": m, "api": a}, read(g)) for (m, a), g in sums.items()]
            )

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


def _resident_bytes(pid: int) -> int:
    with suppress(OSError), open(f"/proc/{pid}/statm") as statm:
        return int(statm.read().split()[1]) * mmap.PAGESIZE
    return 0
