"""Traffic on which the views once disagreed. Each case also has its right numbers."""

import re
from time import monotonic, time

import pytest

from tests.agreement import numbers, views
from tests.agreement.calls import answered, cut_at, events, stream, team, unanswered
from tests.agreement.play import assert_agreement, play
from tests.agreement.replica import Replica
from tests.agreement.scenarios import BATCH, CUT, HUNG, TEAMS, THINKERS, Scenario
from tests.support.events import DONE, WORD
from tests.support.fed_admin import FedAdmin
from tests.support.records import record, stall, without_output
from tests.support.timed import write_log
from tokengap.admin.summary import summarise
from tokengap.config.load import load
from tokengap.export.series import families
from tokengap.model.units import iso_time


@pytest.fixture
def agreed(tmp_path):
    """It plays some calls, and checks that all the views have the same numbers."""

    def check(calls, also=lambda admin: None, **options):
        seen = play(scenario := Scenario("", calls, **options), tmp_path, also)
        assert_agreement(seen, scenario)
        return seen

    return check


def lists(view):
    """By how each finding about callers ends, the length of its list."""
    found = zip(view.figures["findings"], view.lists, strict=True)
    return {each["where"]["harm"]: len(ids) for each, ids in found if each.get("callers")}


def test_those_who_hang_at_the_start_and_midway_have_their_own_lists(agreed):
    seen = agreed(unanswered(20, running=True) * 9 + HUNG * 6)
    assert lists(seen.pages[""][0]) == {"hanging/start": 9, "hanging/midway": 6}
    assert lists(numbers.of_report(seen.report_args)) == {"abandoned/start": 9, "abandoned/midway": 6}


def test_those_who_gave_up_have_their_own_lists(agreed):
    seen = agreed(unanswered(20) * 9 + HUNG.but(running=False) * 6)
    gave_up = {"abandoned/start": 9, "abandoned/midway": 6}
    timeouts = {"timeout/client/20s": 9, "timeout/client/60s": 6}
    assert list(lists(seen.pages[""][0]).items()) == [*gave_up.items(), *sorted(timeouts.items())]


def test_a_key_that_expires_after_good_minutes_is_red_within_30_s(agreed):
    seen = agreed(stream(2) * 170 + answered(401) * 20)  # one a second
    summary = seen.pages[""][0].figures
    assert (seen.page["level"], seen.top["level"], seen.exit_code) == ("bad", "bad", 1)
    assert (summary["goodput"]["met"], summary["goodput"]["shut_out"]) == (False, 20)


def test_mistakes_are_no_outage_while_longer_answers_run_beside_them(agreed):
    running = [cut_at(age, running=True) for age in range(1, 21, 2)]
    assert agreed(stream(2) * 170 + answered(400) * 20 + running).page["level"] == "good"


def test_no_counter_falls_as_a_timeout_is_found(tmp_path):
    (config := tmp_path / "config.toml").write_text(TEAMS)
    replica, now, earlier = Replica(config, tmp_path / "log.jsonl"), monotonic(), {}
    for number in range(12):
        replica.play(team("a", cut_at(3, CUT, closing=1) if number % 2 else answered(408, 5)), now + number)
        counters = {
            (family.name, *labels.values()): value
            for family in families(replica.intake.totals, replica.supervisor.status())
            if family.kind == "counter" and "cpu" not in family.name
            for labels, value in family.series
        }
        assert [key for key, value in earlier.items() if counters[key] < value] == []
        earlier = counters
    replica.stop()
    assert earlier["timeouts_total", "m", "upstream", "failed"] == 6


def test_results_by_earlier_budgets_are_not_quoted_with_the_new_ones(tmp_path):
    (config := tmp_path / "config.toml").write_text("")
    replica, now = Replica(config, tmp_path / "log.jsonl"), monotonic()
    for call in THINKERS:
        replica.play(call, now)
    config.write_text(BATCH)
    replica.intake.totals.configure(settings := load({"upstream": "http://llm"}, {}, str(config)))
    status = replica.supervisor.status()
    headline = summarise(replica.intake.window, status, settings, now, 300, None, False).findings[0]
    replica.stop()
    assert headline.text.endswith("earlier requests keep their results.")


