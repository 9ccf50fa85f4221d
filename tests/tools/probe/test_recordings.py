"""Recordings of real servers and real buffers."""

import json

import pytest

from tests.support.captures import CAPTURES
from tests.support.paths import judged, recorded
from tokengap.path.hop import HopState

EXPECTED = {path.stem: json.loads(path.read_text())["expected"] for path in CAPTURES}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_buffer_is_found_where_there_was_one_and_nowhere_else(name):
    expected = EXPECTED[name]
    state = (
        HopState.BUFFERED
        if expected["buffered"]
        else HopState.CLEAR
        if expected["chunks"]
        else HopState.UNKNOWN
    )
    assert judged(recorded(name))[0].state is state


@pytest.mark.parametrize(
    ("name", "measured", "words", "like", "fix"),
    [
        ("via-nginx-default", False, "bursts of 4096 bytes", "nginx's default", "proxy_buffering off"),
        ("via-nginx-default-ollama-chat", True, "of 4096 bytes", "nginx's default", "proxy_buffering off"),
        ("via-nginx-tls", False, "of 16384 bytes", "nginx's default with TLS", "proxy_buffering off"),
        ("via-nginx-tls-llama", True, "of 16384 bytes", "nginx's default with TLS", "proxy_buffering off"),
        ("via-nginx-gzip", False, "at once, compressed", "nginx's gzip", "proxy_buffering off"),
        ("via-haproxy-default", False, "a burst every 2", "HAProxy's default", "option http-no-delay"),
        ("via-haproxy-default-llama", True, "a burst every 2", "HAProxy's default", "option http-no-delay"),
        ("via-caddy26-gzip", False, "at once, compressed", "Caddy's `encode`", "remove `encode`"),
        ("via-starlette045-gzip", False, "at once, compressed", "Starlette's GZipMiddleware", "0.46"),
    ],
)
def test_each_buffer_is_recognised(name, measured, words, like, fix):
    conclusion, _ = judged(recorded("mock-direct"), recorded(name))
    buffer = conclusion.buffer
    assert (buffer.hop.number, buffer.basis == "measured", buffer.signature.like) == (2, measured, like)
    assert words in conclusion.summary
    assert fix in conclusion.summary


def test_a_neighbours_prefill_is_reported_as_the_models_stall():
    conclusion, notes = judged([recorded("llama-stall-victim")])
    assert conclusion.state is HopState.CLEAR
    assert "for up to 10.3" in notes
    assert "(measured). That is not buffering." in notes


def test_an_answer_that_is_not_streamed_says_so():
    assert "not a stream" in judged(recorded("llama-chat-nonstream"))[0].summary


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("vllm-stream-interval-10", "--stream-interval"),
        ("vllm-front-end-pause", "--api-server-count"),
        ("vllm-front-end-pause-usage", "--api-server-count"),
    ],
)
def test_vllms_merged_events_get_the_fix_that_fits(name, fix):
    conclusion, notes = judged(recorded(name))
    assert (conclusion.buffer.signature.shape, conclusion.buffer.signature.evidence) == ("merged", [])
    assert fix in conclusion.summary
    assert "HAProxy" not in conclusion.summary + notes


def test_haproxy_in_front_of_vllm_is_named_only_beside_a_nearer_hop():
    behind = recorded("vllm-via-haproxy")
    assert judged(behind)[0].buffer.signature.product is None
    found = judged(recorded("vllm-chat"), behind)[0].buffer.signature
    assert (found.product, found.evidence[0]) == ("haproxy", "the headers came late")
    assert "lower case" not in str(found.evidence)
