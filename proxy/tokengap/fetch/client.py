"""Send a request as an SDK would, and note when each part of the answer arrives.

Nothing is parsed while a response is open. aiohttp's errors can quote the URL with its query string, so
their text is never passed on.
"""

import asyncio
import os
import secrets
import ssl
from dataclasses import dataclass, field
from time import monotonic

import aiohttp
import orjson

from tokengap import __version__
from tokengap.fetch.apis import Body, Destination
from tokengap.model.units import duration
from tokengap.path.recording import FREEZE_SECONDS, Recording

CONNECT_SECONDS = 10
_TICK_SECONDS = 0.005


@dataclass(frozen=True)
class Client:
    timeout_seconds: float
    tls: ssl.SSLContext | bool = True
    key: str | None = field(default=None, repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # they replace ours
    max_bytes: int = 32 << 20

    async def record(self, target: Destination, path: str, body: Body | None = None) -> Recording:
        """Each request has a new connection. Without a body it is a GET."""
        recording = Recording(path, request_id=f"probe-{secrets.token_hex(8)}")
        began = monotonic()
        freezes: list[tuple[float, float]] = []

        async def on_sent(*_: object) -> None:
            nonlocal began
            began = monotonic()  # connecting and the TLS handshake are no part of the answer

        trace = aiohttp.TraceConfig()
        trace.on_request_headers_sent.append(on_sent)
        unix = target.server.address.socket_path
        watch = asyncio.create_task(_watch(freezes))
        try:
            async with (
                asyncio.timeout(self.timeout_seconds),
                aiohttp.ClientSession(
                    connector=aiohttp.UnixConnector(unix) if unix else aiohttp.TCPConnector(ssl=self.tls),
                    timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
                    auto_decompress=body is None,
                    trace_configs=[trace],
                ) as session,
                session.request(
                    "GET" if body is None else "POST",
                    target.url(path),
                    data=None if body is None else orjson.dumps(body),
                    headers=self._headers(target, recording.request_id),
                    allow_redirects=False,
                ) as response,
            ):
                recording.status, recording.head_at = response.status, monotonic() - began
                recording.headers = [
                    (name.decode("latin-1"), value.decode("latin-1")) for name, value in response.raw_headers
                ]
                async for data in response.content.iter_any():
                    recording.reads.append((monotonic() - began, data))
                    if response.content.total_bytes > self.max_bytes:
                        recording.stopped = True
                        break
        except aiohttp.ClientError as error:
            recording.failure = "the connection was cut" if recording.status else _explain(error, target)
        except TimeoutError:
            recording.stopped = True
            if recording.status is None:
                waited = duration(self.timeout_seconds * 1000)
                recording.failure = f"no answer within {waited}; try a longer --timeout"
        finally:
            recording.ended_at = monotonic() - began
            watch.cancel()
            await asyncio.wait([watch])
        recording.freezes = [(start - began, end - began) for start, end in freezes]
        return recording

    def _headers(self, target: Destination, request_id: str) -> list[tuple[str, str]]:
        ours = target.api.headers(self.key) | {
            "User-Agent": f"tokengap-probe/{__version__}",
            "Accept": "application/json",
            "Accept-Encoding": "gzip, deflate",
            "Content-Type": "application/json",
            "X-Request-Id": request_id,
        }
        replaced = {name.lower() for name, _ in self.headers}
        return [*(header for header in ours.items() if header[0].lower() not in replaced), *self.headers]


async def _watch(freezes: list[tuple[float, float]]) -> None:
    """Note when this process does not run. Chunks pile up meanwhile, and would look like a buffer's burst."""
    while True:
        before = monotonic()
        try:
            await asyncio.sleep(_TICK_SECONDS)
        finally:
            if (now := monotonic()) - before > FREEZE_SECONDS:
                # A read takes several turns of the loop, so it may wait through adjoining freezes.
                adjoins = freezes and before - freezes[-1][1] < _TICK_SECONDS
                freezes.append((freezes.pop()[0] if adjoins else before, now))


def _explain(error: aiohttp.ClientError, target: Destination) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "not valid")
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
