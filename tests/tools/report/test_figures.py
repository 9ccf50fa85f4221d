import re

import pytest

from tests.tools.report.logs import REQUEST, SAMPLE, as_log, at, invoke, report, stalled, stream
from tokengap.tools.report import sums


def test_tbt_is_weighted_by_gap_and_the_mean_gap_by_request():
    figures = report(as_log(stream([10] * 97), stream([100]), stream([100])))["all"]["figures"]
    assert [figures["tbt"][key] for key in ("p50", "p99", "samples", "weighted_by")] == [10, 100, 99, "gap"]
    assert [figures["mean_gap"][key] for key in ("p50", "samples", "weighted_by")] == [100, 3, "request"]


def test_a_stall_hides_in_the_mean_but_not_in_the_max_gap():
    figures = report(as_log(stream([2000 / 98] * 98 + [2000])))["all"]["figures"]
    assert figures["mean_gap"]["p50"] == pytest.approx(40.4, abs=0.01)
    assert (figures["tbt"]["p95"], figures["max_gap"]["max"]) == (21, 2000)


def test_no_percentile_is_above_the_largest_sample():
    closed_late = stream([101.5] * 9)
    closed_late["gap_ms"] = closed_late["gap_ms"] | {"max": 739}
    data = report(as_log(closed_late))
    whole = data["all"]
    tables = [whole["figures"]["tbt"], whole["tbt_by_concurrency"][0], whole["steps"][0]["tbt_ms"]]
    assert [(each["p99"], each["samples"]) for each in tables] == [(101.5, 9)] * 3
    assert data["diagnosis"]["budgets"]["tbt_p99"]["value_ms"] == 101.5


def test_each_gap_counts_under_the_load_at_its_time():
    by_load = {"1": [[10, 5]], "40": [[90, 4]]}
    whole = report(as_log(stream([10] * 5 + [90] * 4, gap_buckets_by_load_ms=by_load)))["all"]
    rows = [
        (row["band"]["from"], row["samples"], row["p50"], row["concurrency"]["p50"])
        for row in whole["tbt_by_concurrency"]
    ]
    assert rows == [(1, 5, 10, 1), (32, 4, 90, 40)]
    assert [(row["requests"], row["samples"]) for row in whole["tbt_by_output_length"]] == [(1, 9)]


def test_the_time_axis_has_each_request_where_it_began():
    early, late = stream(time=at(0), concurrency=3), stalled(blocked_by="b", time=at(3599), ttft_ms=700)
    data = report(as_log(late, early, early))
    first, last = data["all"]["steps"]
    assert (data["step_seconds"], first["name"], last["name"]) == (600, at(0), at(3000))
    assert (first["goodput"]["share"], first["concurrency"], first["tbt_ms"]["samples"]) == (1, 3, 18)
    assert (last["results"], last["ttft_ms"]["p99"]) == ({"stalled": 1}, 700)
    assert (last["stall_ms"], last["stall_reason_ms"]) == ({"model": 900}, {"prefill": 900})


def test_a_model_that_comes_late_has_the_same_steps():
    log = as_log(stream(), *(stream(model=model, time=at(3001 + n)) for n, model in enumerate("mnn")))
    assert [(step["name"], step["requests"]) for step in report(log)["all"]["steps"]] == [
        (at(0), 1),
        (at(3000), 3),
    ]


def test_the_figures_do_not_depend_on_when_they_were_flushed(monkeypatch):
    log = as_log(*(stream([10 + n] * n, 100 + n, time=at(n * n), input_tokens=n) for n in range(1, 40)))
    expected = report(log)
    monkeypatch.setattr(sums, "FLUSH_EVERY", 3)
    assert report(log) == expected


def test_stall_reasons_and_the_parts_of_ttft_are_shown():
    shown = invoke(as_log(stalled(blocked_by="b", ttft_parts_ms={"queue": 150, "prefill": 50}))).stdout
    assert re.search(r"m +model +900 ms +100% +1 +prefill 900 ms", shown)
    assert re.search(r"queue +prefill\n m +75% +25%", shown)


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


def test_a_baseline_shows_the_change_and_an_unfair_comparison(tmp_path):
    slow = stream([20] * 8 + [800], 400, stall_count=1, stall_ms={"upstream_buffer": 800}, concurrency=8)
    (before := tmp_path / "before").write_bytes(as_log(slow, slow, stream(model="old")))
    comparison = report(as_log(stream()), "--baseline", before)["comparison"]
    rows = {(r["figure"], r["statistic"]): r for r in comparison["models"]["m"]["changes"]}
    assert [rows["ttft", "p50"][key] for key in ("before", "after", "change")] == [400, 200, -0.5]
    assert [rows["upstream_buffer_stall_time", "per stream"][key] for key in ("before", "after")] == [800, 0]
    shown = invoke(as_log(stream()), "--baseline", before).stdout
    for text in (
        "-50.0%, better",
        "Only in the baseline: `old`",
        "concurrency: 8 before, 1 after. This alone",
    ):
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
