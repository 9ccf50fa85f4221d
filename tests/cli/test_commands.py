"""What a new user runs first."""

import json
import os
import signal
import subprocess
import sys

import anthropic
import openai
import pytest

from tests.support.processes import ROOT, TOKENGAP, Process, Proxy, Simulator, get, need, run
from tests.support.sockets import ask, post

PORTS = ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]


class Demo(Process):
    def __init__(self, folder, *flags):
        super().__init__(folder, [TOKENGAP, "demo", *PORTS, *flags])

    def ready(self):
        self.wait_until(lambda: "/metrics" in self.stderr)


def test_the_demo_names_each_fault_within_twenty_seconds():
    result = run("demo", *PORTS, "--duration=20s", "--json")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 0, result.stderr
    assert [row["verdict"] for row in rows] == ["smooth", "model", "upstream_buffer", "proxy", "client"]


def test_the_demo_prints_its_page_and_stops_on_ctrl_c(start):
    demo = start(Demo)
    assert get(demo.stderr.split("page")[1].split()[0])[0] == 200
    demo.wait_until(lambda: "longest gap" in demo.stderr)
    demo.process.send_signal(signal.SIGINT)
    assert (demo.process.wait(20), "Traceback" in demo.stderr) == (0, False)


def test_the_sdks_read_the_simulator(simulator):
    ask_for = {"model": "m", "max_tokens": 3, "messages": [{"role": "user", "content": "hi"}]}
    chat = openai.OpenAI(base_url=f"{simulator.url}/v1", api_key="none").chat.completions
    assert (
        "".join(c.choices[0].delta.content or "" for c in chat.create(**ask_for, stream=True))
        == " The keeper climbed"
    )
    assert chat.create(**ask_for).choices[0].message.content == " The keeper climbed"
    with anthropic.Anthropic(base_url=simulator.url, api_key="none").messages.stream(**ask_for) as stream:
        assert stream.get_final_text() == " The keeper climbed"


def test_the_simulator_takes_defaults_from_flags_and_faults_from_the_request(start):
    proxy = start(Proxy, start(Simulator, "--tokens=7", "--ttft=0").url)
    record = proxy.record(ask(proxy, post("/api/chat", b"{}", b"X-Simulate: stall=700ms\r\n")).id)
    assert (record["chunks"], record["verdict"], record["basis"]) == (7, "model", "server_clock")
    assert "try 5ms" in ask(proxy, post("/api/chat?stall=5")).error["message"]
    assert "try 20ms" in run("simulate", "--cadence=20").stderr


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_serves_outside_the_checkout(start, simulator, tmp_path, source, monkeypatch):
    def call(*command):
        subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"PIP_QUIET": "1"})

    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif need("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "env",
        "install",
        "--no-compile",
        "-c",
        ROOT / "constraints.txt",
        package,
    )
    monkeypatch.setattr("tests.support.processes.TOKENGAP", tmp_path / "env/bin/tokengap")
    proxy = start(Proxy, simulator.url, cwd=tmp_path)
    assert proxy.record(ask(proxy, post("/v1/chat/completions?tokens=5")).id)["chunks"] == 5
    assert get(proxy.admin)[0] == 200
    call("env/bin/tokengap", "--help")
