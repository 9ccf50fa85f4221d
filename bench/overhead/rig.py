"""One core for the load and one for the proxy, and the figures of one run."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from time import sleep

from bench.overhead import peers
from bench.processes import cpu_seconds, fetch, free_port, metric, resident_mb
from tokengap.export.totals import MAX_PAIRS
from tokengap.supervisor.process import raise_descriptor_limit

OPEN_METRICS = {"Accept": "application/openmetrics-text; version=1.0.0"}


@dataclass(frozen=True)
class Load:
    streams: int = 250
    rate: float = 40  # events a second in each stream
    length: int = 400  # events in each answer
    pause: float = 0.0  # between a reader's requests
    warmup: float = 2.0
    seconds: float = 3.0
    lockstep: bool = False  # all streams emit together, as a GPU's batch does
    watched: bool = False  # /metrics and the page's two calls every second, with every label in use
    padded: bool = False  # with random letters, as OpenAI's chat completions are
    numbered: bool = False  # as the Responses API's events are, so that each must be parsed
    newcomer: bool = False  # one more caller asks for a single chunk, about 50 times a second
    rival: bool = False  # a process that never sleeps shares the proxy's core, as a model server may
    tls: str = ""  # on the side of the "client" or of "upstream"
    workers: int = 0  # if given, the proxy has both cores, and shares them with a load that sleeps when idle


class Rig:
    def __init__(self, folder: Path, baseline: Path | None) -> None:
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise SystemExit("this benchmark needs two cores")
        raise_descriptor_limit()
        self._both_cores, self._tls_source = [cores[0], cores[-1]], free_port()
        self.setup = peers.Setup(folder, free_port(), cores[-1:], _make_certificate(folder), baseline)
        program, source = folder / "load", Path(__file__).with_name("load.c")
        subprocess.run(["cc", "-O2", "-Wall", "-o", program, source, "-lssl", "-lcrypto"], check=True)
        os.sched_setaffinity(0, cores[:1])
        command = [program, str(self.setup.source), str(self._tls_source), self.setup.certificate]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._load = subprocess.Popen(command, text=True, bufsize=1, **pipes)
        os.sched_setaffinity(0, cores[-1:])  # the load never sleeps, so anything beside it would delay it

    def close(self) -> None:
        self._load.communicate()

    def measure(self, name: str, load: Load) -> dict[str, float]:
        """With a fresh process. Times are in microseconds."""
        setup = replace(self.setup, tls=load.tls)
        if load.tls == "upstream":
            setup = replace(setup, source=self._tls_source)
        if load.workers:
            setup = replace(setup, workers=load.workers, cores=self._both_cores)
        with peers.started(name, setup) as peer, _rival() if load.rival else nullcontext():
            stop = threading.Event()
            watcher = threading.Thread(target=_watch, args=(peer, stop))
            watched = load.watched and name in peers.TOKENGAPS
            if watched:
                for number in range(MAX_PAIRS):
                    peers.ask(peer, f"model-{number}")
                watcher.start()
            try:
                figures = self._run(peer, load)
            finally:
                stop.set()
                if watched:
                    watcher.join()
            if name in peers.TOKENGAPS:
                figures |= _own_view(peer)
        (setup.folder / "log.jsonl").unlink(missing_ok=True)
        return figures

    def _run(self, peer: peers.Peer, load: Load) -> dict[str, float]:
        idle_mb = resident_mb(peer.pid) if peer.pid else 0
        shape = (load.streams, load.rate, load.length, load.warmup, load.seconds, load.pause)
        switches = (load.lockstep, load.tls == "client", load.workers > 0, load.newcomer)
        print(peer.port, *shape, *map(int, (*switches, load.padded, load.numbered)), file=self._load.stdin)
        used, logged, log = [], [], self.setup.folder / "log.jsonl"
        for mark in ("start\n", "end\n"):
            if self._load.stdout.readline() != mark:
                raise SystemExit("the load generator failed")
            used.append((cpu_seconds(peer.pid), resident_mb(peer.pid)) if peer.pid else (0, 0))
            logged.append(log.stat().st_size if log.exists() else 0)
        figures = json.loads(self._load.stdout.readline())
        events = figures["delay_count"] + figures["ttft_count"]
        if figures["errors"] or not events:
            raise SystemExit(f"{figures['errors']} requests failed and {events} events came, under {load}")
        figures["requests_per_second"] = figures["requests"] / load.seconds
        if log.exists():  # shows whether measuring kept up
            figures["records_per_second"] = log.read_bytes().count(b"\n", *logged) / load.seconds
        figures["events_per_second"] = events / load.seconds
        if peer.pid:
            figures["cpu_per_event"] = (used[1][0] - used[0][0]) * 1e6 / events
            figures["cpu_percent"] = (used[1][0] - used[0][0]) * 100 / load.seconds
            figures["kb_per_stream"] = (used[1][1] - idle_mb) * 1000 / load.streams
            figures["idle_mb"] = idle_mb
        return figures


def _make_certificate(folder: Path) -> Path:
    path = folder / "certificate.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench -keyout - -out -"
    command = ["openssl", "req", *options.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    return path


@contextmanager
def _rival() -> Iterator[None]:
    """It inherits the proxy's core. Its time is bounded, in case this process is killed."""
    spin = "import time\nwhile time.process_time() < 120: sum(range(100_000))"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            yield
        finally:
            process.kill()


def _watch(peer: peers.Peer, stop: threading.Event) -> None:
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))  # this thread is on the proxy's core
    while not stop.wait(1.0):
        for path in ("/metrics", "/api/summary", "/api/streams"):
            fetch(peer.admin_port, path, headers=OPEN_METRICS if path == "/metrics" else None)


def _own_view(peer: peers.Peer) -> dict[str, float]:
    """What the proxy says of itself, warm-up included."""
    for _ in range(100):
        sleep(0.3)
        page = fetch(peer.admin_port, "/metrics")
        if not metric(page, "tokengap_active_streams"):
            break
    if metric(page, "tokengap_unmeasured_streams_total") or metric(page, "tokengap_dropped_records_total"):
        raise SystemExit("the proxy measured less than everything, so its figures would flatter it")
    return {
        "hold_mean": 1e6
        * metric(page, "tokengap_hold_seconds_sum")
        / metric(page, "tokengap_hold_seconds_count")
    }
