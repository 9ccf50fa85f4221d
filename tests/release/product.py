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
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

HERE = Path(__file__).parent
CHECKOUT = Path(os.environ.get("RELEASE_CHECKOUT", HERE.parents[1]))
COMMAND = os.environ.get("RELEASE_COMMAND", str(Path(sys.executable).with_name("tokengap")))
PATIENCE_SECONDS = 60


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


def printed(done):
    """The JSON that a command printed."""
    assert done.stdout, f"{done.args} exited with {done.returncode}: {done.stderr}"
    return json.loads(done.stdout)


def each(function, items):
    """`map`, a few at a time, since most of the time goes on starting processes and on waiting."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(function, items))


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
    """A command that serves on `port`. Its `output()` is all that it has printed so far."""
    with tempfile.NamedTemporaryFile("a") as output:
        process = subprocess.Popen(
            [COMMAND, *map(str, args)], stdout=output, stderr=output, cwd=cwd, env=_environment(variables)
        )
        process.output = Path(output.name).read_text
        try:
            wait_for(lambda: process.poll() is not None or _accepts(port))
            assert process.poll() is None, process.output()
            yield process
        finally:
            stop(process)


def stop(process):
    """Its exit code after SIGTERM."""
    process.terminate()
    try:
        return process.wait(PATIENCE_SECONDS)
    finally:
        process.kill()


def json_lines(text):
    return [json.loads(line) for line in re.findall(r"^\{.*\n", text, re.M)]


def connect(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)


def request(path, body=None, headers=None):
    data = b"" if body is None else json.dumps(body).encode()
    fields = {"Host": "localhost"} | (headers or {})
    if data:
        fields |= {"Content-Type": "application/json", "Content-Length": len(data)}
    lines = [f"{'POST' if data else 'GET'} {path} HTTP/1.1", *(f"{name}: {fields[name]}" for name in fields)]
    return "\r\n".join([*lines, "", ""]).encode() + data


def receive(sock):
    """A response, read to its end or to where it was cut, with the bytes in `body`."""
    with closing(http.client.HTTPResponse(sock)) as response:
        response.begin()
        try:
            response.body = response.read()
        except http.client.IncompleteRead as cut:
            response.body = cut.partial
    return response


def exchange(port, data):
    with connect(port) as sock:
        sock.sendall(data)
        return receive(sock)


def ask(port, path, body=None, headers=None):
    return exchange(port, request(path, body, headers))


class Proxy:
    def __init__(self, process, port, admin_port, log):
        self.process, self.port, self.admin_port, self.log = process, port, admin_port, log
        self.url, self.admin_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{admin_port}"

    def api(self, path):
        return json.loads(ask(self.admin_port, path).body)

    def records(self):
        return json_lines(self.log.read_text())

    def logged(self, response):
        """The record of this response, once it is in the log."""
        id = response.headers["X-Tokengap-Id"]
        return wait_for(lambda: [record for record in self.records() if record["id"] == id])[0]


@contextmanager
def serving(upstream, *args):
    with reserved_port() as port, reserved_port() as admin_port, tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        ports = ("--listen", f"127.0.0.1:{port}", "--admin-listen", f"127.0.0.1:{admin_port}")
        usual = ("--upstream", upstream, "--log", log, "--log-timelines", "--drain-timeout", "0s")
        with running(admin_port, "serve", *ports, *usual, *args) as process:
            wait_for(lambda: ask(admin_port, "/readyz").status == 200)
            yield Proxy(process, port, admin_port, log)
