"""Open a socket to an address that is already known.

The loop's own `sock_connect` will not do: uvloop's looks even a numeric address up again, on a pool of
threads that a slow resolver can fill.
"""

import asyncio
import errno
import os
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

NEXT_ADDRESS_SECONDS = 0.25


class Endpoint(NamedTuple):
    family: socket.AddressFamily
    address: tuple[Any, ...]


def open_at_once(endpoint: Endpoint) -> socket.socket | None:
    """Linux connects over loopback within the call. Return None for any other address or outcome."""
    if not (endpoint.address[0].startswith("127.") or endpoint.address[0] == "::1"):
        return None
    sock = None
    try:
        sock = socket.socket(endpoint.family)
        sock.setblocking(False)
        sock.connect_ex(endpoint.address)
        sock.getpeername()
    except OSError:
        if sock:
            sock.close()
        return None
    return sock


async def open_one(family: socket.AddressFamily, address: tuple[Any, ...] | str) -> socket.socket:
    sock, loop, writable = socket.socket(family), asyncio.get_running_loop(), asyncio.Event()
    try:
        sock.setblocking(False)
        while (code := sock.connect_ex(address)) == errno.EAGAIN:  # a Unix socket's backlog is full
            await asyncio.sleep(0.005)
        if code == errno.EINPROGRESS:
            loop.add_writer(sock.fileno(), writable.set)
            try:
                await writable.wait()
            finally:
                loop.remove_writer(sock.fileno())
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
    except BaseException:
        sock.close()
        raise
    return sock


async def open_any(endpoints: Sequence[Endpoint]) -> tuple[list[Endpoint], socket.socket]:
    """The next is tried when one fails or is slow, and the first to answer wins (RFC 8305).

    After a slow one comes one of another family, so that a broken route costs only one wait. The list
    has those that were tried, up to the winner.
    """
    if len(endpoints) == 1:
        return [endpoints[0]], await open_one(*endpoints[0])
    untried, tried, slow_family = list(endpoints), [], None
    attempts: dict[asyncio.Task[socket.socket], Endpoint] = {}
    try:
        while True:
            if untried:
                latest = next((each for each in untried if each.family != slow_family), untried[0])
                untried.remove(latest)
                tried.append(latest)
                attempts[asyncio.create_task(open_one(*latest))] = latest
            patience = NEXT_ADDRESS_SECONDS if untried else None
            done, _ = await asyncio.wait(attempts, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            slow_family = None if done else latest.family
            for attempt in [each for each in attempts if each in done]:
                endpoint = attempts.pop(attempt)
                if not (attempt.exception() and (untried or attempts)):
                    return tried[: tried.index(endpoint) + 1], attempt.result()
    finally:
        for attempt in attempts:
            if not (attempt.cancel() or attempt.exception()):
                attempt.result().close()
