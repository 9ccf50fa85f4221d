"""A worker's relay on a thread of the test's own process: it starts at once, and can be patched."""

import asyncio
import os
import socket
import threading
from concurrent.futures import Future

import msgspec
import pytest
import uvloop

from tests.support.processes import missing, wait_for
from tokengap.canary.responder import CanaryResponder
from tokengap.config.load import load
from tokengap.core.choice import WHY_NOT_NATIVE
from tokengap.ipc import request_counts
from tokengap.relay.outflow import Outflow
from tokengap.relay.server import Server
from tokengap.relay.shared import Shared
from tokengap.upstream.pool import Pool
from tokengap.worker.observer import Observer


class Relay:
    """It takes flags, and offers records, as a `Proxy` does."""

    def __init__(self, core, upstream, *flags):
        given = (flag.removeprefix("--").partition("=") for flag in flags)
        values = {name.replace("-", "_"): value or "true" for name, _, value in given}
        self._settings = load({"upstream": upstream, "core": core} | values, {})
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self._finished, self._started = [], Future()
        self._thread = threading.Thread(target=uvloop.run, args=(self._run(),), daemon=True)
        self._thread.start()
        self.loop = self._started.result(20)

    async def _run(self):
        settings, counts = self._settings, request_counts.RequestCounts(request_counts.create(1))
        observer = Observer(
            settings, counts, 0, lambda: True, lambda report: self._finished.extend(report.finished)
        )
        canaries = CanaryResponder(settings, print)
        shared = Shared(settings, observer.core, observer.begin, canaries, Pool(settings))
        self.server = Server(shared, self._listener)
        self.server.listen()
        self._stop = asyncio.Event()
        self._started.set_result(asyncio.get_running_loop())
        await self._stop.wait()
        self.server.stop()

    def drain(self, **options):
        """Returns once the drain has begun, with the future of its end."""
        drained = asyncio.run_coroutine_threadsafe(self.server.drain(**options), self.loop)
        wait_for(lambda: self._listener.fileno() < 0)
        return drained

    def freeze(self):
        """Until the event that it returns is set."""
        frozen, thawed = threading.Event(), threading.Event()
        self.loop.call_soon_threadsafe(lambda: (frozen.set(), thawed.wait(20)))
        frozen.wait(20)
        return thawed

    def records(self):
        return [msgspec.to_builtins(each.record) for each in self._finished]

    def record(self, id=None):
        return wait_for(lambda: next((r for r in self.records() if id in (None, r["id"])), None))

    def stop(self):
        self.loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(20)


@pytest.fixture(
    params=[os.environ["TOKENGAP_CORE"]] if "TOKENGAP_CORE" in os.environ else ["native", "python"]
)
def core(request, monkeypatch):
    """It gets each stream at once. A worker waits for a visit, and a short test would be over by then."""
    if request.param == "native" and WHY_NOT_NATIVE:
        missing(WHY_NOT_NATIVE)

    def start(outflow, *args, start=Outflow.start):
        start(outflow, *args)
        if outflow._observation.stream and outflow._observation.flow:
            outflow.hand_to_core()

    monkeypatch.setattr(Outflow, "start", start)
    return request.param


@pytest.fixture
def relay(core, caplog, request):
    """Starts one. The compiled core serves one loop, so only the latest may relay a stream."""
    started = []
    yield lambda *args: started.append(Relay(core, *args)) or started[-1]
    for each in started:
        each.stop()
    if "fault" not in request.fixturenames:
        assert [each.message for each in caplog.get_records("call") if each.levelname == "ERROR"] == []
