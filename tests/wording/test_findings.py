import pytest
from msgspec.structs import replace

from tests.support.records import record, stall, without_output
from tokengap.ipc.messages import Progress
from tokengap.judge.counting import add_request, add_stalls
from tokengap.judge.results import judge
from tokengap.judge.running import judge_running
from tokengap.judge.selection import Selection
from tokengap.model.budgets import Budgets
from tokengap.model.judgement import Harm, Judged, Judgement
from tokengap.model.metrics import Target
from tokengap.model.terms import Api
from tokengap.model.traffic import ModelTraffic, Traffic
from tokengap.wording.diagnosis import diagnose

HANGING = Judgement(harm=Harm(when="midway"), live=True)
HELD = record(verdict="upstream_buffer", buffer_reason="whole", buffer_held_ms=3000)


def judged(record, budgets=Budgets()):  # noqa: B008
    return Judged(
        judge(record, budgets), record.model, tuple(map("=".join, (record.tags or {}).items())), record
    )


def models_of(records, budgets=None):
    models = {}
    for each in records:
        model = models.setdefault(
            each.model, ModelTraffic(Traffic(), (budgets or {}).get(each.model, Budgets()))
        )
        add_request(model.traffic, judged(each, model.budgets))
        add_stalls(model.traffic, each)
    return models


def headline(records):
    return diagnose(models_of(records)).findings[0]


def said(records):
    return f"{headline(records).level}: {headline(records).text}"


def test_healthy_traffic_is_green_with_early_stops_mistakes_and_a_few_harmed():
    others = [
        record(outcome="client_abort"),
        without_output(status=400),
        without_output(status=404, model="typo"),
    ]
    assert (
        said([record()] * 90 + others * 9 + [record([stall()])])
        == "good: 99 of 100 requests were served well."
    )


def test_refusals_are_an_outage_about_capacity():
    finding = headline([without_output(status=429)] * 40)
    assert (finding.level, finding.text) == ("bad", "40 of 40 requests for `m` were refused with 429.")
    assert "capacity or quota" in finding.advice


def test_streams_held_whole_outweigh_one_short_stall():
    diagnosis = diagnose(models_of([HELD] * 20 + [record([stall(gap_ms=200)])]))
    assert diagnosis.findings[0].text.endswith("the model and this proxy, until the answer was complete.")
    assert (diagnosis.stall_ms["upstream_buffer"], diagnosis.stall_ms["model"]) == (60_000, 200)


def test_a_hang_comes_before_fewer_who_were_buffered():
    models = models_of([HELD] * 4)
    models["m"].traffic.requests[HANGING] = 12
    diagnosis = diagnose(models)
    assert diagnosis.findings[0].text.startswith("12 of 16 requests for `m` are hanging now")
    assert (diagnosis.goodput.share, diagnosis.goodput.hanging) == (0, 12)


@pytest.mark.parametrize(("hung", "running", "level"), [(1, 12, "bad"), (0, 12, "good"), (1, 500, "good")])
def test_a_stopped_engine_is_red_even_after_a_busy_time(hung, running, level):
    models = models_of([record()] * 300)
    models["m"].traffic.merge(
        Traffic({HANGING: 12 - hung, replace(HANGING, hung=True): hung, Judgement(live=True): running - 12})
    )
    assert diagnose(models).findings[0].level == level


def test_late_first_tokens_are_not_laid_on_whoever_stalled_other_streams():
    queued = record(ttft_ms=5000, ttft_parts_ms={"queue": 5000}, concurrency=8)
    models = models_of([queued] * 40 + [record([stall("proxy")])] * 7)
    waits = models["m"].traffic.histogram(("ttft_seconds", ""), (0.5, 2.0))
    waits.add_all([5.0] * 40)
    [finding] = [each for each in diagnose(models).findings if "Time to first token" in each.text]
    assert "The server is full" in finding.advice


def test_a_busy_healthy_model_does_not_hide_a_small_failing_one():
    failing = [record(model="small", outcome="upstream_cut")] * 6
    diagnosis = diagnose(models_of([record()] * 1000 + [record(outcome="upstream_cut")] * 9 + failing))
    assert diagnosis.findings[0].text.startswith("6 of 6 requests for `small` had the answer cut off")
    assert (diagnosis.goodput.share > 0.95, diagnosis.goodput.met, diagnosis.models[0].model) == (
        True,
        False,
        "small",
    )


def test_each_model_is_judged_by_its_own_budgets():
    records = [record([stall(gap_ms=300)], model=name) for name in ("voice", "batch")] * 10
    diagnosis = diagnose(models_of(records, {"voice": Budgets(max_gap_budget=0.15)}))
    assert {each.model: each.goodput.share for each in diagnosis.models} == {"voice": 0, "batch": 1}


def test_harms_that_miss_the_objective_only_together_are_red():
    harmed = [record([stall()]), record(ttft_ms=9000), without_output(status=429)] * 2
    assert headline([record()] * 94 + harmed).level == "bad"


@pytest.mark.parametrize(
    ("records", "level"),
    [
        ([without_output(status=401)] * 5, "bad"),
        ([record(model="a")] * 500 + [record()] + [without_output(status=404)] * 10, "bad"),
        ([record(model="a")] * 100 + [without_output(status=404)] * 20, "bad"),
        ([record(model="a")] * 100 + [without_output(status=404)] * 10, "good"),
        ([record()] * 20 + [without_output(status=403)] * 60, "good"),
    ],
    ids=["all", "a served model", "many for a name never served", "a few typing errors", "one caller's key"],
)
def test_denials_are_an_outage_when_nearly_all_get_them(records, level):
    assert headline(records).level == level


