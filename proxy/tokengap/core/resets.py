"""Learn that a socket has failed, which uvloop keeps to itself.

When a socket has an error on Linux, uvloop calls its reader once and then forgets it. If that read returned
data, the rest and the error would never be read. So a second epoll watches every socket, for errors alone.
"""

import asyncio
import select
from collections.abc import Callable
from functools import lru_cache

from tokengap.core.kernel import LINUX


class Resets:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._callbacks: dict[int, Callable[[], None]] = {}
        if LINUX:
            self._epoll = select.epoll()
            loop.add_reader(self._epoll.fileno(), self._tell)

    def watch(self, fd: int, on_reset: Callable[[], None]) -> None:
        """It is called once, when nothing more can arrive."""
        self._callbacks[fd] = on_reset
        if LINUX:
            self._epoll.register(fd, select.EPOLLONESHOT)

    def forget(self, fd: int) -> None:
        """Just before the socket is closed, which takes it out of the epoll."""
        del self._callbacks[fd]

    def _tell(self) -> None:
        for fd, _ in self._epoll.poll(0):
            if on_reset := self._callbacks.get(fd):
                on_reset()


resets_of = lru_cache(maxsize=1)(Resets)
