"""Send the demo's requests."""

import asyncio
import random
import re
import socket
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from tokengap.tools.simulator.server import MODEL

RECEIVE_BYTES = 8192  # small, because a client that stops reading is not seen until its socket is full


class Caller(NamedTuple):
    team: str = "chat"
    model: str = MODEL
    replica: str = "gpu-1"
    traceparent: str | None = None
    prompt_tokens: int = 0

    def request(self, query: str) -> bytes:
        said = f'[{{"role": "user", "content": "{"sea " * self.prompt_tokens}"}}]'
        body = f'{{"model": "{self.model}", "stream": true, "messages": {said}}}'
        trace = f"traceparent: {self.traceparent}\r\n" if self.traceparent else ""
        return (
            f"POST /v1/chat/completions?{query}&replica={self.replica} HTTP/1.1\r\nHost: localhost\r\n"
            f"Connection: close\r\nX-Team: {self.team}\r\n{trace}"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        ).encode()


REGULARS = (
    *[Caller("chat")] * 2,
    Caller("support"),
    Caller("support", replica="gpu-2"),
    Caller("chat", replica="gpu-2"),
    Caller("search", f"{MODEL}-small", "gpu-3"),
)


class Callers:
    def __init__(self, listener: socket.socket) -> None:
        self._family, self._address = listener.family, listener.getsockname()

    async def regular(self, caller: Caller) -> None:
        between = random.randint
        while True:
            await self.ask(
                caller, f"tokens={between(40, 120)}&ttft={between(120, 400)}ms&cadence={between(16, 26)}ms"
            )
            await asyncio.sleep(0.1)

    async def ask(
        self, caller: Caller, query: str, midway: Callable[[], Awaitable[object]] | None = None
    ) -> str | None:
        """Return the request's id. After 20 events it stops reading until `midway` is done."""
        loop = asyncio.get_running_loop()
        with socket.socket(self._family) as sock:
            sock.setblocking(False)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BYTES)
            try:
                await loop.sock_connect(sock, self._address)
                await loop.sock_sendall(sock, caller.request(query))
                found = re.search(rb"X-Tokengap-Id: (\w+)", await loop.sock_recv(sock, 65536))
                events = 0
                while data := await loop.sock_recv(sock, 65536):
                    events += data.count(b"data:")
                    if midway and events >= 20:
                        await midway()
                        midway = None
            except OSError:
                return None
        return found[1].decode() if found else None
