"""Join the compiled core to the event loop. `_pump.c` does the relaying, in a thread of its own."""

import asyncio
import errno
import os
import struct
import time
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from threading import Thread

from tokengap.core import _pump
from tokengap.core.arrivals import DoubtfulRead
from tokengap.core.fast_path import MAX_NOTED_BYTES, FastPath, Leftover, Route
from tokengap.core.loop_lag import BLIND_SECONDS, TICK_SECONDS, LoopWatch
from tokengap.timing.moments import Read
from tokengap.timing.rows import NOTE, Notes

_DOUBT = struct.Struct("=d4Q")
_STOPPED_BYTES = 256  # a few streams at a time, so that the loop has turns in between

_running: dict[int, "NativeFastPath"] = {}  # by the source's descriptor


@cache
def _start_thread() -> tuple[int, int]:
    """Return the pipe on which the thread names the streams that have stopped, and its CPU clock."""
    stopped_pipe, writer = os.pipe()
    os.set_blocking(stopped_pipe, False)
    _pump.open(writer, TICK_SECONDS, BLIND_SECONDS, MAX_NOTED_BYTES)
    (thread := Thread(target=_pump.run, name="pump", daemon=True)).start()
    return stopped_pipe, time.pthread_getcpuclockid(thread.ident or 0)


@lru_cache(maxsize=1)
def start(loop: asyncio.AbstractEventLoop) -> None:
    stopped_pipe, _ = _start_thread()
    loop.add_reader(stopped_pipe, _hand_back_stopped, stopped_pipe)


def cpu_seconds() -> float:
    """Return what the thread has used."""
    return time.clock_gettime(_start_thread()[1])


def _hand_back_stopped(stopped_pipe: int) -> None:
    # The descriptor may belong to another stream by now. To stop that one does no harm.
    for source in memoryview(os.read(stopped_pipe, _STOPPED_BYTES)).cast("i"):
        if fast_path := _running.get(source):
            fast_path.hand_back()


class NativeFastPath(FastPath):
    """It needs `start`, and wires without TLS. It borrows both, so neither is closed under the thread."""

    def __init__(self, route: Route, watch: LoopWatch, on_stop: Callable[[], None]) -> None:
        source, sink, chunked_in, chunked_out, self._arrivals = route
        self._source, self._sink, self._fd = source, sink, source.sock.fileno()
        self._on_stop = on_stop
        self._reads: list[Read] | Notes = []
        self._leftover: Leftover | None = None
        self._errno = 0
        sink_fd, flags = sink.sock.fileno(), sink.send_flags
        _pump.start(self._fd, sink_fd, flags, chunked_in, chunked_out, source.reads, watch.looked_at)
        source.pause()
        source.borrower = sink.borrower = _running[self._fd] = self

    def _fetch(self) -> None:
        packed, last, doubtful, self._source.reads, self.looked_at, sent, self._errno = _pump.take(self._fd)
        if not packed:
            return
        arrivals = self._arrivals
        if doubtful or arrivals.unread_since or NOTE.unpack_from(packed)[0] < arrivals.last_at:
            reads = self._reads = list(self._checked(Notes(packed)))
            if sent >= 0:
                self._leftover = Leftover(*reads.pop(), sent)
            if reads:
                _, (_, self.read_at, _) = reads[-1]
            return
        arrivals.last_at, self.read_at, _ = NOTE.unpack_from(packed, last)
        if sent >= 0:
            self._leftover, packed = Leftover(*Notes(packed, last).take(), sent), packed[:last]
        self._reads = Notes(packed)

    def _checked(self, notes: Notes) -> Iterator[Read]:
        """A note without times has what is known of the next, whose stamp is in doubt."""
        doubt = None
        for data, (arrived_at, sent_at, _) in notes:
            if sent_at:
                yield data, self._arrivals.check(arrived_at, sent_at, doubt)
            doubt = None if sent_at else DoubtfulRead(*_DOUBT.unpack(data))

    def take(self) -> list[Read] | Notes:
        if self._source.borrower is self:
            self._fetch()
        reads, self._reads = self._reads, []
        return reads

    def let_go(self) -> None:
        if self._source.borrower is self:
            self._source.borrower = self._sink.borrower = None
            del _running[self._fd]
            _pump.stop(self._fd)
            self._fetch()

    def stop(self) -> Leftover | None:
        self.let_go()
        return self._leftover

    def hand_back(self) -> None:
        try:
            self._on_stop()
            if self._errno == errno.ENOMEM:
                raise MemoryError
        except Exception as error:
            self._source.fault(error)
        if self._errno:  # the kernel tells it only once
            self._source.end(OSError(self._errno, os.strerror(self._errno)))
