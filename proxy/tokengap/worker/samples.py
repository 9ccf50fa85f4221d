"""Which sample goes into which metric."""

from time import time
from typing import Any

from tokengap.model.metrics import Tally
from tokengap.timing.stalls import BUFFERING_CAUSES
from tokengap.timing.track import Samples


def add_samples(tally: Tally, samples: Samples, exemplar: dict[str, str]) -> None:
    """While the stream runs."""
    tally.histogram("hold_seconds").add_all(samples.hold)
    if samples.tbt:
        tally.histogram("tbt_seconds").add_all(samples.tbt)
        tally.histogram("upstream_gap_seconds").add_all(samples.upstream_gap)
        tally.histogram("model_gap_seconds").add_all(samples.model_gap)
        tally.histogram("buffering_gap_seconds").add_all(samples.buffering_gap)
    if samples.first:
        tally.histogram("ttft_seconds").add(samples.first[0], exemplar, time())
        tally.histogram("upstream_ttft_seconds").add(samples.first[1], exemplar, time())
    for stall in samples.stalls:
        tally.histogram("stall_seconds", stall.cause).add(stall.seconds, exemplar, time())
        for cause, seconds in zip(BUFFERING_CAUSES, stall.shares[1:], strict=True):
            if seconds:
                tally.count("buffering_seconds_total", cause, seconds)


def add_record(tally: Tally, record: dict[str, Any], exemplar: dict[str, str]) -> None:
    """When the request has ended."""
    tally.count("requests_total", record["outcome"])
    tally.histogram("request_duration_seconds", str(record["stream"]).lower()).add(
        record["duration_ms"] / 1000
    )
    for field, counter in (
        ("status", "responses_total"),
        ("verdict", "streams_total"),
        ("unmeasured", "unmeasured_streams_total"),
    ):
        if field in record:
            tally.count(counter, str(record[field]))
    for field in ("input_tokens", "output_tokens"):
        if field in record:
            tally.histogram(f"request_{field}").add(record[field])
    if "gap_ms" in record:
        tally.histogram("max_gap_seconds").add(record["gap_ms"]["max"] / 1000, exemplar, time())
    if "tpot_ms" in record:
        tally.histogram("tpot_seconds").add(record["tpot_ms"] / 1000, exemplar, time())
    if "fluidity" in record:
        tally.histogram("fluidity_ratio").add(record["fluidity"], exemplar, time())
