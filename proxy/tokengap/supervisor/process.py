"""The main process of `tokengap serve`: it keeps the workers running, and does everything slow for them."""

import asyncio
import logging
import math
import os
import resource
import signal
import socket
from contextlib import suppress
from time import monotonic

from aiohttp import web

from tokengap.admin import app as admin
from tokengap.admin.store import Store
from tokengap.config.settings import Settings
from tokengap.export.log import Log
from tokengap.export.prometheus import Exposition
from tokengap.export.totals import Totals
from tokengap.export.traces import start as spans
from tokengap.ipc.messages import KnownLabels, Order, Report
from tokengap.supervisor import listen
from tokengap.supervisor.canary import Canary
from tokengap.supervisor.fleet import Fleet
from tokengap.worker.garbage import Collector

START_SECONDS = 60.0
REPEAT_WARNING_SECONDS = 10.0

logger = logging.getLogger("tokengap")


def raise_descriptor_limit() -> None:
    """Every stream takes two. Workers inherit the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (min(hard, 1 << 20), 10240):  # macOS refuses its own hard limit
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return


class Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket, admin_listener: socket.socket) -> None:
        self._settings, self._listener, self._admin_listener = settings, listener, admin_listener
        self._totals = Totals(settings)
        self.store = Store()
        self.canary = Canary()
        self._log = Log(settings.log, timelines=settings.log_timelines) if settings.log else None
        self._spans = spans.start(settings.upstream, os.environ)
        self.fleet = Fleet(settings, listener, self._on_report)
        self.fleet.greeting = lambda: KnownLabels(self._totals.labels.pairs)
        self.stop_asked, self._stop_insisted = asyncio.Event(), asyncio.Event()
        self.started = asyncio.Event()
        self._warned_at: dict[str, float] = {}
        self._garbage = Collector(monotonic())  # a worker may be waiting for this core

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_stop_signal)
        loop.add_signal_handler(signal.SIGHUP, self._on_hangup)
        raise_descriptor_limit()
        self.fleet.start()
        exposition = Exposition(self._settings, self._totals, self.fleet, self._dropped_records)
        app = admin.make_app(self._settings, self.fleet, self.store, self._totals, exposition)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        admin_url = listen.bound_address(self._settings.admin_listen, self._admin_listener).url()
        await web.SockSite(runner, self._admin_listener).start()
        try:
            if not await self._workers_started():
                logger.error("the workers did not start; their errors are above")
                return 1
            self._announce(admin_url)
            self.started.set()
            self.canary.start(self._settings)
            await self.stop_asked.wait()
            await self.canary.stop()
            await self._drain()
            return 0
        finally:
            await self._stop()
            await runner.cleanup()
            listen.release(self._settings.admin_listen, self._admin_listener)

    async def _workers_started(self) -> bool:
        deadline = monotonic() + START_SECONDS
        while self.fleet.ready_workers < self._settings.workers and not self.stop_asked.is_set():
            if monotonic() > deadline or self.fleet.restarts > 2 * self._settings.workers:
                return False
            await asyncio.sleep(0.01)
        return True

    def _announce(self, admin_url: str) -> None:
        settings = self._settings
        if settings.upstream.path.endswith("/v1"):
            logger.info("the upstream ends in /v1, as an SDK's base URL does; /v1/… will not become /v1/v1/…")
        url = listen.bound_address(settings.listen, self._listener).url(
            "https" if settings.tls_cert else "http"
        )
        logger.info("forwarding %s to %s; page and /metrics at %s", url, settings.upstream, admin_url)

    def _on_report(self, report: Report) -> None:
        """Metrics first: whoever sees a log line must find its samples counted."""
        known = len(self._totals.labels.pairs)
        self._totals.add(report)
        if len(self._totals.labels.pairs) != known:
            self.fleet.tell(KnownLabels(self._totals.labels.pairs))
        for finished in report.finished:
            os.sched_yield()  # to a worker on this core
            self.store.add(finished)
            if self._log:
                self._log.add_record(finished)
            if self._spans:
                self._spans.add(finished)
        self._garbage.tick(monotonic(), sum(self.fleet.board.active))
        for warning in report.warnings:
            now = monotonic()
            self._warned_at = {
                t: at for t, at in self._warned_at.items() if now - at < REPEAT_WARNING_SECONDS
            }
            if self._warned_at.setdefault(warning, now) == now:
                logger.warning("%s", warning)

    def _dropped_records(self) -> int:
        return (
            self._totals.dropped_records + self.fleet.lost_records + (self._log.dropped if self._log else 0)
        )

    def _on_hangup(self) -> None:
        if self._log:
            self._log.reopen()
        self.fleet.tell(Order("reload"))

    def _on_stop_signal(self) -> None:
        (self._stop_insisted if self.stop_asked.is_set() else self.stop_asked).set()
        self.fleet.stopping = True

    async def _drain(self) -> None:
        settings, fleet = self._settings, self.fleet
        if running := sum(fleet.board.active):
            logger.info("stopping when %d running requests have ended; signal again to stop now", running)
        fleet.tell(Order("leave"))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop_insisted.wait(), settings.drain_delay)
        listen.release(settings.listen, self._listener)
        fleet.tell(Order("drain"))
        deadline = monotonic() + settings.drain_timeout
        while not (self._stop_insisted.is_set() or monotonic() > deadline or await fleet.wait(0.05)):
            pass

    async def _stop(self) -> None:
        listen.release(self._settings.listen, self._listener)
        if self._log:  # the running requests' records come all at once, and no more follow
            self._log.max_queued_bytes = math.inf
        await self.fleet.stop()
        if self._log:
            self._log.close()
        if self._spans:
            self._spans.close()
        if dropped := self._dropped_records():  # no scrape will see the last of them
            logger.warning("%d records were dropped since the start", dropped)
