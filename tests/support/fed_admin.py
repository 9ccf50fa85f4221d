"""The real admin port in a thread, fed with records in place of traffic."""

import asyncio
import dataclasses
import socket
import threading
from time import monotonic, time

from msgspec.structs import replace

from tokengap.admin.api import Routes
from tokengap.admin.app import serve_admin
from tokengap.admin.refill import Refill
from tokengap.admin.window import Window
from tokengap.config.load import load
from tokengap.export.status import Status
from tokengap.ipc.messages import Finished, Progress, Report
from tokengap.judge.counting import add_stalls
from tokengap.judge.results import judge
from tokengap.judge.running import Running
from tokengap.model.histogram import Histogram
from tokengap.model.metrics import Target
from tokengap.model.summary import Instance, Worker
from tokengap.model.traffic import Traffic
from tokengap.supervisor.intake import Intake


class _Rows(list):
    """In the place of the meter's timeline."""

    def __init__(self, timeline):
        super().__init__(timeline.chunk)
        self.columns = lambda: timeline


class FedAdmin:
    """For the `start` fixture. `paths` are the canary's. A `log` is read back, as at a start."""

    def __init__(self, folder, *records, paths=(), log=None):
        self.paths, self._live, self._host = list(paths), [], folder.name
        self._settings = load({"upstream": "http://127.0.0.1:8000"}, {})
        self._intake = intake = Intake(self._settings)
        self.window = intake.window = Window(intake.totals, monotonic() - 900)
        intake.totals.settings = dataclasses.replace(self._settings, log=log)  # nothing is written to it
        self._refill = Refill(intake.window, intake.store, intake.totals.settings)
        self._api = Routes(intake.totals, intake.window, intake.store, self._status, self._running)
        self._sock = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._sock.getsockname()[1]}"
        for record in records:
            self._add(record)

    def ready(self):
        self._intake.learning.learn_now([], monotonic())
        self._loop, self._stopped = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._serve()])
        self._thread.start()

    async def _serve(self):
        await self._refill.run()
        async with serve_admin(self._api, lambda: None, self._sock) as site:
            await site.start()
            await self._stopped.wait()

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopped.set)
            self._thread.join()
            self._loop.close()

    def feed(self, record):
        self._loop.call_soon_threadsafe(self._add, record)

    def _add(self, record):
        target, rows = (
            Target(record.model, record.api, True),
            _Rows(record.timeline) if record.timeline else None,
        )
        since_start = time() - record.started
        received_at = monotonic() - (since_start if 0 < since_start < 900 else 0)
        finished = Finished(replace(record, timeline=None), target, record.started, received_at, rows)
        if record.live:
            self._live.append(finished)
            return
        counted, edges = Traffic(), self._settings.edges
        add_stalls(counted, record)
        gaps = [gap for gap, times in record.gap_buckets_ms or () for _ in range(times)]
        for name, samples in (("ttft_seconds", filter(None, [record.ttft_ms])), ("tbt_seconds", gaps)):
            counted.histogram((name, ""), edges[name]).add_all([ms / 1000 for ms in samples])
        age = time() - record.ended
        now = monotonic() - (age if 0 < age < 900 else 0)  # other times are not meant
        self._intake.take(Report(Histogram(()), {target: counted}, [finished]), self._settings, now)
        self._intake.write(now, all_heard=True)

    async def _running(self, query):
        found = [each for each in self._live if any(query.search in id for id in each.record.ids)]
        return [each for each in found if query.id in (None, each.record.id)][: query.limit]

    def _engines(self, window):
        return self._intake.learning.engines([], monotonic(), window)

    def _status(self):
        running = [
            Running(
                Progress(
                    id=each.record.id, target=each.target, stream=True, flowing=True, received_at=0, seen_at=0
                ),
                judge(each.record, self._settings.budgets),
                each.record.overdue * (each.record.silent_ms or 0) / 1000,
                frozen=False,
            )
            for each in self._live
        ]
        instance = Instance(
            host=self._host,
            version="0",
            upstream=str(self._settings.upstream),
            uptime_seconds=900,
            stall_threshold_ms=150,
            log=self._intake.totals.settings.log,
            stopping=False,
            workers=[Worker(pid=1, state="running", silent_ms=0, requests=len(self._live))],
        )
        return Status(instance, running, self.paths, {}, len(self._live), 0, 1, 0, 0.0, 0, 0, self._engines)
