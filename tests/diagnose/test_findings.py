import pytest

from tokengap.diagnose.findings import findings
from tokengap.model.metrics import OUTCOMES
from tokengap.timing.stalls import CAUSES, VERDICTS


def budgets(met):
    return {name: {"samples": 100, "met": met} for name in ("ttft_p50", "ttft_p99", "tbt_p50", "tbt_p99")}


def found(**changes):
    healthy = {
        "instance": {"workers": [{"state": "running"}], "stopping": False},
        "now": {"active_requests": 0},
        "budgets": budgets(met=True),
        "models": [],
        "stall_ms": dict.fromkeys(CAUSES, 0.0),
        "verdicts": dict.fromkeys(VERDICTS, 0) | {"smooth": 100},
        "outcomes": dict.fromkeys(OUTCOMES, 0) | {"ok": 100},
        "unmeasured": {},
    }
    for name, value in changes.items():
        healthy[name] = healthy.get(name, {}) | value if isinstance(value, dict) else value
    return findings(healthy)


def said(**changes):
    return [(finding["level"], finding["text"]) for finding in found(**changes)]


def test_clients_that_hang_up_are_no_failure():
    assert said(outcomes={"client_abort": 50}) == [("good", "Within budget, with no stalls in 100 streams.")]


def test_buffering_is_found_although_every_percentile_looks_good():
    [(level, text)] = said(verdicts={"upstream_buffer": 100})
    assert level == "bad"
    assert "a buffer before this proxy" in text


def test_a_second_large_cause_is_named_and_a_small_one_is_not():
    assert said(stall_ms={"model": 6000, "client": 3500, "proxy": 500}) == [
        ("warning", "The model caused 60% of the stall time (6 s)."),
        ("warning", "The client caused 35% of the stall time."),
    ]


def test_a_slow_model_is_not_hidden_by_the_others():
    models = [{"budgets": budgets(met=True)}, {"budgets": budgets(met=False)}]
    assert said(models=models) == [("warning", "The budgets are met overall, but not by 1 model.")]
    assert said(models=models, model="the fast one")[0][0] == "good"


@pytest.mark.parametrize(
    ("verdicts", "for_ttft", "for_tbt"),
    [
        ({}, "queue", "decoding slowly"),
        ({"upstream_buffer": 1}, "queue", "decoding slowly"),
        ({"upstream_buffer": 10, "model": 50}, "queue", "decoding slowly"),
        ({"upstream_buffer": 50, "model": 10}, "deal with a buffer", "deal with a buffer"),
        ({"proxy": 10}, "deal with this proxy", "deal with this proxy"),
        ({"client": 10}, "queue", "deal with the client"),
    ],
)
def test_a_missed_budget_points_at_whoever_holds_the_streams(verdicts, for_ttft, for_tbt):
    everything = found(budgets=budgets(met=False), verdicts=verdicts)
    ttft, tbt = (finding["advice"] for finding in everything if "over its budget" in finding["text"])
    assert for_ttft in ttft
    assert for_tbt in tbt
