"""Parse the head of a request or response: its first line and headers.

Bytes and order are kept as they came.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from tokengap.model.terms import SetupFault

MAX_HEAD_BYTES = 128 << 10

Fields = list[tuple[bytes, bytes]]

_TOKEN = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]"
TEXT = rb"[^\x00-\x08\x0a-\x1f\x7f]"
# One whole line. Nothing in it can be matched in two ways, so a search takes linear time.
FIELD = re.compile(rb"^(%b++):[ \t]*+(%b*+)\r\n" % (_TOKEN, TEXT), re.MULTILINE)
_LENGTH = re.compile(rb"0*([0-9]{1,18})")
_METHOD = _TOKEN + rb"{1,32}"
_REQUEST_START = re.compile(_METHOD + rb"(?: |\Z)")
_REQUEST_LINE = re.compile(rb"(%b) ([^\x00-\x20\x7f]+) HTTP/1\.([01])\r\n" % _METHOD)
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) ([1-9]\d\d)(?: (%b*))?\r\n" % TEXT)
_OTHER_PROTOCOLS = {  # by how they begin
    b"\x16\x03": SetupFault.TLS,
    b"PRI * HTTP/2": SetupFault.HTTP2,
    b"PROXY TCP": SetupFault.PROXY_PROTOCOL,
    b"PROXY UNKNOWN": SetupFault.PROXY_PROTOCOL,
    b"\0\r\nQUIT\n": SetupFault.PROXY_PROTOCOL,  # version 2, after its two blank lines
}
_WHY_REFUSED = {
    SetupFault.HTTP2: "does not speak HTTP/2 (h2c); use HTTP/1.1",
    SetupFault.PROXY_PROTOCOL: "does not speak the PROXY protocol; turn that off in the load balancer",
    SetupFault.TLS: "does not speak TLS; use http://, or start with --tls-cert",
    SetupFault.PLAIN_HTTP: "speaks TLS (--tls-cert), and a client sent plain HTTP or the PROXY protocol",
}
_ABSOLUTE = re.compile(rb"https?://[^/?#]*", re.IGNORECASE)


class BadMessage(Exception):
    """The text names the fault, and never quotes the message."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


class OtherProtocol(BadMessage):
    """The sender speaks another protocol than this port does."""

    def __init__(self, protocol: SetupFault) -> None:
        super().__init__(f"this port {_WHY_REFUSED[protocol]}")
        self.protocol = protocol


@dataclass(slots=True)
class Head:
    http11: bool = True
    fields: Fields = field(default_factory=list)
    values: dict[bytes, bytes] = field(default_factory=dict)  # by lower-case name; repeats joined by commas
    connection: tuple[bytes, ...] = ()  # that header's tokens
    chunked: bool = False
    content_length: int | None = None

    def text(self, name: bytes) -> str:
        return self.values.get(name, b"").decode("latin-1")

    @property
    def keep_alive(self) -> bool:
        return b"close" not in self.connection and (self.http11 or b"keep-alive" in self.connection)


@dataclass(slots=True)
class Request(Head):
    method: bytes = b""
    target: bytes = b""
    path: str = ""

    @property
    def has_body(self) -> bool:
        return self.chunked or bool(self.content_length)

    @property
    def wants_websocket(self) -> bool:
        asks = b"upgrade" in self.connection and b"websocket" in _tokens(self.values.get(b"upgrade", b""))
        return asks and self.http11 and not self.has_body


@dataclass(slots=True)
class Response(Head):
    status: int = 0
    reason: bytes = b""


class HeadBuffer:
    """It collects bytes up to the blank line."""

    __slots__ = ("_searched", "data")

    def __init__(self) -> None:
        self.data = bytearray()
        self._searched = 0

    def feed(self, more: bytes) -> tuple[bytes, bytes] | None:
        """Return the head and what follows it, once the head is whole."""
        data = self.data
        if not data and more[:1].isalpha() and (end := more.find(b"\r\n\r\n", 0, MAX_HEAD_BYTES)) > 0:
            return more[: end + 4], more[end + 4 :]  # as nearly always, it came in one piece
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
            raise BadMessage(f"the headers are over {MAX_HEAD_BYTES >> 10} KiB", 431)
        if data.find(b"\n\n", start) >= 0:
            _refuse_other_protocols(data)  # whose binary bytes can be anything
            raise BadMessage("lines must end in CRLF")
        self._searched = len(data)
        return None


