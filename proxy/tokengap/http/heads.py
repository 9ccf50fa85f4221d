"""Parse request and response heads. Names, values and order are kept as the bytes that came."""

import re
from dataclasses import dataclass, field

import httptools

MAX_HEAD_BYTES = 128 << 10

Fields = list[tuple[bytes, bytes]]

_METHOD = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,32}"
_REQUEST_START = re.compile(_METHOD + rb"(?: |\Z)")
_REQUEST_LINE = re.compile(rb"(%b) ([^\x00-\x20\x7f]+) HTTP/1\.([01])" % _METHOD)
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) ([1-9]\d\d)(?: ([^\x00-\x08\x0a-\x1f\x7f]*))?")
_NO_PROXY_PROTOCOL = "this port does not speak the PROXY protocol; turn that off in the load balancer"
_OTHER_PROTOCOLS = {  # by how they begin
    b"\x16\x03": "this port does not speak TLS; use http://, or start with --tls-cert",
    b"PRI * HTTP/2": "this port does not speak HTTP/2 (h2c); use HTTP/1.1",
    b"PROXY TCP": _NO_PROXY_PROTOCOL,
    b"PROXY UNKNOWN": _NO_PROXY_PROTOCOL,
    b"\0\r\nQUIT\n": _NO_PROXY_PROTOCOL,  # version 2, after its two blank lines
}
_ABSOLUTE = re.compile(rb"https?://[^/?#]*", re.IGNORECASE)


class BadMessage(Exception):
    """The text names the fault, and never quotes the message."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


class OtherProtocol(BadMessage):
    """It is not meant to be HTTP/1."""


@dataclass(slots=True)
class Head:
    fields: Fields = field(default_factory=list)
    values: dict[bytes, bytes] = field(default_factory=dict)  # by lower-case name; repeats joined by commas
    http11: bool = True

    def on_header(self, name: bytes, value: bytes) -> None:
        self.fields.append((name, value))
        key, value = name.lower(), value.rstrip(b" \t")
        self.values[key] = self.values[key] + b", " + value if key in self.values else value

    def text(self, name: bytes) -> str:
        return self.values.get(name, b"").decode("latin-1")

    def tokens(self, name: bytes) -> list[bytes]:
        value = self.values.get(name)
        return [token.strip() for token in value.lower().split(b",")] if value else []

    @property
    def chunked(self) -> bool:
        return b"transfer-encoding" in self.values

    @property
    def content_length(self) -> int | None:
        value = self.values.get(b"content-length")
        return None if value is None else int(value.lstrip(b"0") or b"0")

    @property
    def keep_alive(self) -> bool:
        tokens = self.tokens(b"connection")
        return b"close" not in tokens and (self.http11 or b"keep-alive" in tokens)


@dataclass(slots=True)
class Request(Head):
    method: bytes = b""
    target: bytes = b""

    @property
    def path(self) -> str:
        return self.target.partition(b"?")[0].partition(b"#")[0].decode(errors="replace")

    @property
    def has_body(self) -> bool:
        return self.chunked or bool(self.content_length)

    @property
    def wants_websocket(self) -> bool:
        asks = b"websocket" in self.tokens(b"upgrade") and b"upgrade" in self.tokens(b"connection")
        return asks and self.http11 and not self.has_body


@dataclass(slots=True)
class Response(Head):
    status: int = 0
    reason: bytes = b""


class HeadBuffer:
    """Collects bytes up to the blank line."""

    __slots__ = ("_searched", "data")

    def __init__(self) -> None:
        self.data = bytearray()
        self._searched = 0

    def feed(self, more: bytes) -> tuple[bytes, bytes] | None:
        """The head and what follows it, once it is whole."""
        data = self.data
        data += more
        if data.startswith((b"\r", b"\n")):  # RFC 9112, 2.2: some clients send a blank line after a body
            data = self.data = data.lstrip(b"\r\n")
        start = max(0, self._searched - 3)
        end = data.find(b"\r\n\r\n", start, MAX_HEAD_BYTES)
        if end >= 0:
            head, rest = bytes(data[: end + 4]), bytes(data[end + 4 :])
            data.clear()
            self._searched = 0
            return head, rest
        if len(data) >= MAX_HEAD_BYTES:
            raise BadMessage(f"the head is over {MAX_HEAD_BYTES >> 10} KiB", 431)
        if data.find(b"\n\n", start) >= 0:
            _refuse_other_protocols(data)  # whose binary bytes can be anything
            raise BadMessage("lines must end in CRLF")
        self._searched = len(data)
        return None


def _refuse_other_protocols(data: bytes | bytearray) -> None:
    for start, cause in _OTHER_PROTOCOLS.items():
        if data.startswith(start):
            raise OtherProtocol(cause)


def check_request_start(data: bytearray) -> None:
    """Fail early on what is not HTTP at all, which would otherwise wait for the head's timeout."""
    _refuse_other_protocols(data)
    if data and not _REQUEST_START.match(data):
        raise BadMessage("this is not HTTP/1.1")


def _parse_fields(head: Head, block: bytes) -> None:
    if b"\n " in block or b"\n\t" in block or block.startswith((b" ", b"\t")):
        raise BadMessage("a header is folded over two lines")
    # llhttp checks the fields. It knows only a fixed list of methods, so it gets a start line of ours.
    try:
        httptools.HttpRequestParser(head).feed_data(b"POST / HTTP/1.1\r\n" + block)
    except httptools.HttpParserUpgrade:
        pass
    except httptools.HttpParserError as error:
        raise BadMessage(f"a header is malformed: {error}") from None
    if head.chunked and (head.tokens(b"transfer-encoding") != [b"chunked"] or not head.http11):
        raise BadMessage("the only Transfer-Encoding supported is chunked, in HTTP/1.1")
    length = head.values.get(b"content-length")
    if length is not None and (head.chunked or not length.isdigit()):
        raise BadMessage("Content-Length is not one number, or comes with Transfer-Encoding")


def parse_request(raw: bytes) -> Request:
    line, _, block = raw.partition(b"\r\n")
    found = _REQUEST_LINE.fullmatch(line)
    if not found:
        _refuse_other_protocols(raw)
        raise BadMessage("the request line is not METHOD /path HTTP/1.1")
    method, target = found[1], found[2]
    if method == b"CONNECT":
        raise BadMessage("CONNECT is for forward proxies; use this address as the base URL")
    if not target.startswith(b"/") and (method, target) != (b"OPTIONS", b"*"):
        absolute = _ABSOLUTE.match(target)
        if not absolute:
            raise BadMessage("the request target must begin with /")
        target = b"/" + target[absolute.end() :].removeprefix(b"/")  # the host it names is never used
    request = Request(http11=found[3] == b"1", method=method, target=target)
    _parse_fields(request, block)
    host = request.values.get(b"host")
    if (host is None and request.http11) or b"," in (host or b""):
        raise BadMessage("a request needs exactly one Host header")
    return request


def parse_status_line(raw: bytes) -> Response:
    """Without the fields."""
    found = _STATUS_LINE.fullmatch(raw.partition(b"\r\n")[0])
    if not found:
        raise BadMessage("the status line is not HTTP/1.1")
    return Response(http11=found[1] == b"1", status=int(found[2]), reason=found[3] or b"")


def parse_response(raw: bytes) -> Response:
    response = parse_status_line(raw)
    _parse_fields(response, raw.partition(b"\r\n")[2])
    return response