def test_a_finding_of_two_models_does_not_list_a_third(agreed):
    names = {"a": 10, 'b, "too"': 10, "c": 200}
    calls = [call for name, good in names.items() for call in stream(2, model=name) * good]
    calls += [call for name in names for call in answered(503, model=name) * (8 if name == "c" else 6)]
    assert lists(agreed(calls, served=()).pages[""][0]) == {"failed/upstream_error": 12}


def test_denials_list_every_status_and_no_request_that_asked_for_nothing(agreed):
    seen = agreed(answered(401) * 12 + answered(403) * 8 + answered(401, method="GET", path="/v1/models") * 3)
    assert lists(seen.pages[""][0]) == {"denied": 20}


def test_failed_embeddings_do_not_list_the_same_models_failed_answers(agreed):
    seen = agreed(answered(500, path="/v1/embeddings").but(stream=False) * 7 + answered(500) * 5)
    assert lists(seen.pages[""][0]) == {"failed_call": 7, "failed/upstream_error": 5}


def test_hanging_now_lists_no_healthy_stream(agreed):
    flowing = HUNG.but(ends=HUNG.reads[-1][1][0])
    seen = agreed(
        HUNG * 2 + flowing * 6, lambda admin: numbers.listed(admin, {"state": "live", "result": "harmed"})
    )
    assert seen.tops[""].figures["goodput"]["hanging"] == len(seen.also[0]) == 2


def test_a_chosen_model_has_the_requests_that_failed_before_its_first_success(agreed):
    seen = agreed(answered(503, model="llama") * 30 + stream(model="llama") * 10)
    goodput = seen.pages["llama"][0].figures["goodput"]
    assert (goodput["share"], goodput["callers"]) == (0.25, 40)


def test_a_model_without_series_has_its_hanging_streams(agreed):
    calls = stream(model="qwen") * 10 + HUNG.but(model="qwen") * 8 + stream(model="llama") * 5
    seen = agreed(
        calls, lambda admin: numbers.of_page(admin, "other"), config='model = ["llama"]', served=("llama",)
    )
    qwen = seen.pages["qwen"][0].figures
    assert (qwen["goodput"]["hanging"], qwen["goodput"]["met"], qwen["now"]["stalled_streams"]) == (
        8,
        False,
        8,
    )
    assert lists(seen.also) == {"hanging/midway": 8}
    rows = {each["model"]: each["goodput"]["callers"] for each in qwen["models"]}
    assert rows == {"other": 18, "llama": 5}
    numbers.assert_series_agree(seen.also.figures, seen.scrapes, "other")


def test_what_runs_now_is_the_chosen_models(agreed):
    waiting = unanswered(1, running=True)
    seen = agreed(HUNG * 2 + waiting * 3 + HUNG.but(model="small") * 4 + waiting.but(model="small") * 1)
    now = {model: seen.pages[model][0].figures["now"] for model in ("m", "small")}
    assert (now["m"]["model_active_requests"], now["m"]["model_waiting_requests"]) == (5, 3)
    assert (now["small"]["model_active_requests"], now["small"]["model_waiting_requests"]) == (5, 1)


def test_percentiles_are_laid_on_whoever_made_the_samples_over_budget(agreed):
    calls = stream(10, stall=1) * 8 + stream(80, burst=80) * 6 + stream(2, ttft=2.6) * 3 + stream(2) * 30
    findings = agreed(calls).pages[""][0].figures["findings"]
    said = [f"{each['text']} {each['advice']}" for each in findings if "its budget at p99" in each["text"]]
    assert ["buffer" in each for each in said] == [False, False]


