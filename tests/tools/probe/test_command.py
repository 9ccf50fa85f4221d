"""The command against real sockets: what it sends, and what it says when something is wrong."""

import json
import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from tests.support.hops import Nginx
from tests.support.paths import model
from tests.support.processes import TOKENGAP, Proxy, free_port, wait_for
from tokengap.cli.probe import command

SECRET = "sk-0a1b2c3d4e5f"
QUICK = "?ttft=10ms&tokens=12"


def probe(*args, **env):
    result = CliRunner().invoke(command, list(map(str, args)), env=env, catch_exceptions=False)
    assert SECRET not in result.output
    return result


def probe_json(*args, **env):
    return json.loads(probe(*args, "--json", **env).stdout)


@pytest.fixture
def strict():
    """A server that, like OpenAI's, wants a key, refuses unknown fields, and quotes a wrong key."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, content_type, *pieces):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece)
                time.sleep(0.02)

        def do_GET(self):
            self.answer(200, "application/json", b'{"data": [{"id": "big\\u001b[2J"}]}')

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers, body))
            if (key := self.headers["Authorization"]) != f"Bearer {SECRET}":
                error = {"error": {"code": "invalid_api_key", "message": f"{key} at {self.path}"}}
                self.answer(401, "application/json", json.dumps(error).encode())
            elif body.keys() & {"timings_per_token", "max_tokens"}:
                self.answer(400, "application/json", b"{}")
            else:
                self.answer(200, "text/event-stream", *(data for _, data in model(tokens=15)))

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", requests
        yield server
        server.shutdown()


def test_it_asks_as_an_sdk_does_and_drops_what_a_strict_server_refuses(strict):
    options = "--api-key-env", "KEY", "-H", "X-Team: a", "-H", "user-agent: mine", "--tokens", 15, "--runs", 2
    result = probe(f"{strict.url}?key={SECRET}", *options, KEY=SECRET)
    assert result.exit_code == 0
    assert "no buffering between the model and hop 1\nInferred" in result.stdout
    assert "\x1b" not in result.output
    assert "keeper" not in result.output
    assert ["timings_per_token" in body for _, _, body in strict.requests] == [True, False, False, False]
    path, headers, body = strict.requests[-1]
    assert path == f"/v1/chat/completions?key={SECRET}"
    assert (body["model"], body["stream"], body["max_completion_tokens"]) == ("big\x1b[2J", True, 15)
    assert (headers["X-Team"], headers.get_all("User-Agent")) == ("a", ["mine"])
    assert "gzip" in headers["Accept-Encoding"]


def test_a_refusal_gives_its_code_and_not_its_message(strict):
    document = probe_json(f"{strict.url}?key={SECRET}", "--api-key-env", "KEY", KEY=SECRET + "0")
    assert document["summary"].startswith(
        "could not tell: hop 1: it answered 401 (invalid_api_key); give a key"
    )
    assert len(strict.requests) == 1


def test_a_body_from_a_file_is_sent(strict, tmp_path):
    body = {"model": "mine", "messages": [{"role": "user", "content": SECRET}]}
    (tmp_path / "body.json").write_text(json.dumps(body))
    options = "--body", f"@{tmp_path}/body.json", "-H", f"Authorization: Bearer {SECRET}"
    assert probe_json(strict.url, *options)["exit_code"] == 0
    assert strict.requests[-1][2] == body | {"stream": True}


@pytest.mark.parametrize(
    ("api", "basis"), [("chat", "server_clock"), ("ollama", "server_clock"), ("messages", "inferred")]
)
def test_each_api_streams_with_the_servers_clock_if_it_has_one(simulator, api, basis):
    document = probe_json(simulator.url + QUICK, "--api", api)
    assert (document["exit_code"], document["model"]) == (0, "simulated")
    assert {(run["chunks"], run["basis"]) for run in document["hops"][0]["runs"]} == {(12, basis)}


def test_a_model_stall_is_reported_and_exits_with_zero(simulator):
    result = probe(simulator.url + QUICK + "&stall=500ms&gzip=1")
    assert result.exit_code == 0
    assert "(measured). That is not buffering." in result.stdout


@pytest.mark.parametrize(
    ("tail", "options", "reason"),
    [
        ("?status=503", (), "it answered 503"),
        ("?ttft=0s&cut_at=6", (), "the connection was cut after"),
        ("?ttft=0s&error_at=6", (), "the server sent an error after 6 chunks"),
        ("?ttft=60s", ("--timeout", "500ms"), "try a longer --timeout"),
        ("?ttft=0s&tokens=2", (), "too short or too quick"),
        ("/v1/responses", (), "it answered 404"),
    ],
)
def test_a_failed_stream_exits_with_two_and_the_reason(simulator, tail, options, reason):
    result = probe(simulator.url + tail, *options)
    assert result.exit_code == 2
    assert reason in result.stdout.partition("could not tell: hop 1: ")[2]


def test_an_endless_stream_is_judged_on_what_came(simulator):
    result = probe(simulator.url + "?tokens=100000", "--tokens", 100000, "--timeout", "1s", "--runs", 1)
    assert result.exit_code == 0
    assert "was still streaming at --timeout" in result.stdout


def test_connection_failures_name_their_cause(simulator, start, certificates):
    tls = start(Nginx, simulator.port, "proxy_buffering off;", tls=certificates.server)
    urls = f"http://127.0.0.1:{free_port()}", tls.url, simulator.url.replace("http", "https")
    hops = probe_json(*(f"{url}?key={SECRET}" for url in urls))["hops"]
    for hop, reason in zip(hops, ("connection refused", "try --ca-file", "use http://"), strict=True):
        assert reason in hop["reason"]
    assert probe(tls.url + QUICK, "--insecure").exit_code == 0


@pytest.mark.slow
def test_the_proxys_record_is_found_behind_a_gateway_that_hides_its_id(simulator, start):
    proxy = start(Proxy, simulator.url, "--admin-token", SECRET)
    gateway = start(Nginx, proxy.port, "proxy_hide_header X-Tokengap-Id;")
    arguments = gateway.url + "?ttft=10ms&tokens=40", "--admin", proxy.admin

    refused = probe(*arguments, "--json")
    assert refused.exit_code == 2
    assert "wants its admin token" in json.loads(refused.stdout)["summary"]
    assert "not a tokengap admin port" in probe(gateway.url, "--admin", proxy.url).stderr

    result = probe(*arguments, TOKENGAP_ADMIN_TOKEN=SECRET)
    assert result.exit_code == 1
    assert "proxy sent" in result.stdout
    assert "buffered between the proxy and hop 1: " in result.stdout


def test_every_mistake_is_reported_together_without_quoting_it(tmp_path):
    (tmp_path / "empty.pem").write_text("nothing")
    result = probe(
        *(f"http://me:{SECRET}@127.0.0.1", f"ftp://127.0.0.1?{SECRET}", "http://127.0.0.1/generate_stream"),
        *("-H", SECRET, "--api-key-env", SECRET, "--body", "{" + SECRET, "--runs", 0, "--timeout", 5),
        *("--admin", f"http://127.0.0.1?{SECRET}", "--ca-file", tmp_path / "empty.pem"),
    )
    assert result.exit_code == 2
    for mistake in (
        "URL 1 contains credentials",
        "URL 2 must begin with http://",
        "--header 1 must be one line",
        "--api-key-env names a variable, which is not set",
        "--body is not JSON",
        "--runs must be a whole number",
        "--timeout has no unit",
        "--admin has a query",
        "--ca-file contains no certificate",
    ):
        assert mistake in result.stderr


@pytest.fixture
def running(simulator, tmp_path):
    """A probe that has begun its request."""
    with open(tmp_path / "stderr", "w") as stderr:
        arguments = [
            TOKENGAP,
            "probe",
            simulator.url + "?tokens=150",
            "--tokens",
            "150",
            "--runs",
            "1",
            "--json",
        ]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=stderr) as process:
            wait_for(lambda: "run 1, hop 1" in (tmp_path / "stderr").read_text(), 60)
            yield process
            process.kill()


def test_a_probe_that_was_kept_from_running_blames_no_hop(running):
    time.sleep(0.6)
    running.send_signal(signal.SIGSTOP)
    time.sleep(2)
    running.send_signal(signal.SIGCONT)
    assert "the probe itself did not get enough CPU" in json.loads(running.communicate()[0])["summary"]


def test_an_interrupt_does_not_pass_for_buffering(running):
    running.send_signal(signal.SIGINT)
    assert running.wait(30) == 130


def test_a_canary_stands_in_for_the_model(start):
    proxy = start(Proxy, f"http://127.0.0.1:{free_port()}", "--canary-token", SECRET)
    document = probe_json(proxy.url, "--canary-token", SECRET, "--api", "messages", "--runs", 1)
    (each,) = document["hops"][0]["runs"]
    assert (each["chunks"], each["hold"]["basis"], "problem" in each) == (150, "measured", False)
    assert "it answered 502" in probe_json(proxy.url, "--canary-token", "wrong")["summary"]
