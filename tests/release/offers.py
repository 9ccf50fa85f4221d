"""What the product offers. Each function gives the facts for the file of its name in contract/."""

import base64
import gzip
import json
import re
import ssl
import tempfile
import tomllib
from pathlib import Path

import jsonschema
import trustme
import yaml

from tests.release import facts
from tests.release.product import (
    CHECKOUT,
    HERE,
    ask,
    connect,
    each,
    json_lines,
    printed,
    receive,
    request,
    reserved_port,
    run,
    running,
    stop,
    wait_for,
)
from tests.release.traffic import (
    CHAT,
    DONE,
    HEAD,
    REQUEST_ID,
    STREAM,
    TRACE_ID,
    event,
    scripted,
    scripted_server,
)

LOG, CONFIG = HERE / "log.jsonl", HERE / "config.toml"
COMMANDS = ("demo", "probe", "report", "serve", "show", "simulate", "top")
APIS = ("chat", "completions", "responses", "messages", "generate", "other")
PROBE_APIS = ("chat", "completions", "responses", "messages", "ollama", "ollama-generate", "llamacpp", "raw")
VERDICTS = ("smooth", "model", "upstream_buffer", "proxy", "client")
OUTCOMES = (
    *("ok", "upstream_error", "upstream_cut", "upstream_timeout", "upstream_unreachable"),
    *("client_abort", "client_timeout", "rejected", "shutdown", "failed"),
)


def _run_all(cases):
    """By name, each of these command lines once it has ended."""
    return dict(zip(cases, each(lambda args: run(*args), cases.values()), strict=True))


def _exits(command, done):
    return [f"{command} exits {each.returncode} {case}" for case, each in done.items()]


def commands(scene):
    for name, done in _run_all({name: (name, "--help") for name in COMMANDS}).items():
        yield from facts.options(name, done.stdout)
    yield from facts.options("tokengap", run("--help").stdout)
    choices = {"probe --api": PROBE_APIS, "top --outcome": OUTCOMES, "top --verdict": VERDICTS}
    for flag, done in _run_all({flag: (*flag.split(), "?") for flag in choices}).items():
        offered = re.findall(r"[\w-]+", done.stderr)  # the refusal lists the choices
        yield from (f"{flag} can be {choice}" for choice in choices[flag] if choice in offered)


def _variables(config):
    def text(value):
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    return {f"TOKENGAP_{key.replace('-', '_').upper()}": text(value) for key, value in config.items()}


def _effects(source):
    """What can be seen of config.toml's settings, given as a file or as variables."""
    authority, upstream_tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate, client_tls = authority.issue_cert("127.0.0.1"), ssl.create_default_context()
    certificate.configure_cert(upstream_tls)
    authority.configure_trust(client_tls)
    with (
        tempfile.TemporaryDirectory() as name,
        scripted_server(upstream_tls) as server,
        reserved_port() as port,
        reserved_port() as admin,
    ):
        folder, ports = Path(name), {"8000": server.port, "8470": port, "9470": admin}
        text = re.sub(r'(?<=:)\d+(?=")', lambda found: str(ports[found[0]]), CONFIG.read_text())
        (folder / "config.toml").write_text(text)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        args, variables = (("--config", "config.toml"), {})
        if source == "variables":
            args, variables = (), _variables(tomllib.loads(text)) | {"TOKENGAP_PORT": "is Kubernetes' own"}
        with running(admin, "serve", *args, cwd=folder, **variables) as process:
            wait_for(lambda: ask(admin, "/readyz").status == 200)
            with client_tls.wrap_socket(connect(port), server_hostname="127.0.0.1") as sock:
                sock.sendall(request(CHAT, scripted(HEAD, event(), DONE), {"Accept-Encoding": "gzip"}))
                yield f"the client gets X-Accel-Buffering: {receive(sock).headers['X-Accel-Buffering']}"
            for header in (
                "Host",
                "Accept-Encoding",
                "X-Forwarded-For",
                "X-Forwarded-Proto",
                "X-Forwarded-Host",
            ):
                yield f"upstream gets {header}: {server.heard[0][header]}"
            record = wait_for(lambda: json_lines((folder / "requests.jsonl").read_text()))[0]
            yield f"the log has timelines: {'timeline' in record}"
            yield from _guarded(admin)
            metrics = ask(admin, "/metrics").body.decode()
            for fact in facts.series(metrics):
                if re.search(r"_(tbt|hold|ttft|output)_\w+ has le=| has model=", fact):
                    yield fact
            for name, labels, value in re.findall(
                r"^(\w+(?:budget|threshold)_seconds)(\S*) (\S+)", metrics, re.M
            ):
                yield " ".join([name, *sorted(re.findall(r'"(.*?)"', labels)), f"is {float(value):g}"])
            yield f"serve exits {stop(process)} on SIGTERM"


