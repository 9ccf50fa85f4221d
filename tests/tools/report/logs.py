"""Logs whose right figures are known, and the command run in this process."""

import json
from datetime import datetime
from functools import cache

import msgspec
from click.testing import CliRunner

from tests.support.events import narrowed
from tests.support.processes import ROOT
from tokengap.cli import main
from tokengap.model.units import iso_time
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


def at(seconds):
    """The time so long after REQUEST's."""
    return iso_time(datetime.fromisoformat(REQUEST["time"]).timestamp() + seconds)


@cache
def _gap_fields(gaps_ms):
    gaps = Distribution()
    gaps.add(*narrowed([gap / 1000 for gap in gaps_ms]))
    statistics, buckets = gaps.statistics_and_buckets()
    return {"gap_ms": msgspec.to_builtins(statistics), "gap_buckets_ms": buckets}


def stream(gaps_ms=(20,) * 9, ttft_ms=200, **fields):
    timed = {"chunks": len(gaps_ms) + 1, "ttft_ms": ttft_ms, "duration_ms": ttft_ms + sum(gaps_ms)}
    smooth = {"stream": True, "verdict": "smooth", "stall_count": 0, "stall_ms": {}, "stalls": []}
    return REQUEST | timed | _gap_fields(tuple(gaps_ms)) | smooth | fields


def stalled(gap_ms=900, blocked_by=None, **fields):
    stall = {
        "at_ms": 200,
        "chunk": 1,
        "gap_ms": gap_ms,
        "model_ms": gap_ms,
        "buffering_ms": 0,
        "cause": "model",
    }
    if blocked_by:
        stall |= {"reason": "prefill", "blocked_by": blocked_by}
        fields["stall_reason_ms"] = {"prefill": gap_ms}
    stalls = {"verdict": "model", "stall_count": 1, "stall_ms": {"model": gap_ms}, "stalls": [stall]}
    return stream([gap_ms] + [20] * 138, **stalls | fields)


def answered(status, **fields):
    return REQUEST | {"status": status, "stream": False, "chunks": 0, "duration_ms": 3} | fields


def as_log(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def invoke(log, *flags, env=None):
    return CliRunner().invoke(main, ["report", *map(str, flags)], input=log, env=env, catch_exceptions=False)


def report(log, *flags, **options):
    result = invoke(log, "--json", *flags, **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
