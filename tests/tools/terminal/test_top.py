import json
import os
import pty
import re
import select
import subprocess
import termios
import time

import pytest

from tests.support.days import day_log
from tests.support.fed_admin import FedAdmin
from tests.support.processes import TOKENGAP, Proxy, free_port, wait_for
from tests.support.timed import hung, paced, request, stream
from tokengap.model.summary import Path

ODD = "<b>[red]x\x1b[2J"


def smooth(many, first=100, **fields):
    return [stream(paced(10, first), **fields) for _ in range(many)]


def stalled(many, **fields):
    stall = {"reason": "prefill", "blocked_by": "0123456789abcdef"}
    return [stream(paced(10, stalls={5: 900}), stall=stall, **fields) for _ in range(many)]


def test_it_opens_with_goodput_and_goes_on_to_who_why_and_what_to_do(tokengap, start):
    canary = Path(url="https://llm.test", up=True, buffered=False, unix_time=time.time(), text="not buffered")
    good = smooth(13, model=ODD, tags={"team": ODD}, ttft_parts_ms={"queue": 75, "prefill": 25})
    admin = start(FedAdmin, *good, *stalled(6, model="big", tags={"team": "red"}), hung(), paths=[canary])
    done = tokengap("top", "--admin", admin.url)
    assert (
        done.stdout.splitlines()[1]
        == "Served well: 65% of 20 requests (objective 95%); 1 hanging now, 6 stalled"
    )
    for expected in (
        "6 of 6 requests for `big`",
        "0123456789abcdef",
        "big 0% 6",
        "team=red 0% 6 6",
        "model: prefill 5.4 s",
        "queue 51.3 ms (75%)",
        "CANARY https://llm.test: not buffered",
        "stalled for 60 s",
        "<b>[red]x",
    ):
        assert expected in done.words


def test_the_lists_follow_the_filters_and_the_window(tokengap, start):
    old, new = stalled(1, ago=120) + stalled(1, tags={"team": "red"})
    admin = start(FedAdmin, old, new, *smooth(1))
    for filters in (["--window", "1m", "--verdict", "model"], ["--tag", "team=red", "--result", "harmed"]):
        found = json.loads(tokengap("top", "--admin", admin.url, "--json", *filters).stdout)
        assert [record["id"] for record in found["recent"] + found["worst"]] == [new.id] * 2


def test_the_running_requests_are_the_chosen_models_on_every_replica(tokengap, start):
    a, b = (start(FedAdmin, hung(model="x"), hung(model="y"), hung(model="y")).url for _ in range(2))
    assert ": 6 running" in tokengap("top", "--admin", a, "--admin", b).stdout
    assert ": 2 running" in tokengap("top", "--admin", a, "--admin", b, "--model", "x").stdout


def test_replicas_give_what_one_proxy_with_all_their_traffic_would(tokengap, start):
    quick, slow = smooth(90), smooth(8, first=3000) + stalled(2)
    a, b, both = (start(FedAdmin, *records).url for records in (quick, slow, quick + slow))
    merged = json.loads(tokengap("top", "--admin", a, "--admin", b, "--admin", a + "/", "--json").stdout)
    whole = json.loads(tokengap("top", "--admin", both, "--json").stdout)["summary"]
    for key in ("goodput", "budgets", "results", "stall_ms", "models", "tags"):
        assert merged["summary"][key] == whole[key]
    assert [(each["admin"], each["harm_share"]) for each in merged["replicas"]] == [(b, 1), (a, 0)]
    assert any(
        f"{b}` has 100% of all harmed requests" in each["text"] for each in merged["summary"]["findings"]
    )


def test_healthy_replicas_do_not_hide_a_failing_one(tokengap, start):
    failing = start(FedAdmin, *[request(outcome="upstream_error", status=500) for _ in range(6)]).url
    found = tokengap("top", "--admin", start(FedAdmin, *smooth(200)).url, "--admin", failing, "--json")
    headline = json.loads(found.stdout)["summary"]["findings"][0]
    assert (headline["level"], failing in headline["text"]) == ("bad", True)


def test_a_replica_that_does_not_answer_is_named_before_all_is_called_well(tokengap, start):
    gone = f"http://127.0.0.1:{free_port()}"
    done = tokengap("top", "--admin", gone, "--admin", start(FedAdmin, *smooth(9)).url)
    assert f"`{gone}` does not answer" in done.stdout.splitlines()[2]
    assert "1 of 2 replicas" in done.words
    assert "cannot reach" in tokengap("top", "--admin", gone, code=2).stderr


def test_mistakes_are_named(tokengap, start):
    admin = start(FedAdmin).url
    assert "from 5s to 24h" in tokengap("top", "--admin", admin, "--window", "25h", code=2).stderr
    assert "NAME=VALUE" in tokengap("top", "--admin", admin, "--tag", "red", code=2).stderr
    assert "not a tokengap admin port" in tokengap("top", "--admin", admin + "/metrics", code=2).stderr


@pytest.mark.slow
def test_on_a_terminal_it_outlasts_the_proxy_and_quits_cleanly(tokengap, start, upstream):
    proxy = start(Proxy, upstream.url, "--admin-token", "sesame")
    assert "wants its admin token" in tokengap("top", "--admin", proxy.admin, code=2).stderr
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    before, screen = termios.tcgetattr(theirs), bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text in screen

    command = [TOKENGAP, "top", "--admin", proxy.admin, "--interval", "200ms"]
    env = os.environ | {"TERM": "xterm", "TOKENGAP_ADMIN_TOKEN": "sesame"}
    top = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    try:
        wait_for(lambda: shows(b"RECENT"))
        proxy.stop()
        wait_for(lambda: shows(b"Not up to date"))
        os.write(ours, b"q")
        wait_for(lambda: shows(b"\x1b[?1049l"))
        assert top.wait(20) == 0
        assert termios.tcgetattr(theirs) == before
    finally:
        top.kill()
        top.wait()
        os.close(ours)
        os.close(theirs)


def test_check_fails_on_a_bad_finding_even_while_no_request_has_ended(tokengap, start):
    healthy, idle = start(FedAdmin, *smooth(5)).url, start(FedAdmin).url
    hanging = start(FedAdmin, *(hung() for _ in range(6))).url
    assert "served well" in tokengap("top", "--check", "--admin", healthy).words
    tokengap("top", "--check", "--admin", idle)
    assert "6 hanging now" in tokengap("top", "--check", "--admin", hanging, code=1).words
    tokengap("top", "--check", "--json", "--admin", healthy, "--admin", hanging, code=1)
    tokengap("top", "--admin", hanging)
    tokengap("top", "--check", "--admin", f"127.0.0.1:{free_port()}", code=2)


def test_a_day_shows_its_bad_periods_and_how_to_list_the_requests_of_each(tokengap, start, tmp_path):
    admin = start(FedAdmin, *smooth(3), log=day_log(tmp_path / "log")).url
    assert "Earlier in the last 24 h: 1 bad period." in tokengap("top", "--check", "--admin", admin).words
    day = tokengap("top", "--admin", admin, "--window", "24h").words
    assert "20 (100%) of the 20 requests" in day
    assert "This proxy can see back 10 h." in day
    way_in = re.search(r"add `(--since .*?)`", day)[1].split()
    listed = json.loads(tokengap("top", "--admin", admin, "--json", "--limit", 50, *way_in).stdout)
    assert [record["status"] for record in listed["recent"]] == [503] * 20
    both = tokengap("top", "--admin", admin, "--admin", start(FedAdmin).url, "--window", "24h").words
    assert f"At `{admin}`: From" in both
