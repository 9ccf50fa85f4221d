"""--where, --by and --list."""

import re
import shlex

import pytest

from tests.tools.report.logs import answered, as_log, at, invoke, report, stalled, stream
from tokengap.tools.report import sums

LOG = as_log(
    stream(id="quick", tags={"team": "search"}, concurrency=9),
    stream(id="late", ttft_ms=2500, tags={"team": "search", "model": "x"}),
    stalled(900, "big", id="short", tags={"team": "chat"}, upstream_id="chatcmpl-1"),
    stalled(4000, id="long", tags={"team": "chat"}, model="n"),
    answered(429, id="refused"),
    answered(400, id="wrong"),
)


def listed(*flags, log=LOG):
    return [each["id"] for each in report(log, "--list", *flags)["list"]["requests"]]


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ([], "refused long late short wrong quick"),
        (["result=harmed"], "refused long late short"),
        (["result=stalled", "model=m"], "short"),
        (["result=refused", "result=slow_start"], "refused late"),
        (["team=search"], "late quick"),
        (["tag=team=search"], "late quick"),
        (["tags.model=x"], "late"),
        (["team="], "refused wrong"),
        (["stream=false"], "refused wrong"),
        (["status=400..499"], "refused wrong"),
        (["concurrency=8..15"], "quick"),
        (["gap_ms.max=1000.."], "long"),
        (["ttft_ms=2500"], "late"),
        (["reason=prefill"], "short"),
        (["blocked_by=big"], "short"),
        (["upstream_id=chatcmpl-1"], "short"),
    ],
)
def test_the_list_has_the_chosen_requests_worst_first(where, ids):
    assert listed(*(f"--where={each}" for each in where)) == ids.split()


def test_the_list_can_follow_one_figure():
    assert listed("--sort", "ttft", "--limit", 1) == ["late"]
    assert listed("--sort", "max_gap", "--limit", 2) == ["long", "short"]


def test_a_result_is_chosen_by_the_budgets_given():
    assert listed("--where", "result=stalled", "--max-gap-budget", "1s") == ["long"]


def test_the_list_shows_both_ids_and_what_it_leaves_out():
    shown = invoke(LOG, "--list", "--limit", 4).stdout
    assert "The 4 worst of 6 requests" in shown
    assert re.search(r"short +chatcmpl-1 .* stalled +model: prefill +200 ms +900 ms", shown)


def test_the_options_under_each_finding_list_its_requests():
    bad = [
        stalled(blocked_by="big", time=at(n), tags={"replica": "gpu 2"}, model="it's") for n in range(30, 40)
    ]
    log = as_log(*(stream(time=at(n), model="it's", tags={"replica": "gpu 1"}) for n in range(70)), *bad)
    shown = re.sub(r"\n +--where", " --where", invoke(log).stdout)
    hints = re.findall(r"--list (.*)", shown)
    assert len(hints) >= 3  # of the period, the harm and the tag
    assert [len(listed(*shlex.split(hint), log=log)) for hint in hints] == [10] * len(hints)
    assert "`replica=gpu 2` has 100% of all harmed requests" in shown


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("team", [("chat", 2, 0), ("", 2, 0), ("search", 2, 0.5)]),
        ("status", [("200", 4, 0.25), ("429", 1, 0), ("400", 1, None)]),
        ("reason", [("", 5, 0.25), ("prefill", 1, 0)]),
    ],
)
def test_by_gives_a_row_for_each_value_the_most_harmed_first(name, rows):
    values = report(LOG, "--by", name)["by"]["values"]
    assert [(each["name"], each["requests"], each["goodput"].get("share")) for each in values] == rows


def test_by_has_latency_too():
    assert re.search(
        r"search +2 +50% +200 ms +2.5 s +20 ms +20 ms +9 +- +slow_start", invoke(LOG, "--by", "team").stdout
    )


def test_values_past_the_limit_share_a_row(monkeypatch):
    monkeypatch.setattr(sums, "MAX_VALUES", 2)
    values = report(LOG, "--by", "id")["by"]["values"]
    assert {each["name"]: each["requests"] for each in values} == {"quick": 1, "late": 1, "(other values)": 4}


def test_values_stay_text():
    odd = "[red]x\x1b[2J"
    log = as_log(*[stalled(blocked_by=odd, id=odd, upstream_id=odd, model=odd, tags={"team": odd})] * 9)
    for flags in (["--by", "team"], ["--list"]):
        shown = invoke(log, *flags).stdout
        assert "[red]x" in shown
        assert "\x1b" not in shown


def test_a_tag_named_instance_is_still_found_beside_the_field():
    log = as_log(
        stream(id="tagged", instance="host:1", tags={"instance": "a"}), stream(id="plain", instance="b")
    )
    assert listed("--where", "instance=a", log=log) == ["tagged"]
    assert listed("--where", "instance=b", log=log) == ["plain"]