@pytest.mark.parametrize(
    ("slow", "advice"),
    [
        (stream(10, stall=1) * 12, "time per token rises with the load"),
        (stream(60, burst=15) * 4, "To find the hop"),
        (stream(150, burst=150) * 3, "To find the hop"),
    ],
)
def test_the_advice_on_a_percentile_passes_over_buffers_that_are_within_it(agreed, slow, advice):
    findings = agreed([*stream(80, burst=80) * 6, *slow, *stream(2) * 30]).pages[""][0].figures["findings"]
    (finding,) = (each for each in findings if "over its budget at p99" in each["text"])
    assert advice in finding["advice"]


OWN_BUDGET = '[models.m]\nttft_p50_budget = "5s"\nttft_p99_budget = "5s"'


@pytest.mark.parametrize(
    ("beside", "shown"),
    [(answered(200, method="GET", path="/v1/models"), "5 s"), (stream(model="small"), "by model")],
)
def test_a_figure_is_shown_beside_its_own_models_budget_or_beside_none(agreed, beside, shown):
    seen = agreed(
        [*stream(ttft=3.2) * 10, beside],
        lambda admin: views.printed("top", f"--admin={admin}"),
        config=OWN_BUDGET,
    )
    assert re.search(rf"TTFT p99 +3.2 s +{shown} ", seen.also)
    assert re.search(rf"budget +{shown} +{shown} +40 ms", views.printed("report", *seen.report_args))
    p99 = seen.tops[""].figures["budgets"]["ttft_p99"]
    assert (p99["met"], p99["value_ms"] <= p99["budget_ms"]) == (True, True)


def fed(start, tmp_path, records):
    """The page's API, `top` and `report` on the same records, which must agree."""
    admin = start(FedAdmin, *records).url
    args = [write_log(tmp_path / "log", *records)]
    page, report = numbers.of_page(admin), numbers.of_report(args)
    numbers.assert_counts_are_lists(page)
    numbers.assert_same(page, numbers.of_top([admin]))
    numbers.assert_same(page, report)
    return admin, views.report(*args)


def test_findings_and_periods_blame_the_same_request(start, tmp_path):
    behind = [
        stall(gap_ms=ms, reason="prefill", blocked_by=id) for ms, id in ((160, "a-small"), (3000, "large"))
    ]
    _, report = fed(
        start, tmp_path, [record(behind, id=f"v{n}", time=iso_time(time() - n)) for n in range(12)]
    )
    (period,) = report["periods"]
    assert report["diagnosis"]["findings"][0]["requests"] == period["requests"] == ["large"]
    assert period["blockers"] == [{"id": "large", "callers": 12}]


def test_a_period_of_several_models_counts_what_its_options_list(tmp_path):
    failed = {"status": 503, "outcome": "upstream_error"}
    spans = {"a": range(100, 200), "b": range(130, 230)}
    records = [
        without_output(
            model=name,
            id=f"{name}{n}",
            time=iso_time(1.8e9 + n),
            **failed if n in spans.get(name, (150,)) else {},
        )
        for name in "abc"
        for n in range(300)
    ]
    log = write_log(tmp_path / "log", *records)
    (period,) = views.report(log)["periods"]
    typed = re.search(r"--list --since .*\n.*", views.printed("report", log))[0]
    assert period["callers"] == views.report(log, *typed.split())["list"]["matched"] == 200
    assert "of the 260 requests" in period["text"]


def test_every_value_of_a_tag_has_its_list_and_so_has_other(start, tmp_path, monkeypatch):
    monkeypatch.setattr("tokengap.admin.window.MAX_TAG_VALUES", 70)
    admin = start(FedAdmin, *(record(id=f"r{n}", tags={"team": f"t{n}"}) for n in range(80))).url
    rows = {each["value"]: each["callers"] for each in views.api(admin, "summary")["tags"]}
    assert (len(rows), rows["other"]) == (71, 10)
    for value, callers in rows.items():
        ids, missing = numbers.listed(admin, {"tag": f"team={value}"})
        assert (len(ids), missing) == (callers, {})
    assert numbers.listed(admin, {"tag": "team=t79"}) == ({"r79"}, {})


