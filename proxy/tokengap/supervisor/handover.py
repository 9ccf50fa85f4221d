"""`--take-over`: a new process gets the listening sockets themselves, so that no connection is refused.

The two meet at an abstract Unix socket named after the address, which only Linux has. Each checks that the
other runs as the same user or as root. The old one serves on until the new one says that its workers are up.
"""

import asyncio
import hashlib
import os
import socket
import struct
import sys
from collections.abc import Mapping
from contextlib import suppress

from tokengap.config.values import Address

ANSWER_SECONDS = 5.0
RETRY_SECONDS = 0.1
_UP = b"up"


def _place(listen: Address) -> str:
    return "\0tokengap/" + hashlib.sha256(str(listen).encode()).hexdigest()[:32]


def _trusted(peer: socket.socket) -> bool:
    _, uid, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return uid in (0, os.geteuid())


class Predecessor:
    """The tokengap that serves an address now, if there is one."""

    def __init__(self, listen: Address) -> None:
        self.sockets: dict[str, socket.socket] = {}  # by address
        self._link = socket.socket(socket.AF_UNIX)
        self._link.settimeout(ANSWER_SECONDS)
        with suppress(OSError):
            self._link.connect(_place(listen))
            if _trusted(self._link):
                addresses, fds, _, _ = socket.recv_fds(self._link, 1024, 2, socket.MSG_CMSG_CLOEXEC)
                found = zip(addresses.decode().splitlines(), fds, strict=False)
                self.sockets = {address: socket.socket(fileno=fd) for address, fd in found}

    def relieve(self) -> None:
        with self._link, suppress(OSError):
            self._link.sendall(_UP)


async def wait_for_successor(listen: Address, sockets: Mapping[str, socket.socket]) -> None:
    """Returns once another process serves the address."""
    if sys.platform != "linux":
        await asyncio.Future()
    loop = asyncio.get_running_loop()
    with socket.socket(socket.AF_UNIX) as door:
        while True:
            with suppress(OSError):  # our own predecessor is about to let go
                door.bind(_place(listen))
                break
            await asyncio.sleep(RETRY_SECONDS)
        door.listen()
        door.setblocking(False)
        while True:
            with suppress(OSError), (await loop.sock_accept(door))[0] as link:
                if _trusted(link):
                    socket.send_fds(
                        link, ["\n".join(sockets).encode()], [s.fileno() for s in sockets.values()]
                    )
                    if await loop.sock_recv(link, len(_UP)) == _UP:
                        return
            await asyncio.sleep(RETRY_SECONDS)
