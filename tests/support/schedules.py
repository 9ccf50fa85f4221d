"""Play a schedule of writes, reads and closes through Outflow, on real sockets, with one core or none."""

import asyncio
import fcntl
import socket
import struct
import termios
from collections import Counter
from contextlib import suppress
from time import monotonic

from tokengap.core import kernel
from tokengap.core.loader import Core
from tokengap.core.loop_lag import LoopWatch
from tokengap.core.wire import Wire
from tokengap.http import bodies
from tokengap.relay.outflow import Outflow, QueueTotal


def tcp_pair(receive_buffer=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = socket.socket()
        if receive_buffer:
            near.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        near.connect(listener.getsockname())
        return near, listener.accept()[0]


def unread_bytes(sock):
    return struct.unpack("i", fcntl.ioctl(sock, termios.FIONREAD, bytes(4)))[0]


async def until(condition):
    deadline = monotonic() + 20
    while not condition():
        assert monotonic() < deadline
        await asyncio.sleep(0)


class Play:
    """It stands in for the server, the client, the exchange and the observation."""

    def __init__(self, core, *, chunked_in=True, chunked_out=True):
        self.requested_at, self.unsent_since, self.flow = monotonic(), None, None
        self.may_go_to_core = False  # until a visit
        self.sent, self.received, self.reads, self.ending = b"", b"", [], None
        self.fast_reads = Counter()  # by the class that relayed them
        (ours, self.server), (self.client, toward) = tcp_pair(), tcp_pair(receive_buffer=2048)
        for sock in (self.server, self.client, ours, toward):
            kernel.prepare(sock)
        kernel.ask_for_stamps(ours)
        self.upstream, self.downstream = Wire(ours), Wire(toward)
        self.downstream.limit_unsent(True)
        self.watch = LoopWatch(lambda *_: True)
        self.watch.wake()
        self._core = Core(core or "python", self.watch)
        self._uses_core = core is not None
        body = bodies.Chunked() if chunked_in else bodies.Body()
        outflow = Outflow(self.upstream, self.downstream, body, self, self, QueueTotal(), chunked=chunked_out)
        outflow.on_body_end = lambda: self._leave("malformed" if body.error else "whole")
        self.upstream.on_data, self.downstream.on_drain = outflow.on_data, outflow.on_drain
        self.upstream.on_end = lambda error: self._leave(
            type(error).__name__ if error else "cut" if chunked_in else "whole"
        )
        self.outflow = outflow
        outflow.start(b"", b"", [])

    def start_fast_path(self, route, on_stop):
        fast_path = self._core.start_fast_path(route, on_stop)
        take = fast_path.take

        def counted():
            reads = take()
            self.fast_reads[type(fast_path).__name__] += len(list(reads))
            return reads

        fast_path.take = counted
        return fast_path

    def see(self, reads):
        self.reads += reads

    @property
    def measured(self):
        return b"".join(payload for payload, _ in self.reads)

    def _leave(self, ending):
        self.ending = ending
        self.upstream.close()
        self.outflow.upstream_left(complete=ending == "whole")

    async def send(self, data):
        self.sent += data
        with suppress(ConnectionError):
            await asyncio.get_running_loop().sock_sendall(self.server, data)

    async def read(self, size=1 << 20):
        with suppress(BlockingIOError):
            self.received += self.client.recv(size)

    async def visit(self):
        self.outflow.collect()
        if self._uses_core:
            self.may_go_to_core = True
            self.outflow.hand_to_core()

    async def settle(self):
        """Until the proxy has read all that was sent."""
        await until(
            lambda: (
                self.ending or not (kernel.undelivered_bytes(self.server) or unread_bytes(self.upstream.sock))
            )
        )

    async def end(self, how):
        """`how` is close or reset, for the server, or leave, for the client."""
        await self.settle()
        if how == "reset":
            kernel.reset_on_close(self.server)
        if how != "leave":
            self.server.close()
            while not self.ending or self.outflow.queue or kernel.undelivered_bytes(self.downstream.sock):
                await self.read()
                await asyncio.sleep(0)
        self.outflow.abandon()
        await self.read()
        for each in (self.upstream, self.downstream, self.server, self.client):
            each.close()
