"""What a new user runs first."""

import os
import subprocess
import sys

import pytest

from tests.support.processes import ROOT, Proxy, get, need
from tests.support.sockets import ask, post

PORTS = ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]


@pytest.mark.timeout(600)
@pytest.mark.slow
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
