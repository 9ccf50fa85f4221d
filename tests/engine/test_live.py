"""A running proxy's view of a real server's traffic. The log is played again, with its times passed in."""

from collections import Counter
from functools import cache

import msgspec
import pytest

from tests.support.engine_logs import began, lines_of
from tokengap.ipc.messages import Finished, Progress
from tokengap.judge.reasons import Neighbours
from tokengap.model.budgets import Budgets
from tokengap.model.metrics import Target
from tokengap.model.record import Record
from tokengap.supervisor.learning import Learning
from tokengap.timing.samples import Silence
from tokengap.wording.engines import engine_findings

LEARNS_AT = (30, 70)  # seconds


def progress_of(record, received, now):
    first, ended = received + record.upstream_ttft_ms / 1000, received + record.duration_ms / 1000
    times = [
        (received + each.at_ms / 1000, received + (each.at_ms + each.gap_ms) / 1000) for each in record.stalls
    ]
    last = next((start for start, end in times if start < now < end), min(now, ended))
    return Progress(
        **{"id": record.id, "target": Target(record.model, "chat", True), "stream": True},
        **{
            "body_bytes": record.request_bytes,
            "received_at": received,
            "seen_at": now,
            "ended": now >= ended,
        },
        first_at=first if first <= now else None,
        last_at=last if first <= now else None,
        quiet_since=last if now < ended else None,
        silences=[Silence(start, end) for start, end in times if now - 1 < end <= now],
    )


@cache
def played(name):
    """Return the records with their new reasons, and the engine at each second."""
    lines = lines_of(name)
    start, learning, states = min(map(began, lines)), Learning(lambda model: Budgets()), {}
    neighbours, requests, unwritten = Neighbours(learning.prices), [], []
    for line in lines:
        stalls = [each | {"reason": None, "blocked_by": None} for each in line["stalls"]]
        line |= {"stalls": stalls, "stall_reason_ms": None, "request_bytes": 5 * line["input_tokens"]}
        record = msgspec.convert(line, Record, str_keys=True)
        requests.append(Finished(record, Target(record.model, "chat", True), 0, began(line) - start))
    for now in range(1, 200):
        running = []
        for each in requests:
            if each.received_at <= now < each.received_at + each.record.duration_ms / 1000 + 1:
                neighbours.note(progress := progress_of(each.record, each.received_at, now), 0.15)
                if progress.ended:
                    neighbours.note_usage(each.record)
                    learning.add(each, now)
                    unwritten.append(each)
                else:
                    running.append(progress)
        if now in LEARNS_AT:
            learning.learn_now(running, now)
        neighbours.advance(now)
        for each in [each for each in unwritten if not neighbours.is_undecided(each.record.id)]:
            neighbours.explain(each)
            neighbours.forget(each.record.id)
            unwritten.remove(each)
        states[now] = learning.engines(running, now, 300)
    return [each.record for each in requests], states


def test_prefill_is_the_reason_in_an_overload():
    stalled = [each for each in played("overload")[0] if each.result == "stalled"]
    reasons = Counter(max(each.stalls, key=lambda stall: stall.gap_ms).reason for each in stalled)
    assert reasons["prefill"] >= 0.9 * len(stalled) > 400


def test_pauses_are_the_engines():
    pauses = [stall for each in played("paused")[0] for stall in each.stalls if stall.gap_ms > 880]
    assert sum(bool(each.blocked_by) for each in pauses) <= 0.05 * len(pauses)
    assert sum(each.reason == "engine" for each in pauses) >= 0.8 * len(pauses) > 80


def test_the_load_follows_the_traffic_and_a_warning_says_so():
    states = played("overload")[1]
    [early], [rising], [late], [over] = (states[at] for at in (20, 60, 115, 199))
    assert early.obstacle == "few"
    assert rising.step_ms == pytest.approx(16, rel=0.1)
    assert 3.5 < rising.requests_per_second < 7 < late.requests_per_second < 12
    assert over.requests_per_second < 1 < 8 < over.peaks[0].per_second
    [warning] = engine_findings([rising], [])
    assert (warning.level, warning.callers) == ("warning", None)
    assert "is over its capacity" in warning.text
    assert not list(engine_findings([over], []))
