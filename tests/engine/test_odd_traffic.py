"""Traffic that no kept log has. A plain loop over steps serves it, and shares no code with the replay."""

import random
from itertools import pairwise
from statistics import fmean, median

import pytest

from tests.engine.test_learning import START, engines, fitted
from tests.support.engine_logs import report, written
from tokengap.engine import logged
from tokengap.engine.compare import difference
from tokengap.engine.ledger import MAX_ENGINES
from tokengap.model.units import iso_time


def requests(*parts, seed=0, prompts=(100, 3000), answers=(20, 200)):
    """Each part is a rate and its seconds."""
    chance, at, end, made = random.Random(seed), 0.0, 0.0, []
    for rate, seconds in parts:
        at, end = end, end + seconds
        while rate and (at := at + chance.expovariate(rate)) < end:
            made.append((at, chance.randint(*prompts), chance.randint(*answers)))
    return made


def served(asked, prefill=0.000075, **fields):
    waiting, running, lines, now = asked[::-1], [], [], 0.0
    while waiting or running:
        now, seconds = max(now, 0 if running else waiting[-1][0]), 0.016
        seconds += sum(1e-7 * (prompt + len(times)) for _, prompt, _, times in running)
        while waiting and waiting[-1][0] <= now and seconds < 0.55:
            running.append((*waiting.pop(), []))
            seconds += prefill * running[-1][1]
        now += seconds
        for at, prompt, tokens, times in running:
            times.append(now)
            if len(times) == tokens:
                lines.append(line(at, prompt, times) | fields)
        running = [each for each in running if len(each[3]) < each[2]]
    return lines


def line(at, prompt, times):
    gaps = [1000 * (later - earlier) for earlier, later in pairwise(times)]
    spread, ttft = {"mean": fmean(gaps), "p50": median(gaps), "max": max(gaps)}, 1000 * (times[0] - at)
    stalls = [
        {
            "at_ms": 1000 * (began - at),
            "chunk": 1,
            "gap_ms": gap,
            "model_ms": gap,
            "buffering_ms": 0,
            "cause": "model",
        }
        for began, gap in zip(times, gaps, strict=False)
        if gap > 150
    ]
    return {
        **{
            "v": 1,
            "id": f"{at}",
            "time": iso_time(START + at, "milliseconds"),
            "status": 200,
            "outcome": "ok",
        },
        **{
            "model": "m",
            "api": "chat",
            "stream": True,
            "concurrency": 1,
            "duration_ms": 1000 * (times[-1] - at),
        },
        **{"input_tokens": prompt, "output_tokens": len(times), "chunks": len(times), "ttft_ms": ttft},
        **{"upstream_ttft_ms": ttft, "gap_ms": spread, "model_gap_ms": spread, "stalls": stalls[:20]},
    }


def capacity(lines):
    [engine] = engines(lines)
    return engine.capacity_per_second


@pytest.fixture(scope="module")
def usual():
    return capacity(served(requests((2, 200))))


def test_a_step_in_the_rate_or_a_long_rest_is_no_burst_and_no_rise(usual):
    assert capacity(served(requests((4.5, 60), (0.5, 300)))) == pytest.approx(usual, rel=0.25)
    [engine] = engines(served(requests((2, 80), (0, 7200), (2, 80))))
    assert (engine.requests_per_second, engine.rose_from_per_second) == (pytest.approx(2, rel=0.15), None)


def test_bursts_that_recur_lower_the_capacity(usual):
    assert capacity(served(requests(*[(20, 1.5), (0, 60)] * 8))) < usual / 4


def test_logs_that_overlap_count_once(usual):
    [engine] = engines(2 * served(requests((2, 200))))
    assert (engine.capacity_per_second, engine.requests_per_second) == (usual, pytest.approx(2, rel=0.1))


def test_short_slices_of_a_log_keep_its_long_answers(monkeypatch):
    lines = served(requests((2, 500), answers=(20, 1500), prompts=(100, 500)))
    [whole] = engines(lines)
    monkeypatch.setattr(logged, "MAX_WORKS", 300)
    monkeypatch.setattr(logged, "CHECKED_EVERY", 50)
    assert engines(lines)[0].utilization == pytest.approx(whole.utilization, rel=0.2)


def test_a_balancer_is_unknown_also_if_all_prompts_have_one_size():
    asked = requests((4, 100), prompts=(1000, 1000))
    assert fitted(served(asked)).obstacle is None
    assert fitted(served(asked[::2]) + served(asked[1::2])).obstacle == "several_engines"


def test_slower_prefill_counts_though_the_pace_hardly_moves():
    before, after = (fitted(served(requests((0.6, 200)), prefill)).profile for prefill in (0.00005, 0.0001))
    found = difference([before], [after])
    assert (found.verdict, found.basis, found.change) == ("slower", "prefill", pytest.approx(1, abs=0.1))


def test_a_prefix_cache_that_is_not_reported_is_no_change_in_speed():
    lines = served(requests((3, 100), prompts=(500, 1500)))
    cached = [each | {"input_tokens": each["input_tokens"] + 3000} for each in lines]
    assert difference([fitted(cached).profile], [fitted(lines).profile]).verdict == "unknown"


def test_a_peak_is_not_blamed_for_waits_at_another_time(tmp_path):
    lines = served(requests((7.5, 20), (1, 600)))
    for each in lines[-120:]:  # they came 5 s earlier
        longer = {name: each[name] + 5000 for name in ("ttft_ms", "upstream_ttft_ms", "duration_ms")}
        each |= longer | {"time": iso_time(START + float(each["id"]) - 5, "milliseconds"), "stalls": []}
    document = report(written(tmp_path / "log", lines))
    assert document["engines"][0]["peaks"]
    texts = [each["text"] for each in document["diagnosis"]["findings"] + document["periods"]]
    waits = [text for text in texts if "waited too long" in text]
    assert [text.startswith("The load") for text in waits] == [False, False]


def test_new_replicas_take_the_places_of_idle_ones():
    old = [line(n / 10, 9, [9, 9.1]) | {"served_by": f"old{n // 3}"} for n in range(3 * MAX_ENGINES)]
    new = [line(600 + n, 9, [700, 700.1]) | {"served_by": f"new{n}"} for n in range(10)]
    assert sum(each.replica.startswith("new") for each in engines(old + new)) == 10
