"""One worker's side of the listening socket, and what its connections share."""

import asyncio
import logging
import socket
import ssl

from tokengap.config.settings import Settings
from tokengap.core import kernel, tls
from tokengap.relay.client import Client
from tokengap.relay.outflow import QueueTotal
from tokengap.relay.upstream import Pool
from tokengap.worker.observer import Observer

ACCEPTS_PER_TURN = 8  # few, so that workers share connections out by how busy each is
ACCEPT_RETRY_SECONDS = 0.1

logger = logging.getLogger("tokengap")


class Server:
    def __init__(self, settings: Settings, listener: socket.socket, observer: Observer) -> None:
        self.settings = settings
        self.observer = observer
        self.watch = observer.watch
        self.loop = asyncio.get_running_loop()
        self.pool = Pool(settings)
        self.queue_total = QueueTotal()
        self.tls_context: ssl.SSLContext | None = None
        self.shortest_timeout = min(
            settings.client_timeout, settings.first_byte_timeout, settings.silence_timeout
        )
        self.leaving = False  # asking clients to take their next request elsewhere
        self.draining = False
        self._listener = listener
        self._clients: set[Client] = set()
        self._drained = asyncio.Event()
        self.load_certificates()
        listener.setblocking(False)
        kernel.ask_for_stamps(listener)  # its connections inherit that
        self._listen()

    def load_certificates(self) -> None:
        if self.settings.tls_cert:
            self.tls_context = tls.server_context(self.settings.tls_cert, self.settings.tls_key)
        self.pool.load_certificates()

    def _listen(self) -> None:
        if not self.draining:
            self.loop.add_reader(self._listener.fileno(), self._accept, ACCEPTS_PER_TURN)

    def _accept(self, most: int) -> None:
        for _ in range(most):
            if not self._accept_one():
                return

    def _accept_one(self) -> bool:
        try:
            sock, address = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return False
        except OSError as error:
            logger.warning("cannot accept connections for now: %s", error.strerror)
            self.loop.remove_reader(self._listener.fileno())
            self.loop.call_later(ACCEPT_RETRY_SECONDS, self._listen)
            return False
        client = Client(
            self, sock, address[0].removeprefix("::ffff:") if isinstance(address, tuple) else None
        )
        self._clients.add(client)
        client.wire.poll()  # the request is usually there already
        return True

    def forget(self, client: Client) -> None:
        self._clients.discard(client)
        if self.draining and not self._clients:
            self._drained.set()

    async def drain(self) -> None:
        """Stop accepting, and wait until every connection has ended."""
        self._accept(socket.SOMAXCONN)  # closing would reset those that the kernel has already accepted
        self._close_listener()
        for client in list(self._clients):
            client.drain()
        if self._clients:
            await self._drained.wait()

    def _close_listener(self) -> None:
        if not self.draining:
            self.leaving = self.draining = True
            self.loop.remove_reader(self._listener.fileno())
            self._listener.close()

    def stop(self) -> None:
        """Cut what is still running."""
        self._close_listener()
        for client in list(self._clients):
            if client.exchange:
                client.exchange.fail("shutdown", 503, "shutdown", "the proxy is shutting down")
            client.close()