def _guarded(admin):
    for path in ("/", "/api/summary", "/api/streams", "/metrics", "/healthz", "/readyz"):
        yield f"{path} answers {ask(admin, path).status} without the token"
    refusal = ask(admin, "/api/summary")
    yield from facts.shape("401", json.loads(refusal.body))
    yield f"401 asks for {refusal.headers['WWW-Authenticate'].split()[0]}"
    for value in ("Bearer example", "Basic " + base64.b64encode(b"anyone:example").decode()):
        response = ask(admin, "/api/summary", headers={"Authorization": value})
        yield f"/api/summary answers {response.status} to {value.split()[0]}"
    top = run("top", "--json", "--admin", f"http://127.0.0.1:{admin}", TOKENGAP_ADMIN_TOKEN="example")
    workers = printed(top)["summary"]["instance"]["workers"]
    yield f"top, with TOKENGAP_ADMIN_TOKEN, sees {len(workers)} workers"


def settings(scene):
    for found in each(
        lambda source: [f"{source}: {fact}" for fact in _effects(source)], ("file", "variables")
    ):
        yield from found
    # A variable that is no longer read would be ignored in silence. One that is read gets its mistake named.
    wrong = dict.fromkeys(_variables(tomllib.loads(CONFIG.read_text())), "/no such/?")
    refused = run("serve", **wrong)
    yield f"serve exits {refused.returncode} on wrong settings"
    yield from (f"serve checks {name}" for name in wrong if re.search(rf"\b{name}\b", refused.stderr))
    layers = {
        "TOKENGAP_CONFIG": str(CONFIG),
        "TOKENGAP_TBT_P50_BUDGET": "32ms",
        "TOKENGAP_TBT_P99_BUDGET": "1s",
    }
    for row in printed(run("report", LOG, "--json", "--tbt-p99-budget=3s", **layers))["all"]["budgets"]:
        budget = f"{row.get('figure')} {row.get('statistic')} is {float(row.get('budget_ms', 0)):g} ms"
        yield f"report, by flag over variable over TOKENGAP_CONFIG: {budget}"


def metrics(scene):
    yield from facts.series(ask(scene.proxy.admin_port, "/metrics").body.decode())
    response = ask(
        scene.proxy.admin_port, "/metrics", headers={"Accept": "application/openmetrics-text; version=1.0.0"}
    )
    yield f"/metrics can be {response.headers.get_content_type()}"
    yield from facts.exemplars(response.body.decode())


def log(scene):
    for record in scene.records + json_lines(scene.troubled_log):
        yield from facts.shape("record", record)
        yield from (
            f"{key} can be {record[key]}"
            for key in ("v", "outcome", "api", "basis", "unmeasured")
            if key in record
        )
        yield f"time is in UTC: {bool(re.fullmatch(r'[0-9-]{10}T[0-9:.]+Z', record['time']))}"


def errors(scene):
    for cause, response in scene.errors.items():
        error = json.loads(response.body)["error"]
        yield f"{cause}: {response.status} {error['type']} {error['code']}"
        yield f"{cause}: Content-Type is {response.headers.get_content_type()}"
        yield from (
            f"{cause}: has {name}" for name in ("X-Tokengap-Id", "Retry-After") if name in response.headers
        )
        yield from facts.shape("error", error)
        yield from (f"error has {key}" for key in error)


