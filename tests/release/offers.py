"""What the product offers. Each function gives the facts for the file of its name in contract/."""

import json
from contextlib import closing, contextmanager

import yaml

from tests.release import facts
from tests.release.product import (
    CHECKOUT,
    HERE,
    ask,
    reserved_port,
    run,
    run_json,
    running,
    send,
    serving,
    wait_for,
)

LOG = HERE / "log.jsonl"
CHAT = "/v1/chat/completions"
STREAM = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}


@contextmanager
def scene():
    """A proxy with default settings that has seen varied traffic, and has one stream hanging."""
    with (
        reserved_port() as port,
        running(port, "simulate", "--listen", f"127.0.0.1:{port}", "--ttft", "20ms", "--tokens", "20"),
        serving("--upstream", f"127.0.0.1:{port}", "--log-timelines", "--drain-timeout", "0s") as proxy,
    ):
        trace = {"X-Request-Id": "mine", "traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
        ask(proxy.port, CHAT + "?stall=900ms", STREAM, trace)
        for query in ("tokens=5", "burst=15&tokens=30", "cut_at=3", "error_at=3", "status=404", "status=503"):
            ask(proxy.port, f"{CHAT}?{query}", STREAM)
        ask(proxy.port, CHAT + "?tokens=3", {"model": "m"})
        wait_for(lambda: len(proxy.records()) == 8)
        with closing(send(proxy.port, CHAT + "?stall=1h&stall_at=3", STREAM)):
            wait_for(lambda: proxy.api("/api/summary")["now"]["stalled_streams"])
            yield proxy


def commands(proxy):
    yield from facts.options("tokengap", run("--help").stdout)
    for name in ("demo", "probe", "report", "serve", "show", "simulate", "top"):
        yield from facts.options(name, run(name, "--help").stdout)


def metrics(proxy):
    yield from facts.series(ask(proxy.admin_port, "/metrics").body.decode())


def log(proxy):
    for record in proxy.records():
        yield from facts.shape("record", record)


def admin(proxy):
    for path in ("/", "/healthz", "/readyz", "/metrics", "/api/summary", "/api/streams", "/api/streams/no"):
        response = ask(proxy.admin_port, path)
        yield f"GET {path} answers {response.status} {response.headers.get_content_type()}"
    summary = proxy.api("/api/summary")
    del summary["steps"], summary["verdicts"]
    yield from facts.shape("/api/summary", summary)
    yield from facts.shape(
        "/api/streams/ID", proxy.api(f"/api/streams/{proxy.records()[0]['id']}?explain=true")
    )


def report(proxy):
    yield from facts.shape("report", run_json("report", LOG, "--baseline", LOG, "--tokens", 100))


def show(proxy):
    first = json.loads(LOG.read_text().splitlines()[0])
    yield from facts.shape("show", run_json("show", first["id"], "--log", LOG))


def deploy(proxy):
    for group in yaml.safe_load((CHECKOUT / "deploy/prometheus/rules.yml").read_text())["groups"]:
        for rule in group["rules"]:
            yield f"alert {rule['alert']}" if "alert" in rule else f"recording rule {rule['record']}"
    yield "dashboard uid " + json.loads((CHECKOUT / "grafana/dashboards/tokengap.json").read_text())["uid"]
    yield from facts.shape(
        "helm", yaml.safe_load((CHECKOUT / "deploy/helm/tokengap/values.yaml").read_text())
    )


SUBJECTS = (commands, metrics, log, admin, report, show, deploy)
