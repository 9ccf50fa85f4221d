"""Define what a core does, and the core that is written in Python.

A fast path joins two wires while a stream simply flows. It reads the source, writes whole chunks to the sink,
and notes each read's payload and times. It stops by itself at anything else: a chunk that is split, odd or
last, a sink that does not take everything, or too many notes. Its owner then goes on from the very byte, and
could have handled every read alone.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from tokengap.core.arrivals import Arrivals
from tokengap.core.kernel import Ancillary
from tokengap.core.loop_lag import LoopWatch
from tokengap.core.wire import Wire
from tokengap.http import bodies
from tokengap.timing.moments import Read, Stamp
from tokengap.timing.rows import NOTE, Notes

MAX_NOTED_BYTES = 128 << 10
_SIZE_LINE = re.compile(rb"([0-9A-Fa-f]{1,8})\r\n").match


class Route(NamedTuple):
    """A body that is not chunked lasts until its connection closes."""

    source: Wire
    sink: Wire
    chunked_in: bool
    chunked_out: bool
    arrivals: Arrivals


class Leftover(NamedTuple):
    """These bytes of the last read were not passed on whole. They begin between two chunks."""

    data: bytes
    stamp: Stamp
    sent: int  # this much of what the sink should get for them has been written


class FastPath(ABC):
    """It must begin between two chunks, with nothing unsent. Its `on_stop` says that `stop` is due."""

    looked_at: float  # no read that `take` has yet to give arrived before this
    read_at: float  # when the last read that `take` gave was made

    @abstractmethod
    def take(self) -> list[Read] | Notes:
        """Return the reads passed on since the last call. The compiled core packs them, if it can."""

    @abstractmethod
    def stop(self) -> Leftover | None:
        """Give the source back to its owner, who must resume it. A last `take` has the rest of the reads."""


def whole_chunks(data: bytes) -> tuple[bytes, int]:
    """Return the payload of the whole, plain chunks that `data` begins with, and where they end."""
    payload = data[data.find(b"\n") + 1 : -2]
    if payload and data == b"%x\r\n%b\r\n" % (len(payload), payload):  # as is usual, and quicker
        return payload, len(data)
    parts, used, size = [], 0, len(data)
    while used < size and (line := _SIZE_LINE(data, used)):
        start = line.end()
        end = start + int(line[1], 16)
        if end == start or data[end : end + 2] != b"\r\n":
            break
        parts.append(data[start:end])
        used = end + 2
    return b"".join(parts), used


class PythonFastPath(FastPath):
    """It runs on the event loop, and alone can do TLS."""

    def __init__(self, route: Route, watch: LoopWatch, on_stop: Callable[[], None]) -> None:
        self._source, self._sink, self._chunked_in, self._chunked_out, self._arrivals = route
        self._watch = watch
        self._on_stop = on_stop
        self._reads: list[Read] = []
        self._room = MAX_NOTED_BYTES
        self._leftover: Leftover | None = None
        self._owners_on_data, self._source.on_data = self._source.on_data, self._relay

    def _relay(self, data: bytes, ancillary: Ancillary) -> None:
        size = len(data)
        if self._chunked_in:
            payload, used = whole_chunks(data)
            out = data[:used] if self._chunked_out else payload
        else:
            payload, used = data, size
            out = bodies.chunk(data) if self._chunked_out else data
        passed = used and self._sink.write(out)
        stamp = self._arrivals.stamp(size, ancillary, monotonic())
        if passed:
            self._reads.append((payload, stamp))
            self._room -= len(payload) + NOTE.size
            if used < size:
                self._leftover = Leftover(data[used:], stamp, 0)
            elif self._room > 0:
                return
        else:
            self._leftover = Leftover(data, stamp, len(out))  # the wire keeps what the kernel refused
        self._on_stop()

    def take(self) -> list[Read]:
        self.looked_at = self._watch.looked_at
        reads, self._reads, self._room = self._reads, [], MAX_NOTED_BYTES
        if reads:
            _, (_, self.read_at, _) = reads[-1]
        return reads

    def stop(self) -> Leftover | None:
        if not self._source.closed:
            self._source.on_data = self._owners_on_data
        return self._leftover
