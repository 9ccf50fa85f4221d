import gzip
import json
import os
import pty
import select
import subprocess
import termios

import pytest

from tests.admin.traffic import TRACE_ID, api
from tests.support.processes import TOKENGAP, Proxy, free_port, run, wait_for


def test_piped_top_prints_once_in_plain_text(seen):
    done = run("top", "--admin", seen.proxy.admin)
    assert done.returncode == 0
    for expected in ("The model caused", "OVER", seen.model, "<b id=odd>[red]x", "upstream_error"):
        assert expected in done.stdout
    assert "\x1b" not in done.stdout


def test_top_gives_filtered_json(seen):
    found = json.loads(run("top", "--admin", seen.proxy.admin, "--json", "--verdict", "model").stdout)
    assert [record["id"] for record in found["recent"] + found["worst"]] == [seen.model] * 2
    assert found["summary"]["verdicts"]["model"] == 1


def test_top_on_a_terminal_outlasts_the_proxy_and_quits_cleanly(start, simulator):
    proxy = start(Proxy, simulator.url, "--admin-token", "sesame")
    assert "wants its admin token" in run("top", "--admin", proxy.admin).stderr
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
        wait_for(lambda: shows(b"No requests"))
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


def test_show_prints_the_pages_sentence_and_the_lanes(seen):
    shown = run("show", "order-1", "--admin", seen.proxy.admin).stdout
    assert api(seen.proxy, f"streams/{seen.model}?explain=true")["explanation"]["what"] in " ".join(
        shown.split()
    )
    assert {"produced", "arrived", "sent", "stalls"} <= {line.split(" ")[0] for line in shown.splitlines()}


def test_show_keeps_a_models_name_as_text(seen):
    shown = run("show", seen.smooth[:10], "--admin", seen.proxy.admin).stdout
    assert "<b id=odd>[red]x" in shown
    assert "\x1b" not in shown


def test_show_reads_a_compressed_log_with_foreign_lines(seen, tmp_path):
    log = tmp_path / "log.gz"
    foreign = f'{{"cut": "{TRACE_ID}\n{{"v": 1, "id": "hollow"}}\n'.encode()
    log.write_bytes(gzip.compress(foreign + seen.proxy.log.read_bytes()))
    found = json.loads(run("show", TRACE_ID, "--log", log, "--json").stdout)
    assert (found["id"], found["explanation"]["headline"]) == (seen.model, "The model stalled")
    assert "not a whole record" in run("show", "hollow", "--log", log).stderr


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["show", "order"], 1, "several requests match"),
        (["show", "nowhere"], 1, "another replica"),
        (["show", " "], 2, "1 to 128 printable"),
        (["top", "--window", "2h"], 2, "from 5s to 15m"),
    ],
)
def test_mistakes_are_named(seen, args, code, message):
    done = run(*args, "--admin", seen.proxy.admin)
    assert (done.returncode, done.stdout) == (code, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_wrong_address_is_named(simulator):
    assert "not a tokengap admin port" in run("show", "a", "--admin", simulator.url).stderr
    assert "cannot reach" in run("top", "--admin", f"http://127.0.0.1:{free_port()}").stderr
