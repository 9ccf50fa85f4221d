"""Put each sample into its metric. Those of many streams are gathered first, and counted together."""

from bisect import bisect_left
from collections import defaultdict
from functools import partial
from itertools import compress
from operator import attrgetter
from time import time

from tokengap.model.budgets import SHARED_STALL_MS
from tokengap.model.histogram import BEYOND, Histogram
from tokengap.model.metrics import BUFFERING_CAUSES, UNJUDGED, Edges
from tokengap.model.record import Record
from tokengap.model.terms import Cause
from tokengap.model.traffic import Traffic
from tokengap.timing import bulk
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
        self._stalls: list[tuple[list[TimedStall], Exemplar]] = []

    def _histogram(self, name: str, label: str = "") -> Histogram:
        key = name, label
        return self._traffic.histograms.get(key) or self._traffic.histogram(key, self._edges[name])

    def add_samples(self, samples: Samples, exemplar: Exemplar, *, sentences: bool) -> None:
        """Take what has been settled while a stream runs."""
        table = self._tables[sentences]
        table += samples.table
        if samples.stalls:
            self._stalls.append((samples.stalls, exemplar))
        if samples.first:
            (sent, arrived), now = samples.first, time()
            self._histogram("ttft_seconds").add(sent, exemplar, now)
            self._histogram("upstream_ttft_seconds").add(arrived, exemplar, now)
        if len(table) > MAX_UNCOUNTED_BYTES:
            self.traffic()

    def add_record(self, record: Record, exemplar: Exemplar) -> None:
        """Count a request that has ended."""
        histogram, now = self._histogram, time()
        histogram("request_duration_seconds", "true" if record.stream else "false").add(
            record.duration_ms / 1000
        )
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
        by_cause = defaultdict[Cause, list[tuple[TimedStall, Exemplar]]](list)
        for stalls, exemplar in self._stalls:
            for stall in stalls:
                by_cause[stall.cause].append((stall, exemplar))
        self._stalls.clear()
        for cause, own in by_cause.items():
            self._count_stalls(cause, own)
        return self._traffic

    def _count_table(self, table: bytes, tbt_label: str) -> None:
        for column, name in enumerate(_NAMES):
            edges = self._edges[name]
            by_bucket, total, most = bulk.steps.count(table, column, edges)
            if counts := dict(compress(zip((*edges, BEYOND), by_bucket, strict=True), by_bucket)):
                histogram = self._histogram(name, "" if column else tbt_label)
                histogram.merge(Histogram(edges, 0, counts, total, most))

    def _count_stalls(self, cause: Cause, stalls: list[tuple[TimedStall, Exemplar]]) -> None:
        traffic, histogram, now = self._traffic, self._histogram("stall_seconds", cause), time()
        histogram.add_all(seconds := [stall.seconds for stall, _ in stalls])
        latest = dict(zip(map(partial(bisect_left, histogram.edges), seconds), stalls, strict=True))
        for stall, exemplar in latest.values():
            histogram.exemplars[histogram.edge_of(stall.seconds)] = exemplar, stall.seconds, now
        shares = [stall.shares for stall, _ in stalls]
        held_ms = [each.upstream_buffer * 1000 for each in shares] if cause is Cause.MODEL else []
        shared_ms = sum([each for each in held_ms if each > SHARED_STALL_MS])
        traffic.add("stalls", cause, len(stalls))
        traffic.add("stall_ms", cause, sum(seconds) * 1000 - shared_ms)
        traffic.add("stall_ms", Cause.UPSTREAM_BUFFER, shared_ms)
        for party in BUFFERING_CAUSES:
            if spent := sum(map(attrgetter(party), shares)):
                traffic.add("buffering_seconds_total", party, spent)