def test_a_prefill_finding_names_the_guilty_and_leads_to_the_harmed():
    harmed = [record([stall(reason="prefill", blocked_by=id)], result="stalled") for id in "xxxyyz"]
    finding = headline([*harmed, record([stall(reason="alone")])])
    assert "stalled by the model, mostly behind another request's prefill. " in finding.text
    assert (finding.requests, "chunked prefill" in finding.advice) == (["x", "y", "z"], True)
    assert [Selection(finding.where).matches(judged(each)) for each in (harmed[0], HELD)] == [True, False]


@pytest.mark.parametrize(("healthy_elsewhere", "named"), [(50, True), (0, False)])
def test_a_tag_is_named_for_most_of_the_harm_and_not_for_most_of_the_traffic(healthy_elsewhere, named):
    records = [record([stall()], tags={"replica": "r`2"})] * 10 + [
        record([stall()], tags={"replica": "r1"})
    ] * 5
    records += [record(tags={"replica": "r1"})] * healthy_elsewhere
    texts = [finding.text for finding in diagnose(models_of(records)).findings]
    expected = (
        "`replica=r\u02cb2` has 67% of all harmed requests: 10 of its 10 requests, against 5 of the other 55."
        " Its most common harm: 10 requests were stalled by the model."
    )
    assert [text for text in texts if "replica" in text] == [expected] * named


@pytest.mark.parametrize(("over", "met"), [(1, True), (2, False)])
def test_a_percentile_is_judged_exactly_and_is_never_above_the_largest_sample(over, met):
    models = models_of([record()])
    gaps = models["m"].traffic.histogram(("tbt_seconds", ""), (0.04, 0.15, 1.0))
    gaps.add_all([0.02] * (100 - over) + [0.16] * over)
    diagnosis = diagnose(models)
    p99 = diagnosis.budgets["tbt_p99"]
    assert (p99.met, p99.over, p99.samples, p99.value_ms <= 160) == (met, over, 100, True)
    assert diagnosis.findings[0].level == ("good" if met else "bad")


@pytest.mark.parametrize(
    ("cause", "culprit", "advice"),
    [("model", "the model", "time per token"), ("proxy", "this proxy", "`--workers`")],
)
def test_a_missed_percentile_gives_its_samples_and_its_cause(cause, culprit, advice):
    models = models_of([record([stall(cause, 200)])] * 10)
    gaps = models["m"].traffic.histogram(("tbt_seconds", ""), (0.04, 0.15, 1.0))
    gaps.add_all([0.2] * 10)
    finding = diagnose(models).findings[0]
    assert finding.text == (
        "Time between tokens for `m` is over its budget at p50 (40 ms) and p99 (150 ms). 10 of 10 gaps (100%)"
        f" took longer than 150 ms, and the budget allows 1%. The delay was mainly caused by {culprit}."
    )
    assert advice in finding.advice


def test_a_percentile_of_several_models_counts_only_those_that_miss_it():
    models = models_of([record(model=name) for name in "abc"], {"b": Budgets(ttft_p50_budget=1.0)})
    for name, seconds in {"a": 0.6, "b": 1.5, "c": 0.1}.items():
        waits = models[name].traffic.histogram(("ttft_seconds", ""), (0.5, 0.6, 1.0, 1.5, 2.0))
        waits.add_all([seconds] * 30)
    [text] = [each.text for each in diagnose(models).findings if "Time to first token" in each.text]
    assert "for `a` and `b` is over its budget at p50 (500 ms to 1 s)." in text
    assert "60 of 60 first tokens (100%) took longer than 500 ms to 1 s, and the budget allows 50%." in text


def test_a_missed_budget_is_given_with_its_flag():
    assert headline([record([stall()])] * 5).text.endswith("in a stream is 500 ms (`--max-gap-budget`).")


def test_stalls_that_harm_nobody_are_given_with_their_time_and_share():
    records = [record([stall(gap_ms=300)])] * 3 + [record([stall("client", 100)])]
    texts = [each.text for each in diagnose(models_of(records)).findings]
    assert texts[1].startswith("The model caused 900 ms of stalls in 3 of 4 streams. That is 90% of all")


def test_failing_embeddings_are_an_outage_and_a_failing_health_check_is_not():
    failing = {"api": "other", "status": 500, "outcome": "upstream_error"}
    assert (
        said([without_output(**failing)] * 9)
        == "bad: 9 of 9 requests for `m` that generate no text, such as embeddings, failed."
    )
    assert headline([without_output(method="GET", **failing)] * 9).level == "idle"


def test_nothing_to_judge_is_not_green():
    assert headline([]).level == headline([without_output(api="other", method="GET")]).level == "idle"
    assert (
        said([without_output(stream=True, unmeasured="encoding")] * 9)
        == "warning: 9 streams were forwarded but not measured, because this proxy could not read the"
        " compression."
    )


@pytest.mark.parametrize("first_at", [None, 1.0])
def test_requests_that_hang_only_since_their_worker_froze_are_not_laid_on_the_model_server(first_at):
    def told(quiet_since):
        times = {"received_at": 0.5, "seen_at": 10.0, "first_at": first_at, "quiet_since": quiet_since}
        progress = Progress(id="a", target=Target("m", Api.CHAT, True), stream=True, **times)
        traffic = Traffic({judge_running(progress, Budgets(), 20.0, frozen_since=10.0).judgement: 6})
        found = diagnose({"m": ModelTraffic(traffic, Budgets())}).findings[0]
        return f"{found.level}: {found.text} {found.advice}"

    assert told(9.9).startswith("bad: 6 of 6 requests for `m` are hanging now on a frozen worker")
    assert "server" not in told(9.9)
    assert "frozen" not in told(2.0)
