import gzip
import json
import os
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.admin.traffic import api, send
from tests.support.days import HOUR, day_log, day_records, failed
from tests.support.fed_admin import FedAdmin
from tests.support.processes import Proxy, get, run, wait_for
from tests.support.timed import hung, paced, request, stream, write_log
from tokengap.admin import day, log_search, refill, store
from tokengap.logs import backwards

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture
def restarted(start):
    def restart(log, *records):
        admin = SimpleNamespace(admin=start(FedAdmin, *records, log=str(log)).url)
        admin.ask = lambda path: api(admin, path)
        admin.day = admin.ask("summary?window=24h")
        return admin

    return restart


def test_a_restart_keeps_the_figures_and_the_requests_but_not_the_counters(start, simulator, tmp_path):
    flags = ("--log", tmp_path / "log", "--log-timelines", "--stall-threshold", "700ms")
    first = start(Proxy, simulator.url, *flags, log=False)
    first.log = tmp_path / "log"
    ids = [send(first, scenario) for scenario in ("tokens=9", "tokens=9&stall=1s", "status=503")]
    before, explained = first.summary(), api(first, f"streams/{ids[1]}?explain=true")
    first.stop()
    second = start(Proxy, simulator.url, *flags, log=False)
    wait_for(lambda: second.summary()["reach"]["why"] == "log_start")
    after = second.summary()
    for table in ("goodput", "results", "verdicts", "outcomes", "stalls"):
        assert after[table] == before[table]
    assert after["stall_ms"] == pytest.approx(before["stall_ms"], abs=0.1)
    for name, figure in before["budgets"].items():
        assert (after["budgets"][name]["samples"], after["budgets"][name]["over"]) == (
            figure["samples"],
            figure["over"],
        )
    assert api(second, f"streams/{ids[1]}?explain=true") == explained
    assert [record["id"] for record in api(second, "streams")["recent"]] == ids[::-1]
    assert not second.metric("requests_total")
    assert len(first.records()) == 3


def test_the_periods_of_a_day_are_those_of_the_report_and_each_lists_its_requests(restarted, tmp_path):
    proxy = restarted(log := day_log(tmp_path / "log"))
    report = json.loads(run("report", "--json", log).stdout)
    assert proxy.day["goodput"] == report["diagnosis"]["goodput"]
    (period,), (reported,) = proxy.day["periods"], report["periods"]
    assert (period["callers"], period["where"]) == (20, reported["where"])
    listed = proxy.ask(f"streams?since={period['since']}&until={period['until']}")
    assert [record["status"] for record in listed["recent"]] == [503] * 20
    assert "missing" not in listed
    for window, periods, earlier in (("5m", 0, 1), ("6h", 0, 1), ("7h", 1, 0)):
        summary = proxy.ask(f"summary?window={window}")
        assert (len(summary["periods"]), summary.get("earlier_periods", 0)) == (periods, earlier)
    assert proxy.ask("summary?window=24h&model=another")["periods"] == []


def test_a_few_unlucky_requests_in_a_day_are_no_period(restarted, tmp_path):
    records = [
        failed(ago=ago) if ago % 3000 == 0 else stream(paced(5), ago=ago) for ago in range(36000, 1000, -30)
    ]
    assert restarted(write_log(tmp_path / "log", *records)).day["periods"] == []


def test_a_good_day_does_not_hide_an_outage_that_is_going_on(restarted, tmp_path):
    proxy = restarted(day_log(tmp_path / "log"), *(failed(model="m") for _ in range(6)))
    assert proxy.day["goodput"]["met"]
    headline = proxy.day["findings"][0]
    assert (headline["level"], headline["callers"], headline["where"]["window"]) == ("bad", 6, "5m")
    assert headline["text"].startswith("In the last 5 min: 6 of 6 requests")


def test_a_busy_time_does_not_hide_that_nobody_has_been_answered_since(start):
    def headline(*latest):
        busy = [stream(paced(5), ago=100) for _ in range(200)]
        return api(SimpleNamespace(admin=start(FedAdmin, *busy, *latest).url), "summary")["findings"][0]

    down = headline(*(failed() for _ in range(5)))
    assert (down["level"], down["text"][:35]) == ("bad", "In the last 1 min: 5 of 5 requests ")
    assert headline(*(failed() for _ in range(4)))["level"] == "good"
    assert headline(*(failed() for _ in range(5)), stream(paced(5)))["level"] == "good"


def test_a_period_names_a_tag_only_if_it_sets_the_harmed_apart(restarted, tmp_path):
    assert "team" not in restarted(day_log(tmp_path / "all", tags={"team": "a"})).day["periods"][0]["text"]
    records = [replace(e, tags={"team": "a" if e.status == 503 else "b"}) for e in day_records()]
    assert "`team=a`" in restarted(write_log(tmp_path / "one", *records)).day["periods"][0]["text"]


def test_the_log_shows_how_long_unstreamed_answers_take(start, tmp_path):
    calls = [request(ago=HOUR, stream=False, chunks=0, duration_ms=800) for _ in range(6)]
    admin = start(FedAdmin, log=write_log(tmp_path / "log", *calls))
    api(SimpleNamespace(admin=admin.url), "summary")
    assert admin.window.pasts["m"].longest_usual_seconds(stream=False) == 0.8