def admin(scene):
    proxy, id = scene.proxy, scene.records[0]["id"]
    filters = {"api": APIS, "verdict": VERDICTS, "outcome": OUTCOMES, "rank": ("gap", "ttft")}
    for path in (
        *("/", "/healthz", "/readyz", "/metrics", "/api/no-such-route", "/api/streams/no-such-id"),
        *(f"/api/summary?{query}" for query in ("", "window=5s", "window=15m", "model=m", "window=x")),
        *(f"/api/streams?{query}" for query in ("", "q=a", "model=m", "within=5m", "limit=1000", "limit=x")),
        *(f"/api/streams?live_limit={limit}" for limit in (0, 100)),
        *(f"/api/streams?{name}={value}" for name, values in filters.items() for value in values),
    ):
        response = ask(proxy.admin_port, path)
        yield f"GET {path.rstrip('?')} answers {response.status} {response.headers.get_content_type()}"
        if response.status >= 400:
            yield from facts.shape(str(response.status), json.loads(response.body))
    for query in (
        f"q={REQUEST_ID}",
        f"q={TRACE_ID}",
        "model=healthy",
        "api=messages",
        "outcome=upstream_cut",
        "limit=1",
    ):
        yield f"/api/streams?{query} finds {len(proxy.api('/api/streams?' + query)['recent'])}"
    yield from facts.shape("/api/streams", proxy.api("/api/streams"))
    yield from facts.shape("/api/streams/ID", proxy.api(f"/api/streams/{id}?explain=true"))
    for live in proxy.api("/api/streams")["live"]:
        yield from facts.shape("/api/streams/LIVE", proxy.api(f"/api/streams/{live['id']}?explain=true"))
    wait_for(lambda: proxy.api("/api/summary")["steps"])
    yield from facts.shape("/api/summary", proxy.api("/api/summary"))
    yield from facts.shape("/api/summary", proxy.api("/api/summary?model=m"))


def top(scene):
    admin = ("top", "--admin", scene.proxy.admin_url)
    narrowed = ("--window=1m", "--model=m", "--verdict=model", "--outcome=ok", "--search=a", "--limit=5")
    wait_for(lambda: scene.proxy.api("/api/summary")["steps"])
    with reserved_port() as closed:
        done = _run_all(
            {
                "with --json": (*admin, "--json", "--limit=100"),
                "with --once and filters": (*admin, "--once", *narrowed),
                "without a proxy": ("top", "--admin", f"http://127.0.0.1:{closed}"),
            }
        )
    yield from _exits("top", done)
    yield from facts.shape("top", printed(done["with --json"]))


def show(scene):
    ids = [record["id"] for record in json_lines(LOG.read_text())]
    for id, done in _run_all({id: ("show", id, "--log", LOG, "--json") for id in ids}).items():
        yield f"show {id} --log finds {printed(done)['id']}, and exits {done.returncode}"
        yield from facts.shape("show --log", printed(done))
    admin = ("--admin", scene.proxy.admin_url)
    with reserved_port() as closed:
        done = _run_all(
            {
                "given a request id": ("show", REQUEST_ID, *admin, "--json"),
                "given a trace id, as text": ("show", TRACE_ID, "--log", LOG),
                "if nothing matches": ("show", "no-such-id", *admin),
                "if several match": ("show", "a", "--log", LOG),
                "without a proxy": ("show", "a", "--admin", f"http://127.0.0.1:{closed}"),
                "without the log": ("show", "a", "--log", HERE / "no-such-log"),
            }
        )
    yield from _exits("show", done)
    yield from facts.shape("show", printed(done["given a request id"]))


