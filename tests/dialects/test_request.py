import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.events import CHAT
from tokengap.dialects.base import Choices
from tokengap.dialects.peek import TopLevelKeys
from tokengap.dialects.request import RequestPeek

ONE, UNSAID, SEVERAL = Choices


@pytest.mark.parametrize(
    ("path", "body", "model", "stream", "choices"),
    [
        (CHAT, {"model": "m", "messages": ["x" * 9000], "stream": True}, "m", True, UNSAID),
        (CHAT, {"tools": [{"stream": True, "n": 2, "model": "no"}]}, None, False, UNSAID),
        (CHAT, {"n": 1}, None, False, ONE),
        (CHAT, {"stream": False, "n": 2}, None, False, SEVERAL),
        ("/v1/completions", {"prompt": ["a" * 9000, "b"]}, None, False, SEVERAL),
        ("/v1/completions", {"prompt": [1, 2]}, None, False, UNSAID),
        ("/api/chat", {"model": "m"}, "m", True, UNSAID),
        ("/api/pull", {"stream": True}, None, False, UNSAID),
        ("/api/generate", {"stream": False}, None, False, UNSAID),
        ("/v1beta/models/g:streamGenerateContent", {}, "g", True, UNSAID),
        ("/v1beta/models/g:generateContent", {}, "g", False, UNSAID),
        ("/model/b/converse-stream", {"model": "no"}, "b", True, UNSAID),
        ("/api/chat", ["no object"], None, False, SEVERAL),
    ],
)
@pytest.mark.parametrize("size", [7, 100_000])
def test_what_a_request_asks_for(path, body, model, stream, choices, size):
    peek, data = RequestPeek(path), json.dumps(body).encode()
    for at in range(0, len(data), size):
        peek.feed(data[at : at + size])
    peek.close()
    assert (peek.model, peek.asks_for_stream, peek.choices) == (model, stream, choices)


def test_a_compressed_body_is_not_read():
    peek = RequestPeek(CHAT, readable=False)
    peek.feed(b'{"model": "m", "stream": true}')
    assert (peek.model, peek.asks_for_stream, peek.choices) == (None, False, SEVERAL)


tricky = st.text('"\\{}[]:, modelé', max_size=12) | st.sampled_from(['"model":"no"', "model"])
nested = st.recursive(
    tricky,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(tricky, inner, max_size=3),
    max_leaves=12,
)


@settings(max_examples=200)
@given(nested, st.none() | tricky, nested, st.sampled_from([None, 1]), st.integers(1, 90))
def test_peek_finds_only_the_top_level_key(before, model, after, indent, size):
    body = {
        "messages": before,
        "x": {"model": "no"},
        **({} if model is None else {"model": model}),
        "tools": after,
    }
    data, peek = json.dumps(body, indent=indent).encode(), TopLevelKeys(["model"])
    for at in range(0, len(data), size):
        peek.feed(data[at : at + size])
    assert peek.found().get("model") == model
