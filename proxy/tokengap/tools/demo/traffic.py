"""The demo's clients, and the faults it injects."""

import asyncio
import os
import re
import signal
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tokengap.tools.simulator.server import MODEL

STEADY_STREAMS = 4
_BODY = b'{"model": "%b", "stream": true}' % MODEL.encode()
_REQUEST = (
    b"POST /v1/chat/completions?%b HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
)


@dataclass(frozen=True)
class Fault:
    injected: str
    cause: str
    query: str
    freeze_seconds: float = 0.0
    stuck_seconds: float = 0.0


FAULTS = (
    Fault("nothing", "smooth", "tokens=60"),
    Fault("the model stalls for 1.5 s", "model", "tokens=50&stall=1.5s"),
    Fault("a buffer holds 25 chunks at a time", "upstream_buffer", "tokens=100&burst=25"),
    Fault("the proxy's worker freezes for 0.8 s", "proxy", "tokens=100", freeze_seconds=0.8),
    Fault("the client stops reading for 1.5 s", "client", "tokens=120&pad=4000", stuck_seconds=1.5),
)


class Traffic:
    def __init__(self, listener: socket.socket, worker_pids: Callable[[], list[int]]) -> None:
        self._family, self._address = listener.family, listener.getsockname()
        self._worker_pids = worker_pids

    async def steady(self, number: int) -> None:
        while True:
            await self._stream(
                f"tokens={120 + 35 * number}&ttft={150 + 60 * number}ms&cadence={18 + 3 * number}ms"
            )
            await asyncio.sleep(0.1)

    async def inject(self, fault: Fault) -> str | None:
        """The id of the request that met the fault."""

        async def interfere() -> None:
            await asyncio.sleep(fault.stuck_seconds)
            if fault.freeze_seconds:
                await self._freeze(fault.freeze_seconds)

        return await self._stream(fault.query, interfere)

    async def _freeze(self, seconds: float) -> None:
        pids = self._worker_pids()
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            await asyncio.sleep(seconds)
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)

    async def _stream(self, query: str, interfere: Callable[[], Awaitable[None]] | None = None) -> str | None:
        loop = asyncio.get_running_loop()
        with socket.socket(self._family) as sock:
            sock.setblocking(False)
            sock.setsockopt(
                socket.SOL_SOCKET, socket.SO_RCVBUF, 8192
            )  # a stuck reader hides until this is full
            try:
                await loop.sock_connect(sock, self._address)
                await loop.sock_sendall(sock, _REQUEST % (query.encode(), len(_BODY), _BODY))
                found = re.search(rb"X-Tokengap-Id: (\w+)", await loop.sock_recv(sock, 65536))
                events = 0
                while data := await loop.sock_recv(sock, 65536):
                    events += data.count(b"data:")
                    if interfere and events >= 20:
                        await interfere()
                        interfere = None
            except OSError:
                return None
        return found[1].decode() if found else None
