"""What `report` says of logs whose truth is known. logs/README.md has that truth."""

import re
from collections import Counter
from functools import cache

import pytest

from tests.support.engine_logs import began, lines_of, moved, path_of, predicted, report, written
from tests.support.processes import run

START = 1_800_000_000


@cache
def report_of(name):
    return report(path_of(name), "--list", "--limit=1000")


def engine_of(name):
    [engine] = report_of(name)["engines"]
    return engine


def first_finding(name):
    return report_of(name)["diagnosis"]["findings"][0]


def texts(document):
    return [each["text"] for each in document["diagnosis"]["findings"]]


def test_the_costs_are_the_servers_own():
    engine = engine_of("light")
    assert engine["step_ms"] == pytest.approx(16, rel=0.05)
    assert engine["prefill_ms_per_1k_tokens"] == pytest.approx(76, rel=0.05)
    assert engine["utilization"] == pytest.approx(1 - 16 / sum(engine["pace_parts_ms"].values()), abs=0.05)
    low, high = engine["capacity_range"]
    assert low < engine["capacity_per_second"] < high < 4.2
    assert (engine["limited_by"], "admission" in engine, "rose_from_per_second" in engine) == (
        "stalled",
        False,
        False,
    )


def test_light_load_predicts_a_run_at_twice_the_rate():
    budgets = ["--tpot-budget=180ms", "--max-gap-budget=920ms", "--ttft-p99-budget=3.69s"]
    goodput, tpot_ms = predicted(report(path_of("vllm-no-usage"), *budgets)["engines"][0], 0.4)
    assert (goodput, tpot_ms) == (pytest.approx(0.36, abs=0.1), pytest.approx(192, rel=0.2))


def test_streams_without_usage_give_the_same_capacity():
    engine = engine_of("no-usage")
    assert engine["tokens_estimated"]
    assert engine["capacity_per_second"] == pytest.approx(engine_of("light")["capacity_per_second"], rel=0.25)


def test_real_vllm_has_a_fit():
    engine = engine_of("vllm-light")
    assert engine["error"] < 0.1
    assert predicted(engine, 0.41)[1] == pytest.approx(70, rel=0.2)


def test_one_models_overload_is_not_blamed_for_the_same_harm_of_another(tmp_path):
    lines = lines_of("overload")
    stalled = next(each for each in lines if each["result"] == "stalled")
    others = [stalled | {"id": f"other-{number}", "model": "small"} for number in range(10)]
    findings = report(written(tmp_path / "log", [*lines, *others]))["diagnosis"]["findings"]
    assert [
        each["text"] for each in findings if "The load on" in each["text"] and "small" in each["text"]
    ] == []
    assert (findings[0]["text"][:27], findings[0]["model"]) == (
        "The load on `llama-70b-sim`",
        "llama-70b-sim",
    )
    assert any("10 of 10 requests for `small` were stalled" in each["text"] for each in findings)


def test_an_overload_says_that_load_rose_and_what_would_cure_it():
    found, engine = first_finding("overload"), engine_of("overload")
    [peak] = engine["peaks"]
    assert peak["from_per_second"] < 3 < 8 < peak["per_second"]
    assert found["text"].startswith("The load on `llama-70b-sim` rose from 2.2 to 9.2 requests a second")
    assert found["advice"].startswith("Limit prefill to 2,048 tokens a step")
    assert "would keep gaps under 2" in found["advice"]
    assert "--max-num-seqs" not in str(report_of("overload")["diagnosis"])  # it is full, whatever it admits
    assert max(engine["pace_parts_ms"], key=engine["pace_parts_ms"].get) == "prefill"
    stalled = [each for each in report_of("overload")["list"]["requests"] if each["result"] == "stalled"]
    reasons = Counter(
        max(each["stalls"], key=lambda stall: stall["gap_ms"]).get("reason") for each in stalled
    )
    assert reasons["prefill"] >= 0.9 * len(stalled) > 400


def test_pauses_blame_neither_a_request_nor_the_load_and_do_not_bend_the_fit():
    requests = report_of("paused")["list"]["requests"]
    pauses = [stall for each in requests for stall in each["stalls"] if stall["gap_ms"] > 880]
    assert sum("blocked_by" in each for each in pauses) <= 0.05 * len(pauses) > 5
    found, engine = first_finding("paused"), engine_of("paused")
    assert "pausing together" in found["text"]
    assert "load" not in found["text"]
    assert engine["step_ms"] == pytest.approx(16, rel=0.05)
    assert engine["pace_parts_ms"]["unexplained"] > 1.5


def test_a_queue_for_the_kv_cache_is_told_from_a_slow_engine():
    engine, found = engine_of("small-cache"), first_finding("small-cache")
    assert engine["limited_by"] == "admission"
    assert engine["admission"]["context_tokens"] == pytest.approx(28_800, rel=0.1)
    assert engine["step_ms"] == pytest.approx(16, rel=0.1)
    assert "wait for room in its KV cache" in found["text"]
    assert "--gpu-memory-utilization" in found["advice"]


def test_a_slower_deploy_is_found_though_its_plain_figures_are_better():
    done = run("report", path_of("deploy"), "--baseline", path_of("light"), "--max-regression=10%")
    assert done.returncode == 1
    assert 25 < int(re.search(r"is (\d+)% slower for the same work", done.stderr)[1]) < 35
    assert "the median prompt's length by -80%" in " ".join(done.stdout.split())


def test_a_replica_at_half_speed_is_named_within_budget(tmp_path):
    fast = moved(lines_of("light"), START, tags={"replica": "a"})
    slow = moved(lines_of("half-speed"), START, tags={"replica": "b"})
    document = report(written(tmp_path / "log", fast + slow), "--tbt-p99-budget=1s")
    assert document["result"] == "pass"
    assert "on `b` is slower than the other replicas of this model. It is 10" in texts(document)[0]
    assert [each["replica"] for each in document["engines"] if "than_twins" in each] == ["b"]


def test_an_engine_that_became_slower_is_named_and_has_its_new_costs(tmp_path):
    lines = moved(lines_of("light"), START) + moved(lines_of("slower"), START + 120, upstream_address=None)
    [engine] = (document := report(written(tmp_path / "log", lines)))["engines"]
    assert engine["than_before"]["change"] == pytest.approx(0.25, abs=0.05)
    assert engine["step_ms"] == pytest.approx(20, rel=0.05)
    assert START + 90 < began({"time": engine["changed_at"]}) < START + 130
    assert any("became slower after" in each for each in texts(document))


def test_the_terminal_marks_today_and_the_limit():
    shown = run("report", path_of("light")).stdout
    assert "< average 2.4" in shown
    assert "< capacity" in shown
    assert "is seen only when it is reached" in shown


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["--max-regression=10%"], 2, "add --baseline"),
        (["--baseline", path_of("light"), "--max-regression=10"], 2, "try 10%"),
        (["--baseline", path_of("light"), "--max-regression=nan%"], 2, "try 10%"),
        (["--baseline", path_of("vllm-light"), "--max-regression=0.1"], 2, "no model has streams in both"),
        (["--baseline", path_of("speculation"), "--max-regression=0.1"], 0, ""),
    ],
)
def test_the_exit_code_for_a_pipeline(words, code, said):
    done = run("report", path_of("speculation"), *words)
    assert (done.returncode, said in done.stderr) == (code, True)
