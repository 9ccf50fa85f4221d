"""Describe a buffer from its bursts, and name a product only where the response points to one.

A product needs two things: bursts like its own, and a mark of it on the response's head. A mark that the
hop before also bears may only have been passed on, so it does not count.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from tokengap.model.units import duration
from tokengap.tools.probe.recording import Recording
from tokengap.tools.probe.run import Run
from tokengap.tools.terminal.output import safe

WHOLE, SIZE, TIMER, UNEVEN = "whole", "size", "timer", "uneven"
_NGINX = ("nginx", "openresty", "tengine")
_TLS_RECORD_BYTES = 16 << 10
_GZIP_HEADER_BYTES = 10  # Caddy and Starlette send it ahead of the rest
_HAPROXY_PERIOD_MS = (150, 350)  # the kernel's 200 ms, and the wait for the next chunk
_NGINX_FIX = "try `proxy_buffering off`"
_GENERAL_FIXES = {
    WHOLE: "look there for something that reads a response to its end, such as a filter, a cache or a logger",
    SIZE: "look there for a response buffer of that size, and turn it off for streams",
    TIMER: "look there for a flush interval, or for something that batches chunks",
    UNEVEN: "look there for response buffering, a content filter or a link that loses packets",
}


@dataclass
class Signature:
    shape: str
    words: str
    fix: str
    burst_bytes: int | None = None
    period_ms: float | None = None
    product: str | None = None
    like: str | None = None
    evidence: list[str] = field(default_factory=list)


@dataclass
class _Burst:
    at: float
    size: int
    mid_event: bool = False


def identify(runs: list[Run], inner: Run | None) -> Signature:
    """`runs` were held. `inner` is a run through the hop before, which was not."""
    recording = runs[0].recording
    bursts = [_bursts(run) for run in runs]
    signature = _shape(bursts)
    encoding, server = recording.header("content-encoding").lower(), recording.header("server")
    before = inner.recording if inner else Recording("")
    # Compression that the hop before delivered smoothly is not the cause.
    compressed = encoding not in ("", "identity", before.header("content-encoding").lower())
    head_held = 2 * sum(
        each[0].at - run.recording.head_at < 0.05 for run, each in zip(runs, bursts, strict=True)
    ) > len(runs)

    if signature.shape == TIMER:
        _suspect_haproxy(signature, recording, before)
        return signature
    if compressed:
        signature.words += ", compressed"
        signature.evidence.append(f"Content-Encoding: {safe(encoding[:40])}")
        signature.fix = "turn off compression there for text/event-stream and application/x-ndjson"
    if head_held:
        signature.evidence.append("the head came with the first burst")
    name, passed_on = server.lower(), server == before.header("server")
    if name.startswith(_NGINX) and head_held and (like := _like_nginx(signature, bursts[0], compressed)):
        if passed_on:
            signature.fix += (
                f"; if it is a second nginx, {_NGINX_FIX} on it,"
                " or `proxy_pass_header X-Accel-Buffering` on the first"
            )
        else:
            signature.product, signature.like, signature.fix = "nginx", like, _NGINX_FIX
    elif compressed and signature.shape == WHOLE and not head_held and not passed_on:
        if name.startswith("caddy"):
            signature.product, signature.like = "caddy", "Caddy's `encode`"
            signature.fix = "drop `encode` for this route, or try Caddy 2.11.2 or later"
        elif name.startswith("uvicorn"):
            signature.product, signature.like = "starlette", "Starlette's GZipMiddleware"
            signature.fix = "remove it, or try Starlette 0.46 or later (1.11.2 for NDJSON)"
    if signature.product:
        signature.evidence.append(f"Server: {safe(server[:60])}")
    return signature


def _bursts(run: Run) -> list[_Burst]:
    reads = [(at, data) for at, data in run.recording.reads if data]
    plain = run.recording.header("content-encoding").lower() in ("", "identity")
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
        return Signature(WHOLE, "the whole answer came at once", _GENERAL_FIXES[WHOLE])
    # The end of the answer releases the last burst early, and the first shares its room with the head.
    full = [burst for bursts in runs for burst in bursts[1:-1]] or [bursts[0] for bursts in runs]
    size = int(median(burst.size for burst in full))
    cut = 2 * sum(burst.mid_event for burst in full) > len(full)
    exact = size % 1024 == 0 and 2 * sum(burst.size == size for burst in full) > len(full)
    if exact or (cut and _most_near([burst.size for burst in full], 0.05)):
        words = f"bursts of {size} bytes" if exact else f"bursts of about {_round_size(size)} bytes"
        evidence = ["bursts end in the middle of an event"] if cut else []
        return Signature(SIZE, words, _GENERAL_FIXES[SIZE], _round_size(size), evidence=evidence)
    gaps = [(b.at - a.at) * 1000 for bursts in runs for a, b in pairwise(bursts[:-1])]
    if len(gaps) >= 2 and _most_near(gaps, 0.2):
        period = round(median(gaps), 1)
        return Signature(TIMER, f"a burst every {duration(period)}", _GENERAL_FIXES[TIMER], period_ms=period)
    return Signature(UNEVEN, "chunks came in bursts", _GENERAL_FIXES[UNEVEN])


def _round_size(size: int) -> int:
    """The head and the chunked framing take up some of a buffer, whose size is usually a power of two."""
    power = 1 << (size - 1).bit_length()
    return power if size >= 0.88 * power else size


def _like_nginx(signature: Signature, bursts: list[_Burst], compressed: bool) -> str | None:
    if compressed:
        return "nginx's gzip"
    if signature.shape == WHOLE and bursts[0].size <= _TLS_RECORD_BYTES:
        return "an nginx buffer that the answer did not fill"
    if signature.burst_bytes == 4096:
        return "nginx's default"
    if signature.burst_bytes == _TLS_RECORD_BYTES:
        return "nginx's default with TLS"
    return "nginx's proxy buffers" if signature.shape == SIZE else None


def _suspect_haproxy(signature: Signature, recording: Recording, before: Recording) -> None:
    """HAProxy sends no Server header, but it writes header names in lower case, and delays the head."""
    least, most = _HAPROXY_PERIOD_MS
    lower_case = any(name == "content-type" for name, _ in recording.headers)
    head_delay_ms = (recording.head_at - before.head_at) * 1000
    rewritten = any(name == "Content-Type" for name, _ in before.headers)
    if (
        lower_case
        and least <= (signature.period_ms or 0) <= most
        and (rewritten or head_delay_ms > least / 2)
    ):
        signature.product, signature.like = "haproxy", "HAProxy's default"
        signature.fix = "try `option http-no-delay`"
        signature.evidence.append("header names " + ("turn to" if rewritten else "are in") + " lower case")
        if head_delay_ms > least / 2:
            signature.evidence.append("the head came late")
