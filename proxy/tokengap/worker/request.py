"""Keep a few facts about a request. Its prompt, credentials and query string are not among them."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from tokengap.dialects.base import count
from tokengap.dialects.request import RequestPeek
from tokengap.http.heads import Head, Request

_MAX_TRACESTATE_CHARS = 512
_HEALTH_CHECKER = re.compile(rb"kube-probe/|ELB-HealthChecker/|GoogleHC/|Envoy/HC|Consul Health Check")
_REQUEST_ID = re.compile(rb"[ -~]{1,128}")
# Each header, where its number stands, and the number that it gives a first attempt.
_ATTEMPTS = (
    (b"x-stainless-retry-count", re.compile(rb"(\d{1,4})"), 0),  # the SDKs of OpenAI and Anthropic
    (b"amz-sdk-request", re.compile(rb"(?:[^;]*+; ?)*?attempt=([1-9]\d{0,3})(?:;.*)?"), 1),
    (b"x-envoy-attempt-count", re.compile(rb"([1-9]\d{0,3})"), 1),
)
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def is_ignored(request: Request, globs: Sequence[str]) -> bool:
    """We ignore a health check that says what it is, and any path that the operator lists."""
    checks_health = request.method in (b"GET", b"HEAD") and _HEALTH_CHECKER.match(
        request.values.get(b"user-agent", b"")
    )
    return bool(checks_health or (globs and any(fnmatchcase(request.path, glob) for glob in globs)))


def printable_id(head: Head, name: bytes) -> str | None:
    value = head.values.get(name)
    return value.decode() if value and _REQUEST_ID.fullmatch(value) else None


def _earlier_attempts(request: Request) -> int | None:
    """An SDK and a gateway each count only their own retries, so the sum is the least there can have been."""
    earlier = None
    for header, pattern, first in _ATTEMPTS:
        if (value := request.values.get(header)) and (found := pattern.fullmatch(value)):
            earlier = (earlier or 0) + int(found[1]) - first
    return earlier


class RequestFacts:
    def __init__(self, request: Request) -> None:
        self.method, self.path = request.method.decode(), request.path
        self.request_id = printable_id(request, b"x-request-id")
        self.trace_id: str | None = None
        self.trace_context: dict[str, str] | None = None
        if b"traceparent" in request.values and (found := _TRACEPARENT.match(request.text(b"traceparent"))):
            self.trace_id = found[1]
            state = request.text(b"tracestate")[:_MAX_TRACESTATE_CHARS]
            self.trace_context = {"traceparent": found[0], "tracestate": state}
        self.retry = _earlier_attempts(request)
        self.stated_bytes = count(request.content_length)
        self.body_bytes = 0  # that have come
        self.peek = RequestPeek(self.path, readable=b"content-encoding" not in request.values)
