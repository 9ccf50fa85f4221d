"""A worker that leaves loses no request."""

import http.client
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.events import DONE
from tests.support.processes import Proxy, wait_for
from tests.support.sockets import END, OK, begin_stream, chunk, connect, post
from tokengap.relay import server


def test_each_open_connection_is_served_once_more_and_told_to_reconnect(relay, upstream):
    proxy = relay(upstream.url)
    streaming, source = begin_stream(proxy, upstream)
    upstream.answer(OK)
    kept, silent, half = connect(proxy), connect(proxy), connect(proxy)
    half.send(post()[:20])
    assert kept.ask(post()).header(b"connection") is None
    thawed, queued = proxy.freeze(), [connect(proxy) for _ in range(50)]  # in the kernel's queue
    threading.Timer(0.1, thawed.set).start()
    drained = proxy.drain(handover=True)
    source.send(chunk(DONE) + END)  # its head has promised to keep the connection
    list(streaming.chunks())
    for client in (streaming, kept, silent, half, *queued):
        with client:
            response = client.ask(post()[20 if client is half else 0 :])
            assert (response.status, response.header(b"connection")) == (200, b"close")
    drained.result(20)


def test_a_connection_that_brings_no_request_holds_a_drain_only_for_the_grace(relay, upstream, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.1)
    proxy = relay(upstream.url)
    with connect(proxy) as half, connect(proxy) as kept:
        half.send(post()[:20])
        kept.ask(post())
        drained = proxy.drain()
        assert (kept.is_closed(), half.message().error["code"]) == (True, "shutdown")
        drained.result(20)


@pytest.mark.slow
def test_reloads_under_load_fail_no_request(start, upstream, tmp_path):
    (config := tmp_path / "tokengap.toml").write_text("")
    proxy, stop = start(Proxy, upstream.url, "--workers=2", "--config", config), threading.Event()

    def call(reconnects):
        """This client never tries again."""
        connection, served = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30), 0
        while served < 50_000 and not stop.wait(0.002):
            connection.request("POST", "/", b"{}")
            assert connection.getresponse().read() == b"ok"
            served += 1
            if reconnects:
                connection.close()
        connection.close()
        return served

    with ThreadPoolExecutor(8) as threads:
        callers = [threads.submit(call, number % 4 == 0) for number in range(8)]
        try:
            for number in (1, 2, 3):
                old = set(proxy.workers())
                config.write_text(f'stall_threshold = "{number}s"')
                proxy.process.send_signal(signal.SIGHUP)
                wait_for(lambda old=old: not old & set(proxy.workers()), 60)
        finally:
            stop.set()
        served = sum(caller.result() for caller in callers)
    wait_for(lambda: proxy.metric("requests_total") == served > 0)
