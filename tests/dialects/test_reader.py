import gzip
import json
import zlib
from contextlib import suppress

import brotli
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dialects.examples import EXAMPLES, GEMINI, JSON, NDJSON
from tests.support.events import CHAT, DONE, SSE, WORD, delta, fields_of, new_meter, sse
from tokengap.dialects import registry
from tokengap.dialects.base import Unmeasurable
from tokengap.dialects.peek import TopLevelKeys
from tokengap.dialects.reader import Reader

try:
    from compression import zstd
except ImportError:
    from backports import zstd

cuts = st.lists(st.floats(0, 1), max_size=12)


def split(data, fractions):
    points = [0, *sorted(int(fraction * len(data)) for fraction in fractions), len(data)]
    return [data[start:end] for start, end in zip(points, points[1:], strict=False)]  # noqa: RUF007


def bytewise(data):
    return [data[at : at + 1] for at in range(len(data))]


def read(path, content_type, pieces):
    reader = Reader(path, content_type)
    for piece in pieces:
        reader.feed(piece, None)
    reader.finish(None)
    reader.settle_for_unknown()
    dialect = reader.dialect
    end = "error" if dialect.failed else "normal" if dialect.ended or dialect.finished else "none"
    kinds = [output.kind for _, output in reader.chunks]
    return kinds, reader.api, dialect.model, (dialect.input_tokens, dialect.output_tokens), end, reader.stream


def expected(example):
    return example.kinds.split(), example.api, example.model, example.tokens, example.end, example.stream


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("cut", [lambda body: [body], bytewise], ids=["whole", "bytewise"])
def test_each_dialect_is_read(name, cut):
    example = EXAMPLES[name]
    assert read(example.path, example.content_type, cut(example.body)) == expected(example)


@settings(max_examples=500)
@given(st.sampled_from(sorted(EXAMPLES)), cuts)
def test_the_result_is_the_same_however_the_bytes_are_split(name, fractions):
    example = EXAMPLES[name]
    assert read(example.path, example.content_type, split(example.body, fractions)) == expected(example)


@st.composite
def damaged(draw):
    example = EXAMPLES[draw(st.sampled_from(sorted(EXAMPLES)))]
    body = bytearray(example.body[:3000])
    junk = st.binary(max_size=4) | st.sampled_from(
        [b"\n", b"\r", b'"', b"\\", b"{", b"}", b"null", b"[]", b"1e999"]
    )
    for at, length, replacement in draw(
        st.lists(st.tuples(st.integers(0, len(body)), st.integers(0, 8), junk))
    ):
        body[at : at + length] = replacement
    return example.path, draw(st.sampled_from([SSE, NDJSON, JSON, example.content_type])), bytes(body)


@settings(max_examples=500)
@given(damaged(), cuts)
def test_damaged_streams_never_raise_and_do_not_depend_on_the_split(stream, fractions):
    path, content_type, body = stream
    with suppress(Unmeasurable):
        assert read(path, content_type, split(body, fractions)) == read(path, content_type, [body])


KEYS = (
    "choices delta content index usage timings predicted_ms type message done created_at token text meta_info"
)
KEYS += (
    " completion_tokens finish_reason candidates parts stop tokens_predicted model response generated_text"
)
leaves = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "a", "message_start", "1.5"])
)
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
)


@settings(max_examples=300)
@given(
    st.sampled_from(sorted(EXAMPLES)),
    st.lists(st.dictionaries(st.sampled_from(KEYS.split()), values, max_size=4), max_size=4),
)
def test_values_of_any_type_leave_the_meter_working(name, events):
    meter = new_meter()
    opening = EXAMPLES[name].body[:1000].partition(b"\n\n")[0] + b"\n\n"
    for at, data in enumerate([opening, *map(sse, events)]):
        meter.feed(data, at, at)
    meter.finish(9, complete=True)
    assert meter.unmeasured is None
    json.dumps(fields_of(meter), allow_nan=False)


def raw_deflate(data):
    return zlib.compress(data, wbits=-15)


def two_members(compress):
    return lambda data: compress(data[:999]) + compress(data[999:])


@settings(max_examples=20)
@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("GZIP", two_members(gzip.compress)),
        ("deflate", zlib.compress),
        ("deflate", raw_deflate),
        ("br", brotli.compress),
        ("zstd", two_members(zstd.compress)),
    ],
)
@given(fractions=cuts)
def test_a_compressed_stream_is_measured_from_a_copy(encoding, compress, fractions):
    meter = new_meter(encoding=encoding)
    for piece in split(compress(WORD * 600 + DONE), fractions):
        meter.feed(piece, 1, 1)
    meter.finish(1, complete=True)
    assert fields_of(meter)["chunks"] == 600
    assert meter.answered


@pytest.mark.parametrize(
    ("path", "content_type", "encoding", "body", "reason"),
    [
        (CHAT, SSE, "snappy", WORD, "encoding"),
        (CHAT, SSE, "gzip", b"\x1f\x8bnot gzip at all", "encoding"),
        (CHAT, SSE, "br", b"\xff" * 20, "encoding"),
        ("/model/m/converse-stream", "application/vnd.amazon.eventstream", "", b"\0\0\0\x10" * 3, "format"),
        (CHAT, SSE, "br", brotli.compress((b":" + b"x" * 999 + b"\n") * 70_000, quality=1), "too_large"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_what_cannot_be_read_is_unmeasured(path, content_type, encoding, body, reason):
    meter = new_meter(path, content_type, encoding)
    meter.feed(body, 1, 1)
    meter.finish(1, complete=True)
    assert fields_of(meter) == {"stream": True, "unmeasured": reason}
    assert meter.reader.held_bytes == 0


def test_a_six_megabyte_event_is_measured():
    meter = new_meter()
    meter.feed(WORD + delta(content="x" * 6_000_000) + WORD, 1, 1)
    meter.finish(1, complete=True)
    assert fields_of(meter)["chunks"] == 3


@pytest.mark.parametrize(
    ("path", "api", "model"),
    [
        ("/team/a/v1/chat/completions/", "chat", None),
        ("/openai/deployments/gpt-x/completions", "completions", "gpt-x"),
        ("/v1/responses/resp_1", "responses", None),
        ("/v1/publishers/anthropic/models/claude@1:streamRawPredict", "messages", "claude@1"),
        ("/v1/messages/count_tokens", "other", None),
        (GEMINI, "generate", "gemini"),
        ("/model/a%3A0/converse-stream", "chat", "a:0"),
        ("/model/arn%3Aaws%3Abedrock%3Aus%3A123456%3Aprofile%2Fclaude/invoke", "other", "claude"),
        ("/models/%1B%5Bm:generateContent", "generate", "\ufffd[m"),
    ],
)
def test_the_path_names_an_api_and_sometimes_a_model(path, api, model):
    assert (registry.api_of_path(path), registry.model_in_path(path)) == (api, model)


tricky = st.text('"\\{}[]:, modelé', max_size=12) | st.sampled_from(['"model":"no"', "model"])
nested = st.recursive(
    tricky, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(tricky, inner, max_size=3)
)


@settings(max_examples=400)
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
