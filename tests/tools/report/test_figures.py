import random

import pytest

from tests.tools.report.logs import REQUEST, SAMPLE, as_log, invoke, report, stream
from tokengap.tools.report.distribution import Distribution


def test_percentiles_are_within_a_hundredth_and_never_low():
    chance = random.Random(1)
    values = sorted(chance.lognormvariate(5, 2) for _ in range(20_000))
    seen = Distribution()
    for value in values:
        seen.add([(value, 1)])
    found = seen.percentiles(p50=50, p99=99, max=100)
    assert values[9_999] <= found["p50"] <= values[9_999] * 1.01
    assert values[19_799] <= found["p99"] <= values[19_799] * 1.01
    assert found["max"] == values[-1]


def test_tbt_is_weighted_by_gap_and_the_mean_gap_by_request():
    figures = report(as_log(stream([10] * 97), stream([100]), stream([100])))["all"]["figures"]
    assert [figures["tbt"][key] for key in ("p50", "p99", "samples", "weighted_by")] == [10, 100, 99, "gap"]
    assert [figures["mean_gap"][key] for key in ("p50", "samples", "weighted_by")] == [100, 3, "request"]


def test_a_stall_hides_in_the_mean_but_not_in_the_max_gap():
    figures = report(as_log(stream([2000 / 98] * 98 + [2000])))["all"]["figures"]
    assert figures["mean_gap"]["p50"] == pytest.approx(40.4, abs=0.01)
    assert (figures["tbt"]["p95"], figures["max_gap"]["max"]) == (21, 2000)


def test_a_stream_cut_in_its_first_gap_has_a_max_gap_and_nothing_else():
    cut = REQUEST | {"stream": True, "outcome": "upstream_cut", "chunks": 1, "ttft_ms": 5, "duration_ms": 905}
    assert list(report(as_log(cut | {"gap_ms": {"max": 900}}))["all"]["figures"]) == ["ttft", "max_gap"]


def test_quick_failures_and_health_checks_flatter_nothing():
    quick = REQUEST | {"stream": False, "chunks": 0, "duration_ms": 1}
    data = report(
        as_log(stream(), quick | {"status": 429}, quick | {"api": "other"}, quick | {"duration_ms": 7})
    )
    figures = data["all"]["figures"]
    assert (figures["end_to_end"]["mean"], figures["unstreamed"]["mean"]) == (380, 7)
    assert (data["all"]["outcomes"], data["other_requests"]) == ({"ok": 2, "http_4xx": 1}, 1)


def test_every_figure_states_its_conditions():
    for figure in report(SAMPLE.read_bytes())["all"]["figures"].values():
        assert {"unit", "per", "weighted_by", "measured", "p50", "concurrency", "output_tokens"} <= set(
            figure
        )


def test_breakdowns_keep_tokens_and_chunks_apart():
    log = as_log(
        stream([10] * 9, 100, concurrency=1, output_tokens=40, input_tokens=100),
        stream([50] * 9, 900, concurrency=9, input_tokens=5000),
        stream([50] * 9, 300, concurrency=15),
    )
    whole = report(log)["all"]

    def rows(name):
        return [(*row.get("band", {}).values(), row["p50"]) for row in whole[name]]

    assert rows("tbt_by_concurrency") == [("concurrency", 1, 1, 10), ("concurrency", 8, 15, 50)]
    assert rows("tbt_by_output_length") == [("chunks", 8, 15, 50), ("output_tokens", 32, 63, 10)]
    assert rows("ttft_by_input_length") == [
        ("input_tokens", 64, 127, 100),
        ("input_tokens", 4096, 8191, 900),
        (300,),
    ]


@pytest.mark.parametrize(
    ("ttft", "tpot", "response_ms", "rate"), [(200, 20, 10180, 49.1), (800, 40, 20760, 24.1)]
)
def test_the_estimate(ttft, tpot, response_ms, rate):
    log = as_log(stream(ttft_ms=ttft, tpot_ms=tpot, output_tokens=10))
    estimate = report(log, "--tokens", 500)["all"]["estimate"]
    assert (estimate["p50"]["response_ms"], estimate["extrapolated"]) == (response_ms, True)
    assert estimate["p50"]["tokens_per_second"] == pytest.approx(rate, abs=0.05)
    assert f"{response_ms / 1000:.1f} s" in invoke(log, "--tokens", 500).stdout


def test_chunks_do_not_pass_for_tokens_in_an_estimate():
    assert "no stream reported its tokens" in invoke(as_log(stream()), "--tokens", 500).stdout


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


def test_a_baseline_shows_the_change_and_an_unfair_comparison(tmp_path):
    stalled = stream([20] * 8 + [800], 400, stall_count=1, stall_ms={"upstream_buffer": 800}, concurrency=8)
    (before := tmp_path / "before").write_bytes(as_log(stalled, stalled, stream(model="old")))
    comparison = report(as_log(stream()), "--baseline", before)["comparison"]
    rows = {(r["figure"], r["statistic"]): r for r in comparison["models"]["m"]["changes"]}
    assert [rows["ttft", "p50"][key] for key in ("before", "after", "change")] == [400, 200, -0.5]
    assert [rows["upstream_buffer_stall_time", "per stream"][key] for key in ("before", "after")] == [800, 0]
    shown = invoke(as_log(stream()), "--baseline", before).stdout
    for text in ("-50.0%", "Only before: old", "Median concurrency: 8 before, 1 after; this alone"):
        assert text in shown


def test_a_period_and_a_model_can_be_chosen():
    log = as_log(
        *(stream(time=f"2020-01-01T{hour}:00:00.000Z", model=m) for hour in (10, 11, 12) for m in "ab")
    )
    data = report(log, "--model", "b", "--since", "2020-01-01T12:00+01:00", "--until", "2020-01-01 12:00")
    assert (list(data["models"]), data["first_request"], data["left_out"]) == (
        ["b"],
        "2020-01-01T11:00:00Z",
        5,
    )


def test_names_stay_text():
    shown = invoke(as_log(stream(model="[red]x\x1b[2J", id="\x1b]0;", stall_count=1))).stdout
    assert "[red]x" in shown
    assert "\x1b" not in shown
