"""Turn the kernel's stamp on a read into when its bytes arrived, and say when that cannot be known.

The stamp is on the wall clock, which may step. It is also the time of the last segment in the read, so the
earlier bytes of a late read came at unknown times.
"""

from typing import NamedTuple

from tokengap.core import kernel
from tokengap.core.kernel import Ancillary, unpack_stamp
from tokengap.core.loop_lag import BLIND_SECONDS, LoopWatch
from tokengap.core.wire import Wire
from tokengap.timing.moments import Delay, Stamp

# A backlog is over once we have waited this long, in all, for more bytes. Time spent reading does not count.
CATCH_UP_SECONDS = 0.1
FULL_SOCKET_BYTES = 32 << 10  # With this much unread, the socket may have made the sender wait.


class DoubtfulRead(NamedTuple):
    """This is what is known about a read that came late, or whose stamp cannot be right."""

    looked_at: float  # all that had arrived by then had been read
    reads: int  # on this connection so far
    size: int
    largest_segment: int
    segments: int


class Arrivals:
    """It times the reads of one body. Its times never go back, and none is before `since`."""

    def __init__(self, wire: Wire, watch: LoopWatch, since: float) -> None:
        self.last_at = since
        # It is set from when we stop reading until we have caught up. That takes several reads, because the
        # sender may have been waiting for room in our socket.
        self.unread_since: float | None = None
        self.paused = False
        self._wire = wire
        self._watch = watch
        self._unread_for_client = self._socket_was_full = False
        self._read_at = self._wait_left = 0.0  # These two matter only while we catch up.

    def stamp(self, size: int, ancillary: Ancillary, now: float) -> Stamp:
        """Stamp the read that the loop has just made."""
        watch, arrived_at = self._watch, now
        if ancillary:
            seconds, nanoseconds = unpack_stamp(ancillary[0][2])
            arrived_at = seconds - watch.wall_offset + nanoseconds * 1e-9
        in_time = watch.looked_at <= arrived_at <= now <= watch.blind_after
        if in_time and arrived_at >= self.last_at and self.unread_since is None:
            self.last_at = arrived_at
            return arrived_at, now, None
        segments = kernel.segments_in(self._wire.sock) if now > watch.blind_after else (0, 0)
        return self.check(arrived_at, now, DoubtfulRead(watch.looked_at, self._wire.reads, size, *segments))

    def check(self, arrived_at: float, now: float, doubt: DoubtfulRead | None) -> Stamp:
        arrived_at = min(arrived_at, now)
        self._wait_left -= max(0.0, arrived_at - self._read_at)
        self._read_at = now
        if not self.paused and self._wait_left < 0:
            self.unread_since = None
        if doubt:
            looked_at, *counts = doubt
            newly_blind = self.unread_since is None and now > looked_at + BLIND_SECONDS
            if newly_blind and self._wire.arrivals_were_merged(*counts):
                self.unread_since, self._unread_for_client = looked_at, False
                self._wait_left, self._socket_was_full = CATCH_UP_SECONDS, doubt.size >= FULL_SOCKET_BYTES
            looked_at = min(looked_at, self.unread_since or now)
            if arrived_at < looked_at - BLIND_SECONDS:  # we would have seen it, so the wall clock has stepped
                arrived_at = looked_at
        self.last_at = max(arrived_at, self.last_at)
        if self.unread_since is None:
            return self.last_at, now, None
        delay = Delay(unread_since=self.unread_since, paused=self._unread_for_client)
        delay.socket_was_full = self._socket_was_full
        return self.last_at, now, delay

    def pause(self, now: float) -> None:
        """Stop reading, because the client is too far behind."""
        self.paused = self._unread_for_client = True
        if self.unread_since is None:  # Otherwise the last backlog has not been read to its end.
            self.unread_since = now
        self._wire.pause()

    def resume(self, now: float) -> None:
        self.paused = False
        self._read_at, self._wait_left = now, CATCH_UP_SECONDS
        self._wire.resume()
