import json
import os
import signal
import subprocess
import sys

import pytest

from tests.admin.traffic import TRACE_ID, api, begin
from tests.support.processes import Proxy, get, wait_for


def test_a_stream_is_its_record_and_its_timeline(seen):
    found = api(seen.proxy, f"streams/{seen.model}")
    assert found.pop("timeline")["chunk"] == list(range(1, 11))
    assert found == seen.proxy.record(seen.model)


@pytest.mark.parametrize(
    ("query", "recent", "worst"),
    [
        ("q=", "failed buffered model smooth", "model buffered"),
        ("limit=1", "failed", "model"),
        ("q=order-1", "model smooth", "model"),
        (f"q={TRACE_ID[:12]}", "model", "model"),
        ("model=small", "failed buffered", "buffered"),
        ("verdict=smooth", "smooth", ""),
        ("outcome=failed", "failed", ""),
        ("api=messages", "", ""),
        ("within=1us", "", ""),
        ("rank=ttft&limit=1", "failed", "buffered"),
        ("rank=harm&result=harmed&limit=1", "failed", "failed"),
        ("limit=1&offset=1", "buffered", "buffered"),
        ("q=ORDER-1&model=small&within=1us", "model", "model"),
        (f"q=00-{TRACE_ID.upper()}-00f067aa0ba902b7-01&result=good", "model", "model"),
        ("cause=model", "model", "model"),
    ],
)
def test_lists_are_filtered_and_ordered(seen, query, recent, worst):
    answer = api(seen.proxy, f"streams?{query}")
    lists = {name: [record["id"] for record in answer[name]] for name in ("live", "recent", "worst")}
    recent, worst = ([getattr(seen, name) for name in names.split()] for names in (recent, worst))
    assert lists == {"live": [], "recent": recent, "worst": worst}


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("streams?limit=0&verdict=x", 400, 'from 1 to 1000; verdict "x" must be one of smooth'),
        ("streams?search=%ff", 400, "not a parameter here; try q"),
        ("streams?q=" + "x" * 300, 400, "over 256 characters"),
        ("streams?models=a,b", 400, "must be a JSON list of names"),
        ("summary?window=5", 400, "has no unit"),
        ("summary?window=25h", 400, "from 5s to 24h"),
        ("streams?since=night", 400, "is not a time"),
        ("streams/%ff", 404, "no such request"),
        ("stream", 404, "no such route"),
    ],
)
def test_mistakes_are_named(seen, path, status, message):
    answered, body = get(f"{seen.proxy.admin}/api/{path}")
    assert answered == status
    assert message in json.loads(body)["error"]


def test_the_summary_agrees_with_the_metrics(seen):
    summary = api(seen.proxy, "summary")
    for cause in ("model", "upstream_buffer"):
        seconds = seen.proxy.metric("stall_seconds_sum", cause=cause)
        assert summary["stall_ms"][cause] == pytest.approx(seconds * 1000, abs=0.01)
        assert summary["verdicts"][cause] == 1
    assert summary["budgets"]["tbt_p99"]["samples"] == seen.proxy.metric("tbt_seconds_count")
    assert summary["results"]["stalled"] == seen.proxy.metric("answers_total", result="stalled") == 1
    said = " ".join(finding["text"] for finding in summary["findings"])
    for phrase in ("got an error from upstream", "stalled by the model", "held by a buffer"):
        assert phrase in said
    assert api(seen.proxy, "summary?model=small")["stall_ms"]["model"] == 0


def test_a_silent_stream_is_listed_and_a_frozen_worker_is_named(start, simulator):
    proxy = start(Proxy, simulator.url)
    with begin(proxy, "tokens=10&stall=60s") as response:
        id = response.headers["X-Tokengap-Id"]
        wait_for(lambda: any(r["id"] == id and r["silent_ms"] > 500 for r in api(proxy, "streams")["live"]))
        [worker] = proxy.workers()
        os.kill(worker, signal.SIGSTOP)
        try:
            wait_for(
                lambda: f"Worker {worker} has been frozen" in api(proxy, "summary")["findings"][0]["text"]
            )
            assert api(proxy, "summary")["instance"]["workers"][0]["requests"] == 1
            missing = json.loads(get(f"{proxy.admin}/api/streams/{id}")[1])
            assert missing["frozen"]
            assert "frozen" in missing["advice"][0]
        finally:
            os.kill(worker, signal.SIGCONT)


def test_choosing_a_model_leaves_the_whole_proxys_requests_in_the_summary(start, simulator):
    proxy = start(Proxy, simulator.url)
    with begin(proxy, "stall=60s", model="a"), begin(proxy, "stall=60s", model="b"):
        wait_for(lambda: api(proxy, "summary")["now"]["active_streams"] == 2)
        now = api(proxy, "summary?model=a")["now"]
    assert (now["active_requests"], now["model_active_requests"]) == (2, 1)


def test_the_supervisor_does_not_import_rich():
    subprocess.run(
        [sys.executable, "-c", "import sys, tokengap.supervisor.process; assert 'rich' not in sys.modules"],
        check=True,
    )
