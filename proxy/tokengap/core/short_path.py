"""The shortest path from one socket to the other, for a read that is exactly one small HTTP chunk.

That is nearly every read of a stream. Each wakes a sleeping process, whose caches are cold, so every
instruction here costs several times what it would in a batch. This does the least that is safe, and leaves
the stamp's arithmetic to `take`. Anything unusual goes to Outflow, which could handle every read alone.
"""

from time import monotonic
from typing import Any

from tokengap.core.kernel import ANCILLARY_BYTES, unpack_stamp, wall_offset
from tokengap.core.loop_lag import BLIND_SECONDS, Watch
from tokengap.core.wire import READ_BYTES, Wire
from tokengap.timing.moments import Stamp

# By a chunk's size line, the length of what must follow it.
_REST_BYTES = {form % size: size + 2 for size in range(1, 2048) for form in (b"%x", b"%X")}
MAX_NOTES = 3 * 128


class Straight:
    """For plain connections with chunked framing on both sides."""

    def __init__(self, upstream: Wire, client: Wire, watch: Watch) -> None:
        self.open = False  # whether we are between chunks, with nothing queued
        self.room = 0  # for notes
        self.already_sent = 0  # bytes of the read that is being passed on
        self._upstream, self._watch = upstream, watch
        self._recvmsg, self._send, self._flags = upstream.sock.recvmsg, client.sock.send, client.send_flags
        self._notes: list[Any] = []  # three items for each read: tuples would keep the collector busy

    def read(self, _: object) -> None:
        try:
            data, ancillary, _, _ = self._recvmsg(READ_BYTES, ANCILLARY_BYTES)
        except OSError as error:
            self._upstream.read_failed(error)
            return
        line, _, rest = data.partition(b"\r\n")
        if not (self.open and _REST_BYTES.get(line) == len(rest) and rest[-2:] == b"\r\n"):
            self._upstream.received(data, ancillary)
            return
        try:
            sent = self._send(data, self._flags)
        except OSError:
            sent = 0
        now, notes = monotonic(), self._notes
        if sent == len(data) and now < self._watch.blind_after and len(notes) < self.room:
            notes += (rest, ancillary[0][2] if ancillary else b"", now)
        else:
            self.already_sent = sent
            self._upstream.received(data, ancillary)
            self.already_sent = 0

    def take(self, arrived_at: float) -> list[tuple[bytes, Stamp]]:
        """The payloads and stamps of the reads noted so far. `arrived_at` is that of the read before."""
        if not self._notes:
            return []
        reads: list[tuple[bytes, Stamp]] = []
        offset, items = wall_offset(), iter(self._notes)
        for rest, raw_stamp, sent_at in zip(items, items, items, strict=True):
            stamp = sent_at
            if raw_stamp:
                seconds, nanoseconds = unpack_stamp(raw_stamp)
                stamp = seconds - offset + nanoseconds * 1e-9
                if not 0.0 <= sent_at - stamp <= 2 * BLIND_SECONDS:  # the wall clock has stepped
                    stamp = sent_at
            if stamp > arrived_at:
                arrived_at = stamp
            reads.append((rest[:-2], (arrived_at, sent_at, None)))
        self._upstream.reads += len(reads)
        self._notes.clear()
        return reads
