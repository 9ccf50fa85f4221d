"""Bind the listening sockets, before anything else starts, and say plainly why one cannot be bound."""

import errno
import os
import socket
import stat
from contextlib import suppress

from tokengap.config.values import Address

BACKLOG = 4096
_FIXES = {
    errno.EADDRINUSE: "is already in use; stop what listens there, or choose another port",
    errno.EACCES: "needs more privileges; choose a port above 1023, or a folder you can write to",
    errno.EADDRNOTAVAIL: "is not an address of this host; try 127.0.0.1, or :PORT for every interface",
    errno.ENOENT: "is in a folder that does not exist; create it",
}


def bind(address: Address) -> socket.socket:
    """Raises ValueError, with the fix."""
    try:
        if address.socket_path:
            _remove_stale(address.socket_path)
            return socket.create_server(address.socket_path, family=socket.AF_UNIX, backlog=BACKLOG)
        if address.host in ("", "::") and socket.has_dualstack_ipv6():
            return socket.create_server(
                ("::", address.port), family=socket.AF_INET6, backlog=BACKLOG, dualstack_ipv6=True
            )
        found = socket.getaddrinfo(address.host or "0.0.0.0", address.port, type=socket.SOCK_STREAM)
        family, _, _, _, where = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(where, family=family, backlog=BACKLOG)
    except (socket.gaierror, UnicodeError):
        raise ValueError("has a host name that is not known; try 127.0.0.1") from None
    except OSError as error:
        raise ValueError(_FIXES.get(error.errno or 0, f"cannot be bound: {error.strerror}")) from None


def _remove_stale(path: str) -> None:
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if stat.S_ISSOCK(os.stat(path).st_mode) and probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)


def bound_address(address: Address, sock: socket.socket) -> Address:
    """With the port that the kernel chose, if 0 was asked for."""
    return address if address.socket_path else Address(address.host, sock.getsockname()[1])


def release(address: Address, sock: socket.socket) -> None:
    if sock.fileno() >= 0:
        sock.close()
        if address.socket_path:
            with suppress(OSError):
                os.unlink(address.socket_path)
