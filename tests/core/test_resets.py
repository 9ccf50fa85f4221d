"""A peer that resets its connection, or leaves at an awkward moment."""

import os
import signal
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from tests.support.events import WORD
from tests.support.processes import Proxy
from tests.support.sockets import STREAM_HEAD, chunk, connect, fetch, post


@pytest.fixture
def proxy(start, upstream):
    return start(Proxy, upstream.url)


def reset(peer):
    peer.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()


@contextmanager
def busy(proxy):
    """So that the worker finds data and a reset together."""
    (worker,) = proxy.workers()
    os.kill(worker, signal.SIGSTOP)
    try:
        time.sleep(0.1)
        yield
        time.sleep(0.1)
    finally:
        os.kill(worker, signal.SIGCONT)


@pytest.mark.parametrize("events", [1, 700], ids=["one read", "several"])
def test_data_and_then_a_reset_from_upstream(proxy, upstream, events):
    go, gone = threading.Event(), threading.Event()

    def script(peer):
        peer.message()
        peer.send(STREAM_HEAD)
        go.wait(20)
        peer.send(chunk(WORD) * events)
        time.sleep(0.2)
        reset(peer)
        gone.set()
        return False

    upstream.script = script
    with connect(proxy) as client:
        client.send(post())
        client.head()
        with busy(proxy):
            go.set()
            assert gone.wait(20)
        assert client.file.read() == chunk(WORD) * events
    assert proxy.record()["outcome"] == "upstream_cut"


def test_data_and_then_a_reset_from_the_client(proxy, upstream):
    upstream.answer(STREAM_HEAD)
    client = connect(proxy)
    client.send(post())
    client.head()
    with busy(proxy):
        client.send(b"\r\n")
        reset(client)
    assert proxy.record()["outcome"] == "client_abort"


def test_a_client_that_leaves_while_upstream_is_not_reading_its_upload(proxy, upstream):
    done = threading.Event()
    upstream.script = lambda peer: done.wait(30) and False
    client = connect(proxy)
    client.sock.settimeout(1)
    with suppress(TimeoutError):
        client.send(post(body=b"x" * 50_000_000))
    reset(client)
    assert proxy.record()["outcome"] == "client_abort"
    done.set()


@pytest.mark.slow
def test_an_early_answer_outlasts_a_long_upload(proxy, upstream):
    def script(peer):
        peer.head()
        peer.send(b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n")
        peer.file.read()

    def slowly():
        for _ in range(13):
            time.sleep(0.5)
            yield b"x"

    upstream.script = script
    assert fetch(proxy.port, "POST", "/", slowly())[0] == 401


def test_a_slow_http_10_reader_gets_everything_before_its_reset(proxy, upstream):
    upstream.answer(
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"x" * 300_000), close=True
    )
    with connect(proxy, receive_buffer=8192) as client:
        client.send(b"GET / HTTP/1.0\r\n\r\n")
        client.head()
        time.sleep(1.5)
        assert len(client.file.read(300_000)) == 300_000


def test_a_stall_that_ends_in_a_close_is_a_stall(proxy, upstream):
    def script(peer):
        peer.message()
        peer.send(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + WORD)
        time.sleep(0.7)
        return False

    upstream.script = script
    fetch(proxy.port, "POST", "/")
    assert (proxy.record()["outcome"], proxy.record()["verdict"]) == ("upstream_cut", "model")