def report(scene):
    records = json_lines(LOG.read_text())
    healthy = next(record for record in records if record["model"] == "healthy")
    with tempfile.TemporaryDirectory() as name:
        good, idle, damaged = (Path(name, file) for file in ("good", "idle", "damaged.gz"))
        good.write_text(
            "".join(
                json.dumps(healthy | {"id": f"{n:016x}"}, separators=(",", ":")) + "\n" for n in range(500)
            )
        )
        idle.write_text(next(line for line in LOG.read_text().splitlines(True) if '"/health"' in line))
        damaged.write_bytes(gzip.compress(b"not a record\n" + LOG.read_bytes()) + gzip.compress(b"\n")[:12])
        done = _run_all(
            {
                "on the log": ("report", LOG, "--baseline", LOG, "--tokens=100", "--json"),
                "on the log, as text": (
                    "report",
                    LOG,
                    "--baseline",
                    LOG,
                    "--tokens=100",
                    "--model=m",
                    "--config",
                    CONFIG,
                ),
                "on a damaged log": (
                    "report",
                    damaged,
                    "--baseline",
                    good,
                    "--json",
                    "--since=2020-01-01T00:00",
                    "--until=2100-01-01T00:00",
                ),
                "with --check, if all is well": ("report", good, "--check", "--json"),
                "with --check, if a budget is missed": (
                    "report",
                    good,
                    "--check",
                    "--json",
                    "--ttft-p50-budget=1ms",
                ),
                "with --check, if nothing was generated": ("report", idle, "--check", "--json"),
                "without a record": ("report", "-"),
                "without the log": ("report", HERE / "no-such-log"),
            }
        )
    yield from _exits("report", done)
    for case in done:
        if "--json" in done[case].args:
            yield from facts.shape("report", printed(done[case]))
        if "--check" in case:
            yield f"report's result is {printed(done[case])['result']} {case}"
    whole = printed(done["on the log"])
    read = whole["logs"][0]
    yield f"report reads {read['records']} of {read['lines']} lines, and skips {read['skipped']}"


def probe(scene):
    direct, proxy = f"http://127.0.0.1:{scene.simulator_port}", scene.proxy
    usual = ("--json", "--runs=1", "--model=probed")
    with reserved_port() as closed:
        done = _run_all(
            {
                "on a model stall": (
                    "probe",
                    proxy.url,
                    "--admin",
                    proxy.admin_url,
                    "-H",
                    "X-Simulate: stall=900ms&tokens=30",
                    *usual,
                ),
                "on a buffer": (
                    "probe",
                    f"{direct}{CHAT}?tokens=30",
                    f"{direct}{CHAT}?tokens=90&burst=30",
                    *usual,
                ),
                "on a closed port": ("probe", f"http://127.0.0.1:{closed}", *usual),
            }
        )
    yield from _exits("probe", done)
    for case in done:
        answer = printed(done[case])
        yield f"probe's result is {answer['result']} {case}"
        yield from facts.shape("probe", answer | {"notes": answer["notes"][:0]})  # a remark may be dropped


def demo(scene):
    with reserved_port() as port, reserved_port() as admin:
        ports = ("--listen", f"127.0.0.1:{port}", "--admin-listen", f"127.0.0.1:{admin}")
        with running(admin, "demo", "--json", "--duration=5m", *ports) as process:
            yield from facts.shape("demo", wait_for(lambda: json_lines(process.output()))[0])
            yield f"demo exits {stop(process)} on SIGTERM"


def simulate(scene):
    port = scene.simulator_port
    for path in ("/health", "/v1/models", "/api/tags"):
        yield f"GET {path} answers {ask(port, path).status}"
    for path in (CHAT, "/v1/messages", "/api/chat"):
        response = ask(port, path + "?tokens=2", STREAM)
        yield f"POST {path} answers {response.status} {response.headers.get_content_type()}"
    yield f"X-Simulate: status=418 answers {ask(port, CHAT, STREAM, {'X-Simulate': 'status=418'}).status}"


def deploy(scene):
    for file in CHECKOUT.glob("deploy/prometheus/*.yml"):
        for group in yaml.safe_load(file.read_text()).get("groups", ()):
            for rule in group["rules"]:
                yield f"alert {rule['alert']}" if "alert" in rule else f"recording rule {rule['record']}"
    for file in (*CHECKOUT.glob("grafana/**/*.json"), *CHECKOUT.glob("deploy/**/*.json")):
        if "panels" in (dashboard := json.loads(file.read_text())):
            yield f"{'helm ' * ('helm' in file.relative_to(CHECKOUT).parts)}dashboard uid {dashboard['uid']}"
    chart = CHECKOUT / "deploy/helm/tokengap"
    for fact in facts.shape("helm", yaml.safe_load((chart / "values.yaml").read_text())):
        if fact.count(".") <= 2:  # below that is Kubernetes' own syntax
            yield fact
    schema = json.loads((chart / "values.schema.json").read_text())
    jsonschema.validate(yaml.safe_load((HERE / "helm-values.yaml").read_text()), schema)
    yield "the chart accepts helm-values.yaml"


SUBJECTS = (commands, settings, metrics, log, errors, admin, top, show, report, probe, demo, simulate, deploy)