def _refuse_other_protocols(data: bytes | bytearray) -> None:
    for start, protocol in _OTHER_PROTOCOLS.items():
        if data.startswith(start):
            raise OtherProtocol(protocol)


def check_request_start(data: bytearray) -> None:
    """Fail early on what is not HTTP at all, which would otherwise wait for the head's timeout."""
    _refuse_other_protocols(data)
    undecided = any(start.startswith(data) for start in _OTHER_PROTOCOLS)
    if not (undecided or _REQUEST_START.match(data)):
        raise BadMessage("this is not HTTP/1.1")


def _tokens(value: bytes) -> tuple[bytes, ...]:
    return tuple(map(bytes.strip, value.lower().split(b",")))


def _join_repeats(fields: Fields) -> dict[bytes, bytes]:
    repeats = defaultdict(list)
    for name, value in fields:
        repeats[name.lower()].append(value.rstrip(b" \t"))
    return {name: b", ".join(values) for name, values in repeats.items()}


def _parse_fields(head: Head, raw: bytes, start: int) -> None:
    """Whatever two programs might frame differently is refused (RFC 9112, 6.3 and 11.2)."""
    fields = head.fields = FIELD.findall(raw, start)
    if len(fields) != raw.count(b"\n", start) - 1 or not raw.endswith(b"\n\r\n"):
        folded = b"\n " in raw or b"\n\t" in raw
        raise BadMessage("a header is folded over two lines" if folded else "a header is malformed")
    values = head.values = {name.lower(): value.rstrip(b" \t") for name, value in fields}
    if len(values) < len(fields):
        values = head.values = _join_repeats(fields)
    if b"connection" in values:
        head.connection = _tokens(values[b"connection"])
    if b"transfer-encoding" in values:
        head.chunked = True
        if values[b"transfer-encoding"].lower() != b"chunked" or not head.http11:
            raise BadMessage("the only Transfer-Encoding supported is chunked, in HTTP/1.1")
    if b"content-length" in values:
        if head.chunked or not (length := _LENGTH.fullmatch(values[b"content-length"])):
            raise BadMessage("Content-Length is not one number, or comes with Transfer-Encoding")
        head.content_length = int(length[1])


def parse_request(raw: bytes) -> Request:
    if not (line := _REQUEST_LINE.match(raw)):
        _refuse_other_protocols(raw)
        raise BadMessage("the request line is not METHOD /path HTTP/1.1")
    method, target, minor = line.groups()
    if method == b"CONNECT":
        raise BadMessage("CONNECT is for forward proxies; use this address as the base URL")
    if not target.startswith(b"/") and (method, target) != (b"OPTIONS", b"*"):
        absolute = _ABSOLUTE.match(target)
        if not absolute:
            raise BadMessage("the request target must begin with /")
        target = b"/" + target[absolute.end() :].removeprefix(b"/")  # the host it names is never used
    path = target.partition(b"?")[0].partition(b"#")[0].decode(errors="replace")
    request = Request(minor == b"1", method=method, target=target, path=path)
    _parse_fields(request, raw, line.end())
    host = request.values.get(b"host")
    if (host is None and request.http11) or b"," in (host or b""):
        raise BadMessage("a request needs exactly one Host header")
    return request


def parse_response(raw: bytes, *, with_fields: bool = True) -> Response:
    if not (line := _STATUS_LINE.match(raw)):
        raise BadMessage("the status line is not HTTP/1.1")
    response = Response(line[1] == b"1", status=int(line[2]), reason=line[3] or b"")
    if with_fields:
        _parse_fields(response, raw, line.end())
    return response
