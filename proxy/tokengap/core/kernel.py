"""Use the socket options that tell when bytes really came and went. Where one is missing, do without."""

import fcntl
import math
import select
import socket
import struct
import sys
import termios
from contextlib import suppress
from time import monotonic, sleep, time

LINUX = sys.platform == "linux"
# Linux's numbers are spelled out: a Python built against old headers, as conda's is, lacks their names.
_SO_TIMESTAMPNS = 35
_TCP_NOTSENT_LOWAT = 25 if LINUX else getattr(socket, "TCP_NOTSENT_LOWAT", None)
_POLLRDHUP = 0x2000 if LINUX else select.POLLHUP
_TCP_INFO = struct.Struct("=84xI64xI")  # tcpi_advmss, tcpi_data_segs_in
_TCP_ACKS = struct.Struct("=2xB53xI")  # tcpi_retransmits, tcpi_last_ack_recv
_TCP_KEEPALIVE = 0x10  # macOS's TCP_KEEPIDLE

# Probes begin after two intervals of quiet, so a peer is given up after 30 s.
PROBE_SECONDS = 5
PROBES = 4

_TRIALS, _TRIAL_SECONDS = 100, 0.5
_CLOCK_READINGS = 3

Ancillary = list[tuple[int, int, bytes]]
ANCILLARY_BYTES = socket.CMSG_SPACE(16)
unpack_stamp = struct.Struct("@ll").unpack  # wall-clock seconds and nanoseconds


def wall_offset() -> float:
    """Return what to subtract from a stamp to put it on the monotonic clock."""
    offset, quickest = 0.0, math.inf
    for _ in range(_CLOCK_READINGS):
        before, wall, after = monotonic(), time(), monotonic()
        if after - before < quickest:
            offset, quickest = wall - (before + after) / 2, after - before
        if quickest < 0.001:  # or we were preempted in between, or the clocks are slow to read
            break
    return offset


def arrived_at(ancillary: Ancillary, now: float) -> float:
    """Return the stamp on the monotonic clock, or `now`. It is too early if the wall clock just stepped."""
    if not ancillary:
        return now
    seconds, nanoseconds = unpack_stamp(ancillary[0][2])
    return min(now, float(seconds - wall_offset() + nanoseconds * 1e-9))


def prepare(sock: socket.socket) -> None:
    sock.setblocking(False)
    with suppress(OSError):  # a Unix socket, or one that is already reset
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def probe_when_quiet(sock: socket.socket) -> None:
    """Have the kernel notice a peer whose host is gone. A listener's connections inherit this."""
    quiet = socket.TCP_KEEPIDLE if LINUX else _TCP_KEEPALIVE
    with suppress(OSError):  # a Unix socket
        sock.setsockopt(socket.IPPROTO_TCP, quiet, 2 * PROBE_SECONDS)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, PROBE_SECONDS)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, PROBES)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def peer_has_vanished(sock: socket.socket) -> bool:
    """With bytes in flight the kernel does not probe, but sends them again for a quarter of an hour.

    TCP_USER_TIMEOUT would shorten that, but it also ends a live peer that is not reading.
    """
    if not LINUX:
        return False
    try:
        resent, unanswered_ms = _TCP_ACKS.unpack(sock.getsockopt(socket.IPPROTO_TCP, 11, _TCP_ACKS.size))
    except (OSError, struct.error):
        return False
    return bool(resent and unanswered_ms > (2 + PROBES) * PROBE_SECONDS * 1000)


def ask_for_stamps(sock: socket.socket) -> bool:
    if not LINUX or sock.family == socket.AF_UNIX:
        return False
    try:
        sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    except OSError:
        return False
    return True


def hold_stamps_on() -> socket.socket | None:
    """Linux starts stamping a moment after the first socket asks, and stops when the last closes."""
    sock = socket.socket()
    if ask_for_stamps(sock):
        return sock
    sock.close()
    return None


def gives_stamps() -> bool:
    """Find out by trying, since gVisor accepts the option and then stamps nothing."""
    with (
        suppress(OSError),
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), _TRIAL_SECONDS) as reader,
        listener.accept()[0] as writer,
    ):
        for _ in range(_TRIALS if ask_for_stamps(reader) else 0):
            writer.send(b".")
            if reader.recvmsg(1, ANCILLARY_BYTES)[1]:
                return True
            sleep(_TRIAL_SECONDS / _TRIALS)
    return False


def limit_unsent(sock: socket.socket, limited: bool) -> int:
    """Make a write block as soon as the client stops taking bytes, not megabytes later.

    Return the flags to send with: MSG_EOR stops the kernel from adding to its one unsent packet.
    """
    if _TCP_NOTSENT_LOWAT is None:
        return 0
    try:
        sock.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, int(limited))
    except OSError:
        return 0
    return socket.MSG_EOR if limited and LINUX else 0


def segments_in(sock: socket.socket) -> tuple[int, int]:
    """Return the largest segment that it accepts, and how many with data it has received, or two zeros."""
    if LINUX:
        with suppress(OSError, struct.error):
            return _TCP_INFO.unpack(sock.getsockopt(socket.IPPROTO_TCP, 11, _TCP_INFO.size))
    return 0, 0


def undelivered_bytes(sock: socket.socket) -> int:
    """Count the bytes that the peer has not acknowledged."""
    try:
        return int.from_bytes(fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:
        return 0


def peer_has_left(sock: socket.socket) -> bool:
    """Find out without reading what the peer sent before."""
    poll = select.poll()
    poll.register(sock, _POLLRDHUP)
    return bool(poll.poll(0))


def reset_on_close(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
