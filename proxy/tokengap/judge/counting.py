"""Count a judged request into some traffic. A running proxy and `report` both count with this."""

from tokengap.judge.endings import closing_silence
from tokengap.judge.results import blocker_of, held_ms, stall_ms_by_cause
from tokengap.model.histogram import Histogram
from tokengap.model.judgement import Judged, Judgement
from tokengap.model.metrics import Edges
from tokengap.model.record import Record
from tokengap.model.terms import Cause, Reason, Verdict
from tokengap.model.traffic import SUMMED, Traffic

HELD_MS = "held_ms"  # the part of the buffer's stall time that was in no gap
_BUFFERED = Verdict.UPSTREAM_BUFFER


def add_request(traffic: Traffic, request: Judged) -> None:
    """Add the figures that are known only when a request has ended."""
    judgement, record = request.judgement, request.record
    traffic.count(judgement, request.tags)
    if record is None:
        return
    sums = traffic.sums
    for name, source in SUMMED.items():
        if amounts := getattr(record, source):
            for key, amount in amounts.items() if isinstance(amounts, dict) else [(amounts, 1)]:
                sums[name, key] = sums.get((name, key), 0) + amount
    if judgement.harm and (blocker := blocker_of(record, judgement.harm)):
        traffic.blame({blocker: 1})
    if judgement.timeout:
        _excuse_closing(traffic, record)
    if record.verdict is _BUFFERED and not record.stall_count:
        # A stream that was held whole, or at its start, has no stall. Count the time that it was held.
        traffic.add("stall_ms", Cause.UPSTREAM_BUFFER, held := held_ms(record))
        traffic.add("stall_reason_ms", record.buffer_reason or Reason.WHOLE, held)
        traffic.add(HELD_MS, Cause.UPSTREAM_BUFFER, held)


def recount(traffic: Traffic, request: Judged, timed_out: Judgement) -> None:
    """Count a request again, after it was found to have timed out."""
    traffic.uncount(request.judgement, request.tags)
    traffic.count(timed_out, request.tags)
    if request.record:
        _excuse_closing(traffic, request.record)


def _excuse_closing(traffic: Traffic, record: Record) -> None:
    """Remove the model's stall that was really the time that a timeout took to close the stream."""
    if stall := closing_silence(record):
        traffic.add("stall_ms", Cause.MODEL, -stall.gap_ms)
        traffic.add("stalls", Cause.MODEL, -1)
        if stall.reason in (Reason.ALONE, Reason.ENGINE, Reason.PREFILL):  # only in a log of 0.2.0
            traffic.add("stall_reason_ms", stall.reason, -stall.gap_ms)


def add_samples(traffic: Traffic, record: Record, edges: Edges) -> None:
    """It adds the samples that budgets apply to, for traffic in which no worker has counted them."""

    def histogram(figure: str) -> Histogram:
        return traffic.histogram((f"{figure}_seconds", ""), edges[f"{figure}_seconds"])

    gaps = None if record.sentences else record.gap_ms
    for figure, ms in (
        ("ttft", record.ttft_ms),
        ("tpot", record.tpot_ms),
        ("max_gap", gaps.max if gaps else None),
    ):
        if ms is not None:
            histogram(figure).add(ms / 1000)
    if gaps and record.gap_buckets_ms:
        tbt = histogram("tbt")
        tbt.max = max(tbt.max, gaps.max / 1000)
        for ms, samples in record.gap_buckets_ms:
            edge = tbt.edge_of(round(ms / 1000, 9))
            tbt.counts[edge] = tbt.counts.get(edge, 0) + samples


def add_stalls(traffic: Traffic, record: Record) -> None:
    """Add the stalls of a record, for traffic in which no worker has counted them."""
    unlisted_ms = dict(record.stall_ms or {})
    for cause, spent_ms in stall_ms_by_cause(record).items():
        traffic.add("stall_ms", cause, spent_ms)
    for stall in record.stalls or ():
        traffic.add("stalls", stall.cause)
        unlisted_ms[stall.cause] = unlisted_ms.get(stall.cause, 0) - stall.gap_ms
    # A record lists only its longest stalls. The rest go to the cause with the most unlisted time.
    if unlisted_ms and (unlisted := (record.stall_count or 0) - len(record.stalls or ())) > 0:
        traffic.add("stalls", max(unlisted_ms, key=unlisted_ms.__getitem__), unlisted)
