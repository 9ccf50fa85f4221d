import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.events import CHAT
from tokengap.dialects.peek import TopLevelKeys
from tokengap.dialects.request import RequestPeek


@pytest.mark.parametrize(
    ("path", "body", "model", "stream", "one_choice"),
    [
        (CHAT, {"model": "m", "messages": ["x" * 9000], "stream": True}, "m", True, True),
        (CHAT, {"tools": [{"stream": True, "n": 2, "model": "no"}]}, None, False, True),
        (CHAT, {"stream": False, "n": 2}, None, False, False),
        ("/v1/completions", {"prompt": ["a" * 9000, "b"]}, None, False, False),
        ("/v1/completions", {"prompt": [1, 2]}, None, False, True),
        ("/api/chat", {"model": "m"}, "m", True, True),
        ("/api/pull", {"stream": True}, None, False, True),
        ("/api/generate", {"stream": False}, None, False, True),
        ("/v1beta/models/g:streamGenerateContent", {}, "g", True, True),
        ("/v1beta/models/g:generateContent", {}, "g", False, True),
        ("/model/b/converse-stream", {"model": "no"}, "b", True, True),
        ("/api/chat", ["no object"], None, False, False),
    ],
)
@pytest.mark.parametrize("size", [7, 100_000])
def test_what_a_request_asks_for(path, body, model, stream, one_choice, size):
    peek, data = RequestPeek(path), json.dumps(body).encode()
    for at in range(0, len(data), size):
        peek.feed(data[at : at + size])
    peek.close()
    assert (peek.model, peek.asks_for_stream, peek.one_choice) == (model, stream, one_choice)


def test_a_compressed_body_is_not_read():
    peek = RequestPeek(CHAT, readable=False)
    peek.feed(b'{"model": "m", "stream": true}')
    assert (peek.model, peek.asks_for_stream, peek.one_choice) == (None, False, False)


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
