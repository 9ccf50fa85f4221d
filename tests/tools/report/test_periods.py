import random
from datetime import datetime

import pytest
from msgspec.structs import replace

from tokengap.judge.results import judge
from tokengap.model.budgets import Budgets
from tokengap.model.judgement import Judged
from tokengap.model.record import Record, Stall, Statistics
from tokengap.model.terms import Api, Cause, Outcome, Reason
from tokengap.model.traffic import ModelTraffic
from tokengap.model.units import iso_time
from tokengap.tools.report.outages import source_of
from tokengap.tools.report.sums import Sums
from tokengap.wording.periods import periods as found_in

DAY = int(datetime.fromisoformat("2026-12-25T00:00Z").timestamp())


def call(status=200, outcome=Outcome.OK, id="a", model="m", **fields):
    usual = {"v": 1, "time": "", "api": Api.CHAT, "concurrency": 1, "duration_ms": 9, "stream": True}
    return Record(status=status, outcome=outcome, id=id, model=model, **usual | fields)


def behind(blocker, **fields):
    stall = Stall(at_ms=0, chunk=1, gap_ms=900, model_ms=900, buffering_ms=0, cause=Cause.MODEL)
    stall.reason, stall.blocked_by = Reason.PREFILL, blocker
    return call(gap_ms=Statistics(max=900), stalls=[stall], **fields)


GOOD, REFUSED, SLOW = call(), call(429), call(ttft_ms=9000)
FAILED = call(502, Outcome.UPSTREAM_ERROR)


def during(start, end, *records, every=1):
    """These records in turn, from one time of day to another."""
    first, last = (DAY + int(at[:2]) * 3600 + int(at[3:]) * 60 for at in (start, end))
    return [(at, records[n % len(records)]) for n, at in enumerate(range(first, last, every))]


def periods(*parts, budgets=Budgets()):  # noqa: B008
    sums = Sums(lambda model: budgets)
    for at, record in (each for part in parts for each in part):
        record = replace(record, time=iso_time(at))
        sums.blockers.see(record)
        sums.add(Judged(judge(record, budgets), record.model, (), record), record)
    sums.flush()
    models = {name: ModelTraffic(traffic, budgets) for name, traffic in sums.totals().items()}
    return found_in(source_of(sums, models), [])


def told(*parts, **options):
    return [period.text for period in periods(*parts, **options)]


def test_the_bad_period_is_named_with_the_requests_behind_it():
    big = call(id="big", upstream_id="chatcmpl-1", input_tokens=90_000)
    (period,) = periods(
        during("13:00", "14:02", GOOD),
        [(DAY + 14 * 3600, big)],
        during("14:02", "14:19", behind("big"), GOOD, GOOD, behind("big"), GOOD, GOOD, GOOD, behind("less")),
        during("14:19", "15:00", GOOD),
    )
    assert period.text == (
        "From 14:02 to 14:19 UTC, 383 (38%) of the 1,020 requests for `m` were stalled by the model,"
        " behind another request's prefill. The 2 requests listed below stalled all of them."
        " The default budget for the longest gap in a stream is 500 ms (`--max-gap-budget`)."
    )
    assert (period.since, period.until) == ("2026-12-25T14:02:00Z", "2026-12-25T14:19:00Z")
    assert [(each.id, each.callers, each.upstream_id) for each in period.blockers] == [
        ("big", 256, "chatcmpl-1"),
        ("less", 127, None),
    ]
    assert "chunked prefill" in period.advice


@pytest.mark.parametrize("share", [0, 0.01, 0.03])
def test_harm_within_the_objective_makes_no_period(share):
    chance = random.Random(1)
    assert told((DAY + n, FAILED if chance.random() < share else GOOD) for n in range(30_000)) == []


def test_a_few_callers_make_no_period():
    assert told(during("10:00", "10:10", GOOD), during("10:10", "10:14", FAILED, every=60)) == []


def test_two_outages_are_two_periods_in_whatever_order_they_were_logged():
    log = during("10:00", "10:10", FAILED) + during("10:10", "10:20", GOOD) + during("10:20", "10:30", FAILED)
    expected = [
        f"From {when} UTC, 600 (100%) of the 600 requests for `m` got an error from upstream."
        f" The problem may {edge}."
        for when, edge in (("10:00 to 10:10", "have begun earlier"), ("10:20 to 10:30", "not be over"))
    ]
    assert told(log) == told(log[1::2], log[::2]) == told(random.Random(1).sample(log, len(log))) == expected


