"""Accept connections for one worker, and let them end when it leaves."""

import asyncio
import logging
import socket

from tokengap.core import kernel, tls
from tokengap.relay.client import ClientConnection, Clients
from tokengap.relay.shared import Shared

ACCEPTS_PER_TURN = 8  # few, so that workers share connections out by how busy each is
ACCEPT_RETRY_SECONDS = 0.1
# To close an idle connection loses a request that is on its way. So a drain waits for that request, and
# its answer asks the client to reconnect. Where a successor serves the port, nobody waits for our exit.
GRACE_SECONDS = 1.0
HANDOVER_GRACE_SECONDS = 5.0

logger = logging.getLogger("tokengap")


class Server:
    def __init__(self, shared: Shared, listener: socket.socket) -> None:
        self._shared = shared
        self._loop = asyncio.get_running_loop()
        self._listener = listener
        self._clients = Clients()
        cert, key = shared.settings.tls_cert, shared.settings.tls_key
        self._tls_context = tls.server_context(cert, key) if cert else None
        listener.setblocking(False)
        kernel.ask_for_stamps(listener)  # its connections inherit these two
        kernel.probe_when_quiet(listener)

    def listen(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener.fileno(), self._accept, ACCEPTS_PER_TURN)

    def _accept(self, most: int) -> None:
        for _ in range(most):
            try:
                sock, address = self._listener.accept()
            except BlockingIOError:
                return
            except ConnectionError:  # it was reset while it waited
                continue
            except OSError as error:
                logger.warning("cannot accept connections for now: %s", error.strerror)
                self._loop.remove_reader(self._listener.fileno())
                self._loop.call_later(ACCEPT_RETRY_SECONDS, self.listen)
                return
            self._clients.make_room()
            peer = address[0].removeprefix("::ffff:") if isinstance(address, tuple) else None
            kernel.prepare(sock)
            secured = tls.Tls(self._tls_context) if self._tls_context else None
            client = ClientConnection(self._shared, self._clients, sock, secured, peer)
            client.wire.poll()  # the request is usually there already

    def leave(self) -> None:
        """From now on, each response asks its client to reconnect."""
        self._shared.leaving = True

    async def drain(self, *, handover: bool = False) -> None:
        """Stop accepting, and wait until every connection has ended."""
        self.leave()
        self._clients.grace_seconds = HANDOVER_GRACE_SECONDS if handover else GRACE_SECONDS
        self._accept(socket.SOMAXCONN)  # closing would reset those that the kernel has already accepted
        self._close_listener()
        for client in self._clients.idle:
            client.drain()
        if self._clients.all:
            self._clients.drained.clear()
            await self._clients.drained.wait()

    def _close_listener(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener.fileno())
            self._listener.close()

    def stop(self) -> None:
        """Cut what is still running."""
        self._close_listener()
        for client in list(self._clients.all):
            client.stop()
