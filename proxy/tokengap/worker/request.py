"""The little that we keep of a request. Its prompt, credentials and query string are not among it."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from tokengap.dialects import registry
from tokengap.dialects.base import safe_name
from tokengap.dialects.peek import TopLevelKeys
from tokengap.http.heads import Request

MAX_PATH_CHARS = 1024
MAX_PEEK_BYTES = 64 << 20
_MAX_TRACESTATE_CHARS = 512
_HEALTH_CHECKER = re.compile(rb"kube-probe/|ELB-HealthChecker/|GoogleHC/|Envoy/HC|Consul Health Check")
_REQUEST_ID = re.compile(r"[ -~]{1,128}")
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def is_ignored(request: Request, globs: Iterable[str]) -> bool:
    """A health check that says what it is, or a path that the operator lists."""
    checks_health = request.method in (b"GET", b"HEAD") and _HEALTH_CHECKER.match(
        request.values.get(b"user-agent", b"")
    )
    return bool(checks_health) or any(fnmatchcase(request.path, glob) for glob in globs)


def printable_id(text: str) -> str | None:
    return text if _REQUEST_ID.fullmatch(text) else None


class RequestFacts:
    def __init__(self, request: Request) -> None:
        self.method, self.path = request.method.decode(), request.path
        self.request_id = printable_id(request.text(b"x-request-id"))
        self.trace_id: str | None = None
        self.trace_context: dict[str, str] | None = None
        if found := _TRACEPARENT.match(request.text(b"traceparent")):
            self.trace_id = found[1]
            state = request.text(b"tracestate")[:_MAX_TRACESTATE_CHARS]
            self.trace_context = {"traceparent": found[0], "tracestate": state}
        self.body_bytes = 0
        self.asks_for_stream = False
        self._model: str | None = None
        self._first_piece = b""
        self._peek: TopLevelKeys | None = None
        self._peek_room = 0 if b"content-encoding" in request.values else MAX_PEEK_BYTES

    def see_body(self, payload: bytes) -> None:
        self.body_bytes += len(payload)
        if self._peek_room <= 0:
            return
        if self._peek or self._first_piece:
            self._peek_at(payload)
        else:  # usually the whole body, which can wait until it has been forwarded
            self._first_piece = payload

    def _peek_at(self, payload: bytes) -> None:
        if self._peek is None:
            payload, self._first_piece = self._first_piece + payload, b""
            if payload.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] not in (b"", b"{"):
                self.stop_looking()
                return
            self._peek = TopLevelKeys(["model", "stream"])
        self._peek_room -= len(payload)
        self._peek.feed(payload)

    def model(self) -> str | None:
        """The name in the path, or else in the body so far."""
        if self._first_piece:
            self._peek_at(b"")
        found = self._peek.found() if self._peek else {}
        self._model = self._model or registry.model_in_path(self.path) or safe_name(found.get("model"))
        self.asks_for_stream |= found.get("stream") is True
        return self._model

    def stop_looking(self) -> None:
        self._first_piece, self._peek, self._peek_room = b"", None, 0
