"""Reloads and take-overs, which must drop nobody."""

import os
import shutil
import signal
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from tests.support.events import DONE
from tests.support.processes import Proxy, is_gone, run, wait_for
from tests.support.sockets import END, OK, ask, begin_stream, chunk, connect, post


@contextmanager
def load_on(proxy):
    """Counts how requests fare, on new connections and on kept ones."""
    fared, done = Counter(), threading.Event()

    def send(keep):
        client = None
        for _ in range(20_000):
            try:
                client = client or connect(proxy)
                response = client.ask(post())
                fared[response.status] += 1
                if not keep or response.header(b"connection") == b"close":
                    client = client.close()
            except (OSError, EOFError) as error:
                fared[repr(error)] += 1
                client = None
            if done.wait(0.003):
                return client and client.close()
        return None

    threads = [threading.Thread(target=send, args=(keep,)) for keep in (False, True, True)]
    for thread in threads:
        thread.start()
    try:
        yield fared
    finally:
        done.set()
        for thread in threads:
            thread.join()


def finish(client, server):
    server.send(chunk(DONE) + END)
    assert list(client.chunks()) == [DONE]
    client.close()


def test_a_reload_changes_new_requests_and_a_bad_file_changes_nothing(start, upstream, tmp_path):
    (config := tmp_path / "tokengap.toml").write_text('drain_timeout = "0s"\n')
    proxy = start(Proxy, upstream.url, "--config", config)
    stream = begin_stream(proxy, upstream)
    (old,) = proxy.workers()
    upstream.answer(OK)
    with load_on(proxy) as fared:
        config.write_text(
            'tag = "host=request:Host"\ngap_buckets = [1]\n[models.m]\nmax_gap_budget = "123ms"\n'
        )
        proxy.reload("reloaded")
    assert list(fared) == [200]
    assert "gap_buckets needs a restart" in proxy.stderr
    assert proxy.metric("model_budget_seconds", model="m", budget="max_gap") == 0.123

    config.write_text('tag = "team=request:X-Team"\nmax_gap_budget = 5\n')
    proxy.reload("has no unit")
    assert proxy.record(ask(proxy, post()).id)["tags"] == {"host": "caller"}
    assert (proxy.metric("config_reload_successful"), proxy.metric("worker_restarts_total")) == (0, 0)
    finish(*stream)
    wait_for(lambda: is_gone(old))
    assert [(r["outcome"], r.get("tags")) for r in proxy.records() if r["chunks"]] == [("ok", None)]


def test_a_storm_of_hangups_with_nothing_changed_leaves_the_worker_alone(start, upstream):
    proxy = start(Proxy, upstream.url)
    workers = proxy.workers()
    for _ in range(300):
        proxy.process.send_signal(signal.SIGHUP)
    proxy.record(ask(proxy, post()).id)
    assert (proxy.workers(), "reloaded" in proxy.stderr) == (workers, False)


def test_a_hangup_during_the_imports_is_survived(start, upstream):
    class Hurried(Proxy):
        def ready(self):
            status = Path(f"/proc/{self.process.pid}/status")
            wait_for(
                lambda: int(status.read_text().partition("SigBlk:")[2].split()[0], 16) & 1 or self.stderr
            )
            assert not self.stderr
            self.process.send_signal(signal.SIGHUP)
            super().ready()

    assert ask(start(Hurried, upstream.url), post()).status == 200


def test_a_worker_that_cannot_start_says_why(start, certificates, tmp_path):
    ca = shutil.copy(certificates.ca, tmp_path)
    proxy = start(Proxy, "https://127.0.0.1:1", "--upstream-ca", ca)
    Path(ca).unlink()
    proxy.reload("cannot be read")
    (worker,) = proxy.workers()
    os.kill(worker, signal.SIGKILL)
    wait_for(lambda: "a worker cannot start: --upstream-ca cannot be used ([Errno 2]" in proxy.stderr)


def test_a_new_process_takes_over_under_load_while_the_old_one_drains(start, upstream):
    old = start(Proxy, upstream.url)
    stream = begin_stream(old, upstream)
    upstream.answer(OK)
    same = ["--listen", old.url, "--admin-listen", old.admin]
    assert "--take-over" in run("serve", "--upstream", upstream.url, *same).stderr
    with load_on(old) as fared:
        new = start(Proxy, upstream.url, *same, "--take-over")
        wait_for(lambda: "has taken over" in old.stderr and len(new.records()) > 20)
        finish(*stream)
        assert old.process.wait(30) == 0
    assert list(fared) == [200]
    wait_for(lambda: sum(r["outcome"] == "ok" for r in old.records() + new.records()) == fared[200] + 1)
    workers = old.summary()["instance"]["workers"]
    assert [worker["pid"] for worker in workers] == new.workers()


def test_with_nobody_to_take_over_from_it_starts_and_warns_of_what_it_passes_over(start):
    proxy = start(
        Proxy,
        "llm.invalid:80",
        "--take-over",
        "--workers=2",
        "--workers=1",
        *["--config=/dev/null"] * 2,
        env={"HTTPS_PROXY": "http://u:SECRET@127.0.0.1:1"},
    )
    for phrase in (
        "--workers is given 2 times",
        "--config is given 2 times",
        "HTTPS_PROXY is set",
        "--upstream-proxy",
    ):
        assert phrase in proxy.stderr
    assert "SECRET" not in proxy.stderr
