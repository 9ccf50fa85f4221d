"""Start the programs that a benchmark needs, on loopback, and read what they use."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

TOKENGAP = [sys.executable, "-m", "tokengap"]
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def fetch(port: int, path: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> bytes:
    with _opener.open(
        urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, headers or {}), timeout=60
    ) as answer:
        return answer.read()


def metric(page: bytes, name: str) -> float:
    """The sum of its series."""
    return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", page.decode(), re.MULTILINE)))


@contextmanager
def running(
    command: Sequence[object], port: int, cores: Sequence[int] = (), **env: str
) -> Iterator[subprocess.Popen]:
    """From when it accepts connections on `port`."""
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
    with TemporaryFile() as output:
        process = subprocess.Popen(
            list(map(str, [*pinned, *command])),
            stdout=output,
            stderr=output,
            env=os.environ | env,
            process_group=0,
        )
        try:
            deadline = time.monotonic() + 120
            while not _accepts(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise SystemExit(f"{command[0]} did not start:\n{output.read().decode()[-2000:]}")
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def wait_until_ready(admin_port: int) -> None:
    for _ in range(600):
        with suppress(OSError):
            fetch(admin_port, "/readyz")
            return
        time.sleep(0.05)
    raise SystemExit("tokengap did not become ready")


def _accepts(port: int) -> bool:
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


def family(pid: int) -> list[int]:
    """A process and all below it."""
    children: list[int] = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, path.read_text().split())
    return [pid, *(each for child in children for each in family(child))]


def cpu_seconds(pid: int) -> float:
    paths = [path for each in family(pid) for path in Path(f"/proc/{each}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in paths) / 1e9


def resident_mb(pid: int) -> float:
    pages = sum(int(Path(f"/proc/{each}/statm").read_text().split()[1]) for each in family(pid))
    return pages * os.sysconf("SC_PAGESIZE") / 1e6


def descriptors(pid: int) -> int:
    return sum(len(os.listdir(f"/proc/{each}/fd")) for each in family(pid))
