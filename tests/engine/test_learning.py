"""The model by itself: where it must say unknown, comparisons, load, and bounded memory."""

import random
from functools import cache

import msgspec
import pytest

from tests.support.engine_logs import began, lines_of, moved
from tokengap.engine import logged
from tokengap.engine.checks import fit_engine
from tokengap.engine.compare import difference
from tokengap.engine.ledger import MAX_ENGINES
from tokengap.engine.load import Arrivals, risen_from, stretches
from tokengap.engine.logged import LoggedEngines
from tokengap.engine.replay import Scheduler, replay
from tokengap.engine.samples import Surroundings
from tokengap.engine.work import Sizes, Work, work_of
from tokengap.model.budgets import Budgets
from tokengap.model.engine import Costs
from tokengap.model.record import Record
from tokengap.wording.engines import presented

START = 1_800_000_000


def records(lines):
    return [msgspec.convert(each, Record, str_keys=True) for each in lines]


def engines(lines):
    log = LoggedEngines()
    for each in records(lines):
        log.add(each)
    return presented(log.engines(lambda model: Budgets(), lambda model: True))


def fitted(lines):
    sizes = Sizes()
    works = sorted((work_of(each, each.started, sizes) for each in records(lines)), key=lambda w: w.began)
    return fit_engine(works, Surroundings(works))


@cache
def profile_of(name):
    return fitted(lines_of(name)).profile


def hosted(pace_ms=20, spread=0.1, seed=0):
    """The requests of a real log, at a pace that has nothing to do with them."""
    chance, lines = random.Random(seed), []
    for each in lines_of("light"):
        gap = pace_ms * chance.lognormvariate(0, spread)
        gaps = {"mean": gap, "p50": gap, "max": 2 * gap}
        duration = each["ttft_ms"] + gap * each["chunks"]
        lines.append(each | {"model_gap_ms": gaps, "duration_ms": duration, "stalls": []})
    return lines


def without(lines, *names):
    return [{name: value for name, value in each.items() if name not in names} for each in lines]


UNKNOWN = {
    "a hosted API": (hosted, "steady"),
    "one pace exactly": (lambda: hosted(spread=0), "steady"),
    "a balancer": (lambda: lines_of("two-engines"), "several_engines"),
    "every other request": (lambda: sorted(lines_of("light"), key=began)[::2], "unseen_traffic"),
    "half of an overload": (lambda: [e for e in lines_of("overload") if e["id"] < "8"], "unseen_traffic"),
    "speculation": (lambda: lines_of("speculation"), "several_tokens"),
    "a buffer": (lambda: [each | {"verdict": "upstream_buffer"} for each in lines_of("light")], "buffered"),
    "a handful": (lambda: lines_of("light")[:12], "few"),
    "0.2.0 without usage": (lambda: without(lines_of("light"), "input_tokens", "output_tokens"), "no_sizes"),
}


@pytest.mark.parametrize(("lines", "obstacle"), UNKNOWN.values(), ids=UNKNOWN)
def test_where_the_model_does_not_hold_there_is_a_reason_and_no_figure(lines, obstacle):
    [engine] = engines(lines())
    assert engine.obstacle == obstacle
    assert msgspec.to_builtins(engine).keys() == {"model", "unknown", "obstacle", "samples"}


def test_some_buffered_streams_do_not_bend_the_fit():
    held = {"verdict": "upstream_buffer", "model_gap_ms": {"mean": 1, "p50": 0, "max": 900}}
    lines = [each | held if each["id"] < "3" else each for each in lines_of("light")]
    assert fitted(lines).profile.fits[0].prefill == pytest.approx(
        profile_of("light").fits[0].prefill, rel=0.1
    )


def test_the_logs_of_two_proxies_together_are_whole():
    lines = [each | {"upstream_address": "192.0.2.1:80"} for each in lines_of("light")]
    halves = [each | {"instance": f"{name}:1"} for name, at in (("a", 0), ("b", 1)) for each in lines[at::2]]
    [engine] = engines(halves)
    assert engine.step_ms == pytest.approx(16, rel=0.05)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (
            {"upstream_address": "192.0.2.1:80"},
            {"upstream_address": "192.0.2.2:80"},
            ["192.0.2.1:80", "192.0.2.2:80"],
        ),
        ({"upstream_address": "192.0.2.1:80"}, {"upstream_address": "192.0.2.1:80"}, [None]),
        ({"served_by": "p", "upstream_address": "192.0.2.1:80"}, {"served_by": "p"}, ["p"]),
        ({"tags": {"team": "a"}}, {"tags": {"team": "b"}}, [None]),
        ({"served_by": "p"}, {"served_by": "p", "model": "adapter"}, ["p", "p"]),
        ({"tags": {"replica": "p"}}, {"tags": {"replica": "p"}, "model": "adapter"}, ["p"]),
        (
            {"instance": "a:1", "upstream_address": "127.0.0.1:80"},
            {"instance": "b:1", "upstream_address": "127.0.0.1:80"},
            ["a/127.0.0.1:80", "b/127.0.0.1:80"],
        ),
    ],
)
def test_what_tells_engines_apart(one, other, expected):
    [line] = lines_of("light")[:1]
    assert [each.replica for each in engines([line | one, line | other])] == expected


