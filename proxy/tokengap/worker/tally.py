"""Put each sample into its metric. Those of many streams are gathered first, and counted together."""

from itertools import compress
from time import time

from tokengap.model.budgets import SHARED_STALL_MS
from tokengap.model.histogram import BEYOND, Histogram
from tokengap.model.metrics import BUFFERING_CAUSES, UNJUDGED, Edges
from tokengap.model.record import Record
from tokengap.model.terms import Cause
from tokengap.model.traffic import Traffic
from tokengap.timing import bulk
from tokengap.timing.rows import PROXY_SECONDS, SECONDS, TBT, values
from tokengap.timing.samples import Samples
from tokengap.timing.stalls import TimedStall

MAX_UNCOUNTED_BYTES = 128 << 10
# These are in the order of the columns in a table of samples.
_NAMES = ("tbt_seconds", "upstream_gap_seconds", "model_gap_seconds", "buffering_gap_seconds", "hold_seconds")

Exemplar = dict[str, str]


class Tally:
    """It has the increments of one target, until the next report."""

    def __init__(self, edges: Edges) -> None:
        self._edges, self._traffic = edges, Traffic()
        self._tables = bytearray(), bytearray()  # the second is of streams that send sentences
        self._plain_stalls: list[tuple[bytes, Exemplar]] = []

    def _histogram(self, name: str, label: str = "") -> Histogram:
        key = name, label
        return self._traffic.histograms.get(key) or self._traffic.histogram(key, self._edges[name])

    def add_samples(self, samples: Samples, exemplar: Exemplar, *, sentences: bool) -> None:
        """Take what has been settled while a stream runs."""
        table = self._tables[sentences]
        table += samples.table
        for stall in samples.stalls:
            self._count_stall(stall, exemplar)
        if samples.plain_stalls:
            self._plain_stalls.append((samples.plain_stalls, exemplar))
        if samples.first:
            (sent, arrived), now = samples.first, time()
            self._histogram("ttft_seconds").add(sent, exemplar, now)
            self._histogram("upstream_ttft_seconds").add(arrived, exemplar, now)
        if len(table) > MAX_UNCOUNTED_BYTES:
            self.traffic()

    def add_record(self, record: Record, exemplar: Exemplar) -> None:
        """Count a request that has ended."""
        histogram, now = self._histogram, time()
        stream = "true" if record.stream else "false"
        histogram("request_duration_seconds", stream).add(record.duration_ms / 1000)
        for counter, value in (
            ("requests_total", record.outcome),
            ("responses_total", record.status),
            ("streams_total", record.verdict),
            ("unmeasured_streams_total", record.unmeasured),
        ):
            if value is not None:
                self._traffic.add(counter, str(value))
        if record.input_tokens is not None:
            histogram("request_input_tokens").add(record.input_tokens)
        if record.output_tokens is not None:
            histogram("request_output_tokens").add(record.output_tokens)
        if record.gap_ms:
            label = UNJUDGED if record.sentences else ""
            histogram("max_gap_seconds", label).add(record.gap_ms.max / 1000, exemplar, now)
        if record.tpot_ms is not None:
            histogram("tpot_seconds").add(record.tpot_ms / 1000, exemplar, now)
        if record.fluidity is not None:
            histogram("fluidity_ratio").add(record.fluidity, exemplar, now)

    def traffic(self) -> Traffic:
        """Count what has been gathered, and return all the increments so far."""
        for table, tbt_label in zip(self._tables, ("", UNJUDGED), strict=True):
            if table:
                self._count_table(bytes(table), tbt_label)
                table.clear()
        if self._plain_stalls:
            self._count_plain_stalls()
        return self._traffic

    def _count_table(self, table: bytes, tbt_label: str) -> None:
        for column, name in enumerate(_NAMES):
            if (counted := self._counted(table, column, name)).counts:
                self._histogram(name, tbt_label if column == TBT else "").merge(counted)

    def _counted(self, table: bytes, column: int, name: str) -> Histogram:
        edges = self._edges[name]
        by_bucket, total, most = bulk.steps.count(table, column, edges)
        counts = dict(compress(zip((*edges, BEYOND), by_bucket, strict=True), by_bucket))
        return Histogram(edges, 0, counts, total, most)

    def _count_stall(self, stall: TimedStall, exemplar: Exemplar) -> None:
        traffic, cause = self._traffic, stall.cause
        self._histogram("stall_seconds", cause).add(stall.seconds, exemplar, time())
        held_ms = stall.shares.upstream_buffer * 1000
        shared_ms = held_ms if held_ms > SHARED_STALL_MS and cause is Cause.MODEL else 0.0
        self._count_stall_time(cause, 1, stall.seconds * 1000 - shared_ms, shared_ms)
        for party in BUFFERING_CAUSES:
            if seconds := getattr(stall.shares, party):
                traffic.add("buffering_seconds_total", party, seconds)

    def _count_stall_time(self, cause: Cause, stalls: int, own_ms: float, shared_ms: float) -> None:
        self._traffic.add("stalls", cause, stalls)
        self._traffic.add("stall_ms", cause, own_ms)
        self._traffic.add("stall_ms", Cause.UPSTREAM_BUFFER, shared_ms)

    def _count_plain_stalls(self) -> None:
        table = b"".join([own for own, _ in self._plain_stalls])
        counted, now = self._counted(table, SECONDS, "stall_seconds"), time()
        for own, exemplar in reversed(self._plain_stalls):
            if len(counted.exemplars) == len(counted.counts):
                break
            for seconds in reversed(values(own, SECONDS)):
                counted.exemplars.setdefault(counted.edge_of(seconds), (exemplar, seconds, now))
        self._histogram("stall_seconds", Cause.MODEL).merge(counted)
        self._count_stall_time(Cause.MODEL, counted.samples, counted.sum * 1000, 0.0)
        if seconds := bulk.steps.narrow(table, PROXY_SECONDS)[1]:
            self._traffic.add("buffering_seconds_total", Cause.PROXY, seconds)
        self._plain_stalls.clear()
