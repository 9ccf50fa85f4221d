"""SIGTERM: streams finish or are cut, and each gets its record."""

import os
import signal
import time
from contextlib import ExitStack

import pytest

from tests.support.events import DONE
from tests.support.processes import Proxy, accepts, get, is_gone, wait_for
from tests.support.sockets import END, STREAM_HEAD, ask, begin_stream, chunk, connect, post
from tokengap.supervisor.fleet import STUCK_SECONDS


@pytest.mark.parametrize("to_all", [False, True], ids=["to the supervisor", "to every process"])
def test_sigterm_drains(start, upstream, to_all):
    proxy = start(Proxy, upstream.url, "--drain-delay=2s")
    idle = connect(proxy)
    idle.ask(post())
    client, server = begin_stream(proxy, upstream)
    for pid in [*(proxy.workers() if to_all else []), proxy.process.pid]:
        os.kill(pid, signal.SIGTERM)
    wait_for(lambda: get(proxy.admin + "/readyz")[0] == 503)
    upstream.answer(STREAM_HEAD + END)
    wait_for(lambda: ask(proxy, post()).header(b"connection") == b"close")
    wait_for(lambda: not accepts(proxy.port))
    assert idle.is_closed()
    assert (get(proxy.admin + "/healthz")[0], proxy.metric("worker_restarts_total")) == (200, 0)
    server.send(chunk(DONE) + END)
    assert list(client.chunks()) == [DONE]
    assert proxy.process.wait(20) == 0
    assert (proxy.records()[-1]["outcome"], proxy.records()[-1]["chunks"]) == ("ok", 1)


@pytest.mark.parametrize("flags", [["--drain-timeout=300ms"], []], ids=["drain timeout", "second signal"])
def test_streams_that_outlast_the_drain_are_cut_and_recorded(start, upstream, flags):
    proxy = start(Proxy, upstream.url, *flags)
    client, _ = begin_stream(proxy, upstream)
    proxy.process.terminate()
    if not flags:
        wait_for(lambda: not accepts(proxy.port))
        proxy.process.send_signal(signal.SIGINT)
    assert proxy.process.wait(20) == 0
    assert client.is_closed()
    assert [record["outcome"] for record in proxy.records()] == ["shutdown"]


def test_a_supervisor_that_is_late_still_writes_a_workers_last_records(start, upstream):
    proxy = start(Proxy, upstream.url, "--drain-timeout=1s")
    with begin_stream(proxy, upstream)[0]:
        (worker,) = proxy.workers()
        proxy.process.terminate()
        wait_for(lambda: not accepts(proxy.port))
        proxy.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: is_gone(worker))
        proxy.process.send_signal(signal.SIGCONT)
        assert proxy.process.wait(20) == 0
    assert [record["outcome"] for record in proxy.records()] == ["shutdown"]


SLOW_MEASURING = """
import time
from tokengap.timing.meter import Meter

def finish(*args, finish=Meter.finish, **options):
    time.sleep(0.1)
    return finish(*args, **options)

Meter.finish = finish
"""


@pytest.mark.slow
def test_records_that_take_seconds_to_make_are_waited_for(start, upstream, tmp_path):
    """Forty slow records stand for the thousands of a busy worker."""
    (tmp_path / "sitecustomize.py").write_text(SLOW_MEASURING)
    proxy = start(Proxy, upstream.url, "--drain-timeout=1ms", env={"PYTHONPATH": str(tmp_path)})
    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(begin_stream(proxy, upstream)[0])
        stopped_at = time.monotonic()
        proxy.process.terminate()
        assert proxy.process.wait(60) == 0
    assert [record["outcome"] for record in proxy.records()] == ["shutdown"] * 40
    assert time.monotonic() - stopped_at > STUCK_SECONDS


@pytest.mark.slow
def test_an_exit_waits_only_so_long_for_records_and_counts_the_rest(start, upstream, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        SLOW_MEASURING + "import tokengap.supervisor.fleet as f; f.EXIT_SECONDS = 0"
    )
    proxy = start(Proxy, upstream.url, "--drain-timeout=1ms", env={"PYTHONPATH": str(tmp_path)})
    with ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(begin_stream(proxy, upstream)[0])
        proxy.process.terminate()
        assert proxy.process.wait(60) == 0
    assert f"{100 - len(proxy.records())} records were dropped" in proxy.stderr


def test_the_last_records_do_not_overflow_the_logs_queue(start, upstream, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from tokengap.export import line_writer\nline_writer.MAX_QUEUED_BYTES = 1000"
    )
    proxy = start(Proxy, upstream.url, env={"PYTHONPATH": str(tmp_path)})
    with ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(begin_stream(proxy, upstream)[0])
        proxy.process.terminate()
        wait_for(lambda: not accepts(proxy.port))
        proxy.process.terminate()
        assert proxy.process.wait(20) == 0
    assert len(proxy.records()) == 50


def test_a_frozen_worker_is_killed_and_its_loss_is_reported(start, upstream):
    proxy = start(Proxy, upstream.url, "--drain-timeout=1ms")
    with begin_stream(proxy, upstream)[0] as client:
        os.kill(proxy.workers()[0], signal.SIGSTOP)
        proxy.process.terminate()
        assert proxy.process.wait(20) == 0
        assert client.is_closed()
    assert "cutting 1 requests and losing 1 records" in proxy.stderr
