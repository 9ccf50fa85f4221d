"""The parsers of heads and bodies, without sockets."""

import time
import timeit
from contextlib import suppress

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


@pytest.mark.parametrize(
    ("first", "repeated"),
    [
        (b"A: %b\r\n", b"a:\r\n"),
        (b"A:%b\0\r\n", b"a\r\n"),
        (b"Connection: a%bb\r\n", b"Connection: a\r\n"),
        (b"Transfer-Encoding: chunked\r\n\r\n0\r\nA: a%bb\r\n", b"a:\r\n"),
    ],
    ids=["repeats", "faults", "tokens", "trailers"],
)
def test_a_long_field_does_not_make_the_next_ones_dearer(first, repeated):
    def seconds(filler, count):
        raw = b"POST / HTTP/1.1\r\nHost: h\r\n" + first % filler + repeated * count + b"\r\n"

        def read():
            head, body = raw.split(b"\r\n\r\n", 1)
            with suppress(heads.BadMessage):
                bodies.of_request(heads.parse_request(head + b"\r\n\r\n")).decode(body)

        return min(timeit.repeat(read, timer=time.process_time, number=1, repeat=5))

    long = b" " * 80_000 + b"x"
    assert seconds(long, 8000) < 2 * (seconds(long, 1) + seconds(b"x", 8000))


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("start", "named"),
    [
        (b"PROXY TCP4 192.0.2.1 192.0.2.2 5000 443\r\n", "PROXY protocol"),
        (b"PROXY UNKNOWN\r\nGET / HTTP/1.1\r\nHost: h\r\n\r\n", "PROXY protocol"),
        (b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\n\n\0\1", "PROXY protocol"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "h2c"),
        (b"\x16\x03\x01\x02\x00\n\n", "TLS"),
    ],
)
def test_another_protocol_is_named_however_it_is_split(start, named, size):
    buffer = heads.HeadBuffer()
    with pytest.raises(heads.OtherProtocol, match=named):
        for piece in every(size, start):
            if found := buffer.feed(piece):
                heads.parse_request(found[0])
            heads.check_request_start(buffer.data)
