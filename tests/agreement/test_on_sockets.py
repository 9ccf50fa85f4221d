"""A few of the scenarios again, through a real proxy."""

import json
import os
import signal
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from tests.agreement import numbers, views
from tests.agreement.scenarios import low
from tests.support.processes import Proxy, wait_for

pytestmark = pytest.mark.slow

# Far above the pauses of a busy machine.
BUDGETS = [f"--{name}-budget=2s" for name in ("ttft-p50", "ttft-p99", "tbt-p50", "tbt-p99", "max-gap")]
FINE = "ttft=1ms&tokens=3"


def ask(proxy, scenario, headers=()):
    connection = HTTPConnection("127.0.0.1", proxy.port, timeout=30)
    connection.request(
        "POST", f"/v1/chat/completions?{scenario}", json.dumps({"model": "m", "stream": True}), dict(headers)
    )
    return closing(connection)


def hear(proxy, *scenarios):
    for scenario in scenarios:
        with ask(proxy, scenario) as connection:
            connection.getresponse().read()


def half_hear_nothing_and_leave(proxy):
    hear(proxy, *[FINE] * 20)
    with ExitStack() as waiting:
        for _ in range(20):
            waiting.enter_context(ask(proxy, "ttft=1m"))
        wait_for(lambda: proxy.metric("hanging_requests") == 20)
        assert views.page(proxy.admin)["level"] == "bad"  # before any of them has a result


def all_get_429(proxy):
    hear(proxy, *["status=429"] * 40)


def some_stop_early_and_some_get_4xx(proxy):
    hear(proxy, *[FINE, "status=400", "status=404"] * 10)
    for _ in range(10):
        with ask(proxy, "ttft=1ms&tokens=1000") as connection, connection.getresponse() as response:
            while b"content" not in response.readline():
                pass


@pytest.mark.parametrize(
    ("traffic", "alert"),
    [
        (half_hear_nothing_and_leave, low("abandoned")),
        (all_get_429, low("refused")),
        (some_stop_early_and_some_get_4xx, None),
    ],
)
def test_the_views_agree(start, simulator, tmp_path, traffic, alert):
    proxy = start(Proxy, simulator.url, *BUDGETS, "--stall-threshold=2s")
    hear(proxy, FINE)
    proxy.record()
    before = views.scrape(proxy.admin)
    traffic(proxy)
    wait_for(lambda: len(proxy.records()) == 41)

    level, exit_code = ("bad", 1) if alert else ("good", 0)
    assert views.page(proxy.admin)["level"] == views.top([proxy.admin])["level"] == level
    assert views.check(proxy.log, *BUDGETS)[0] == exit_code
    scrapes = views.Scrapes(before, views.scrape(proxy.admin))
    page = numbers.of_page(proxy.admin)
    numbers.assert_counts_are_lists(page)
    numbers.assert_same(page, numbers.of_report([proxy.log, *BUDGETS]))
    (firing,) = views.alerts({"real": [scrapes]}, views.Scrapes.steady, tmp_path).values()
    assert views.fired(alert, firing) if alert else not firing


def test_hanging_streams_are_listed_or_said_to_be_missing(start, simulator):
    proxy = start(Proxy, simulator.url, "--tag=team=request:X-Team")
    admin, (worker,) = proxy.admin, proxy.workers()

    def behind(where):
        ids, missing = numbers.listed(admin, where)
        return len(ids), missing

    with ExitStack() as hanging:
        for team in "a" * 110 + "b" * 20:  # those of `b` are not among the 100 longest silent
            hanging.enter_context(ask(proxy, "ttft=1ms&stall=1h&stall_at=2", {"X-Team": team}))
        wait_for(lambda: views.page(admin)["text"].startswith("130 of 130 requests for `m` are hanging"))
        where = views.page(admin)["where"]
        assert wait_for(lambda: behind(where) == (100, {"over_limit": 30}))
        assert wait_for(lambda: behind(where | {"tag": "team=b"}) == (20, {}))
        assert [(each["value"], each["harmed"]) for each in views.api(admin, "summary")["tags"]] == [
            ("a", 110),
            ("b", 20),
        ]

        os.kill(worker, signal.SIGSTOP)
        assert wait_for(lambda: behind(where) == (0, {"frozen": 130}))
        os.kill(worker, signal.SIGKILL)
        wait_for(lambda: "a worker of this proxy died" in views.page(admin)["text"])
    assert views.page(admin)["callers"] == 130
    assert behind(views.page(admin)["where"]) == (0, {"lost": 130})
    assert behind({"tag": "team=b"}) == (0, {"lost": 20})
    assert proxy.metric("tag_answers_total", value="b", result="failed") == 20