@pytest.mark.parametrize(
    ("name", "verdict", "change"),
    [
        ("slower", "slower", 0.25),
        ("deploy", "slower", 0.3),
        ("overload", "same", 0),
        ("small-cache", "same", 0),
        ("paused", "same", 0),
        ("no-usage", "same", 0),
    ],
)
def test_a_comparison_at_equal_work(name, verdict, change):
    found = difference([profile_of("light")], [profile_of(name)])
    assert (found.verdict, found.basis, found.change) == (
        verdict,
        "equal_work",
        pytest.approx(change, abs=0.06),
    )


@pytest.mark.parametrize(("pace_ms", "verdict"), [(20, "same"), (26, "slower"), (15, "faster")])
def test_a_hosted_api_is_compared_by_its_plain_pace(pace_ms, verdict):
    found = difference([fitted(hosted()).profile], [fitted(hosted(pace_ms, seed=1)).profile])
    assert (found.verdict, found.basis) == (verdict, "prompt_length")


def test_without_a_fit_more_load_is_not_called_slower():
    light, overload = (
        fitted(sorted(lines_of(name), key=began)[::2]).profile for name in ("light", "overload")
    )
    assert difference([light], [overload]).verdict == "unknown"


def test_ttft_is_compared_at_equal_prompt_lengths():
    short = [each for each in hosted() if each["input_tokens"] < 500]
    found = difference([fitted(hosted()).profile], [fitted(short).profile])
    assert found.prompt_change < -0.5
    assert found.ttft_change == pytest.approx(0, abs=0.03)


def load_of(rates, seed):
    chance, arrivals, at = random.Random(seed), Arrivals(), 0.0
    while at < 100 * len(rates):
        arrivals.add(at)
        at += chance.expovariate(rates[int(at // 100)])
    found = list(stretches(arrivals.ticks()))
    return (peak := max(found, key=lambda each: each.rate)), risen_from(found, peak)


def test_chance_makes_hardly_any_rise_and_a_real_one_is_measured():
    assert sum(bool(load_of([3] * 3, seed)[1]) for seed in range(100)) <= 3
    peak, before = load_of([2, 2, 6], 0)
    assert (before, peak.rate) == (pytest.approx(2, rel=0.2), pytest.approx(6, rel=0.2))


def test_the_replay_of_one_stream_and_one_long_prompt():
    stream, prompt = Work("a", 0, 0, 0, 0, 0, 101), Work("b", 0, 0, 0, 0, 1000, 1)
    requests, costs = [(0, stream), (0.5, prompt)], Costs(0.01, 0, 0, 0.001)
    whole, chunked = (replay(Scheduler(costs, tokens), requests, Budgets()) for tokens in (8192, 250))
    assert (whole.results, whole.longest_gap) == ({"good": 1, "stalled": 1}, pytest.approx(1.01))
    assert (chunked.results, chunked.longest_gap) == ({"good": 2}, pytest.approx(0.26))
    assert [whole.tpot, chunked.tpot] == pytest.approx([0.02, 0.02])
    one_slot = replay(Scheduler(costs, 8192, streams=1), requests, Budgets(ttft_p99_budget=1.2))
    assert one_slot.results == {"good": 1, "slow_start": 1}


def test_a_long_log_is_learned_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(logged, "MAX_WORKS", 2000)
    log, light, kept = (
        LoggedEngines(),
        without(lines_of("light"), "gap_buckets_ms", "gap_buckets_by_load_ms"),
        [],
    )
    for turn in range(50):
        for each in records(moved(light, START + 115 * turn)):
            log.add(each)
        kept.append(log.kept)
    assert max(kept) <= 2000 + logged.CHECKED_EVERY
    [engine] = log.engines(lambda model: Budgets(), lambda model: True)
    assert engine.prefill_ms_per_1k_tokens == pytest.approx(76, rel=0.05)
    assert engine.requests_per_second == pytest.approx(len(light) / 115, rel=0.05)


def test_callers_names_cannot_push_out_a_busy_engine():
    busy = lines_of("light")[:5]
    found = engines([*busy, *(busy[0] | {"model": f"m{number}"} for number in range(300))])
    assert len(found) == MAX_ENGINES
    assert "llama-70b-sim" in {each.model for each in found}


@pytest.mark.parametrize("seed", range(12))
def test_damaged_numbers_raise_nothing(seed):
    chance, lines = random.Random(seed), lines_of("light")[:60]
    names = ["input_tokens", "output_tokens", "cached_tokens", "request_bytes", "chunks", "duration_ms"]
    name, value = [*names, "upstream_ttft_ms"][seed % 7], chance.choice([0, 1, -5, 10**11])
    share = chance.choice([0.1, 1])
    damaged = [each | {name: value} if chance.random() < share else each for each in lines]
    at_once = [each | {"time": lines[0]["time"]} for each in damaged]
    for engine in engines(damaged) + engines(at_once):
        assert engine.unknown or engine.capacity_per_second >= 0
