"""The engine's model against outside servers under load. `make test-capacity` runs it, and prints its errors.

docs/capacity.md has the figures. Each log is made once, and kept in TOKENGAP_TEST_BUSY.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import median

import pytest

from tests.real.vllm.check_vllm import Vllm, ask, story
from tests.support.engine_logs import began, median_tpot_ms, predicted, report, written
from tests.support.processes import TOKENGAP, Proxy

pytestmark = pytest.mark.timeout(3600)

HERE, FOLDER = Path(__file__).parent, Path(os.environ.get("TOKENGAP_TEST_BUSY", "."))
PAUSE_SECONDS = 0.9
PAUSED = {"PAUSE": str(PAUSE_SECONDS)}
DYNAMO = {  # the flags of traffic.py, the variables of run.sh, and the flags of the mocker
    # A few rare stalls decide goodput, so it takes a long run to measure that.
    "twice": ("--rate 4 --seconds 1100 --seed 21", {}, ""),
    "far": ("--rate 5 --seconds 600 --seed 22", {}, ""),
    "light": ("--rate 2 --seconds 370 --seed 23", {}, ""),
    "light-no-usage": ("--rate 2 --seconds 370 --seed 24 --no-usage", {}, ""),
    "overload": ("--rate 1.5 --last-rate 11 --seconds 120 --seed 25", {}, ""),
    "paused-light": ("--rate 1 --seconds 200 --seed 26", PAUSED, ""),
    "paused-full": ("--rate 3 --seconds 200 --seed 27", PAUSED, ""),
    "paused-small-prompts": ("--rate 12 --prompts 0.1 --answers 0.5 --seconds 100 --seed 28", PAUSED, ""),
    "slower": ("--rate 1.3 --seconds 120 --seed 29", {"SLOWER": "1.25"}, ""),
    "short-prompts": ("--rate 5 --prompts 0.2 --seconds 100 --seed 30", {}, ""),
    "smaller-steps": ("--rate 4.5 --seconds 150 --seed 31", {}, "--max-num-batched-tokens 2048"),
    "slots": ("--rate 3 --seconds 100 --seed 32", {}, "--max-num-seqs 16"),
    "small-cache": ("--rate 4 --seconds 80 --seed 33", {}, "--num-gpu-blocks-override 450"),
    "balancer": ("--rate 5 --seconds 100 --seed 34", {}, "--num-workers 2"),
}
# vLLM runs at this CPU's speed. Its rates and budgets are given for a lone stream with this time per token:
VLLM_PACE_MS, VLLM_REQUESTS = 45, 160
VLLM_RATES = {"vllm-light": 0.4, "vllm-twice": 0.8}
BUDGETS = {"tpot": 0.1, "max-gap": 0.5, "ttft-p99": 2, "tbt-p99": 0.15}
USAGE = ("input_tokens", "output_tokens", "cached_tokens", "tpot_ms")


def log_of(name):
    return FOLDER / f"{name}.jsonl"


def missing(names):
    return [name for name in names if not log_of(name).exists()]


@pytest.fixture(scope="module")
def dynamo():
    def make(name, traffic, variables, flags):
        part = FOLDER / f"{name}.part"
        for each in FOLDER.glob(f"{name}.part*"):
            each.unlink()
        command = [HERE / "run.sh", FOLDER / "dynamo", part, traffic, *flags.split()]
        subprocess.run(command, env=os.environ | variables | {"TOKENGAP": str(TOKENGAP)}, check=True)
        part.rename(log_of(name))

    FOLDER.mkdir(parents=True, exist_ok=True)
    if names := missing(DYNAMO):
        make("install", "--rate 1 --seconds 1", {}, "")
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda name: make(name, *DYNAMO[name]), names))


@pytest.fixture(scope="module")
def vllm(start_for_module):
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not missing(VLLM_RATES):
        return
    flags = ["--max-num-batched-tokens=1024", "--max-num-seqs=32", "--kv-cache-memory-bytes=1500000000"]
    server = start_for_module(Vllm, *flags)
    ask(server.url, story(40))
    steps = server.steps()[-30:]
    slowness = 1000 * median(later - earlier for earlier, later in pairwise(steps)) / VLLM_PACE_MS
    budgets = [f"--{name}-budget={seconds * slowness:.2f}s" for name, seconds in BUDGETS.items()]
    (FOLDER / "vllm.budgets").write_text(" ".join(budgets))
    for seed, (name, rate) in enumerate(VLLM_RATES.items()):  # with one seed, the prefix cache would hit
        proxy = start_for_module(Proxy, server.url, f"--stall-threshold={0.15 * slowness:.2f}s", *budgets)
        traffic = [HERE.parent / "traffic.py", proxy.url, "smollm2", "--prompts=0.2", "--answers=0.15"]
        load = [f"--seed={seed}", f"--rate={rate / slowness}", f"--seconds={VLLM_REQUESTS * slowness / rate}"]
        subprocess.run([sys.executable, *traffic, *load], check=True)
        proxy.stop()
        records = proxy.records()
        written(log_of(f"{name}-no-usage"), [{k: v for k, v in e.items() if k not in USAGE} for e in records])
        written(log_of(name), records)


def budgets_of(name):
    return (FOLDER / "vllm.budgets").read_text().split() if name.startswith("vllm") else []


def lines_of(name):
    return [each for each in map(json.loads, log_of(name).read_text().splitlines()) if each.get("chunks")]


@cache
def engine_of(name):
    [engine] = report(log_of(name), *budgets_of(name))["engines"]
    return engine


def check_prediction(light, twice, points=0.1, share=0.2):
    lines = lines_of(twice)
    rate = len(lines) / (max(map(began, lines)) - min(map(began, lines)))
    real = sum(each["result"] == "good" for each in lines) / len(lines), median_tpot_ms(lines)
    goodput, tpot_ms = predicted(engine := engine_of(light), rate)
    print(
        f"\n{light}: {engine['samples']} streams at {engine['requests_per_second']} a second, error"
        f" {engine['error']:.1%}. At {rate:.2f}: goodput {goodput:.0%} against {real[0]:.0%}, median TPOT"
        f" {tpot_ms:.0f} ms against {real[1]:.0f} ms"
    )
    assert (goodput, tpot_ms) == (pytest.approx(real[0], abs=points), pytest.approx(real[1], rel=share))


def check_comparison(before, after, verdict):
    [found] = report(log_of(after), "--baseline", log_of(before))["comparison"]["engines"]
    print(f"\n{after} against {before}: {found['verdict']}, {found['change']:+.0%} {found['change_range']}")
    assert found["verdict"] == verdict


@pytest.mark.usefixtures("dynamo")
class TestDynamo:
    @pytest.mark.parametrize("usage", ["", "-no-usage"])
    def test_light_load_predicts_twice_the_rate(self, usage):
        check_prediction(f"light{usage}", "twice")

    def test_far_into_overload_it_is_rougher(self):
        check_prediction("light", "far", points=0.25, share=0.35)

    @pytest.mark.parametrize("name", ["overload", "twice", "far"])
    def test_the_callers_that_prefill_stalled_get_that_reason(self, name):
        stalled = [each for each in lines_of(name) if each["result"] == "stalled"]
        reasons = [max(each["stalls"], key=lambda stall: stall["gap_ms"]).get("reason") for each in stalled]
        print(f"\n{name}: {reasons.count('prefill')} of {len(stalled)} stalled callers have prefill")
        assert reasons.count("prefill") >= 0.9 * len(stalled) > 0

    @pytest.mark.parametrize("name", [name for name in DYNAMO if name.startswith("paused")])
    def test_injected_pauses_blame_no_request(self, name):
        middles = [
            float(at) + PAUSE_SECONDS / 2 for at in (FOLDER / f"{name}.part.pauses").read_text().split()
        ]
        stalls = [
            stall
            for each in lines_of(name)
            for stall in each["stalls"]
            if any(0 < 1000 * (at - began(each)) - stall["at_ms"] < stall["gap_ms"] for at in middles)
        ]
        blamed, engine = (
            sum("blocked_by" in s for s in stalls),
            sum(s.get("reason") == "engine" for s in stalls),
        )
        print(
            f"\n{name}: of {len(stalls)} stalls in {len(middles)} pauses, {blamed} blame, {engine} are engine"
        )
        assert blamed <= 0.05 * len(stalls) > 0

    def test_the_running_proxy_explains_the_overload(self):
        first = json.loads((FOLDER / "overload.part.summary").read_text())["findings"][0]
        print(f"\n{first['text']} {first['advice']}")
        assert "rose from" in first["text"]
        assert "At most 2,048 prompt tokens" in first["advice"]

    def test_the_cure_gives_what_was_predicted(self):
        cure, lines = engine_of("light")["smaller_steps"], lines_of("smaller-steps")
        longest, good = max(e["gap_ms"]["max"] for e in lines), sum(e["result"] == "good" for e in lines)
        print(f"\n{cure}: longest gap {longest:.0f} ms, {good} of {len(lines)} good")
        assert longest == pytest.approx(cure["longest_gap_ms"], rel=0.25)
        assert good >= 0.95 * len(lines)

    @pytest.mark.parametrize(
        ("name", "verdict"),
        [("slower", "slower"), ("twice", "same"), ("overload", "same"), ("short-prompts", "same")],
    )
    def test_a_comparison_at_equal_work(self, name, verdict):
        check_comparison("light", name, verdict)

    @pytest.mark.parametrize(("name", "limit"), [("slots", "streams"), ("small-cache", "context_tokens")])
    def test_a_limit_on_admission_is_found(self, name, limit):
        print(f"\n{name}: {engine_of(name).get('admission')}")
        assert (engine_of(name)["limited_by"], *engine_of(name)["admission"]) == ("admission", limit)

    def test_a_balancer_is_unknown(self):
        assert engine_of("balancer")["obstacle"] == "several_engines"


@pytest.mark.usefixtures("vllm")
@pytest.mark.parametrize("usage", ["", "-no-usage"])
class TestVllm:
    def test_light_load_predicts_twice_the_rate(self, usage):
        check_prediction(f"vllm-light{usage}", f"vllm-twice{usage}")

    def test_more_load_is_the_same_speed(self, usage):
        check_comparison(f"vllm-light{usage}", f"vllm-twice{usage}", "same")
