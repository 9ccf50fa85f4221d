"""Records made from the times of their chunks, in milliseconds since the request."""

import time
from collections import Counter
from datetime import UTC, datetime
from itertools import accumulate, count, pairwise
from statistics import mean, median

import msgspec

from tokengap.model.record import Record

_ids = count(0xABC000)


def paced(chunks, first=100, gap=20, stalls=None):
    """`stalls` gives the gap after some chunks, counted from 1."""
    return list(accumulate(((stalls or {}).get(chunk, gap) for chunk in range(1, chunks)), initial=first))


def request(ago=0.0, began=None, **fields):
    """It ended so many seconds ago, or began at this Unix time."""
    usual = {"v": 1, "id": f"{next(_ids):x}".ljust(16, "f"), "model": "m", "api": "chat", "concurrency": 1}
    usual |= {"method": "POST", "path": "/v1/chat/completions", "status": 200, "stream": True}
    fields = usual | {"outcome": None if fields.get("live") else "ok", "duration_ms": 100} | fields
    began = time.time() - ago - fields["duration_ms"] / 1000 if began is None else began
    when = datetime.fromtimestamp(began, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return msgspec.convert(fields | {"time": when}, Record)


def stream(sent, *, arrived=None, produced=None, chars=None, cause="model", stall=None, **fields):
    """Each gap over 150 ms is a stall of this cause, with the fields of `stall`. Twenty are listed."""
    arrived, chars = arrived or sent, chars or [4 * (row + 1) for row in range(len(sent))]
    gaps = [after - before for before, after in pairwise(sent)] or [0]
    stalls = [
        {"at_ms": sent[row], "chunk": row + 1, "chars": chars[row], "gap_ms": gap, "cause": cause}
        | {"model_ms": gap if cause == "model" else 20, "buffering_ms": 0 if cause == "model" else gap - 20}
        | {"burst_chunks": sent.count(sent[row + 1])}
        | (stall or {})
        for row, gap in enumerate(gaps)
        if gap > 150
    ]
    stalled_ms, reason = sum(each["gap_ms"] for each in stalls), (stall or {}).get("reason")
    spread = {"mean": mean(gaps), "p50": median(gaps), "p95": max(gaps), "p99": max(gaps), "max": max(gaps)}
    columns = {"produced_ms": produced or arrived, "arrived_ms": arrived, "sent_ms": sent, "chars": chars}
    measured = {
        "chunks": len(sent),
        "duration_ms": sent[-1],
        "ttft_ms": sent[0],
        "upstream_ttft_ms": arrived[0],
        "gap_ms": spread,
        "model_gap_ms": spread,
        "gap_buckets_ms": sorted(Counter(gaps).items()),
        "verdict": cause if stalls else "smooth",
        "basis": "server_clock",
        "stall_count": len(stalls),
        "stall_ms": {cause: stalled_ms} if stalls else {},
        "stall_reason_ms": {reason: stalled_ms} if reason else None,
        "stalls": sorted(sorted(stalls, key=lambda s: -s["gap_ms"])[:20], key=lambda s: s["at_ms"]),
        "timeline": {"chunk": list(range(1, len(sent) + 1)), **columns},
    }
    return request(**measured | fields)


def hung(silent_ms=60_000, **fields):
    state = {"live": True, "waiting": False, "overdue": True, "silent_ms": silent_ms}
    return stream(paced(10), duration_ms=280 + silent_ms, **state | fields)


def write_log(path, *records, timelines=False):
    records = records if timelines else [msgspec.structs.replace(each, timeline=None) for each in records]
    path.write_bytes(msgspec.json.Encoder().encode_lines(records))
    return str(path)
