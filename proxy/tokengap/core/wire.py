"""A wire is one connected socket on the event loop, with optional TLS.

It differs from an asyncio transport in two ways: a read comes with the kernel's receive
stamp, and a write says whether the kernel took its last byte.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Protocol

from tokengap.core import kernel
from tokengap.core.faults import log_fault
from tokengap.core.kernel import ANCILLARY_BYTES, Ancillary
from tokengap.core.resets import resets_of
from tokengap.core.tls import Tls

READ_BYTES = 64 << 10


def ignore(*_: object) -> None:
    pass


class Borrower(Protocol):
    """A borrower uses a wire's socket from another thread."""

    def let_go(self) -> None:
        """Stop using it, and call nobody."""

    def hand_back(self) -> None:
        """Stop using it, and let the owner catch up with what happened."""


class Wire:
    """Its socket has been through `kernel.prepare`. Whoever owns the wire sets its callbacks.

    `on_end` gets None for an orderly end, an OSError for the peer's doing, and any other error if a callback
    raised. A failed write sets `broken` and calls `on_drain`, and reading goes on: a server may have answered
    before it closed. `on_reset` tells of a reset at once, even while the wire is not being read.
    """

    def __init__(self, sock: socket.socket, tls: Tls | None = None) -> None:
        self.sock = sock
        self.tls = tls
        self.on_data: Callable[[bytes, Ancillary], None] = ignore
        self.on_end: Callable[[Exception | None], None] = ignore
        self.on_drain: Callable[[], None] = ignore
        self.on_reset: Callable[[], None] = ignore
        self.unsent: bytearray | None = None
        self.progress_at = 0.0  # when a blocked write last moved
        self.broken = self.closed = self.ended = self.reset = False
        self._loop = asyncio.get_running_loop()
        self._fd = sock.fileno()
        self.send_flags = 0
        self.borrower: Borrower | None = None
        self.reads = 0
        self._counted_reads = self._counted_segments = 0
        self._reading = self._hung_up = self.writing_ended = False
        self._resets = resets_of(self._loop)
        self._resets.watch(self._fd, self._on_hang_up)
        self.resume()

    def pause(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.remove_reader(self._fd)

    def resume(self) -> None:
        if not (self._reading or self.ended or self.closed):
            self._reading = True
            if self._hung_up:
                self._loop.call_soon(self._read_to_the_end)
            else:
                self._loop.add_reader(self._fd, self.poll)

    def _on_hang_up(self, reset: bool) -> None:
        self._hung_up, self.reset = True, reset
        if self._reading:
            self.pause()
            self.resume()
        if reset:
            self.on_reset()

    def _read_to_the_end(self) -> None:
        if self._reading:
            self.poll()
            self._loop.call_soon(self._read_to_the_end)

    def poll(self) -> None:
        """Read once, if there is anything."""
        if self.borrower:
            self.borrower.hand_back()
        try:
            data, ancillary, _, _ = self.sock.recvmsg(READ_BYTES, ANCILLARY_BYTES)
        except BlockingIOError:
            return
        except OSError as error:
            self.end(error)
            return
        self.reads += 1
        try:
            if not data:
                self.end(None)
            elif self.tls is None:
                self.on_data(data, ancillary)
            else:
                self._decrypt(self.tls, data, ancillary)
        except Exception as error:
            self.fault(error)

    def fault(self, error: Exception) -> None:
        """Our own code raised while it handled this wire."""
        log_fault(error)
        self.end(RuntimeError(type(error).__name__))

    def _decrypt(self, tls: Tls, data: bytes, ancillary: Ancillary) -> None:
        was_established = tls.established
        plain = tls.decrypt(data)
        if answer := tls.output():
            self._send(answer)
        if plain or (tls.established and not was_established):
            self.on_data(plain, ancillary)
        if tls.ended:
            self.end(tls.error)

    def end(self, error: Exception | None) -> None:
        if not (self.ended or self.closed):
            self.ended = True
            self.pause()
            try:
                self.on_end(error)
            except Exception as fault:
                log_fault(fault)
                self.on_end(RuntimeError(type(fault).__name__))

    def write(self, data: bytes) -> bool:
        """Return True if the kernel took all of it. Otherwise `on_drain` follows."""
        if self.tls is not None:
            try:
                data = self.tls.encrypt(data)
            except OSError:
                self._break()
                return False
        return self._send(data)

    def _send(self, data: bytes) -> bool:
        if self.unsent is not None:
            self.unsent += data
            return False
        try:
            taken = self.sock.send(data, self.send_flags)
            if taken == len(data):
                return True
        except BlockingIOError:
            taken = 0
        except OSError:
            self._break()
            return False
        self.unsent = bytearray(data[taken:])
        self.progress_at = monotonic()
        self._loop.add_writer(self._fd, self._writable)
        return False

    def _writable(self) -> None:
        assert self.unsent is not None
        try:
            del self.unsent[: self.sock.send(self.unsent, self.send_flags)]
        except BlockingIOError:
            return
        except OSError:
            self._break()
            return
        self.progress_at = monotonic()
        if not self.unsent:
            self._forget_unsent()
            if self.writing_ended:
                self._shut_down()
            self._drained()

    def _drained(self) -> None:
        try:
            self.on_drain()
        except Exception as error:
            self.fault(error)

    def _forget_unsent(self) -> None:
        if self.unsent is not None:
            self.unsent = None
            self._loop.remove_writer(self._fd)

    def _break(self) -> None:
        self.broken = True
        self._forget_unsent()
        self._loop.call_soon(self._drained)

    def limit_unsent(self, limited: bool) -> None:
        if limited != bool(self.send_flags):
            self.send_flags = kernel.limit_unsent(self.sock, limited)

    def arrivals_were_merged(self, reads: int, size: int, largest_segment: int, segments: int) -> bool:
        """Say whether the last of `reads` may have come as several sends, with only the last's stamp."""
        if not (largest_segment and segments):
            return True
        in_last_read = (segments - self._counted_segments) % 2**32 - (reads - self._counted_reads - 1)
        self._counted_segments, self._counted_reads = segments, reads
        return in_last_read > -(-size // largest_segment)

    def end_writing(self) -> None:
        """Close our sending half, after what is still unsent."""
        if not self.writing_ended:
            self.writing_ended = True
            if self.tls and self.tls.established:
                self._send(self.tls.goodbye())
            if self.unsent is None:
                self._shut_down()

    def _shut_down(self) -> None:
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            if self.borrower:
                self.borrower.let_go()
            self._resets.forget(self._fd)
            self.pause()
            self._forget_unsent()
            self.sock.close()
            self.on_data = self.on_end = self.on_drain = self.on_reset = ignore
