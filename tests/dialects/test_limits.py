"""Huge input costs neither the timings nor the usage, and bounded memory."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dialects.examples import CONVERSE, FRAMES, GEMINI, JSON, NDJSON, USAGE, candidate, frame, ollama
from tests.dialects.test_request import nested
from tests.support.events import CHAT, SSE, WORD, delta, ndjson, sse
from tokengap.dialects import abridged
from tokengap.dialects.reader import Reader

HUGE = 'a "quoted" {text}, \\' * 100_000
MOST_HELD = 2 * abridged.MAX_WHOLE_BYTES + (128 << 10)
GEMINI_END = {"usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 9}}


def feed_all(reader, body, size=16_000):
    for at in range(0, len(body), size):
        reader.feed(body[at : at + size], None)
        assert reader.held_bytes < MOST_HELD
    reader.finish(None)


HUGE_EVENTS = {
    "SSE": (CHAT, SSE, lambda: WORD + delta(content=HUGE, finish="stop", extra={"usage": USAGE})),
    "SSE in many lines": (
        CHAT,
        SSE,
        lambda: (
            WORD
            + delta(content="a", finish="stop", extra={"ids": ["x" * 50] * 30_000, "usage": USAGE}).replace(
                b", ", b",\ndata:"
            )
        ),
    ),
    "lines": (
        "/api/generate",
        NDJSON,
        lambda: ndjson(
            ollama(response="a"),
            ollama(True, response="b", context=[1] * 600_000, prompt_eval_count=7, eval_count=9),
        ),
    ),
    "array": (
        GEMINI,
        JSON,
        lambda: json.dumps(
            [
                candidate({"text": "a"}),
                candidate({"inlineData": {"data": HUGE}}, finishReason="STOP") | GEMINI_END,
            ]
        ).encode(),
    ),
    "frames": (
        CONVERSE,
        FRAMES,
        lambda: (
            b"".join(frame("contentBlockDelta", {"delta": {"text": text}}) for text in ("a", HUGE))
            + frame("messageStop", {"stopReason": "end_turn"})
            + frame("metadata", {"trace": HUGE, "usage": {"inputTokens": 7, "outputTokens": 9}})
        ),
    ),
}


@pytest.mark.parametrize("form", HUGE_EVENTS)
@pytest.mark.parametrize("size", [16_000, 10**8])
def test_a_huge_event_is_output_and_its_end_is_read(form, size):
    path, content_type, body = HUGE_EVENTS[form]
    reader = Reader(path, content_type)
    feed_all(reader, body(), size)
    assert (len(reader.chunks), reader.answered) == (2, True)
    assert (reader.dialect.input_tokens, reader.dialect.output_tokens) == (7, 9)


def test_what_is_huge_can_be_skimmed_and_other_events_cannot():
    answer, body = (
        Reader("/v1/embeddings", JSON),
        json.dumps({"data": [[0.5] * 99] * 9999, "usage": USAGE}).encode(),
    )
    assert all(answer.skim(body[at : at + 250_000], None) for at in range(0, len(body), 250_000))
    answer.finish(None)
    assert answer.dialect.input_tokens == 7

    stream = Reader(CHAT, SSE)
    stream.feed(sse({"choices": []}) + b"data: ", None)
    assert stream.skim(b"x" * 250_000, None)
    assert not stream.skim(b"\n\n" + WORD, None)


@settings(max_examples=50)
@given(nested, nested, st.integers(0, 60), st.sampled_from([None, 1]))
def test_the_two_ends_of_a_huge_value_are_kept_wherever_the_cuts_fall(first, filler, shift, indent):
    middle = [filler] * (1 + 3 * abridged.END_BYTES // len(json.dumps(filler)))
    value = {
        "first": first,
        "a": "x" * shift,
        "in": {"id": 1, "middle": middle, "usage": first},
        "z": "x" * shift,
    }
    parsed = abridged.parse(json.dumps(value, indent=indent).encode(), limit=2 * abridged.END_BYTES)
    assert parsed["in"].pop("middle") is not None
    del value["in"]["middle"]
    assert parsed == value


@pytest.mark.parametrize("content_type", [SSE, NDJSON, JSON])
@pytest.mark.parametrize("opening", [b"", WORD, b'[{"candidates"', b"data: "])
def test_long_runs_take_linear_time(content_type, opening):
    """In quadratic time, one of these would outlast the test's time limit."""
    for unit in (b" ", b"\\", b":", b'"error" ', b"[", b"\xef"):
        reader = Reader(CHAT, content_type)
        feed_all(reader, opening + unit * (600_000 // len(unit) ** 2) + b"x\n\n")
        assert len(reader.chunks) <= 1
