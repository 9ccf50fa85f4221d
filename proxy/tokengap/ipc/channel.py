"""Carry messages between the supervisor and a worker, over a socket pair that nobody else holds."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from tokengap.core.faults import logging_faults
from tokengap.ipc.encoding import decode, encode


class Channel(asyncio.Protocol):
    def __init__(self, on_message: Callable[[Any], None]) -> None:
        self.closed = asyncio.Event()
        self._on_message = on_message
        self._buffer = bytearray()

    async def open(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._sock = sock  # outlives the transport, which gets a copy
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=sock.dup())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            message = buffer[4:end]
            del buffer[:end]
            with logging_faults():  # an exception would close the channel, and that ends the worker
                self._on_message(decode(message))

    def connection_lost(self, exc: Exception | None) -> None:
        """A write to a peer that has exited ends the transport, with the peer's last messages unread."""
        self.closed.set()  # those who wait for it run after this call
        with self._sock, suppress(OSError):
            while exc and (data := self._sock.recv(1 << 16)):
                self.data_received(data)

    def is_free(self) -> bool:
        return self._transport.get_write_buffer_size() == 0

    def send(self, message: object) -> None:
        if not self._transport.is_closing():
            data = encode(message)
            self._transport.write(len(data).to_bytes(4) + data)

    def close(self) -> None:
        """What is buffered is sent first."""
        self._transport.close()