def test_a_period_keeps_examples_through_a_later_flood_and_says_how_many_are_missing(
    restarted, tmp_path, monkeypatch
):
    monkeypatch.setitem(store.RING_BYTES, "failed", 20_000)
    proxy = restarted(
        day_log(tmp_path / "log"), *(request(status=429, stream=False, chunks=0) for _ in range(30))
    )
    period = proxy.day["periods"][0]
    listed = proxy.ask(f"streams?since={period['since']}&until={period['until']}&result=failed")
    assert listed["matched"] >= 10
    assert listed["matched"] + listed["missing"][0]["requests"] == 20


def test_it_reads_one_day_of_a_longer_log(restarted, tmp_path, monkeypatch):
    monkeypatch.setattr(backwards, "BLOCK_BYTES", 16 << 10)
    monkeypatch.setattr(refill, "MAX_OLD_IN_A_ROW", 200)
    old = [failed(ago=ago) for ago in range(30 * HOUR, 25 * HOUR, -60)]
    log = tmp_path / "log"
    write_log(log, *old, *(stream(paced(5), ago=hours * HOUR) for hours in (20, 2)), *old[:120])
    log.write_bytes(b"never read\n" + log.read_bytes())
    summary = restarted(log).day
    assert summary["goodput"]["callers"] == 2
    assert summary["reach"] == {"seconds": 24 * HOUR, "why": "day", "text": summary["reach"]["text"]}
    assert "skipped" not in summary["reach"]["text"]


DAMAGE = {
    "a cut line": b'{"v":1,"id":"abc","ti',
    "binary": bytes(range(256)).replace(b"\n", b"") * 10,
    "one huge line": b"x" * (3 << 20),
    "many starts": b'{"v":1,' * 5000,
    "gzip": gzip.compress(b"{}", mtime=0).replace(b"\n", b""),
    "a wrong value": b'{"v":1,"id":"a","time":"2026-01-01T00:00:00Z","outcome":"ok","duration_ms":1e300}',
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_costs_only_its_own_line(restarted, tmp_path, damage):
    log = tmp_path / "log"
    write_log(log, *(stream(paced(5), ago=HOUR) for _ in range(4)), stream(paced(5), ago=-HOUR))
    lines = log.read_bytes().splitlines()
    log.write_bytes(
        b"\n".join([b"\0" * (1 << 20) + lines[0], lines[1], DAMAGE[damage], *lines[2:], DAMAGE[damage]])
    )
    summary = restarted(log).day
    assert summary["goodput"]["callers"] == 4
    assert "It skipped 2 lines" in summary["reach"]["text"]


def test_it_says_why_it_sees_no_further(restarted, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    assert restarted(tmp_path / "pipe").day["reach"]["why"] == "not_a_file"
    assert restarted("-").day["reach"]["why"] == "not_a_file"
    assert restarted(tmp_path / "new").day["reach"]["why"] == "log_start"
    log = day_log(tmp_path / "log")
    with monkeypatch.context() as patch:
        patch.setattr(day, "MAX_OLDER_BYTES", 50_000)
        summary = restarted(log).day
    assert summary["reach"]["why"] == "memory"
    assert summary["goodput"]["callers"] == pytest.approx(
        (summary["reach"]["seconds"] - HOUR / 2) / 30, abs=2
    )
    with monkeypatch.context() as patch:
        patch.setattr(refill, "blocks_from_end", lambda *_: open(tmp_path / "gone"))  # noqa: SIM115
        assert restarted(log).day["reach"]["why"] == "unreadable"


def test_a_log_that_takes_too_long_gives_its_newest_part(restarted, tmp_path, monkeypatch):
    def blocks(*args):
        for block in backwards.blocks_from_end(*args):
            yield block
            monkeypatch.setattr(refill, "monotonic", lambda: time.monotonic() + refill.MAX_SECONDS)

    monkeypatch.setattr(refill, "BATCH", 5000)  # the clock must not jump between two batches
    monkeypatch.setattr(refill, "blocks_from_end", blocks)
    summary = restarted(day_log(tmp_path / "log")).day
    assert summary["reach"]["why"] == "time_limit"
    assert HOUR < summary["reach"]["seconds"] < 9 * HOUR
    assert summary["goodput"]["callers"] == pytest.approx(
        (summary["reach"]["seconds"] - HOUR / 2) / 30, abs=2
    )


def test_the_log_is_searched_for_what_memory_does_not_have(restarted, tmp_path, monkeypatch):
    old = [stream(paced(5), ago=50 * HOUR + n, request_id=f"Req-{n}", trace_id=TRACE) for n in (7, 1)]
    later = [stream(paced(5), ago=HOUR, request_id=f"req-7{n}") for n in range(111)]
    proxy = restarted(write_log(tmp_path / "log", *old, *later, timelines=True), hung(request_id="req-7a"))
    assert proxy.day["goodput"]["good"] == 111
    found = proxy.ask(f"streams/{old[0].id}?explain=true")
    assert (found["result"], len(found["timeline"]["chunk"])) == ("good", 5)
    assert proxy.ask("streams?q=req-7")["recent"][0]["id"] == old[0].id
    assert proxy.ask("streams?q=req-71")["recent"][0]["id"] == later[1].id
    assert len(proxy.ask(f"traces/{TRACE[3:12]}")["calls"]) == 2
    assert get(f"{proxy.admin}/api/streams/model")[0] == 404
    monkeypatch.setattr(log_search, "MAX_SECONDS", -1)
    assert proxy.ask("streams?q=req-1")["log_searched_in_part"]
