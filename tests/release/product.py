"""The installed `tokengap`, as a user meets it: by its command line and over HTTP."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

HERE = Path(__file__).parent
CHECKOUT = Path(os.environ.get("RELEASE_CHECKOUT", HERE.parents[1]))
COMMAND = os.environ.get("RELEASE_COMMAND", str(Path(sys.executable).with_name("tokengap")))
PATIENCE_SECONDS = 60
ANY_PORT = "127.0.0.1:0"


def _environment(variables):
    theirs = ("TOKENGAP_", "OTEL_")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | variables


def run(*args, stdin="", **variables):
    return subprocess.run(
        [COMMAND, *map(str, args)],
        input=stdin,
        capture_output=True,
        text=True,
        env=_environment(variables),
        timeout=PATIENCE_SECONDS,
    )


def run_json(*args, **variables):
    done = run(*args, "--json", **variables)
    assert done.stdout, f"tokengap {args} exited with {done.returncode}: {done.stderr}"
    return json.loads(done.stdout)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {condition}"
        time.sleep(0.03)
    return found


@contextmanager
def reserved_port():
    """A port that refuses connections, and that no one else is given, until a server binds it too."""
    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("127.0.0.1", 0))
        yield sock.getsockname()[1]


def _accepts(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(port, *args, cwd=None, **variables):
    """A command that serves on `port`."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [COMMAND, *map(str, args)], stdout=output, stderr=output, cwd=cwd, env=_environment(variables)
        )
        try:
            wait_for(lambda: process.poll() is not None or _accepts(port))
            assert process.poll() is None, os.pread(output.fileno(), 10_000, 0).decode()
            yield process
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE_SECONDS)
            finally:
                process.kill()


def send(port, path, body=None, headers=None):
    """The connection, with a request sent on it."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    if body is None:
        connection.request("GET", path, headers=headers or {})
    else:
        headers = {"Content-Type": "application/json"} | (headers or {})
        connection.request("POST", path, json.dumps(body).encode(), headers)
    return connection


def receive(sock):
    """A response, read to its end or to where it was cut, with the bytes in `body`."""
    response = http.client.HTTPResponse(sock)
    response.begin()
    try:
        response.body = response.read()
    except http.client.IncompleteRead as cut:
        response.body = cut.partial
    response.close()
    return response


def ask(port, path, body=None, headers=None):
    with closing(send(port, path, body, headers)) as connection:
        return receive(connection.sock)


class Proxy:
    def __init__(self, process, port, admin_port, log):
        self.process, self.port, self.admin_port, self.log = process, port, admin_port, log
        self.url, self.admin_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{admin_port}"

    def api(self, path):
        return json.loads(ask(self.admin_port, path).body)

    def records(self):
        return [json.loads(line) for line in re.findall(r".+\n", self.log.read_text())]


@contextmanager
def serving(*args, cwd=None, **variables):
    with reserved_port() as port, reserved_port() as admin_port, tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        ports = ("--listen", f"127.0.0.1:{port}", "--admin-listen", f"127.0.0.1:{admin_port}")
        with running(admin_port, "serve", *ports, "--log", log, *args, cwd=cwd, **variables) as process:
            wait_for(lambda: ask(admin_port, "/readyz").status == 200)
            yield Proxy(process, port, admin_port, log)
