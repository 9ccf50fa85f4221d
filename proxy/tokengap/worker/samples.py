"""Which sample goes into which metric."""

from time import time

from tokengap.model.metrics import BUFFERING_CAUSES, UNJUDGED, Tally
from tokengap.model.record import Record
from tokengap.timing.samples import Samples


def add_samples(tally: Tally, samples: Samples, exemplar: dict[str, str], *, sentences: bool) -> None:
    """While the stream runs."""
    tally.histogram("hold_seconds").add_all(samples.hold)
    if samples.tbt:
        tally.histogram("tbt_seconds", UNJUDGED if sentences else "").add_all(samples.tbt)
        tally.histogram("upstream_gap_seconds").add_all(samples.upstream_gap)
        tally.histogram("model_gap_seconds").add_all(samples.model_gap)
        tally.histogram("buffering_gap_seconds").add_all(samples.buffering_gap)
    if samples.first:
        sent, arrived = samples.first
        tally.histogram("ttft_seconds").add(sent, exemplar, time())
        tally.histogram("upstream_ttft_seconds").add(arrived, exemplar, time())
    for stall in samples.stalls:
        tally.histogram("stall_seconds", stall.cause).add(stall.seconds, exemplar, time())
        for cause in BUFFERING_CAUSES:
            if seconds := getattr(stall.shares, cause):
                tally.count("buffering_seconds_total", cause, seconds)


def add_record(tally: Tally, record: Record, exemplar: dict[str, str]) -> None:
    """When the request has ended."""
    tally.histogram("request_duration_seconds", "true" if record.stream else "false").add(
        record.duration_ms / 1000
    )
    for counter, value in (
        ("requests_total", record.outcome),
        ("responses_total", record.status),
        ("streams_total", record.verdict),
        ("unmeasured_streams_total", record.unmeasured),
    ):
        if value is not None:
            tally.count(counter, str(value))
    if record.input_tokens is not None:
        tally.histogram("request_input_tokens").add(record.input_tokens)
    if record.output_tokens is not None:
        tally.histogram("request_output_tokens").add(record.output_tokens)
    if record.gap_ms:
        histogram = tally.histogram("max_gap_seconds", UNJUDGED if record.sentences else "")
        histogram.add(record.gap_ms.max / 1000, exemplar, time())
    if record.tpot_ms is not None:
        tally.histogram("tpot_seconds").add(record.tpot_ms / 1000, exemplar, time())
    if record.fluidity is not None:
        tally.histogram("fluidity_ratio").add(record.fluidity, exemplar, time())
