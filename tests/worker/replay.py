"""Take a request through a worker's observation to its judged record, with times passed in and no sockets."""

import json

import msgspec

from tests.support.events import SSE
from tests.support.sockets import frame
from tokengap.config.settings import Settings
from tokengap.http.heads import Request, Response
from tokengap.ipc.messages import Report
from tokengap.judge.results import judge
from tokengap.model.histogram import Histogram
from tokengap.model.terms import Outcome
from tokengap.worker.measuring import visit
from tokengap.worker.observation import Observation
from tokengap.worker.tally import Tally

READ_BYTES = 256 << 10
SETTINGS = Settings(upstream=None)


class Worker:
    """It stands in for the `Observer`, and visits when it is told to."""

    settings, load = SETTINGS, 1

    def __init__(self):
        self.report = Report(Histogram(SETTINGS.edges["loop_lag_seconds"]))
        self.running, self.records = [], []

    def begin(self, request, at=0.0):
        self.running.append(Observation(self, request, at, 1))
        return self.running[-1]

    def begin_within(self, connection, request, at):
        observation = self.begin(request, at)
        observation.connection = connection
        return observation

    def record(self, observation, finished):
        self.running.remove(observation)
        finished.record.result = judge(finished.record, SETTINGS).result
        self.records.append(msgspec.to_builtins(finished.record))

    def tally(self, target):
        return Tally(SETTINGS.edges)

    def most_waiting(self, start, end):
        return 0

    def _ignore(self, *args, **options):
        pass

    stopped_waiting = visit_soon = note_held_bytes = ended = _ignore

    def finish(self, at):
        while self.running:
            visit(self.running[0], at, at)
        return self.records


def _values(headers):
    return {name.encode(): value.encode() for name, value in (headers or {}).items()}


def _request(method, target, headers, **more):
    path = target.partition("?")[0]
    return Request(method=method, target=target.encode(), path=path, values=_values(headers), **more)


def answer(
    path, *steps, body=None, content_type=SSE, status=200, outcome=Outcome.OK, headers=None, head=None
):
    """Return the record of a POST. Each step is the seconds of a pause, or data of the response's body."""
    worker, at = Worker(), 0.0
    observation = worker.begin(_request(b"POST", path, headers))
    observation.see_request_body(json.dumps(body or {}).encode())
    response = Response(status=status, values=_values({"content-type": content_type} | (head or {})))
    observation.respond(response, has_body=bool(steps))
    for step in steps:
        if isinstance(step, bytes):
            for start in range(0, len(step), READ_BYTES):
                observation.see([(step[start : start + READ_BYTES], (at, at, None))])
                visit(observation, at, at)
        else:
            at += step
    observation.end(outcome, at, None)
    [record] = worker.finish(at)
    return record


def whole(path, value, *, seconds=0.1, **options):
    """Return the record of an answer that is not streamed."""
    return answer(path, seconds, json.dumps(value).encode(), content_type="application/json", **options)


class Client(dict):
    """This is an event that the client sends."""


def conversation(path, *steps, headers=None):
    """Return the records of the responses on a WebSocket. Each step is a pause or an event."""
    worker, at = Worker(), 0.0
    headers = {"upgrade": "websocket"} | (headers or {})
    connection = worker.begin(_request(b"GET", path, headers, connection=(b"upgrade",)))
    connection.respond(Response(status=101), has_body=False)
    assert connection.upgraded(Response(status=101))
    for step in steps:
        if isinstance(step, Client):
            connection.see_client(frame(**step), at)
        elif isinstance(step, dict):
            connection.see([(frame(**step), (at, at, None))])
        else:
            at += step
    connection.conversation.close(Outcome.CLIENT_ABORT, (at, at, None), None)
    connection.end(Outcome.OK, at, None)
    return [record for record in worker.finish(at) if "connection_id" in record]
