"""Memory is bounded, whatever comes."""

import re
import socket
import threading
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.events import DONE, WORD, delta
from tests.support.processes import Proxy, wait_for
from tests.support.sockets import END, STREAM_HEAD, ask, chunk, connect, post

MB = 1 << 20


@pytest.fixture
def proxy(start, upstream):
    return start(Proxy, upstream.url)


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def repeat(upstream, head, piece, times, ending=END):
    sent = []

    def script(peer):
        peer.message()
        peer.send(head)
        for _ in range(times):
            peer.send(piece)
            sent.append(len(piece))
        peer.send(ending)

    upstream.script = script
    return sent


def test_twenty_stuck_readers_of_100_mb_each(proxy, upstream):
    before = peak_mb(proxy.workers()[0])
    repeat(upstream, STREAM_HEAD, chunk(delta(content="x" * 10_000) * 10), 1000)
    clients = [connect(proxy) for _ in range(20)]
    for client in clients:
        client.send(post())
    wait_for(lambda: proxy.metric("stalled_streams") == 20 and proxy.metric("longest_stall_seconds") > 2)
    assert peak_mb(proxy.workers()[0]) - before < 40
    clients[0].head()
    assert sum(map(len, clients[0].chunks())) == len(delta(content="x" * 10_000)) * 10_000
    for client in clients:
        client.close()


def test_a_200_mb_line_is_forwarded_and_only_its_ends_are_kept(proxy, upstream):
    before = peak_mb(proxy.workers()[0])
    repeat(upstream, STREAM_HEAD + chunk(b"data: "), chunk(b"x" * MB), 200)
    with connect(proxy) as client:
        client.send(post())
        client.head()
        assert sum(map(len, client.chunks())) == 200 * MB + 6
    assert (proxy.record()["outcome"], proxy.metric("unmeasured_streams_total")) == ("upstream_cut", 0)
    assert peak_mb(proxy.workers()[0]) - before < 40


def test_many_unfinished_events_share_one_limit(proxy, upstream):
    before = peak_mb(proxy.workers()[0])
    repeat(upstream, STREAM_HEAD + chunk(b"data: "), chunk(b"x" * (MB // 2)), 1, ending=b"")
    clients = [connect(proxy) for _ in range(300)]
    for client in clients:
        client.send(post())
        client.head()
        client.file.read(MB // 2)
    assert peak_mb(proxy.workers()[0]) - before < 220
    for client in clients:
        client.close()
    wait_for(lambda: proxy.metric("unmeasured_streams_total", reason="overload"))


def test_a_highly_compressed_stream_holds_up_no_other(proxy, upstream):
    before = peak_mb(proxy.workers()[0])
    deflate = zlib.compressobj(wbits=31)
    bomb = b"".join(deflate.compress(WORD * 10_000) for _ in range(50)) + deflate.flush()
    upstream.answer(STREAM_HEAD[:-2] + b"Content-Encoding: gzip\r\n\r\n" + chunk(bomb) + END)
    heavy = ask(proxy, post())
    upstream.answer(STREAM_HEAD + chunk(WORD + DONE) + END)
    light = ask(proxy, post())
    assert (heavy.body, proxy.record(light.id)["chunks"]) == (bomb, 1)
    assert len(proxy.records()) == 1  # it overtook the first, which is still being read
    assert proxy.record(heavy.id)["chunks"] == 500_000
    assert peak_mb(proxy.workers()[0]) - before < 40


@pytest.mark.slow
def test_ten_thousand_model_names_and_paths(proxy):
    def call(first):
        with connect(proxy) as client:
            for number in range(first, 10_000, 4):
                client.ask(post(f"/{number}/v1/chat/completions", b'{"model": "name-%d"}' % number))

    before = [peak_mb(pid) for pid in (proxy.process.pid, *proxy.workers())]
    callers = [threading.Thread(target=call, args=(first,)) for first in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    wait_for(lambda: len(proxy.records()) == 10_000)
    after = [peak_mb(pid) for pid in (proxy.process.pid, *proxy.workers())]
    assert max(now - then for now, then in zip(after, before, strict=True)) < 40
    counts = [
        sample for sample in proxy.samples() if sample.name == "tokengap_requests_total" and sample.value
    ]
    assert (len(counts), sum(sample.value for sample in counts)) == (33, 10_000)


def test_a_client_that_pipelines_without_end(proxy):
    before = peak_mb(proxy.workers()[0])
    with connect(proxy) as client:

        def flood():
            with suppress(OSError):
                client.send(post() * 500_000)

        threading.Thread(target=flood, daemon=True).start()
        for _ in range(2000):
            assert client.message().status == 200
        assert peak_mb(proxy.workers()[0]) - before < 10
        client.sock.shutdown(socket.SHUT_RDWR)
