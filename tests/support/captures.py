"""Recorded responses, replayed with their recorded times."""

import json
from fnmatch import fnmatch
from pathlib import Path

from tests.support.events import record_of
from tokengap.http import bodies, heads
from tokengap.model.terms import Outcome
from tokengap.timing.meter import Meter

CAPTURES = sorted((Path(__file__).parents[1] / "captures").glob("*.json"))


def load(path):
    """The capture, its response's head, and each read's time and payload."""
    capture = json.loads(path.read_text())
    head, body, reads = heads.HeadBuffer(), None, []
    for at, text in capture["reads"]:
        data = text.encode("latin-1")
        if body is None:
            if not (found := head.feed(data)):
                continue
            response, data = heads.parse_response(found[0]), found[1]
            body = bodies.of_response(response, b"POST")
        reads.append((at, body.decode(data)[0]))
    assert body.done
    return capture, response, reads


def replay(capture, response, reads):
    content = response.text(b"content-type"), response.text(b"content-encoding")
    meter = Meter(capture["request"]["path"].partition("?")[0], *content, received_at=0.0)
    for at, payload in reads:
        meter.feed(payload, at, at)
    meter.finish(reads[-1][0], complete=True)
    return meter


def named(pattern):
    return [path for path in CAPTURES if fnmatch(path.stem, pattern)]


def measure(path):
    """The capture, and its record with the outcome."""
    capture, response, reads = load(path)
    if response.status >= 300:  # the proxy passes a refusal on unread
        reads = [(reads[-1][0], b"")]
    meter = replay(capture, response, reads)
    record = record_of(meter)
    record.outcome, record.error = meter.judge(Outcome.OK)
    return capture, record
