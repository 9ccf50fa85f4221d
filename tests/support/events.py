"""Stream events, and a meter that is given them with times passed in."""

import json
from array import array

import msgspec

from tokengap.model.record import Record
from tokengap.model.terms import Api
from tokengap.timing import rows
from tokengap.timing.meter import Meter

CHAT = "/v1/chat/completions"
SSE = "text/event-stream"
DONE = b"data: [DONE]\n\n"


def sse(*events):
    return b"".join(b"data: " + json.dumps(event, ensure_ascii=False).encode() + b"\n\n" for event in events)


def ndjson(*events):
    return b"".join(json.dumps(event).encode() + b"\n" for event in events)


def delta(index=0, finish=None, extra=None, **fields):
    choice = {"index": index, "delta": fields, "finish_reason": finish}
    return sse({"model": "m", "choices": [choice], **(extra or {})})


WORD = delta(content="word")


def clocked(seconds):
    return delta(content="word", extra={"timings": {"predicted_ms": seconds * 1000}})


def new_meter(path=CHAT, content_type=SSE, encoding="", **options):
    return Meter(path, content_type, encoding, received_at=0.0, **options)


def record_of(meter):
    record = Record(v=1, id="", time="", model="m", api=Api.CHAT, concurrency=1, duration_ms=0, stream=False)
    meter.fill(record)
    return record


def fields_of(meter):
    """The measured fields, as the log has them."""
    given = ("v", "id", "time", "model", "api", "concurrency", "duration_ms")
    return {name: value for name, value in msgspec.to_builtins(record_of(meter)).items() if name not in given}


def arrive(times, ending=b"", **options):
    """The record of chat chunks that arrive, and are sent, at these times."""
    meter = new_meter(**options)
    for at in times:
        meter.feed(WORD, at, at)
    meter.feed(ending, times[-1], times[-1])
    meter.finish(times[-1], complete=True)
    return fields_of(meter)


def narrowed(seconds):
    """Samples as a `Distribution` takes them."""
    return array("f", seconds).tobytes(), sum(seconds), max(seconds, default=0.0)


def tbts(samples):
    return rows.values(samples.table, rows.TBT)


def paced(count, start=0.2, cadence=0.02):
    return [start + number * cadence for number in range(count)]


def buffered(produced, size):
    """Arrival times behind a buffer that releases `size` chunks at a time."""
    return [produced[min(len(produced), (number // size + 1) * size) - 1] for number in range(len(produced))]
