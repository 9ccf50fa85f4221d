"""Run a worker process, which relays and measures, and leaves judging and exporting to the supervisor.

The supervisor runs it as `python -m tokengap.worker CHANNEL_FD`.
"""

import asyncio
import ctypes
import gc
import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module

import uvloop

from tokengap.canary.responder import CanaryResponder
from tokengap.core import kernel
from tokengap.core.faults import describe_fault, log_fault
from tokengap.ipc.channel import Channel
from tokengap.ipc.messages import Answer, Order, Query, Retiring, Start
from tokengap.ipc.request_counts import RequestCounts
from tokengap.model.canary import StreamHeaders
from tokengap.relay.server import Server
from tokengap.relay.shared import Shared
from tokengap.upstream.pool import Pool
from tokengap.worker.observer import Observer

MAX_WARNINGS = 20
# Noted reads form no cycles. At Python's default, looking for some takes up to 2% of the CPU.
YOUNG_OBJECTS = 20_000
_PR_SET_PDEATHSIG = 1


class _ReportHandler(logging.Handler):
    """Warnings travel in the report, because a write to a blocked stderr would stop every stream."""

    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def emit(self, record: logging.LogRecord) -> None:
        if len(warnings := self._observer.report.warnings) < MAX_WARNINGS:
            warnings.add(self.format(record))


class RelayWorker:
    def __init__(self) -> None:
        self._channel = Channel(self._on_message)
        self._done = asyncio.Event()
        self._draining: asyncio.Task[None] | None = None

    async def run(self, channel_socket: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, context: log_fault(context.get("exception", RuntimeError())))
        await self._channel.open(channel_socket)
        loop.add_signal_handler(signal.SIGTERM, self._channel.send, Retiring())
        orphaned, done = loop.create_task(self._channel.closed.wait()), loop.create_task(self._done.wait())
        await asyncio.wait([orphaned, done], return_when=asyncio.FIRST_COMPLETED)
        if done.done():
            self._server.stop()
            await self._observer.finish()
            self._channel.close()
            await orphaned

    def _start(self, start: Start) -> None:
        channel, settings, counts = self._channel, start.settings, RequestCounts(start.counts_fd)
        self._drain_timeout = settings.drain_timeout
        if settings.tag or settings.canary_token:  # They need it, and a request must not wait for that.
            import_module("hmac")
        observer = self._observer = Observer(settings, counts, start.slot, channel.is_free, channel.send)
        logging.getLogger().addHandler(_ReportHandler(observer))
        self._stamp_holder = kernel.hold_stamps_on()
        self._canaries = CanaryResponder(settings, channel.send)
        shared = Shared(settings, observer.core, observer.begin, self._canaries, Pool(settings))
        self._server = Server(shared, socket.socket(fileno=start.listener_fd))
        stamped = not settings.upstream.address.socket_path and kernel.gives_stamps()
        observer.report.build = {"stamps": "kernel" if stamped else "process", "core": observer.core.name}
        observer.send_report()

    def _on_message(self, message: Start | Order | Query | StreamHeaders) -> None:
        match message:
            case Start():
                try:
                    self._start(message)
                except Exception as error:  # OpenSSL does not say which file it missed
                    from tokengap.config.load import unusable_certificates

                    cause = str(error) if isinstance(error, OSError | ValueError) else describe_fault(error)
                    causes = [*unusable_certificates(message.settings)] or [cause]
                    print("tokengap: a worker cannot start:", "; ".join(causes), file=sys.stderr, flush=True)
                    os._exit(1)
            case StreamHeaders():
                self._canaries.learn(message)
            case Query():
                self._channel.send(Answer(message.number, self._observer.answer(message)))
            case Order("serve"):
                self._server.listen()
            case Order("leave"):
                self._server.leave()
            case Order("drain" | "retire"):
                self._draining = self._draining or asyncio.create_task(self._drain(message.what == "retire"))
            case Order("stop"):
                self._done.set()

    async def _drain(self, handover: bool) -> None:
        with suppress(TimeoutError):  # a reload cuts no stream, however long it runs
            seconds = None if handover else self._drain_timeout
            await asyncio.wait_for(self._server.drain(handover=handover), seconds)
        self._done.set()


def main() -> None:
    # A terminal and systemd signal every process at once. The supervisor decides what follows.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if kernel.LINUX:  # the channel's end tells a running worker that it is orphaned; this tells a frozen one
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    uvloop.run(RelayWorker().run(socket.socket(fileno=int(sys.argv[1]))))


if __name__ == "__main__":
    main()
