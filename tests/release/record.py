"""How log.jsonl and contract/ were made. See README.md."""

import json
import os
import signal
import socket
import time

from tests.release import offers, traffic
from tests.release.product import HERE, connect, receive, request, wait_for
from tests.release.traffic import CHAT, STREAM


def _kind(record):
    """The log keeps one record of each kind, since each costs the tests a process."""
    rare = [word in str(record) for word in ("choices", "unmeasured", "kind_before", "/health")]
    status = record["status"] if record["outcome"] == "ok" else None
    return record["outcome"], record.get("verdict"), status, *rare


def record_log():
    with traffic.scene() as scene:
        proxy = scene.proxy
        for sock in scene.hanging:
            time.sleep(3)
            sock.close()
        with connect(proxy.port) as sock:  # the proxy's worker freezes
            worker = proxy.api("/api/summary")["instance"]["workers"][0]["pid"]
            sock.sendall(request(CHAT + "?tokens=70", STREAM))
            time.sleep(0.3)
            os.kill(worker, signal.SIGSTOP)
            time.sleep(0.8)
            os.kill(worker, signal.SIGCONT)
            receive(sock)
        with socket.socket() as sock:  # the client stops reading
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
            sock.connect(("127.0.0.1", proxy.port))
            sock.sendall(request(CHAT + "?tokens=100&pad=4000", STREAM))
            time.sleep(1.5)
            receive(sock)
        wait_for(lambda: len(proxy.records()) == len(scene.records) + 4)
        kinds = {}
        for line in (proxy.log.read_text() + scene.troubled_log).splitlines(keepends=True):
            kinds.setdefault(_kind(json.loads(line)), line)
        offers.LOG.write_text("".join(kinds.values()))


def record_contract():
    """Only what every run shows is a promise."""
    runs = []
    for _ in range(3):
        with traffic.scene() as scene:
            runs.append({subject.__name__: set(subject(scene)) for subject in offers.SUBJECTS})
    for name in runs[0]:
        always = set.intersection(*(run[name] for run in runs))
        (HERE / "contract" / f"{name}.txt").write_text("".join(f"{fact}\n" for fact in sorted(always)))


if __name__ == "__main__":
    record_log()
    record_contract()
