"""Write the heads that we send. Apart from the hop-by-hop headers, they are the heads that we were sent."""

from base64 import b64encode
from http import HTTPStatus

from tokengap.config.settings import Settings
from tokengap.http.heads import Fields, Head, Request, Response

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authenticate proxy-authorization te transfer-encoding"
    b" upgrade".split()
)
# Kept even if Connection names them: without its length, a body would turn into a second request.
_ESSENTIAL = (b"content-length", b"host")
_CHUNKED = (b"Transfer-Encoding", b"chunked")
UNBUFFERED = (b"X-Accel-Buffering", b"no")
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


def _unwanted(head: Head, added: Fields) -> frozenset[bytes]:
    """Return the hop-by-hop headers, and those that we replace."""
    named = [name for name in head.connection if name not in _ESSENTIAL] if head.connection else ()
    return _HOP_BY_HOP.union(named, [name.lower() for name, _ in added]) if named or added else _HOP_BY_HOP


def _serialise(line: bytes, fields: Fields) -> bytes:
    return b"\r\n".join([line, *map(b": ".join, fields), b"\r\n"])


def upstream_target(prefix: str, target: bytes) -> bytes:
    if target == b"*":
        return target
    if prefix.endswith("/v1") and target.startswith(b"/v1/"):  # an SDK's base URL was pasted as the upstream
        prefix = prefix.removesuffix("/v1")
    return prefix.encode() + target


def expects_continue(request: Request) -> bool:
    return request.http11 and request.values.get(b"expect", b"").lower() == b"100-continue"


def upstream_host(request: Request, settings: Settings) -> bytes:
    return (settings.preserve_host and request.values.get(b"host")) or settings.upstream.host_header.encode()


def for_upstream(request: Request, settings: Settings, peer: str | None) -> bytes:
    caller_host, host = request.values.get(b"host"), upstream_host(request, settings)
    added: Fields = []
    if settings.unbuffer:
        added.append((b"Accept-Encoding", b"identity"))
    if settings.forwarded_headers:
        chain = [hop for hop in (request.values.get(b"x-forwarded-for"), (peer or "").encode()) if hop]
        if chain:
            added.append((b"X-Forwarded-For", b", ".join(chain)))
        if b"x-forwarded-proto" not in request.values:
            added.append((b"X-Forwarded-Proto", b"https" if settings.tls_cert else b"http"))
        if b"x-forwarded-host" not in request.values and caller_host:
            added.append((b"X-Forwarded-Host", caller_host))
    if request.chunked:
        added.append(_CHUNKED)
    if request.wants_websocket:
        added += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    unwanted = _unwanted(request, added)
    if request.values.get(b"expect", b"").lower() == b"100-continue":
        unwanted |= {b"expect"}  # the proxy answers Expect itself
    fields = [] if caller_host is not None else [(b"Host", host)]
    for field in request.fields:
        if (name := field[0].lower()) not in unwanted:
            fields.append((b"Host", host) if name == b"host" else field)
    line = b"%b %b HTTP/1.1" % (request.method, upstream_target(settings.upstream.path, request.target))
    return _serialise(line, fields + added)


def for_forward_proxy(target: str, credentials: str | None) -> bytes:
    fields = [(b"Host", target.encode())]
    if credentials:
        user, _, password = credentials.partition(":")
        fields.append((b"Proxy-Authorization", b"Basic " + b64encode(f"{user}:{password}".encode())))
    return _serialise(b"CONNECT %b HTTP/1.1" % target.encode(), fields)


def for_client(response: Response, added: Fields) -> bytes:
    """`added` replaces any headers of the same names."""
    unwanted = _unwanted(response, added)
    fields = [field for field in response.fields if field[0].lower() not in unwanted]
    return _serialise(b"HTTP/1.1 %d %b" % (response.status, response.reason), fields + added)


def own_fields(id: str | None, request: Request, *, chunked: bool = False, keep_alive: bool = True) -> Fields:
    fields = [(b"X-Tokengap-Id", id.encode())] if id else []
    if chunked:
        fields.append(_CHUNKED)
    if not keep_alive:
        fields.append((b"Connection", b"close"))
    elif not request.http11:
        fields.append((b"Connection", b"keep-alive"))
    return fields


def own_head(status: int, fields: Fields, added: Fields) -> bytes:
    response = Response(status=status, reason=HTTPStatus(status).phrase.encode(), fields=fields)
    return for_client(response, added)
