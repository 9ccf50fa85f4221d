"""Recordings of real servers and real buffers. Those of vLLM carry the truth from its engine's own log."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.captures import CAPTURES, load, measure, named, replay
from tests.support.events import fields_of


@pytest.mark.parametrize("path", CAPTURES, ids=lambda path: path.stem)
def test_a_recording_gives_its_expected_values(path):
    capture, record = measure(path)
    expected = capture["expected"]
    assert record.chunks == expected["chunks"]
    # A recording's longest gap is between any two chunks, and ours between those of one choice.
    assert record.max_gap_ms == pytest.approx(expected["max_gap_ms"] or 0, abs=1 if record.choices else 0.002)
    assert record.output_tokens == expected["output_tokens"]
    assert (record.verdict == "upstream_buffer") == expected["buffered"]
    # The mock sent no terminal event, and its recordings name no outcome.
    assert record.outcome == expected.get("outcome", "upstream_cut")
    if record.ttft_ms:
        assert sum(record.ttft_parts_ms.values()) == pytest.approx(record.ttft_ms, abs=1e-6)


@pytest.mark.parametrize("path", named("vllm-*"), ids=lambda path: path.stem)
def test_vllm_is_judged_as_its_engines_log_has_it(path):
    capture, record = measure(path)
    truth = capture["truth"]
    verdict, reason = {
        "none": ("smooth", None),
        "queue": ("smooth", None),
        "engine": ("model", None),
        "front_end": ("upstream_buffer", "merged"),
        "hop": ("upstream_buffer", "timer"),
    }[truth["party"]]
    assert (record.verdict, record.buffer_reason) == (verdict, reason)
    assert {(stall.cause, stall.reason) for stall in record.stalls} <= {(verdict, reason)}
    if truth["tpot_ms"] and record.output_tokens:
        assert record.tpot_ms == pytest.approx(truth["tpot_ms"], rel=0.2)
    if truth["party"] == "queue":
        assert record.ttft_parts_ms["queue"] == pytest.approx(truth["stall_ms"], abs=0.01)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("via-caddy26-gzip", "whole"),
        ("via-nginx-gzip", "whole"),
        ("via-starlette045-gzip", "whole"),
        ("via-nginx-default", "size"),
        ("via-nginx-default-ollama-chat", "size"),
        ("via-nginx-tls", "size"),
        ("via-nginx-tls-llama", "size"),
        ("via-haproxy-default", "timer"),
        ("via-haproxy-default-llama", "timer"),
    ],
)
def test_a_real_buffer_has_its_shape(name, shape):
    _, record = measure(*named(name))
    assert record.buffer_reason == shape
    assert record.buffer_held_ms > 150


@settings(max_examples=40)
@given(st.sampled_from(CAPTURES), st.integers(11, 300))
def test_splitting_the_reads_changes_nothing(path, size):
    capture, response, reads = load(path)
    pieces = [
        (at, data[start : start + size]) for at, data in reads for start in range(0, len(data) + 1, size)
    ]
    assert fields_of(replay(capture, response, pieces)) == fields_of(replay(capture, response, reads))


def test_a_neighbours_prefill_is_the_models_by_its_own_clock():
    _, record = measure(*named("llama-stall-victim"))
    longest = max(record.stalls, key=lambda stall: stall.gap_ms)
    assert (record.basis, longest.cause, longest.burst_chunks) == ("server_clock", "model", 1)
    assert longest.buffering_ms < 50


def test_the_wait_for_the_end_of_a_tool_call_is_a_stall():
    _, record = measure(*named("llama-chat-toolcall"))
    last = record.stalls[-1]
    assert (last.closing, last.open, last.cause, last.reason) == (True, False, "model", "tool")
