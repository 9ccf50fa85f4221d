"""Describe a buffer from its bursts, and name a product only where the response points to one.

A product is named only if the bursts look like its own and the response's headers show a sign of it. A sign
does not count if the hop nearer the model shows it too, or if a model server alone could produce it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from tokengap.model.canary import HEADER
from tokengap.model.terms import Reason
from tokengap.model.units import duration
from tokengap.path import words
from tokengap.path.recording import Recording
from tokengap.path.run import Run
from tokengap.timing.shapes import BufferShape, releases_of, shape_of
from tokengap.wording import buffers

_NGINX = ("nginx", "openresty", "tengine")
_ENVOY = ("envoy", "istio-envoy")
_CAPITALISING = ("llama.cpp", "python", *_NGINX)  # these capitalise Content-Type; uvicorn does not
_TLS_RECORD_BYTES = 16 << 10
_NGINX_SIZES = {4096: "nginx's default", _TLS_RECORD_BYTES: "nginx's default with TLS"}
_HAPROXY_PERIOD_MS = (150, 350)  # the kernel's 200 ms, and the wait for the next chunk
_LATE_HEAD_SECONDS = 0.075
_ROUND_TRIP_MS = 150  # of a distant probe


@dataclass
class Signature:
    shape: Reason | None = None
    bursts: str = ""
    fix: str = ""
    burst_bytes: int | None = None
    period_ms: float | None = None
    product: str | None = None
    like: str | None = None
    evidence: list[str] = field(default_factory=list)

    def name(self, buffer: buffers.Buffer, like: str, evidence: str) -> None:
        self.product, self.like, self.fix = buffer.product, like, buffer.fix
        self.evidence.append(evidence)

    def describe(self, held_ms: float) -> str:
        parts = [self.bursts, f"held for up to {duration(held_ms)}", self.like and f"like {self.like}"]
        return ", ".join(part for part in parts if part)

    @property
    def suspects(self) -> Reason | None:
        """Return the shape of the bursts, if no product or more exact fix was found."""
        return self.shape if self.fix == buffers.fix_for(self.shape) else None


def identify(runs: Sequence[Run], inner: Recording | None) -> Signature:
    """Describe the buffer that held `runs`. `inner` is an unbuffered response of a hop nearer the model."""
    recording, before = runs[0].recording, inner or Recording("")
    if (record := runs[0].record).buffer_reason is Reason.MERGED:
        always = 2 * (record.stall_count or 0) >= (record.chunks or 0)
        server = buffers.STREAM_INTERVAL if always else buffers.FRONT_END
        hints = [server.hint] * (inner is None) + [buffers.GATEWAY.hint]
        return Signature(Reason.MERGED, words.SHAPES[Reason.MERGED], "; ".join(hints))
    quiet = runs[0].stall_ms / 1000 / 6
    bursts = [releases_of(run.recording.reads, quiet, compressed=bool(recording.encoding)) for run in runs]
    found = _described(shape_of(bursts))
    waits = [each[0].at - run.recording.head_at for run, each in zip(runs, bursts, strict=True)]
    head_held = median(waits) < 0.05  # servers also hold their own headers, so this can only rule a hop out
    head_late = bool(inner and head_held and recording.head_at - inner.head_at > _LATE_HEAD_SECONDS)
    if head_late:
        found.evidence.append("the headers came late")
    if found.shape is Reason.TIMER:
        _suspect_haproxy(found, recording, before, head_late)
    else:
        _suspect_by_server(found, recording, before, head_held)
    if found.shape is Reason.WHOLE and _is_envoy(recording):
        _suspect_envoy(found, recording, before, head_held)
    return found


def _is_envoy(recording: Recording) -> bool:
    return recording.header("server").lower() in _ENVOY


def _suspect_envoy(found: Signature, recording: Recording, before: Recording, head_held: bool) -> None:
    """Envoy puts its name on every answer, so it must not be blamed for a buffer on either side of it.

    By default it also says how long it waited for upstream's headers. Any further wait was not upstream.
    """
    waited = recording.header("x-envoy-upstream-service-time")
    waited_ms, head_ms = int(waited) if re.fullmatch("[0-9]{1,9}", waited) else None, recording.head_at * 1000
    if not head_held:
        held_there = bool(before.headers) and recording.encoding == before.encoding
    elif waited_ms is None:
        held_there = recording.encoding == before.encoding  # its compressor streams
    elif held_there := head_ms - waited_ms > max(_ROUND_TRIP_MS, head_ms / 4):
        found.evidence.append(f"Envoy had upstream's headers after {duration(waited_ms)}")
    else:
        found.evidence.append(
            f"Envoy itself waited {duration(waited_ms)} for the headers, so look between it and the model"
        )
    own_spelling = "server" in dict(recording.headers)  # most hops in front of it would capitalise that
    if held_there and own_spelling and not _is_envoy(before):
        found.name(buffers.ENVOY, "a filter in Envoy", f"server: {recording.header('server').lower()}")
        found.fix += "; if Envoy has none, look at the next hop towards the client"


def _suspect_by_server(found: Signature, recording: Recording, before: Recording, head_held: bool) -> None:
    name = re.split(r"[^\w./-]", recording.header("server")[:60], flags=re.ASCII)[0]
    passed_on, mark = recording.header("server") == before.header("server"), f"Server: {name}"
    nginx, caddy = name.lower().startswith(_NGINX), name == "Caddy"
    # A model server may compress and still stream, so something must show that a hop did it.
    by_a_hop = before.headers or nginx or caddy or recording.header(HEADER) or found.shape is Reason.WHOLE
    if compressed := bool(by_a_hop) and recording.encoding not in ("", before.encoding):
        found.bursts += ", compressed"
        found.fix = buffers.COMPRESSION_FIX
        found.evidence.append(f"Content-Encoding: {recording.encoding}")
    if nginx and head_held and (like := _like_nginx(found, recording, compressed)):
        if passed_on:
            found.fix += f"; {buffers.SECOND_NGINX.hint}"
        else:
            found.name(buffers.NGINX, like, mark)
    elif compressed and not head_held and not passed_on:
        if caddy:
            found.name(buffers.CADDY, "Caddy's `encode`", mark)
        elif ("server", "uvicorn") in recording.headers:  # its own spelling: no hop has rewritten it
            found.name(buffers.STARLETTE, "Starlette's GZipMiddleware", mark)


def _like_nginx(found: Signature, recording: Recording, compressed: bool) -> str | None:
    if compressed:
        return "nginx's gzip"
    if found.shape is Reason.WHOLE and len(recording.body) <= _TLS_RECORD_BYTES:
        return "an nginx buffer that the answer did not fill"
    return _NGINX_SIZES.get(found.burst_bytes, "nginx's proxy buffers") if found.burst_bytes else None


def _suspect_haproxy(found: Signature, recording: Recording, before: Recording, head_late: bool) -> None:
    """HAProxy sends no Server header, but it turns header names to lower case, and delays the headers."""
    least, most = _HAPROXY_PERIOD_MS
    names = [name for name, _ in recording.headers]
    if not least <= (found.period_ms or 0) <= most or "content-type" not in names:
        return
    if _is_envoy(recording):  # it does the same to the names
        return
    if (
        "Content-Type" in dict(before.headers)
        or recording.header("server").lower().startswith(_CAPITALISING)
        or any(name.startswith("x-tokengap-") for name in names)
    ):
        found.name(buffers.HAPROXY, "HAProxy's default", "header names were turned to lower case")
    elif head_late:
        found.name(buffers.HAPROXY, "HAProxy's default", "the interval matches the kernel's 200 ms timer")


def _described(shape: BufferShape) -> Signature:
    period_ms = shape.period_seconds and round(shape.period_seconds * 1000, 1)
    bursts = words.SHAPES[shape.reason].format(size=shape.burst_bytes, period=duration(period_ms))
    evidence = ["bursts end in the middle of an event"] * shape.cut
    return Signature(
        shape.reason, bursts, buffers.fix_for(shape.reason), shape.burst_bytes, period_ms, evidence=evidence
    )
