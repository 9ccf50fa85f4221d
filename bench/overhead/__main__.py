"""What tokengap adds to a stream, beside other proxies in the same run."""

import argparse
import sys
from collections.abc import Callable, Sequence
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
BESIDE_NGINX = ("nginx", *peers.TOKENGAPS)


def cell(rounds: Rounds, figure: str, yardstick: Rounds | None) -> str:
    """The median of the rounds, their range, and the ratio of the medians."""
    values = [each[figure] for each in rounds if figure in each]
    if not values:
        return ""
    text = f"{median(values):,.0f}"
    if len(values) > 1:
        text += f" ({min(values):,.0f} to {max(values):,.0f})"
    if yardstick and yardstick[0].get(figure) and figure != "lateness_p50":
        text += f" **{median(values) / median(each[figure] for each in yardstick):.2f}×**"  # noqa: RUF001
    return text


class Bench:
    def __init__(self, rig: Rig, rounds: int, quick: bool, only: Sequence[str]) -> None:
        self._rig, self._rounds, self._quick, self._only = rig, rounds, quick, only
        self._tried: dict[object, dict[str, float]] = {}  # a quick run tries each kind once

    def _can_run(self, name: str) -> bool:
        if name in peers.OUTSIDE_PROGRAMS and not peers.find(name):
            print(f"{name} is not installed, and is left out", file=sys.stderr)
            return False
        if name == "baseline" and not self._rig.setup.baseline:
            return False
        return not self._only or name in self._only

    def _measure(self, name: str, load: Load) -> dict[str, float]:
        if not self._quick:
            return self._rig.measure(name, load)
        load = replace(load, streams=20, rate=40, warmup=0.2, seconds=0.3)
        kind = (
            (load.lockstep, load.watched, load.rival, load.tls, load.workers > 1, load.length > 1)
            if name == "native"
            else name
        )
        if kind not in self._tried:
            self._tried[kind] = self._rig.measure(name, load)
        return self._tried[kind]

    def table(
        self,
        title: str,
        loads: dict[str, tuple[Load, Sequence[str]]],
        columns: dict[str, str],
        most_rounds=99,
    ) -> None:
        """Rounds are interleaved, so that a noisy minute falls on every row alike."""
        rows = {
            (case, name): load
            for case, (load, names) in loads.items()
            for name in filter(self._can_run, names)
        }
        results: dict[tuple[str, str], Rounds] = {row: [] for row in rows}
        for _ in range(min(self._rounds, most_rounds)):
            for (case, name), load in rows.items():
                results[case, name].append(self._measure(name, load))
        lines = []
        for (case, name), rounds in results.items():
            nginx = results.get((case, "nginx")) if name in peers.TOKENGAPS else None
            label = ", ".join(filter(None, (case, name)))
            lines.append([label, *(cell(rounds, figure, nginx) for figure in columns.values())])
        print_table([title, *columns], lines)

    def streams(self) -> None:
        loads = {
            "spread": (Load(), ("direct", *BESIDE_NGINX)),
            "lockstep": (Load(lockstep=True), ("direct", *BESIDE_NGINX)),
            "spread and padded": (Load(padded=True), ("nginx", "native", "baseline")),
            "spread and numbered": (Load(numbered=True), BESIDE_NGINX),
        }
        self.table("250 streams", loads, COST)

    def stalls(self) -> None:
        slow = Load(2000, rate=5, length=10**7, warmup=8, seconds=6)
        numbered = replace(slow, numbered=True), ("nginx", "native", "baseline")
        loads = {"plain": (slow, BESIDE_NGINX), "numbered": numbered}
        self.table("2,000 streams of 5 events/s", loads, COST)

    def watched(self) -> None:
        loads = {"": (Load(watched=True, seconds=4), BESIDE_NGINX)}
        self.table("Scraped and polled", loads, COST)

    def tls(self) -> None:
        loads = {side: (Load(tls=side), ("nginx", "native", "baseline")) for side in ("client", "upstream")}
        self.table("TLS with", loads, COST)

    def capacity(self) -> None:
        names = dict.fromkeys((375, 500), ("python",)) | dict.fromkeys((750, 875), ("native",))
        names |= dict.fromkeys((1000, 1125), ("nginx", "native")) | {1250: ("nginx",)}
        loads = {f"{count:,}": (Load(count, warmup=6, seconds=3), each) for count, each in names.items()}
        self.table("Streams", loads, COST | {"Source late, p50 µs": "lateness_p50"})

    def requests(self) -> None:
        names = ("nginx", "native", "baseline")
        one = Load(1, length=1, pause=0.01, warmup=0.3, seconds=2)
        ttft = {"Median TTFT, µs": "ttft_p50", "p99 TTFT, µs": "ttft_p99"}
        self.table("One request at a time", {"": (one, ("direct", *names))}, ttft)
        many = Load(32, length=1, warmup=1, seconds=2)
        rate = {
            "CPU per request, µs": "cpu_per_event",
            "Requests a second": "requests_per_second",
            "Records a second": "records_per_second",
        }
        self.table("32 short requests at a time", {"": (many, names)}, rate)

    def newcomer(self) -> None:
        names, busy = ("nginx", "native", "baseline"), Load(500, newcomer=True, seconds=6)
        loads = {
            "500 streams": (busy, names),
            "50 streams and a rival": (replace(busy, streams=50, rival=True), names),
            "250 streams and a rival": (replace(busy, streams=250, rival=True), names),
        }
        columns = {f"p{percent}, µs": f"round_trip_p{percent}" for percent in (50, 90, 99)}
        self.table(
            "A new request's round trip, beside", loads, columns | {"Streams' median delay, µs": "delay_p50"}
        )

    def workers(self) -> None:
        streams = {f"--workers {n}": (Load(750, workers=n), ("native",)) for n in (1, 2)}
        self.table("750 streams on two cores", streams, COST)
        short = {
            f"--workers {n}": (Load(32, length=1, warmup=1, seconds=2, workers=n), ("native",))
            for n in (1, 2)
        }
        self.table("Short requests on two cores", short, {"Requests a second": "requests_per_second"})

    def memory(self) -> None:
        loads = {
            "5,000 streams of 2/s": (Load(5000, rate=2, length=10**7, warmup=20, seconds=10), BESIDE_NGINX),
            "400 long streams": (Load(400, length=10**7, seconds=48), ("native",)),  # the most that one keeps
        }
        columns = {"Idle, MB": "idle_mb", "KB a stream": "kb_per_stream", **COST}
        self.table("Memory", loads, columns, most_rounds=1)

    def stamps(self) -> None:
        loads = {"": (Load(warmup=4, seconds=12), ("direct", "native", "python"))}
        columns = {"Readers' mean delay, µs": "delay_mean", "Mean hold, µs": "hold_mean"}
        self.table("250 streams", loads, columns, most_rounds=1)

    def others(self) -> None:
        loads = {
            "": (Load(), ("nginx", "native", "haproxy", "vllm-router", "aiohttp")),
            "20 streams": (Load(streams=20, warmup=4), ("litellm",)),
        }
        self.table("250 streams", loads, COST, most_rounds=1)


PARTS: dict[str, Callable[[Bench], None]] = {
    name: getattr(Bench, name)
    for name in [
        "streams",
        "stalls",
        "watched",
        "tls",
        "capacity",
        "requests",
        "newcomer",
        "workers",
        "memory",
        "stamps",
        "others",
    ]
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="run only this; may be repeated")
    parser.add_argument("--peer", action="append", default=[], help="run only this; may be repeated")
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="a checkout of tokengap to compare with")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--quick", action="store_true", help="only show that it runs: the figures mean nothing"
    )
    args = parser.parse_args()
    if args.baseline and not (args.baseline / "proxy/tokengap").is_dir():
        parser.error(f"{args.baseline} is not a checkout of tokengap")
    with TemporaryDirectory() as folder:
        rig = Rig(Path(folder), args.baseline)
        try:
            for part in args.part or PARTS:
                PARTS[part](Bench(rig, 1 if args.quick else args.rounds, args.quick, args.peer))
        finally:
            rig.close()


if __name__ == "__main__":
    main()
