"""Logs whose right figures are known, and the command run in this process."""

import json

from click.testing import CliRunner

from tests.support.processes import ROOT
from tokengap.cli import main
from tokengap.timing.distribution import Distribution

SAMPLE = ROOT / "tests" / "formats" / "log-v1.jsonl"
REQUEST = {
    "v": 1,
    "id": "a",
    "time": "2026-12-25T10:00:00.000Z",
    "status": 200,
    "outcome": "ok",
    "model": "m",
    "api": "chat",
    "concurrency": 1,
}


def stream(gaps_ms=(20,) * 9, ttft_ms=200, **fields):
    gaps = Distribution()
    gaps.add([gap / 1000 for gap in gaps_ms])
    return (
        REQUEST
        | {
            "stream": True,
            "chunks": len(gaps_ms) + 1,
            "ttft_ms": ttft_ms,
            "duration_ms": ttft_ms + sum(gaps_ms),
            "gap_ms": gaps.summary_ms(),
            "gap_buckets_ms": gaps.buckets_ms(),
            "verdict": "smooth",
            "stall_count": 0,
        }
        | fields
    )


def as_log(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def invoke(log, *flags, env=None):
    return CliRunner().invoke(main, ["report", *map(str, flags)], input=log, env=env, catch_exceptions=False)


def report(log, *flags, **options):
    result = invoke(log, "--json", *flags, **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
