"""Faults of known cause, through real sockets and the installed command."""

import os
import signal
import time

import pytest

from tests.support.events import CHAT
from tests.support.processes import Proxy, wait_for
from tests.support.sockets import connect, post
from tokengap.tools.simulator.scenario import Scenario

MARGIN = 0.15


@pytest.fixture
def proxy(start, simulator):
    return start(Proxy, simulator.url)


def stream(proxy, query, after_chunks=0, then=None, **options):
    """`then` runs once so many HTTP chunks have been read. If it returns True, the client gives up."""
    with connect(proxy, **options) as client:
        client.send(post(f"{CHAT}?{query}", headers=b"Accept-Encoding: gzip\r\n"))
        client.head()
        for number, _ in enumerate(client.chunks(), 1):
            if number == after_chunks and then():
                break
    return proxy.record()


def freeze(proxy, wait=0.0):
    (worker,) = proxy.workers()
    frozen = []

    def stop_and_continue():
        time.sleep(wait)
        os.kill(worker, signal.SIGSTOP)
        began = time.monotonic()
        time.sleep(0.7)
        frozen.append(time.monotonic() - began)
        os.kill(worker, signal.SIGCONT)

    return stop_and_continue, frozen


def check(proxy, record, verdict, model_seconds, /, **buffering_seconds):
    assert record["verdict"] == verdict, record
    assert proxy.metric("streams_total", verdict=verdict) == 1
    read_late = (proxy.metric("tbt_seconds_count") or 0) - proxy.metric("model_gap_seconds_count")
    assert proxy.metric("model_gap_seconds_sum") == pytest.approx(
        model_seconds - 0.02 * read_late, abs=MARGIN
    )
    for cause in ("upstream_buffer", "proxy", "client"):
        truth = buffering_seconds.get(cause, 0)
        assert proxy.metric("buffering_seconds_total", cause=cause) == pytest.approx(truth, abs=MARGIN), (
            record
        )


CASES = {  # at a 20 ms cadence: the query, the verdict, model seconds, and seconds held in stalls
    "steady": ("tokens=50", "smooth", 0.98, 0),
    "model stall": ("tokens=50&stall=1s", "model", 1.96, 0),
    "model stall filled with pings": ("tokens=50&stall=1s&ping=50ms", "model", 1.96, 0),
    "model stall and then three chunks": ("tokens=50&stall=1s&catch_up=3", "model", 1.92, 0),
    "bursts of 20": ("tokens=80&burst=20", "upstream_buffer", 1.58, 3 * 0.38),
    "bursts of 20, gzip": ("tokens=80&burst=20&gzip=1", "upstream_buffer", 1.58, 3 * 0.38),
    "bursts of 20, with the server's clock": (
        "tokens=80&burst=20&clock=1",
        "upstream_buffer",
        1.58,
        3 * 0.38,
    ),
    "model stall inside a buffered stream": (
        "tokens=80&burst=20&stall=1500ms&stall_at=50",
        "model",
        3.06,
        3 * 0.38,
    ),
    "whole answer at once": ("tokens=60&burst=all&ttft=20ms", "upstream_buffer", 1.18, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_upstream_faults(proxy, name):
    query, verdict, model_seconds, held_seconds = CASES[name]
    check(proxy, stream(proxy, query), verdict, model_seconds, upstream_buffer=held_seconds)


@pytest.mark.parametrize(("cadence", "verdict"), [(0.04, "smooth"), (0.2, "model")])
def test_speculative_decoding_is_no_buffer(proxy, cadence, verdict):
    produced = list(Scenario(tokens=50, speculative=5, cadence=cadence).produced())
    record = stream(proxy, f"tokens=50&speculative=5&cadence={cadence}s")
    check(proxy, record, verdict, produced[-1] - produced[0])


@pytest.mark.parametrize("pad", [0, 20_000], ids=["small events", "more than its socket holds"])
def test_a_stopped_proxy_blames_itself(proxy, pad):
    action, frozen = freeze(proxy)
    record = stream(proxy, f"tokens=100&pad={pad}", 20, action)
    check(proxy, record, "proxy", 1.98, proxy=frozen[0] - 0.02)
    assert record["model_gap_ms"]["mean"] == pytest.approx(20, abs=5)


def test_a_proxy_stopped_inside_a_model_stall_blames_the_model(proxy):
    check(
        proxy, stream(proxy, "tokens=50&stall=2s&stall_at=20", 20, freeze(proxy, wait=0.3)[0]), "model", 2.96
    )


def test_a_client_that_stops_reading(proxy):
    stuck = []

    def stop_reading():
        began = time.monotonic()
        time.sleep(1.5)
        stuck.append(time.monotonic() - began)

    record = stream(proxy, "tokens=120&pad=4000", 20, stop_reading, receive_buffer=4096)
    check(proxy, record, "client", 2.38, client=stuck[0] - 0.06)  # its buffers hide the first three chunks


def test_a_client_that_was_stuck_once_is_not_blamed_for_what_follows(proxy):
    query = "tokens=110&pad=20000&stall=3s&stall_at=90&catch_up=3"
    record = stream(proxy, query, 5, lambda: time.sleep(1.2), receive_buffer=65536)
    assert record["verdict"] == "model"
    assert record["stall_ms"]["client"] < 2000


def test_a_client_that_gives_up_during_a_stall(proxy):
    def give_up():
        began = time.monotonic()
        wait_for(lambda: proxy.metric("stalled_streams") == 1 and proxy.metric("tbt_seconds_count") == 19)
        waited.append(time.monotonic() - began)
        return True

    waited = []
    record = stream(proxy, "stall=1m&stall_at=20", 20, give_up)
    check(proxy, record, "model", 0.38)
    assert record["outcome"] == "client_abort"
    assert proxy.metric("stall_seconds_sum", cause="model") == pytest.approx(waited[0], abs=MARGIN)
    assert proxy.metric("max_gap_seconds_sum") == pytest.approx(waited[0], abs=MARGIN)
    assert (proxy.metric("tbt_seconds_count"), proxy.metric("stalled_streams")) == (19, 0)


def test_a_wait_for_a_stopped_proxy_shows_in_ttft_and_not_in_upstreams(proxy):
    (worker,) = proxy.workers()
    os.kill(worker, signal.SIGSTOP)
    with connect(proxy) as client:
        client.send(post(f"{CHAT}?tokens=1"))
        time.sleep(1)
        os.kill(worker, signal.SIGCONT)
        client.message()
    assert proxy.record()["ttft_ms"] - proxy.record()["upstream_ttft_ms"] > 900


def test_a_client_that_gives_up_on_a_stopped_proxy(proxy):
    (worker,) = proxy.workers()
    with connect(proxy) as client:
        client.send(post(f"{CHAT}?tokens=500"))
        client.head()
        list(zip(range(20), client.chunks(), strict=False))
        os.kill(worker, signal.SIGSTOP)
        time.sleep(1)
    os.kill(worker, signal.SIGCONT)
    assert (proxy.record()["outcome"], proxy.record()["verdict"]) == ("client_abort", "proxy")
