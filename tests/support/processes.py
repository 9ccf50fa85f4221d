"""The installed command, run as users run it."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
TOKENGAP = str(Path(sys.executable).with_name("tokengap"))
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Each of pytest's processes has a thousand ports, below those that the kernel hands out.
# They are shuffled, in case two runs share the machine.
_FIRST_PORT = 20000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OWN_PORTS = iter(random.sample(range(_FIRST_PORT, _FIRST_PORT + 1000), 1000))


def wait_for(condition, seconds=20, what=None):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what or condition}"
        time.sleep(0.02)
    return value


def missing(reason):
    """Skip, except in CI, which installs everything."""
    (pytest.fail if os.environ.get("TOKENGAP_TEST_NO_SKIPS") else pytest.skip)(reason)


def need(program):
    """The path of an outside program."""
    found = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    return found or missing(f"{program} is not installed")


def free_port():
    """It stays free while a test leaves it closed, since no other test and no socket on port 0 gets it."""
    for port in _OWN_PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("this process has used up its ports")


def accepts(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


def procps(*command):
    """Its programs hang if AddressSanitizer is preloaded, as it is by `make sanitize`."""
    env = os.environ | {"LD_PRELOAD": ""}
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env).stdout


def is_gone(pid):
    state = procps("ps", "-o", "stat=", "-p", pid)
    return not state or state.startswith("Z")


def get(url, headers=None):
    """The status and the body."""
    try:
        with _opener.open(urllib.request.Request(url, headers=headers or {}), timeout=30) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def run(*args, **options):
    """Run a tokengap command to its end."""
    return subprocess.run([TOKENGAP, *map(str, args)], capture_output=True, text=True, timeout=120, **options)


class Process:
    def __init__(self, folder, command, env=None, **options):
        folder.mkdir()
        self.folder = folder
        with open(folder / "stderr", "wb") as stderr:
            options = {"stdin": subprocess.DEVNULL, "stdout": stderr, "stderr": stderr} | options
            self.process = subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}), **options)

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text(errors="replace")

    def wait_until(self, condition, seconds=60):
        def check():
            assert self.process.poll() is None, self.stderr
            return condition()

        return wait_for(check, seconds)

    def stop(self):
        for end in (self.process.terminate, self.process.terminate, self.process.kill):
            end()
            try:
                return self.process.wait(3)
            except subprocess.TimeoutExpired:
                continue
        return None


class Simulator(Process):
    def __init__(self, folder, *flags):
        super().__init__(folder, [TOKENGAP, "simulate", "--listen", "127.0.0.1:0", *flags])

    def ready(self):
        self.url = self.wait_until(lambda: re.search(r" at (\S+)\n", self.stderr))[1]
        self.port = int(self.url.rpartition(":")[2])


class Proxy(Process):
    def __init__(self, folder, upstream, *flags, log=True, **options):
        """Without `upstream` or `log`, a config file can set them."""
        self.log = folder / "log.jsonl"
        ours = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
        ours += ["--upstream", upstream] * bool(upstream) + ["--log", self.log] * log
        super().__init__(folder, [TOKENGAP, "serve", *ours, *flags], **options)

    def ready(self):
        found = self.wait_until(lambda: re.search(r"forwarding (\S+) to .* at (\S+)\n", self.stderr))
        self.url, self.admin = found.groups()
        self.port = None if self.url.startswith("unix:") else int(self.url.rpartition(":")[2])

    def reload(self, said="reloaded"):
        """Send SIGHUP, and wait until it says so once more."""
        before = self.stderr.count(said)
        self.process.send_signal(signal.SIGHUP)
        self.wait_until(lambda: self.stderr.count(said) > before)

    def summary(self, query=""):
        return json.loads(get(f"{self.admin}/api/summary{query}")[1])

    def records(self):
        text = self.log.read_text() if self.log.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def record(self, id=None):
        """Wait for the record with this id, or for the first."""
        return wait_for(
            lambda: next((r for r in self.records() if id in (None, r["id"])), None), what="a record"
        )

    def samples(self):
        text = get(self.admin + "/metrics")[1].decode()
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the matching series, or None if there is none."""
        matching = [
            s for s in self.samples() if s.name == "tokengap_" + name and labels.items() <= s.labels.items()
        ]
        return sum(sample.value for sample in matching) if matching else None

    def workers(self):
        return [int(pid) for pid in procps("pgrep", "-P", self.process.pid).split()]


class Starting(Proxy):
    """`start` does not wait for it."""

    wait_until_serving = Proxy.ready

    def ready(self):
        pass
