"""A proxy without its sockets to clients and upstream: the real observations, supervisor and admin port.

It stands in for the relay and for a worker's scheduling, so that calls can be played with times passed in.
"""

import json
import socket
from contextlib import asynccontextmanager
from time import monotonic
from types import SimpleNamespace

from tests.support.events import SSE
from tokengap.admin.api import Routes
from tokengap.admin.app import serve_admin
from tokengap.admin.window import Window
from tokengap.config.load import load
from tokengap.http import heads
from tokengap.ipc.messages import Report
from tokengap.model.histogram import Histogram
from tokengap.supervisor.process import Supervisor
from tokengap.supervisor.worker_process import Role, WorkerProcess
from tokengap.worker.measuring import visit
from tokengap.worker.observation import Observation
from tokengap.worker.records import describe_running
from tokengap.worker.request import is_ignored
from tokengap.worker.tally import Tally


def _nothing(*_, **__):
    return 0


class Replica:
    load = 8
    stopped_waiting = most_waiting = visit_soon = note_held_bytes = ended = _nothing

    def __init__(self, config, log):
        self.settings = load({"upstream": "http://llm", "log": str(log)}, {}, str(config))
        self.supervisor = Supervisor(self.settings, SimpleNamespace(listener=None))
        self.intake = self.supervisor.intake
        self.intake.window = Window(self.intake.totals, monotonic() - 3600)
        self.worker = WorkerProcess(self.settings, 0, _nothing)
        self.worker.process, self.worker.silent_seconds = SimpleNamespace(pid=1), _nothing
        self.worker.role = Role.SERVING
        self.supervisor.fleet.workers.append(self.worker)
        self.running = {}

    def tally(self, target):
        return self.tallies.setdefault(target, Tally(self.settings.edges))

    def record(self, observation, finished):
        self.report.finished.append(finished)

    def play(self, call, now):
        """The call ends at `now`, or has run until then."""
        began = now - call.ends
        head = f"{call.method} {call.path} HTTP/1.1\r\nHost: proxy\r\n{call.headers}\r\n"
        request = heads.parse_request(head.encode())
        if is_ignored(request, self.settings.ignore_path):
            return
        observation = Observation(self, request, began, self.load)
        observation.setup_fault = call.setup_fault
        if call.method == "POST":
            body = {"model": call.model, "stream": call.stream, "max_tokens": call.max_tokens}
            observation.see_request_body(json.dumps(body).encode())
        if call.status:
            kind = SSE if call.stream and call.status == 200 else "application/json"
            head = f"HTTP/1.1 {call.status} X\r\nContent-Type: {kind}\r\n\r\n"
            observation.respond(heads.parse_response(head.encode()), has_body=True)
            observation.see([(data, (began + a, began + b, delay)) for data, (a, b, delay) in call.reads])
        if call.running:
            self.running[observation] = call.outcome
            self._visit(observation, now)
        else:
            self.end(observation, call.outcome, now)

    def end(self, observation, outcome, now):
        observation.end(outcome, now, None)
        while not observation.recorded:
            self._visit(observation, now)

    def _visit(self, observation, now):
        self.report = Report(Histogram(self.settings.edges["loop_lag_seconds"]))
        self.tallies = {}
        visit(observation, now, now)
        self.report.traffic = {target: tally.traffic() for target, tally in self.tallies.items()}
        self.worker.hear(self.report)
        self.intake.take(self.report, self.settings, now)
        self.intake.write(now, all_heard=True)

    def stop(self):
        for observation, outcome in self.running.items():
            self.end(observation, outcome, monotonic())
        self.intake.write(monotonic() + 60, all_heard=True)
        self.intake.log.close()

    @asynccontextmanager
    async def admin(self):
        """The URL of its admin port."""

        async def running(query):
            return [describe_running(each, monotonic(), with_timeline=False) for each in self.running]

        intake, sock = self.intake, socket.create_server(("127.0.0.1", 0))
        api = Routes(intake.totals, intake.window, intake.store, self.supervisor.status, running)
        async with serve_admin(api, _nothing, sock) as site:
            await site.start()
            yield f"http://127.0.0.1:{sock.getsockname()[1]}"
