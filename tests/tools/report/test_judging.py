import pytest

from tests.tools.report.logs import REQUEST, answered, as_log, at, invoke, report, stalled, stream


def test_goodput_comes_first_and_then_what_to_do():
    shown = invoke(as_log(*[stream(), answered(429)] * 20)).stdout
    order = [
        "Goodput is 50% of 40 requests",
        "20 of 40 requests for `m` were refused",
        "quota",
        "Budgets: FAIL",
    ]
    assert [shown.index(text) for text in order] == sorted(shown.index(text) for text in order)


@pytest.mark.parametrize(
    ("records", "flags", "code"),
    [
        ([stream([40] * 9, 500)], [], 0),
        ([stream([40.1] * 9)], [], 1),
        ([stream(ttft_ms=499.999), stream(ttft_ms=500.001)], [], 0),
        ([stream(ttft_ms=500.001)], [], 1),
        ([stream([45] * 9)], ["--tbt-p50-budget", "50ms"], 0),
        ([stream()] * 200 + [stream(ttft_ms=900, model="rare")], [], 1),
        ([stream(), REQUEST | {"model": "unstreamed"}], [], 0),
        ([REQUEST], [], 2),
        ([stream([121] * 9 + [140])], ["--tbt-p50-budget", "125ms"], 2),
        ([stream([131] * 9 + [140])], ["--tbt-p50-budget", "125ms"], 1),
        ([stream()] * 20 + [answered(200, outcome="client_abort", duration_ms=2500)] * 20, [], 1),
        ([answered(429)] * 40, [], 1),
        ([answered(401)] * 40, [], 1),
        ([answered(500, outcome="upstream_error", api="other", method="POST")] * 40, [], 1),
        ([stream(), stalled()] * 20, [], 1),
        ([stream(), stalled()] * 20, ["--max-gap-budget", "1s"], 0),
        ([stream(), stalled()] * 20, ["--good-objective", "0.5"], 0),
        ([stream()] * 500 + [answered(502, outcome="upstream_error", model="rare")] * 6, [], 1),
        ([stream(), stream(outcome="client_abort"), answered(400), answered(404)] * 10, [], 0),
        ([stream([900] * 3, sentences=True)] * 10, [], 0),
    ],
)
def test_check_gives_the_exit_code(records, flags, code):
    assert invoke(as_log(*records), "--check", *flags).exit_code == code
    assert invoke(as_log(*records), *flags).exit_code == 0


def test_budgets_come_from_where_the_proxy_gets_them(tmp_path):
    file = tmp_path / "tokengap.toml"
    file.write_text(
        'log = "/absent/log"\nttft_p50_budget = "1s"\nttft_p99_budget = "1s"\ntbt_p50_budget = "1s"\n'
    )
    env = {"TOKENGAP_TTFT_P99_BUDGET": "3s", "TOKENGAP_TBT_P50_BUDGET": "3s", "TOKENGAP_WORKERS": "x"}
    data = report(as_log(stream()), "--config", file, "--tbt-p50-budget", "5s", env=env)
    assert [row["budget_ms"] for row in data["all"]["budgets"]] == [1000, 3000, 5000, 150]


def test_a_model_is_judged_by_its_own_budgets(tmp_path):
    (file := tmp_path / "tokengap.toml").write_text(
        '[models."batch-*"]\nmax_gap_budget = "10s"\ntbt_p50_budget = "1s"\n'
    )
    data = report(as_log(*[stalled(model="batch-1"), stalled(model="voice")] * 5), "--config", file)
    assert {name: each["goodput"]["share"] for name, each in data["models"].items()} == {
        "batch-1": 1,
        "voice": 0,
    }
    assert [row["budget_ms"] for row in data["models"]["batch-1"]["budgets"]] == [500, 2000, 1000, 150]
    assert data["diagnosis"]["findings"][0]["model"] == "voice"


def test_it_says_when_the_proxy_judged_by_other_budgets():
    log = as_log(stalled(result="good"), stalled(result="stalled"), stalled())
    assert report(log)["all"]["results"]["stalled"] == 3
    assert "1 request had another result in the log" in invoke(log).stdout


def test_a_model_that_was_served_before_the_period_is_no_typing_error():
    log = as_log(stream(), *[answered(404, time=at(99))] * 6, *[stream(model="other one", time=at(99))] * 99)
    assert invoke(log, "--check", "--since", at(60)).exit_code == 1
