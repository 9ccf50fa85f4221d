"""How long `tokengap report` takes on a long log, against parsing the same lines as JSON and nothing else.

The log is a day of three models and twenty teams, with rising load and one incident. Each program runs in
a process of its own, in turns, and its least CPU time counts.
"""

import argparse
import math
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from bench.table import print_table
from tokengap.model.histogram import Histogram
from tokengap.model.record import Buckets, Record, Stall, Statistics
from tokengap.model.terms import Api, Basis, Cause, Outcome, Reason, Result, TtftPart, Verdict

START = datetime(2026, 12, 25, tzinfo=UTC).timestamp()
INCIDENT = range((14 * 60 + 2) * 60, (14 * 60 + 19) * 60)
PACES_MS = {"llama-70b": 30, "qwen-32b": 20, "gemma-4b": 9}
TARGET = 2.0
_PARSE = "import sys, {0}\nfor line in open(sys.argv[1], 'rb'): {0}.loads(line)"


def _gaps(chance: random.Random, pace_ms: float) -> Buckets:
    chunks = min(4000, 2 + int(chance.lognormvariate(5, 0.9)))
    gaps = Counter(float(f"{chance.lognormvariate(math.log(pace_ms), 0.15):.2g}") for _ in range(chunks - 1))
    return sorted(gaps.items())


def _statistics(chance: random.Random, gaps: Buckets) -> Statistics:
    percentile = Histogram((), counts=dict(gaps), max=math.inf).percentile
    p50, p95, p99, most = (round(percentile(at) - chance.random() / 10, 3) for at in (50, 95, 99, 100))
    return Statistics(mean=round(p50 * chance.uniform(1, 1.1), 3), p50=p50, p95=p95, p99=p99, max=most)


def _stream(chance: random.Random, id: str, second: float, model: str, gaps: Buckets) -> Record:
    chunks, gap = 1 + sum(times for _, times in gaps), _statistics(chance, gaps)
    ttft_ms = round(chance.lognormvariate(5.3, 0.6), 3)
    return Record(
        v=1,
        id=id,
        upstream_id=f"chatcmpl-{chance.getrandbits(64):016x}",
        time=f"{datetime.fromtimestamp(START + second, UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z",
        instance="proxy:8470",
        method="POST",
        path="/v1/chat/completions",
        status=200,
        outcome=Outcome.OK,
        result=Result.GOOD if ttft_ms <= 2000 else Result.SLOW_START,
        model=model,
        api=Api.CHAT,
        tags={"team": f"team-{chance.randrange(20)}"},
        concurrency=1 + int(chance.uniform(10, 20) * (3 - 2 * math.cos(second / 86400 * math.tau))),
        duration_ms=round(ttft_ms + (gap.mean or 0) * chunks, 3),
        stream=True,
        input_tokens=1 + int(chance.lognormvariate(6.5, 1)),
        output_tokens=chunks,
        finish_reason="stop",
        chunks=chunks,
        ttft_ms=ttft_ms,
        upstream_ttft_ms=round(ttft_ms - 0.4, 3),
        ttft_parts_ms={TtftPart.UPLOAD: 0.3, TtftPart.SERVER: round(ttft_ms - 0.4, 3), TtftPart.HOLD: 0.1},
        tpot_ms=gap.mean,
        fluidity=1.0,
        gap_ms=gap,
        model_gap_ms=_statistics(chance, gaps),
        gap_buckets_ms=gaps,
        hold_ms=Statistics(mean=0.112, p50=0.094, p95=0.207, p99=0.388, max=0.451),
        verdict=Verdict.SMOOTH,
        basis=Basis.INFERRED,
        stall_count=0,
        stall_ms={},
        stalls=[],
    )


def _stall(record: Record, gap_ms: float, blocker: str) -> None:
    stall = Stall(
        at_ms=record.ttft_ms or 0, chunk=1, gap_ms=gap_ms, model_ms=gap_ms, buffering_ms=0, cause=Cause.MODEL
    )
    stall.reason, stall.blocked_by = Reason.PREFILL, blocker
    record.stalls, record.stall_count, record.verdict = [stall], 1, Verdict.MODEL
    record.stall_ms, record.stall_reason_ms = {Cause.MODEL: gap_ms}, {Reason.PREFILL: gap_ms}
    record.gap_buckets_ms = [*(record.gap_buckets_ms or ()), (math.ceil(gap_ms / 100) * 100, 1)]
    record.duration_ms += gap_ms
    record.result = Result.STALLED if gap_ms > 500 else record.result
    if record.gap_ms:
        record.gap_ms.max = record.gap_ms.p99 = gap_ms


def records(number: int) -> Iterator[Record]:
    chance, blocker = random.Random(1), ""
    shapes = {model: [_gaps(chance, pace_ms) for _ in range(300)] for model, pace_ms in PACES_MS.items()}
    for index in range(number):
        second, model = 86400 * (index + chance.random()) / number, chance.choice(list(PACES_MS))
        record = _stream(
            chance, f"{chance.getrandbits(64):016x}", second, model, chance.choice(shapes[model])
        )
        if not blocker or chance.random() < 0.01:
            blocker, record.input_tokens = record.id, chance.randrange(30_000, 90_000)
        elif chance.random() < (0.4 if int(second) in INCIDENT and model == "llama-70b" else 0.01):
            _stall(record, round(chance.uniform(400, 3000), 3), blocker)
        yield record


def _run(arguments: list[str]) -> tuple[float, float]:
    """CPU seconds, and the most megabytes."""
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{arguments} exited with {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        with log.open("wb") as file:
            file.writelines(msgspec.json.encode(record) + b"\n" for record in records(options.records))
        print(f"{options.records:,} records, {log.stat().st_size / 1e6:,.0f} MB\n", flush=True)
        programs = {
            "`json.loads`": ["-c", _PARSE.format("json"), str(log)],
            "`orjson.loads`": ["-c", _PARSE.format("orjson"), str(log)],
            "`report`": ["-m", "tokengap", "report", str(log)],
            "`report --html`": ["-m", "tokengap", "report", str(log), "--html", f"{log}.html"],
        }
        rounds = [
            {name: _run(arguments) for name, arguments in programs.items()} for _ in range(options.rounds)
        ]
    best = {name: min(each[name] for each in rounds) for name in programs}
    parsing = best["`json.loads`"][0]
    rows = [[name, f"{cpu:.1f}", f"{cpu / parsing:.2f}", f"{mb:.0f}"] for name, (cpu, mb) in best.items()]
    print_table(["", "CPU, s", f"Against `json.loads` (target {TARGET:g})", "Memory, MB"], rows)


if __name__ == "__main__":
    main()
