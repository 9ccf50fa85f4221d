"""A few of the scenarios again, through a real proxy."""

import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from tests.agreement import views
from tests.agreement.scenarios import low
from tests.support.processes import Proxy, wait_for

pytestmark = pytest.mark.slow

# Far above the pauses of a busy machine.
BUDGETS = [f"--{name}-budget=2s" for name in ("ttft-p50", "ttft-p99", "tbt-p50", "tbt-p99", "max-gap")]
FINE = "ttft=1ms&tokens=3"


def ask(proxy, scenario):
    connection = HTTPConnection("127.0.0.1", proxy.port, timeout=30)
    connection.request("POST", f"/v1/chat/completions?{scenario}", json.dumps({"model": "m", "stream": True}))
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
    (firing,) = views.alerts({"real": [scrapes]}, views.Scrapes.steady, tmp_path).values()
    assert views.fired(alert, firing) if alert else not firing
