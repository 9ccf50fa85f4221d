"""tokengap and its peers, each set up to relay one source on one core."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bench.processes import TOKENGAP, fetch, free_port, running, wait_until_ready

OUTSIDE_PROGRAMS = ("nginx", "haproxy", "vllm-router", "litellm")
TOKENGAPS = ("native", "python", "baseline")  # the two cores, and another checkout


@dataclass(frozen=True)
class Setup:
    folder: Path
    source: int
    cores: list[int]
    certificate: Path  # with its key
    baseline: Path | None
    tls: str = ""  # on the side of the "client" or of "upstream"
    workers: int = 1


@dataclass
class Peer:
    port: int
    pid: int | None = None  # None is the direct path
    admin_port: int = 0


def find(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))


def _command(name: str, peer: Peer, setup: Setup) -> list[object]:
    folder, source, certificate = setup.folder, setup.source, setup.certificate
    config, here = folder / f"{name}.conf", f"127.0.0.1:{peer.port}"
    scheme = "https" if setup.tls == "upstream" else "http"
    url = f"{scheme}://127.0.0.1:{source}"
    if name in TOKENGAPS:
        flags = ["--listen", here, "--admin-listen", f"127.0.0.1:{peer.admin_port}"]
        flags += ["--log", folder / "log.jsonl", "--workers", setup.workers]
        flags += {"client": ["--tls-cert", certificate], "upstream": ["--upstream-ca", certificate]}.get(
            setup.tls, []
        )
        return [*TOKENGAP, "serve", "--upstream", url, *flags, *(["--core", name] * (name != "baseline"))]
    if name == "aiohttp":
        return [sys.executable, Path(__file__).with_name("aiohttp_relay.py"), source, peer.port]
    if name == "nginx":
        temporary = "".join(
            f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        config.write_text(
            f"""daemon off; master_process off; pid {folder}/pid; events {{ worker_connections 16384; }}
            http {{ access_log {folder}/access.log; {temporary} keepalive_requests 100000000;
              upstream source {{ server 127.0.0.1:{source}; keepalive 1024; keepalive_requests 100000000; }}
              ssl_certificate {certificate}; ssl_certificate_key {certificate};
              ssl_protocols TLSv1.3; proxy_ssl_protocols TLSv1.3;
              server {{ listen {here} backlog=4096 {"ssl" * (setup.tls == "client")};
                location / {{ proxy_pass {scheme}://source;
                proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }} }} }}"""
        )
        return [find(name), "-e", "stderr", "-c", config]
    if name == "haproxy":
        timeouts = "".join(f" timeout {kind} 1m\n" for kind in ("connect", "client", "server"))
        config.write_text(
            f"global\n nbthread 1\n maxconn 6000\ndefaults\n mode http\n option http-no-delay\n{timeouts}"
            f"listen relay\n bind {here}\n server source 127.0.0.1:{source}\n"
        )
        return [find(name), "-db", "-f", config]
    where = ["--host", "127.0.0.1", "--port", peer.port]
    if name == "vllm-router":
        metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", peer.admin_port]
        return [
            find(name),
            *where,
            *metrics,
            "--worker-urls",
            url,
            "--policy",
            "round_robin",
            "--log-level",
            "error",
        ]
    model = {"model": "openai/m", "api_base": f"{url}/v1", "api_key": "none"}
    config.write_text(json.dumps({"model_list": [{"model_name": "m", "litellm_params": model}]}))
    return [find(name), *where, "--config", config]


@contextmanager
def started(name: str, setup: Setup) -> Iterator[Peer]:
    if name == "direct":
        yield Peer(setup.source)
        return
    peer = Peer(free_port(), admin_port=free_port())
    env = {"LITELLM_MASTER_KEY": "sk-bench", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    if name == "baseline":
        env["PYTHONPATH"] = str(setup.baseline / "proxy")
    with running(_command(name, peer, setup), peer.port, setup.cores, **env) as process:
        peer.pid = process.pid
        if name in TOKENGAPS:
            wait_until_ready(peer.admin_port)
        for _ in range(0 if setup.tls == "client" else 100):  # until it has found the source healthy
            with suppress(OSError):
                ask(peer, "m")
                break
            time.sleep(0.2)
        yield peer


def ask(peer: Peer, model: str) -> None:
    body = {"model": model, "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    headers = {"Content-Type": "application/json", "Authorization": "Bearer sk-bench"}
    fetch(peer.port, "/v1/chat/completions", json.dumps(body).encode(), headers)
