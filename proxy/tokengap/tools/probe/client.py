"""Send a request as an SDK would, and note when each part of the answer arrives.

Nothing is parsed while a response is open. aiohttp's errors can quote the URL with its query string, so
their text is never passed on.
"""

import asyncio
import os
import secrets
import ssl
from time import monotonic
from typing import Any

import aiohttp
import orjson

from tokengap import __version__
from tokengap.model.units import duration
from tokengap.tools.probe import apis
from tokengap.tools.probe.plan import Plan, Target
from tokengap.tools.probe.recording import Recording

CONNECT_SECONDS = 10
LISTING_SECONDS = 10
MAX_BODY_BYTES = 32 << 20
_TICK_SECONDS = 0.005
_FREEZE_SECONDS = 0.025


async def record(plan: Plan, target: Target, body: apis.Body) -> Recording:
    recording = Recording(target.path, request_id=f"probe-{secrets.token_hex(8)}")
    ours = {"Content-Type": "application/json", "X-Request-Id": recording.request_id}
    headers = _headers(plan, target, ours | {"Accept-Encoding": "gzip, deflate"})
    began = monotonic()
    freezes: list[tuple[float, float]] = []

    async def on_sent(*_: object) -> None:
        nonlocal began
        began = monotonic()  # connecting and the TLS handshake are no part of the answer

    trace = aiohttp.TraceConfig()
    trace.on_request_headers_sent.append(on_sent)
    watch = asyncio.create_task(_watch(freezes))
    try:
        async with (
            asyncio.timeout(plan.timeout_seconds),
            _session(plan, target, auto_decompress=False, trace_configs=[trace]) as session,
            session.post(
                target.url(target.path), data=orjson.dumps(body), headers=headers, allow_redirects=False
            ) as response,
        ):
            recording.status, recording.head_at = response.status, monotonic() - began
            recording.headers = [(n.decode("latin-1"), v.decode("latin-1")) for n, v in response.raw_headers]
            room = MAX_BODY_BYTES
            async for data in response.content.iter_any():
                recording.reads.append((monotonic() - began, data))
                if (room := room - len(data)) < 0:
                    recording.stopped = True
                    break
    except aiohttp.ClientError as error:
        recording.failure = _explain(error, target, answered=recording.status is not None)
    except TimeoutError:
        recording.stopped = True
        if recording.status is None:
            recording.failure = (
                f"no answer within {duration(plan.timeout_seconds * 1000)}; try a longer --timeout"
            )
    finally:
        recording.ended_at = monotonic() - began
        watch.cancel()
        await asyncio.wait([watch])
    recording.freezes = [(start - began, end - began) for start, end in freezes]
    return recording


async def list_model(plan: Plan, target: Target) -> str | None:
    """A model that this hop offers. If it is out of order, the request for a stream will say how."""
    if not target.models_path:
        return None
    url, headers = target.url(target.models_path), _headers(plan, target, {})
    try:
        async with (
            asyncio.timeout(min(LISTING_SECONDS, plan.timeout_seconds)),
            _session(plan, target) as session,
            session.get(url, headers=headers, allow_redirects=False) as response,
        ):
            listing = bytearray()
            while len(listing) < MAX_BODY_BYTES and (data := await response.content.readany()):
                listing += data
            return apis.first_model(orjson.loads(listing)) if response.status == 200 else None
    except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError):
        return None


def _session(plan: Plan, target: Target, **options: Any) -> aiohttp.ClientSession:
    socket_path = target.server.address.socket_path
    return aiohttp.ClientSession(
        connector=aiohttp.UnixConnector(socket_path) if socket_path else aiohttp.TCPConnector(ssl=plan.tls),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        **options,
    )


def _headers(plan: Plan, target: Target, more: dict[str, str]) -> list[tuple[str, str]]:
    usual = {"User-Agent": f"tokengap-probe/{__version__}", "Accept": "application/json"}
    replaced = {name.lower() for name, _ in plan.headers}
    ours = usual | more | target.api.headers(plan.key)
    return [(name, value) for name, value in ours.items() if name.lower() not in replaced] + plan.headers


async def _watch(freezes: list[tuple[float, float]]) -> None:
    """Chunks pile up while this process is not running, and would pass for a buffer's burst."""
    while True:
        before = monotonic()
        try:
            await asyncio.sleep(_TICK_SECONDS)
        finally:
            if (now := monotonic()) - before > _FREEZE_SECONDS:
                freezes.append((before, now))


def _explain(error: aiohttp.ClientError, target: Target, *, answered: bool) -> str:
    if answered:
        return "the connection was cut"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = error.certificate_error
        why = cause.verify_message if isinstance(cause, ssl.SSLCertVerificationError) else "not valid"
        return f"its certificate is not trusted ({why}); try --ca-file or --insecure"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed; if it speaks plain HTTP, use http://"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"the name {target.server.address.host} does not resolve"
    if isinstance(error, aiohttp.ClientConnectorError):
        why = os.strerror(error.errno).lower() if error.errno else "no address answered"
        return f"cannot connect to {target.server.address}: {why}"
    if isinstance(error, TimeoutError):
        return f"cannot connect to {target.server.address} within {CONNECT_SECONDS}s"
    hint = "" if target.server.tls else "; if it speaks TLS, use https://"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"its answer is not HTTP{hint}"
    return f"it closed the connection without an answer{hint}"
