"""Requests through a proxy, and records made without one."""

import http.client
import json

from tests.support.processes import get
from tokengap.ipc.messages import Finished

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
ODD_MODEL = "<b id=odd>[red]x\x1b[2J</b>"
# Far above the pauses of a busy machine, so that only the stalls asked for are found.
THRESHOLD = ("--stall-threshold", "700ms")


def begin(proxy, scenario, model="m", headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30)
    body = json.dumps({"model": model, "stream": True})
    headers = {"Connection": "close"} | (headers or {})
    connection.request("POST", f"/v1/chat/completions?ttft=10ms&{scenario}", body, headers)
    return connection.getresponse()


def send(proxy, *args, **options):
    """The id, once the request is on record."""
    with begin(proxy, *args, **options) as response:
        response.read()
        return proxy.record(response.headers["X-Tokengap-Id"])["id"]


def api(proxy, path):
    status, body = get(f"{proxy.admin}/api/{path}")
    assert status == 200, body
    return json.loads(body)


def record(**fields):
    usual = {"id": "a", "model": "m", "api": "chat", "outcome": "ok", "status": 200, "stream": True}
    measured = {"chunks": 9, "duration_ms": 900.0, "ttft_ms": 200.0, "gap_ms": {"p50": 20.0, "max": 30.0}}
    return usual | measured | {"verdict": "smooth", "basis": "inferred", "stall_count": 0} | fields


def stalled(cause="model", gap_ms=2000.0, **stall):
    stall = {"at_ms": 300.0, "chunk": 5, "gap_ms": gap_ms, "cause": cause, "burst_chunks": 1} | stall
    return record(
        verdict=cause, stall_count=1, stall_ms={cause: gap_ms}, stalls=[stall], gap_ms={"max": gap_ms}
    )


def finished(record, id, started=0.0):
    return Finished(record | {"id": id}, started, None, {})