def test_harm_that_comes_and_goes_is_one_period():
    (text,) = told(during("10:00", "10:10", GOOD), during("10:10", "10:30", *[SLOW] * 20, *[GOOD] * 40))
    assert text.startswith("From 10:10 to 10:30 UTC, 400 (34%) of the 1,160 requests")


def test_a_bad_minute_stands_out_from_a_good_week(monkeypatch):
    monkeypatch.setattr("tokengap.tools.report.sums.MAX_TICKS", 15_000)
    week = [(DAY + 20 * n, FAILED if n % 100 == 50 else GOOD) for n in range(30_000)]
    (text,) = told(week, during("50:00", "50:01", FAILED))
    assert (
        text == "From 2026-12-27 02:00 to 02:01 UTC, 60 (95.2%) of the 63 requests for `m`"
        " got an error from upstream."
    )


def test_an_outage_stands_out_from_another_harm_that_never_stops():
    usual = (SLOW, GOOD, GOOD, GOOD)
    found = periods(
        during("10:00", "11:00", *usual), during("11:00", "11:10", REFUSED), during("11:10", "12:00", *usual)
    )
    assert [(each.where["result"], each.since[11:16], round(each.share, 2)) for each in found] == [
        ("slow_start", "10:00", 0.25),
        ("refused", "11:00", 1),
        ("slow_start", "11:10", 0.25),
    ]


def test_the_worst_of_a_long_period_is_named():
    usual = (FAILED, *[GOOD] * 7)
    (text,) = told(
        during("10:00", "11:00", *usual),
        during("11:00", "11:10", FAILED),
        during("11:10", "12:00", *usual[::-1]),
    )
    assert "The worst part was from 11:00 to 11:10 UTC, with 100% of requests affected." in text


def test_harms_that_miss_the_objective_only_together():
    mixed = [each for harm in (SLOW, REFUSED, FAILED) for each in (harm, *[GOOD] * 7)]
    (period,) = periods(during("10:00", "11:00", GOOD), during("11:00", "12:00", *mixed))
    assert period.text.startswith(
        "From 11:00 to 12:00 UTC, 450 (13%) of the 3,593 requests were harmed in several ways."
    )
    assert period.where == {"result": "harmed", "model": "m"}


def test_models_that_fail_together_share_a_period():
    log = during("10:00", "10:10", *(call(502, Outcome.UPSTREAM_ERROR, model=name) for name in "ab"))
    (period,) = periods(log, during("09:00", "11:00", call(model="c")))
    assert period.text.startswith(
        "From 10:00 to 10:10 UTC, 600 (100%) of the 600 requests for `a` and `b` got an error"
    )


def test_an_expired_key_is_a_period_and_one_callers_typing_error_is_not():
    assert told(during("10:00", "11:00", GOOD, GOOD, call(404))) == []
    assert told(during("10:00", "11:00", GOOD), during("11:00", "11:10", call(401))) == [
        "From 11:00 to 11:10 UTC, 600 (100%) of the 600 requests for `m` got 401."
        " The problem may not be over."
    ]


def test_a_tag_is_named_only_if_it_sets_the_harmed_apart():
    good, bad = (
        call(status, tags={"zone": "a", "replica": name}) for status, name in ((200, "1"), (429, "2"))
    )
    (text,) = told(during("10:00", "10:20", good), during("10:20", "10:30", good, bad))
    assert text.endswith(
        "429. `replica=2` was hit hardest: it had 100% of these requests, but only 17% of all requests."
        " The problem may not be over."
    )


@pytest.mark.parametrize(("objective", "found"), [(0.5, 0), (0.9, 1), (1, 1)])
def test_the_objective_says_what_is_bad(objective, found):
    log = during("10:00", "11:00", FAILED, GOOD, GOOD, GOOD)
    assert len(told(log, budgets=Budgets(good_objective=objective))) == found


def test_tags_of_many_values_do_not_blur_a_period(monkeypatch):
    monkeypatch.setattr("tokengap.tools.report.sums.MAX_TICKS", 500)
    tagged = [replace(FAILED, tags={"zone": "a", "user": str(n), "key": str(n)}) for n in range(600)]
    (text,) = told(during("00:00", "10:00", GOOD, every=60), during("10:00", "10:10", *tagged))
    assert text.startswith("From 10:00 to 10:10 UTC, 600 (100%) of the 600 requests")
    assert "`zone=a` was hit hardest: it had 100%" in text
