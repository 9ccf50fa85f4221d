"""One connected socket on the event loop, with optional TLS.

It differs from an asyncio transport in the two things we exist for: a read comes with the kernel's receive
stamp, and a write says whether the kernel took its last byte.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from tokengap.core import kernel
from tokengap.core.faults import log_fault
from tokengap.core.kernel import ANCILLARY_BYTES, Ancillary
from tokengap.core.tls import Tls

READ_BYTES = 64 << 10


def ignore(*_: object) -> None:
    pass


class _Registration:
    """Lives exactly as long as the loop watches a socket for us.

    When a socket has an error, uvloop calls its reader once and then forgets it without a word. If that
    read returned data, the rest and the error would never be read. This object's end is the only sign.
    """

    __slots__ = ("_wire",)

    def __init__(self, wire: "Wire") -> None:
        self._wire = wire

    def __del__(self) -> None:
        self._wire.watch_again()


class Wire:
    """Whoever owns the wire sets its callbacks.

    `on_end` comes once, with None for an orderly end. A failed write sets `broken` and calls `on_drain`,
    and reading goes on: a server may have answered before it closed.
    """

    def __init__(self, sock: socket.socket, tls: Tls | None = None) -> None:
        self.sock = sock
        self.tls = tls
        self.on_data: Callable[[bytes, Ancillary], None] = ignore
        self.on_end: Callable[[Exception | None], None] = ignore
        self.on_drain: Callable[[], None] = ignore
        self.unsent: bytearray | None = None
        self.progress_at = 0.0  # when a blocked write last moved
        self.broken = self.closed = self.ended = False
        self._loop = asyncio.get_running_loop()
        self._fd = sock.fileno()
        self.send_flags = 0
        self._reading = False
        self._reader: Callable[[object], None] | None = None
        self.reads = self._segments = 0
        kernel.prepare(sock)
        self.resume()

    def on_any_input(self, callback: Callable[[], None]) -> None:
        self.on_data = lambda *_: callback()
        self.on_end = lambda _: callback()

    def pause(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.remove_reader(self._fd)

    def resume(self) -> None:
        if not (self._reading or self.ended or self.closed):
            self._reading = True
            self._loop.add_reader(self._fd, self._reader or self.poll, _Registration(self))

    def read_with(self, reader: Callable[[object], None] | None) -> None:
        """In place of `poll`. It must pass on what it does not handle, to `received` or `read_failed`."""
        if reader is not self._reader:
            self._reader = reader
            self._register_anew()

    def watch_again(self) -> None:
        if self._reading and not self._loop.is_closed():
            self._loop.call_soon(self._register_anew)

    def _register_anew(self) -> None:
        if self._reading:
            self.pause()
            self.resume()

    def poll(self, _: object = None) -> None:
        """Read once, if there is anything."""
        try:
            data, ancillary, _, _ = self.sock.recvmsg(READ_BYTES, ANCILLARY_BYTES)
        except OSError as error:
            self.read_failed(error)
        else:
            self.received(data, ancillary)

    def read_failed(self, error: OSError) -> None:
        if not isinstance(error, BlockingIOError):
            self._end(error)

    def received(self, data: bytes, ancillary: Ancillary) -> None:
        self.reads += 1
        try:
            if not data:
                self._end(None)
            elif self.tls is None:
                self.on_data(data, ancillary)
            else:
                self._decrypt(self.tls, data, ancillary)
        except Exception as error:
            log_fault(error)
            self._end(error)

    def _decrypt(self, tls: Tls, data: bytes, ancillary: Ancillary) -> None:
        was_established = tls.established
        plain = tls.decrypt(data)
        if answer := tls.output():
            self._send(answer)
        if plain or (tls.established and not was_established):
            self.on_data(plain, ancillary)
        if tls.ended:
            self._end(tls.error)

    def _end(self, error: Exception | None) -> None:
        if not (self.ended or self.closed):
            self.ended = True
            self.pause()
            self.on_end(error)

    def start_handshake(self) -> None:
        """As the client. `on_data` is called with no bytes when it is done."""
        if self.tls:
            self._decrypt(self.tls, b"", [])

    def write(self, data: bytes) -> bool:
        """True if the kernel took all of it. Otherwise `on_drain` follows."""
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
            self.on_drain()

    def _forget_unsent(self) -> None:
        if self.unsent is not None:
            self.unsent = None
            self._loop.remove_writer(self._fd)

    def _break(self) -> None:
        self.broken = True
        self._forget_unsent()
        self._loop.call_soon(lambda: self.on_drain())  # whoever owns the wire by then

    def limit_unsent(self, limited: bool) -> None:
        if limited != bool(self.send_flags):
            self.send_flags = kernel.limit_unsent(self.sock, limited)

    def arrivals_were_merged(self, read_bytes: int) -> bool:
        """Whether the last read may have come as several sends. Its stamp is then only the last one's."""
        known = kernel.segments_in(self.sock)
        if known is None:
            return True
        largest, segments = known
        in_last_read = (segments - self._segments) % 2**32 - (self.reads - 1)
        self._segments, self.reads = segments, 0
        return in_last_read > -(-read_bytes // largest)

    def end_writing(self) -> None:
        with suppress(OSError):
            if self.tls and self.tls.established:
                self.sock.send(self.tls.goodbye())
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.pause()
            self._forget_unsent()
            self.sock.close()
            self.on_data = self.on_end = self.on_drain = ignore
            self._reader = None
