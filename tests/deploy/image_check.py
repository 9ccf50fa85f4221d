"""Build the image and stream through it: `make image-test`. The name keeps it out of `make test`."""

import json
import os
import signal
import ssl
import subprocess
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.processes import ROOT, Process, free_port, get, need

pytestmark = pytest.mark.timeout(1200)


def buildah(*args):
    return subprocess.run([need("buildah"), *args], check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def image():
    name = f"localhost/tokengap-check:{os.getpid()}"
    flags = ["--format=docker", f"--tag={name}"]  # the OCI format has no health check
    if base := os.environ.get("TOKENGAP_TEST_BASE"):
        flags.append(f"--build-arg=BASE={base}")
    if bundle := ssl.get_default_verify_paths().cafile:  # pip must trust what this host trusts
        flags.append(f"--volume={os.path.realpath(bundle)}:/etc/ssl/certs/ca-certificates.crt:ro")
    print(buildah("build", *flags, str(ROOT)))
    yield name
    buildah("rmi", name)


@pytest.fixture(scope="module")
def config(image):
    return json.loads(buildah("inspect", "--type=image", image))["Docker"]["config"]


@pytest.fixture(scope="module")
def container(image):
    name = buildah("from", "--pull-never", image).strip()
    yield name
    buildah("rm", name)


class Served(Process):
    """The image's own command, on free ports, since it shares the host's network."""

    def __init__(self, folder, container, config, upstream):
        self.port, self.admin_port = free_port(), free_port()
        self.run = [
            *(need("buildah"), "run", f"--env=TOKENGAP_UPSTREAM={upstream}"),
            f"--env=TOKENGAP_LISTEN=127.0.0.1:{self.port}",
            f"--env=TOKENGAP_ADMIN_LISTEN=127.0.0.1:{self.admin_port}",
            *(container, "--"),
        ]
        super().__init__(folder, [*self.run, *config["Entrypoint"], *config["Cmd"]])

    def ready(self):
        self.wait_until(lambda: "forwarding" in self.stderr)

    def first_process(self):
        """The process that an engine would signal: the first below buildah's own."""
        pid = str(self.process.pid)
        while not Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"/opt/tokengap/bin/python"):
            pid = subprocess.check_output(["pgrep", "-P", pid], text=True).split()[0]
        return int(pid)


def test_it_listens_on_every_interface(config):
    assert {"TOKENGAP_LISTEN=:8470", "TOKENGAP_ADMIN_LISTEN=:9470"} <= set(config["Env"])


def test_it_streams_as_a_plain_user_and_finishes_the_stream_after_sigterm(
    start, simulator, container, config
):
    served = start(Served, container, config, simulator.url)
    kind, *check = config["Healthcheck"]["Test"]
    assert kind == "CMD"
    assert subprocess.run([*served.run, *check]).returncode == 0
    assert os.stat(f"/proc/{served.first_process()}").st_uid == 65532
    assert "the native core" in served.stderr

    def stream(query):
        connection = HTTPConnection("127.0.0.1", served.port, timeout=60)
        connection.request("POST", f"/v1/chat/completions?{query}", '{"stream": true}')
        return connection.getresponse()

    assert stream("tokens=20&stall=2s").read().endswith(b"data: [DONE]\n\n")
    counted = b'tokengap_streams_total{api="chat",model="simulated",verdict="model"} 1'
    served.wait_until(lambda: counted in get(f"http://127.0.0.1:{served.admin_port}/metrics")[1])

    running = stream("tokens=20&stall=10s")
    os.kill(served.first_process(), signal.SIGTERM)
    served.wait_until(lambda: "stopping when" in served.stderr)
    assert subprocess.run([*served.run, *check]).returncode != 0
    assert running.read().endswith(b"data: [DONE]\n\n")
    assert served.process.wait(30) == 0
