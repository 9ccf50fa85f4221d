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

from bench.processes import TOKENGAP, fetch, free_port, running

OUTSIDE_PROGRAMS = ("nginx", "haproxy", "vllm-router", "litellm")


@dataclass
class Peer:
    port: int
    pid: int | None = None  # None is the direct path
    admin_port: int = 0


def find(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))


def _command(name: str, source: int, peer: Peer, folder: Path) -> list[object]:
    config, here, url = folder / f"{name}.conf", f"127.0.0.1:{peer.port}", f"http://127.0.0.1:{source}"
    if name == "tokengap":
        ports = ["--listen", here, "--admin-listen", f"127.0.0.1:{peer.admin_port}"]
        return [*TOKENGAP, "serve", "--upstream", url, *ports, "--log", folder / "log.jsonl"]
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
              server {{ listen {here} backlog=4096; location / {{ proxy_pass http://source;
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
def started(name: str, source: int, folder: Path, core: int) -> Iterator[Peer]:
    if name == "direct":
        yield Peer(source)
        return
    peer = Peer(free_port(), admin_port=free_port())
    litellm = {"LITELLM_MASTER_KEY": "sk-bench", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    with running(_command(name, source, peer, folder), peer.port, core, **litellm) as process:
        peer.pid = process.pid
        for _ in range(100):  # until it has found the source healthy
            with suppress(OSError):
                ask(peer, "m")
                break
            time.sleep(0.2)
        yield peer


def ask(peer: Peer, model: str) -> None:
    body = {"model": model, "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    headers = {"Content-Type": "application/json", "Authorization": "Bearer sk-bench"}
    fetch(peer.port, "/v1/chat/completions", json.dumps(body).encode(), headers)
