"""Reasons and hangs, through real workers."""

import json
import time

from tests.support.events import DONE, WORD
from tests.support.processes import Proxy, get, wait_for
from tests.support.sockets import END, STREAM_HEAD, begin_stream, chunk, connect, post


def test_a_prefill_on_one_worker_is_named_by_the_streams_on_all(start, upstream):
    proxy = start(Proxy, upstream.url, "--workers=2", "--stall-threshold=400ms")
    streams = [begin_stream(proxy, upstream) for _ in range(4)]

    def step(times):
        for _ in range(times):
            time.sleep(0.02)
            for _, server in streams:
                server.send(chunk(WORD))

    step(10)
    upstream.answer(STREAM_HEAD)
    guilty = connect(proxy)
    guilty.send(post(body=b'{"model": "m", "stream": true, "prompt": "%b"}' % (b"sea " * 5000)))
    id = guilty.head().id
    step(1)
    time.sleep(1.2)
    streams.append((guilty, upstream.peers[-1]))
    step(20)

    def running_victims():
        step(5)
        return json.loads(get(f"{proxy.admin}/api/streams?blocked_by={id}")[1])["live"]

    wait_for(lambda: len(running_victims()) == 4)
    for client, server in streams:
        server.send(chunk(DONE) + END)
        list(client.chunks())
    wait_for(lambda: len(proxy.records()) == 5)
    worst = [max(r["stalls"], key=lambda s: s["gap_ms"]) for r in proxy.records() if r["id"] != id]
    assert [(stall.get("reason"), stall.get("blocked_by")) for stall in worst] == [("prefill", id)] * 4
    assert proxy.metric("stall_reason_seconds_total", cause="model", reason="prefill") > 4
    assert json.loads(get(proxy.admin + "/api/summary")[1])["findings"][0]["requests"] == [id]


def test_a_stream_hangs_past_its_budget_and_a_whole_answer_may_take_its_time(start, upstream):
    upstream.answer(b"")
    proxy = start(Proxy, upstream.url, "--ttft-p99-budget=200ms")
    with connect(proxy) as whole, connect(proxy) as streamed:
        whole.send(post(body=b'{"model": "m"}'))
        streamed.send(post())
        wait_for(lambda: proxy.metric("hanging_requests") == 1)
        finding = json.loads(get(proxy.admin + "/api/summary")[1])["findings"][0]
        assert (finding["level"], finding["callers"]) == ("bad", 1)
    wait_for(lambda: proxy.metric("answers_total", result="abandoned") == 2)
    assert proxy.metric("hanging_requests") == 0