def test_a_list_says_how_many_memory_has_dropped(start, monkeypatch):
    monkeypatch.setattr(
        "tokengap.admin.store.RING_BYTES", dict.fromkeys(("stalled", "smooth", "failed", "other"), 20_000)
    )
    admin = start(FedAdmin, *(without_output(id=f"r{n}", status=429) for n in range(30))).url
    finding = views.page(admin)
    ids, missing = numbers.listed(admin, finding["where"])
    assert (finding["callers"], len(ids), missing) == (30, 9, {"forgotten": 21})  # and one example
    assert "Not listed: 21 requests, dropped from memory" in views.printed("top", f"--admin={admin}")


def test_a_chosen_model_that_may_count_under_other_says_so(start, monkeypatch):
    monkeypatch.setattr("tokengap.export.totals.MAX_PAIRS", 1)
    monkeypatch.setattr("tokengap.admin.window.MAX_MODELS", 1)
    aged = {"a": 60, "b": 0, "c": 0}
    admin = start(
        FedAdmin, *(record(id=name, model=name, time=iso_time(time() - 2 - aged[name])) for name in aged)
    ).url

    def said(model):
        return [each["text"] for each in views.api(admin, "summary", model=model)["findings"]]

    assert said("a") == ["1 of 1 request was served well."]
    assert "may count as `other`" in said("c")[0]
    assert said("other") == ["2 of 2 requests were served well."]
    assert numbers.listed(admin, {"model": "other"}) == ({"b", "c"}, {})
    assert numbers.listed(admin, {"model": "other", "models": '["a", "b"]'}) == ({"b"}, {})


def test_a_model_that_found_no_room_until_it_succeeded_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("tokengap.admin.window.MAX_UNSERVED_MODELS", 1)
    calls = [answered(404, model="typo"), *answered(503, model="llama") * 30, *stream(model="llama") * 10]
    seen = play(Scenario("", calls), tmp_path)
    assert "may count as `other`" in seen.pages["llama"][0].figures["findings"][0]["text"]


def test_a_model_stall_behind_a_buffer_is_shared_alike_in_every_view(agreed):
    times = [0.2 + 0.02 * n + 1.98 * (n >= 100) for n in range(200)]
    words = [(times[n // 50 * 50 + 49], WORD) for n in range(200)]
    stall_ms = agreed([events(*words, (times[-1], DONE))]).tops[""].figures["stall_ms"]
    assert stall_ms["model"] == pytest.approx(2000, abs=100)
    assert stall_ms["upstream_buffer"] == pytest.approx(2980, abs=100)


def test_the_counts_of_replicas_stay_whole_numbers(agreed):
    assert repr(agreed(stream(stall=1) * 6, replicas=2).tops[""].figures["stalls"]["model"]) == "6"


@pytest.mark.parametrize("fields", [{"tags": {"harm": "none"}}, {"model": ""}])
def test_odd_names_in_a_log_do_not_change_a_list(tmp_path, fields):
    failed = [without_output(id=f"r{n}", status=502, outcome="upstream_error", **fields) for n in range(9)]
    others = [
        without_output(id=f"o{n}", model="o", **{} if n else {"outcome": "upstream_error"}) for n in range(99)
    ]
    args = [write_log(tmp_path / "log", *failed, *others)]
    assert views.report(*args)["diagnosis"]["findings"][0]["callers"] == 9
    if "tags" in fields:
        numbers.assert_counts_are_lists(numbers.of_report(args))
        assert views.report(*args, "--list", "--where=harm=none")["list"]["matched"] == 9


def test_calls_that_generate_nothing_take_no_models_room_in_a_report(tmp_path):
    typos = [without_output(model=f"e{n}", api="other", status=404) for n in range(30)]
    llama = [without_output(status=503, outcome="upstream_error")] * 30 + [record()] * 10
    assert (
        views.report(write_log(tmp_path / "log", *typos, *llama))["models"]["m"]["goodput"]["share"] == 0.25
    )
