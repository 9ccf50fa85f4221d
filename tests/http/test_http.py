"""The parsers of heads and bodies, without sockets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokengap.http import bodies, heads


def decode(pieces):
    body, payload, used = bodies.Chunked(), b"", 0
    for piece in pieces:
        more, taken = body.decode(piece)
        payload, used = payload + more, used + taken
    return payload, body.done and used, bool(body.error), body.trailers


def every(size, data):
    return [data[at : at + size] for at in range(0, len(data), size)]


@given(st.lists(st.binary(min_size=1, max_size=40)), st.sampled_from([b"", b"A: b\r\n"]), st.integers(1, 60))
def test_a_chunked_body_ends_in_the_same_place_however_it_is_split(parts, trailers, size):
    framed = b"".join(map(bodies.chunk, parts)) + bodies.last_chunk(trailers)
    assert decode(every(size, framed + b"GET / HTTP/1.1\r\n")) == (
        b"".join(parts),
        len(framed),
        False,
        trailers,
    )


@pytest.mark.parametrize(
    "rest",
    [
        b"1\nx\r\n",
        b"-1\r\n",
        b"0x1\r\n",
        b" 1\r\n",
        b"1_0\r\n",
        b"\r\n",
        b"1;a\nb\r\n",
        b"f" * 17 + b"\r\n",
        b"1;" + b"x" * 5000,
        b"0\r\nContent-Length: 5\r\n",
        b"0\r\nnot a field\r\n",
    ],
)
@pytest.mark.parametrize("size", [1, 10_000])
def test_malformed_chunked_framing_is_an_error_that_keeps_what_came_before(rest, size):
    assert decode(every(size, b"2;name=value\r\nok\r\n" + rest))[:3] == (b"ok", False, True)


def test_a_chunk_longer_than_its_size_is_an_error():
    assert decode([b"1\r\nabcd\r\n"])[:3] == (b"a", False, True)


@given(st.integers(1, 40))
def test_a_head_is_found_however_it_is_split(size):
    buffer, head, found = heads.HeadBuffer(), b"PURGE /x HTTP/1.1\r\nHost: h\r\nA: 1\r\na: 2\r\n\r\n", None
    for piece in every(size, b"\r\n" + head):
        assert found is None
        found = buffer.feed(piece)
    assert found == (head, b"")
    request = heads.parse_request(head)
    assert (request.method, request.text(b"a"), len(request.fields)) == (b"PURGE", "1, 2", 3)
