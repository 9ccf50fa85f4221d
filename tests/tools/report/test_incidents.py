"""Incidents that fill only a part of a log."""

import shlex

from tests.tools.report.logs import answered, as_log, at, invoke, report, stalled, stream
from tokengap.tools.report.filters import options


def good(start, end, gaps=(20,) * 9, **fields):
    return [stream(gaps, time=at(second), **fields) for second in range(start, end)]


def denied(start, end, status=401, step=1, **fields):
    return [answered(status, time=at(second), **fields) for second in range(start, end, step)]


def test_a_key_that_expired_20_s_ago_is_red_in_every_part():
    log = as_log(*good(0, 600), *denied(600, 620))
    done = report(log)
    assert done["result"] == "fail"
    assert "20 of 620 requests for `m` got 401" in done["diagnosis"]["findings"][0]["text"]
    assert (done["diagnosis"]["goodput"]["met"], done["diagnosis"]["goodput"]["shut_out"]) == (False, 20)
    assert [each["since"] for each in done["periods"]] == [at(600)]
    assert "100%" not in invoke(log).stdout.partition("Bad periods")[0]


def test_the_latest_requests_are_those_that_began_last_in_logs_of_any_order():
    assert report(as_log(*denied(3000, 3060), *good(0, 3000)))["result"] == "fail"


def test_an_outage_that_is_over_fails_the_check_if_it_broke_the_objective():
    long, short = (
        report(as_log(*good(0, 300), *denied(300, end, 400), *good(end, 900))) for end in (400, 320)
    )
    assert (long["result"], short["result"]) == ("fail", "pass")
    assert long["diagnosis"]["findings"][0]["text"].startswith("For a time")
    assert len(long["periods"]) == len(short["periods"]) == 1


def test_mistakes_are_no_outage_because_the_answers_beside_them_have_not_ended():
    minute = (20,) * 3000
    busy = [each for _ in range(10) for each in good(0, 240, minute)]
    done = report(as_log(*busy, *denied(0, 300, 400)))
    assert (done["result"], done["periods"]) == ("pass", [])


def test_slow_tokens_have_their_period():
    done = report(
        as_log(*good(0, 300, (25,) * 29), *good(300, 400, (110,) * 29), *good(400, 700, (25,) * 29))
    )
    (period,) = done["periods"]
    assert (period["since"], period["until"], period["where"]["result"]) == (at(300), at(400), "slow")


def test_a_timeout_has_its_period_and_its_list_in_a_log_that_does_not_name_it():
    cut = [
        stream((20,) * (740 + n % 3), outcome="client_abort", duration_ms=15_000, time=at(n))
        for n in range(300, 360)
    ]
    log = as_log(*good(0, 300), *cut, *good(360, 600))
    done = report(log)
    (period,) = done["periods"]
    assert (period["since"], period["callers"]) == (at(300), 60)
    assert (done["all"]["results"]["good"], done["all"]["goodput"]["good"]) == (600, 540)
    for chosen in (options(period["where"]), "--where timeout=true"):
        assert report(log, "--list", *shlex.split(chosen))["list"]["matched"] == 60
    assert "timeout of 15 s" in invoke(log, "--list", "--limit=1").stdout


def test_the_second_in_which_a_timeout_closes_a_stream_is_not_the_models():
    cut = [stalled(1010, outcome="upstream_cut", duration_ms=16_000, time=at(n)) for n in range(10)]
    for each in cut:
        each["stalls"][0] |= {"open": True, "reason": "alone"}
        each["stall_reason_ms"] = {"alone": 1010}
    done = report(as_log(*cut))
    (finding,) = done["diagnosis"]["findings"]
    assert "timeout upstream of this proxy, 15 s after" in finding["text"]
    assert done["diagnosis"]["stall_ms"]["model"] == done["diagnosis"]["stall_reason_ms"]["alone"] == 0
    assert done["worst_streams"] == []


def test_a_tag_that_is_named_as_a_new_field_is_still_found():
    log = as_log(stream(tags={"retry": "yes", "timeout": "long"}), stream())
    for where in ("retry=yes", "timeout=long"):
        assert report(log, "--where", where)["all"]["requests"] == 1
