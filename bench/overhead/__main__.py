"""What tokengap adds to a stream, beside other proxies in the same run."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench.overhead import peers
from bench.overhead.rig import Load, Rig
from bench.table import print_table

Rounds = list[dict[str, float]]
DELAY = {"Median delay, µs": "delay_p50", "p99 delay, µs": "delay_p99"}
COST = {"CPU per event, µs": "cpu_per_event", **DELAY}


def cell(rounds: Rounds, figure: str) -> str:
    """The median of the rounds, and their range."""
    values = [each[figure] for each in rounds if figure in each]
    if not values:
        return ""
    return f"{median(values):,.0f}" + (
        f" ({min(values):,.0f} to {max(values):,.0f})" if len(values) > 1 else ""
    )


class Bench:
    def __init__(self, rig: Rig, rounds: int, quick: bool) -> None:
        self._rig, self._rounds, self._quick = rig, rounds, quick

    def measure(self, rows: dict[str, tuple[str, Load]]) -> dict[str, Rounds]:
        """Rounds are interleaved, so that a noisy minute falls on every row alike."""
        results: dict[str, Rounds] = {}
        for _ in range(self._rounds):
            for row, (name, load) in rows.items():
                if name in peers.OUTSIDE_PROGRAMS and not peers.find(name):
                    print(f"{name} is not installed, and is left out", file=sys.stderr)
                    continue
                if self._quick:
                    load = replace(load, streams=min(load.streams, 20), warmup=0.2, seconds=0.3, rate=40)
                results.setdefault(row, []).append(self._rig.measure(name, load))
        return results

    def show(self, title: str, results: dict[str, Rounds], columns: dict[str, str]) -> None:
        rows = [
            [row, *(cell(rounds, figure) for figure in columns.values())] for row, rounds in results.items()
        ]
        print_table([title, *columns], rows)

    def streams(self) -> None:
        rows = {name: (name, Load()) for name in ("direct", "nginx", "tokengap")}
        rows["tokengap, scraped"] = ("tokengap", Load(scrape=True))
        rows |= {name: (name, Load()) for name in ("haproxy", "vllm-router", "aiohttp")}
        rows["litellm, 20 streams"] = ("litellm", Load(streams=20, warmup=4))
        results = self.measure(rows)
        self.show("250 streams", results, COST)
        if "nginx" in results:
            ratios = [
                [row, *(_ratio(results[row], results["nginx"], f) for f in COST.values())]
                for row in results
                if "tokengap" in row
            ]
            print_table(["Times nginx", "CPU per event", "Median delay", "p99 delay"], ratios)

    def capacity(self) -> None:
        counts = (500,) if self._quick else (375, 500, 625, 750, 1000, 1250, 1500)
        rows = {
            f"{name}, {n:,}": (name, Load(n, warmup=3, seconds=2))
            for n in counts
            for name in ("direct", "nginx", "tokengap")
        }
        self.show("Streams", self.measure(rows), COST | {"Source late, p50 µs": "lateness_p50"})

    def requests(self) -> None:
        names = ("direct", "nginx", "tokengap")
        one = self.measure(
            {name: (name, Load(1, length=1, pause=0.01, warmup=0.5, seconds=3)) for name in names}
        )
        self.show("One request at a time", one, {"Median TTFT, µs": "ttft_p50", "p99 TTFT, µs": "ttft_p99"})
        many = self.measure({name: (name, Load(32, length=1, warmup=1, seconds=3)) for name in names})
        self.show("32 short requests at a time", many, {"Requests a second": "requests_per_second"})

    def scaling(self) -> None:
        loads = {
            "50 streams": Load(50),
            "500 streams": Load(500),
            "10 fast streams, 400 events long": Load(10, rate=400, length=400, seconds=10),
            "10 fast streams, 4,000 events long": Load(10, rate=400, length=4000, seconds=10),
        }
        rows = {row: ("tokengap", load) for row, load in loads.items()}
        self.show("tokengap", self.measure(rows), COST)

    def memory(self) -> None:
        loads = {
            "5,000 streams of 2 events/s": Load(5000, rate=2, length=10**7, warmup=20, seconds=20),
            "400 streams, 2,000 events in": Load(400, length=10**7, seconds=48),  # the most that one keeps
        }
        results = self.measure({row: ("tokengap", load) for row, load in loads.items()})
        for row, rounds in results.items():
            for each in rounds:
                each["kb"] = (each["loaded_mb"] - each["idle_mb"]) * 1000 / loads[row].streams
        self.show("tokengap", results, {"Idle, MB": "idle_mb", "KB a stream": "kb", **DELAY})

    def stamps(self) -> None:
        counts = (250,) if self._quick else (250, 500, 1000)
        rows = {
            f"{name}, {n:,}": (name, Load(n, warmup=0.5, seconds=10))
            for n in counts
            for name in ("direct", "tokengap")
        }
        self.show(
            "Streams",
            self.measure(rows),
            {"Readers' mean delay, µs": "delay_mean", "Mean hold, µs": "hold_mean"},
        )


def _ratio(ours: Rounds, theirs: Rounds, figure: str) -> str:
    return f"{median(each[figure] for each in ours) / median(each[figure] for each in theirs):.2f}"


PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__: part
    for part in (Bench.streams, Bench.capacity, Bench.requests, Bench.scaling, Bench.memory, Bench.stamps)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="run only this; may be repeated")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--quick", action="store_true", help="only show that it runs: the figures mean nothing"
    )
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        try:
            for part in args.part or PARTS:
                PARTS[part](Bench(rig, 1 if args.quick else args.rounds, args.quick))
        finally:
            rig.close()


if __name__ == "__main__":
    main()
