"""Describe a buffer from its bursts, and name a product only where the response points to one.

A product needs two things: bursts like its own, and a mark of it on the response's head. What the hop
before also shows, or what a bare server could, is no mark.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from tokengap.diagnose import buffers
from tokengap.diagnose.path.recording import Recording
from tokengap.diagnose.path.run import Run
from tokengap.model.terms import Reason
from tokengap.model.units import duration

_NGINX = ("nginx", "openresty", "tengine")
_CAPITALISING = ("llama.cpp", "python", *_NGINX)  # servers that write Content-Type so; uvicorn does not
_TLS_RECORD_BYTES = 16 << 10
_NGINX_SIZES = {4096: "nginx's default", _TLS_RECORD_BYTES: "nginx's default with TLS"}
_GZIP_HEADER_BYTES = 10  # Caddy and Starlette send it ahead of the rest
_HAPROXY_PERIOD_MS = (150, 350)  # the kernel's 200 ms, and the wait for the next chunk
_LATE_HEAD_SECONDS = 0.075


@dataclass
class Signature:
    shape: Reason | None = None
    words: str = ""
    fix: str = ""
    burst_bytes: int | None = None
    period_ms: float | None = None
    product: str | None = None
    like: str | None = None
    evidence: list[str] = field(default_factory=list)

    def name(self, buffer: buffers.Buffer, like: str, evidence: str) -> None:
        self.product, self.like, self.fix = buffer.product, like, buffer.fix
        self.evidence.append(evidence)

    @property
    def suspects(self) -> Reason | None:
        """The shape, if nothing more is known."""
        return self.shape if self.fix == buffers.fix_for(self.shape) else None


def identify(runs: list[Run], inner: Recording | None) -> Signature:
    """`runs` were held. `inner` came through the hop before, and was not."""
    recording, before = runs[0].recording, inner or Recording("")
    if runs[0].record.buffer_reason is Reason.MERGED:
        fix = buffers.GATEWAY.hint if inner else buffers.fix_for(Reason.MERGED)
        return Signature(Reason.MERGED, "many tokens came in one event", fix)
    bursts = [_bursts(run) for run in runs]
    found = _shape(bursts)
    found.fix = buffers.fix_for(found.shape)
    waits = [each[0].at - run.recording.head_at for run, each in zip(runs, bursts, strict=True)]
    head_held = median(waits) < 0.05  # many a server holds its own head too, so this only rules out
    head_late = bool(inner and head_held and recording.head_at - inner.head_at > _LATE_HEAD_SECONDS)
    if head_late:
        found.evidence.append("the head came late")
    if found.shape is Reason.TIMER:
        _suspect_haproxy(found, recording, before, head_late)
        return found
    # A server may compress and still stream, and one that did so at the hop before is not the cause.
    compressed = recording.encoding not in ("", before.encoding) and bool(
        inner or found.shape is Reason.WHOLE
    )
    if compressed:
        found.words += ", compressed"
        found.fix = buffers.COMPRESSION_FIX
        found.evidence.append(f"Content-Encoding: {recording.encoding}")
    server = re.split(r"[^\w./-]", recording.header("server")[:60], flags=re.ASCII)[0]
    passed_on, mark = recording.header("server") == before.header("server"), f"Server: {server}"
    if (
        server.lower().startswith(_NGINX)
        and head_held
        and (like := _like_nginx(found, recording, compressed))
    ):
        if passed_on:
            found.fix += f"; {buffers.SECOND_NGINX.hint}"
        else:
            found.name(buffers.NGINX, like, mark)
    elif compressed and found.shape is Reason.WHOLE and not head_held and not passed_on:
        if server == "Caddy":
            found.name(buffers.CADDY, "Caddy's `encode`", mark)
        elif (
            "server",
            "uvicorn",
        ) in recording.headers:  # as uvicorn spells it, so no hop has rebuilt the head
            found.name(buffers.STARLETTE, "Starlette's GZipMiddleware", mark)
    return found


def _like_nginx(found: Signature, recording: Recording, compressed: bool) -> str | None:
    if compressed:
        return "nginx's gzip"
    if found.shape is Reason.WHOLE and len(recording.body) <= _TLS_RECORD_BYTES:
        return "an nginx buffer that the answer did not fill"
    return _NGINX_SIZES.get(found.burst_bytes, "nginx's proxy buffers") if found.burst_bytes else None


def _suspect_haproxy(found: Signature, recording: Recording, before: Recording, head_late: bool) -> None:
    """HAProxy sends no Server header, but it turns header names to lower case, and delays the head."""
    least, most = _HAPROXY_PERIOD_MS
    names = [name for name, _ in recording.headers]
    if not least <= (found.period_ms or 0) <= most or "content-type" not in names:
        return
    if (
        "Content-Type" in dict(before.headers)
        or recording.header("server").lower().startswith(_CAPITALISING)
        or any(name.startswith("x-tokengap-") for name in names)
    ):
        found.name(buffers.HAPROXY, "HAProxy's default", "header names were turned to lower case")
    elif head_late:
        found.name(buffers.HAPROXY, "HAProxy's default", "its period is that of the kernel's timer")


@dataclass
class _Burst:
    at: float
    size: int
    mid_event: bool = False


def _bursts(run: Run) -> list[_Burst]:
    reads = [(at, data) for at, data in run.recording.reads if data]
    plain = not run.recording.encoding
    if not plain and len(reads) > 1 and len(reads[0][1]) <= _GZIP_HEADER_BYTES:
        del reads[0]
    bursts: list[_Burst] = []
    last_at = -1.0
    for at, data in reads:
        if not bursts or at - last_at > run.stall_ms / 1000 / 6:
            bursts.append(_Burst(at, 0))
        bursts[-1].size += len(data)
        bursts[-1].mid_event, last_at = plain and not data.endswith((b"\n", b"\r", b"}", b"]")), at
    return bursts


def _most_near(values: list[float], tolerance: float) -> bool:
    middle = median(values)
    return 3 * sum(abs(value - middle) <= tolerance * middle for value in values) >= 2 * len(values)


def _shape(runs: list[list[_Burst]]) -> Signature:
    if 2 * sum(len(bursts) == 1 for bursts in runs) > len(runs):
        return Signature(Reason.WHOLE, "the whole answer came at once")
    # The end of the answer releases the last burst early, and the first shares its room with the head.
    full = [burst for bursts in runs for burst in bursts[1:-1]] or [bursts[0] for bursts in runs]
    size = int(median(burst.size for burst in full))
    cut = 2 * sum(burst.mid_event for burst in full) > len(full)
    exact = size % 1024 == 0 and 2 * sum(burst.size == size for burst in full) > len(full)
    if exact or (cut and _most_near([burst.size for burst in full], 0.05)):
        words = f"bursts of {size} bytes" if exact else f"bursts of about {_round_size(size)} bytes"
        evidence = ["bursts end in the middle of an event"] if cut else []
        return Signature(Reason.SIZE, words, burst_bytes=_round_size(size), evidence=evidence)
    gaps = [(b.at - a.at) * 1000 for bursts in runs for a, b in pairwise(bursts[:-1])]
    if len(gaps) >= 2 and _most_near(gaps, 0.2):
        period = round(median(gaps), 1)
        return Signature(Reason.TIMER, f"a burst every {duration(period)}", period_ms=period)
    return Signature(None, "chunks came in bursts")


def _round_size(size: int) -> int:
    """The head and the chunked framing take up some of a buffer, whose size is usually a power of two."""
    power = 1 << (size - 1).bit_length()
    return power if size >= 0.88 * power else size
