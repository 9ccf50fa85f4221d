"""The parsers beside h11's. Two programs that find different ends for a message let one be smuggled past."""

import random
import re
from collections import Counter
from typing import NamedTuple

import h11
import pytest

from tokengap.config.load import load
from tokengap.http import bodies, headers, heads

SETTINGS = load({"upstream": "llm.invalid"}, {})
NEXT = b"GET /next HTTP/1.1\r\nHost: h\r\n\r\n"
PAYLOADS = [b"a", b"\r\n", b"0\r\n\r\n", b"5\r\nhello\r\n", NEXT, b"\0\xff", b"x" * 17]
HARMLESS = [b"A: b", b"a:", b"X-Long: \t two  words \t", b"X-High: \xe9\xff", b"Connection: close, A"]
HARMLESS += [b"Connection: Content-Length, Transfer-Encoding, Host", b"Content-Length-X: 3", b"TE: trailers"]
DOUBTFUL = [
    name + colon + value
    for name in (b"Content-Length", b"Transfer-Encoding", b"Content_Length", b" Content-Length")
    for colon in (b": ", b" : ", b":\r\n ", b":\x0b")
    for value in (b"0", b"1", b"1, 1", b"+1", b"0x1", b"1_0", b"", b"chunked", b"chunked,", b"gzip, chunked")
]
SPLINTERS = [b"\r", b"\n", b"\r\n", b" ", b"\t", b"\0", b"\x0c", b"\x85", b"0", b"1", b"f", b";", b":", b","]


class Message(NamedTuple):
    payload: bytes
    length: int


def well_formed(rng, kind):
    """A message's bytes, and its payload."""
    parts, case = rng.choices(PAYLOADS, k=rng.randrange(4)), rng.choice([bytes, bytes.lower, bytes.upper])
    fields = [b"Host: h", *rng.sample(HARMLESS, rng.randrange(3))]
    body = payload = b"".join(parts)
    if rng.random() < 0.5:
        fields.append(case(b"Content-Length:%b%d" % (rng.choice([b"", b" ", b"\t00"]), len(payload))))
    else:
        fields.append(case(rng.choice([b"Transfer-Encoding: chunked", b"Transfer-Encoding:chunked "])))
        size = rng.choice([b"%x", b"%X", b"%010x", b"%x;a=b", b'%x;a="b c"', b"%x "]) + b"\r\n"
        body = b"".join(size % len(part) + part + b"\r\n" for part in parts)
        body += size % 0 + rng.choice([b"", b"X-Sum: 1\r\n", b"A: b\r\nA: c\r\n"]) + b"\r\n"
    rng.shuffle(fields)
    line = b"POST /a?b HTTP/1.1"
    if kind != "request":
        status = rng.choice([b"200 OK", b"200 ", b"200", b"404 Not Found", b"204 None", b"304 Same"])
        line = b"HTTP/1.1 " + status
        if kind == "response to HEAD" or status[:3] in (b"204", b"304"):
            body = payload = b""
    return b"\r\n".join([line, *fields, b"", body]), payload


def damaged(rng, data):
    for _ in range(rng.choice([1, 1, 2, 3])):
        at, way = rng.randrange(len(data)), rng.random()
        if way < 0.3:
            data = data.replace(b"\r\n", b"\r\n%b\r\n" % rng.choice(DOUBTFUL), 1)
        else:
            data = data[:at] + rng.choice([b"", *SPLINTERS]) + data[at + (way < 0.7) :]
    return data


def method_of(kind):
    return b"HEAD" if kind == "response to HEAD" else b"GET"


def ours(kind, data, piece):
    """The first message, or None if it is refused or does not end. And the head that is sent on."""
    buffer, body, payload, forwarded = heads.HeadBuffer(), None, b"", b""
    for at in range(0, len(data), piece):
        rest = data[at : at + piece]
        try:
            if body is None and (found := buffer.feed(rest)):
                if kind == "request":
                    head = heads.parse_request(found[0])
                    body, forwarded = bodies.of_request(head), headers.for_upstream(head, SETTINGS, None)
                else:
                    head = heads.parse_response(found[0])
                    body = bodies.of_response(head, method_of(kind)) if head.status >= 200 else bodies.Body()
                rest = found[1]
        except heads.BadMessage:
            break
        if body:
            more, used = body.decode(rest)
            payload += more
            if body.done:
                return Message(payload, min(at + piece, len(data)) - len(rest) + used), forwarded
    return None, b""


def h11s(kind, data):
    connection, payload = h11.Connection(h11.SERVER if kind == "request" else h11.CLIENT), b""
    if kind != "request":
        connection.send(h11.Request(method=method_of(kind), target="/", headers=[("Host", "h")]))
    # We allow two things that h11 refuses, which move no end: blank lines first, and UTF-8 in a target.
    line, newline, rest = data.lstrip(b"\r\n").partition(b"\n")
    connection.receive_data(re.sub(rb"[\x80-\xff]", b"_", line) + newline + rest)
    try:
        while (event := connection.next_event()) not in (h11.NEED_DATA, h11.PAUSED):
            if isinstance(event, h11.Data):
                payload += event.data
            elif isinstance(event, h11.EndOfMessage):
                return Message(payload, len(data) - len(connection.trailing_data[0]))
    except h11.RemoteProtocolError:
        pass
    return None


KINDS = ["request", "response", "response to HEAD"]


@pytest.mark.parametrize("kind", KINDS)
def test_both_read_a_well_formed_message_to_its_end(kind):
    rng = random.Random(kind)
    for _ in range(500):
        data, payload = well_formed(rng, kind)
        message, _ = ours(kind, data + NEXT, rng.choice([1, 7, 10_000]))
        assert message == h11s(kind, data + NEXT) == Message(payload, len(data)), data


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [2000, pytest.param(15_000, marks=pytest.mark.slow)])
def test_a_damaged_message_is_refused_or_ends_where_h11_ends_it(kind, count):
    rng, seen = random.Random(f"{kind} {count}"), Counter()
    for _ in range(count):
        data = damaged(rng, well_formed(rng, kind)[0]) + NEXT
        message, forwarded = ours(kind, data, 10_000)
        assert message == ours(kind, data, rng.choice([1, 7]))[0], data
        seen[bool(message)] += 1
        if not message:
            continue
        # RFC 9112, 7.1.1 allows a space before a chunk's extension. h11 does not.
        assert h11s(kind, data) in (message, None if re.search(rb"[ \t];", data) else message), data
        if forwarded:
            chunked = forwarded.endswith(b"\nTransfer-Encoding: chunked\r\n\r\n")
            sent = forwarded + (bodies.chunk(message.payload) + b"0\r\n\r\n" if chunked else message.payload)
            assert h11s(kind, sent + NEXT) == Message(message.payload, len(sent)), data
    assert min(seen[True], seen[False]) > count / 10
