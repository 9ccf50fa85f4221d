"""Recorded responses, replayed with their recorded times."""

import json
from pathlib import Path

from tokengap.http import bodies, heads
from tokengap.timing.meter import Meter

CAPTURES = sorted((Path(__file__).parents[1] / "captures").glob("*.json"))


def load(path):
    """The capture, its response's head, and each read's time and payload."""
    capture = json.loads(path.read_text())
    head, body, reads = heads.HeadBuffer(), None, []
    for at, text in capture["reads"]:
        data = text.encode("latin-1")
        if body is None:
            head.data += data
            if not (found := head.take()):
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
