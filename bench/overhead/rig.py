"""One core for the load and one for the proxy, and the figures of one run."""

import json
import os
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path
from time import sleep

from bench.overhead import peers
from bench.processes import cpu_seconds, fetch, free_port, metric, resident_mb
from tokengap.model.metrics import MAX_PAIRS
from tokengap.supervisor.process import raise_descriptor_limit

OPEN_METRICS = {"Accept": "application/openmetrics-text; version=1.0.0"}


@dataclass(frozen=True)
class Load:
    streams: int = 250
    rate: float = 40  # events a second in each stream
    length: int = 400  # events in each answer
    pause: float = 0.0  # between a reader's requests
    warmup: float = 2.0
    seconds: float = 5.0
    scrape: bool = False  # /metrics every second, with every label in use


class Rig:
    def __init__(self, folder: Path) -> None:
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise SystemExit("this benchmark needs two cores")
        raise_descriptor_limit()
        self._folder, self._proxy_core, self._source = folder, cores[-1], free_port()
        subprocess.run(
            ["cc", "-O2", "-Wall", "-o", folder / "load", Path(__file__).with_name("load.c")], check=True
        )
        os.sched_setaffinity(0, cores[:1])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._load = subprocess.Popen([folder / "load", str(self._source)], text=True, bufsize=1, **pipes)
        os.sched_setaffinity(0, cores[-1:])  # the load never sleeps, so anything beside it would delay it

    def close(self) -> None:
        self._load.communicate()

    def measure(self, name: str, load: Load) -> dict[str, float]:
        """With a fresh process. Times are in microseconds."""
        with peers.started(name, self._source, self._folder, self._proxy_core) as peer:
            figures = {"idle_mb": resident_mb(peer.pid)} if peer.pid else {}
            stop = threading.Event()
            scraper = threading.Thread(target=_scrape, args=(peer, stop))
            if load.scrape:
                for number in range(MAX_PAIRS):
                    peers.ask(peer, f"model-{number}")
                scraper.start()
            try:
                figures |= self._run(peer, load)
            finally:
                stop.set()
                if load.scrape:
                    scraper.join()
            if name == "tokengap":
                figures |= _own_view(peer)
        (self._folder / "log.jsonl").unlink(missing_ok=True)
        return figures

    def _run(self, peer: peers.Peer, load: Load) -> dict[str, float]:
        print(
            peer.port,
            load.streams,
            load.rate,
            load.length,
            load.warmup,
            load.seconds,
            load.pause,
            file=self._load.stdin,
        )
        used = []
        for mark in ("start\n", "end\n"):
            if self._load.stdout.readline() != mark:
                raise SystemExit("the load generator failed")
            used.append((cpu_seconds(peer.pid), resident_mb(peer.pid)) if peer.pid else (0, 0))
        figures = json.loads(self._load.stdout.readline())
        events = figures["delay_count"] + figures["ttft_count"]
        if figures["errors"] or not events:
            raise SystemExit(f"{figures['errors']} requests failed and {events} events came, under {load}")
        figures["requests_per_second"] = figures["requests"] / load.seconds
        figures["events_per_second"] = events / load.seconds
        if peer.pid:
            figures["cpu_per_event"] = (used[1][0] - used[0][0]) * 1e6 / events
            figures["loaded_mb"] = used[1][1]
        return figures


def _scrape(peer: peers.Peer, stop: threading.Event) -> None:
    while not stop.wait(1.0):
        fetch(peer.admin_port, "/metrics", headers=OPEN_METRICS)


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
