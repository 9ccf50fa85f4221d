"""The main process of `tokengap serve`: it keeps the workers running, and does everything slow for them."""

import asyncio
import logging
import math
import secrets
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING

from tokengap import __version__
from tokengap.admin.api import Api
from tokengap.admin.app import serve_admin
from tokengap.config.settings import Settings
from tokengap.core.choice import choose
from tokengap.core.faults import describe_fault
from tokengap.export.log import Log
from tokengap.export.status import Status, Streams
from tokengap.ipc.messages import KnownLabels, Order, Report
from tokengap.model.metrics import Pair
from tokengap.model.summary import Instance
from tokengap.model.units import ms
from tokengap.supervisor import handover
from tokengap.supervisor.fleet import Fleet
from tokengap.supervisor.inquiry import Inquiry
from tokengap.supervisor.intake import Intake
from tokengap.supervisor.listen import Ports, raise_descriptor_limit
from tokengap.supervisor.reload import Reloader
from tokengap.supervisor.worker_process import WorkerProcess

if TYPE_CHECKING:
    from tokengap.supervisor.canary import Canary

REPEAT_WARNING_SECONDS = 10.0

logger = logging.getLogger("tokengap")


class Supervisor:
    def __init__(
        self, settings: Settings, ports: Ports, read_again: Callable[[], Settings] | None = None
    ) -> None:
        self._ports = ports
        self._tag_key = secrets.token_hex()
        self._reloader = Reloader(settings, read_again or (lambda: settings), self._apply)
        self.intake = Intake(settings)
        self._canary: Canary | None = None
        self.fleet = Fleet(settings, ports.listener, self._on_report, self._greet, self._on_exit)
        self.started, self.stop_asked, self._stop_insisted = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._build: dict[str, str] = {}
        self._warned_at: dict[str, float] = {}

    @property
    def settings(self) -> Settings:
        return self.intake.totals.settings

    async def run(self) -> int:
        loop, intake = asyncio.get_running_loop(), self.intake
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_stop_signal)
        loop.add_signal_handler(signal.SIGHUP, self._on_hangup)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
        raise_descriptor_limit()
        api = Api(
            intake.totals, intake.history, intake.store, self.status, Inquiry(self.fleet.workers).running
        )
        async with serve_admin(api, self._not_ready, self._ports.admin) as admin:
            try:
                if not self._ports.predecessor:  # which answers until we can serve
                    await admin.start()
                if (cause := await self._apply(self.settings)) and not self.stop_asked.is_set():
                    logger.error("%s", cause)
                    return 1
                if self._ports.take_over():
                    await admin.start()
                self._announce()
                self.started.set()
                self._send_canaries()
                if await self._serve():
                    logger.info("another tokengap has taken over")
                    self._ports.ours = False
                    await admin.stop()
                await self._drain()
                return 0
            finally:
                await self._stop()

    async def _serve(self) -> bool:
        """Until asked to stop. Returns whether that is because a successor serves our ports."""
        succeeded = asyncio.create_task(
            handover.wait_for_successor(self._ports.address, self._ports.by_address())
        )
        tasks = [
            succeeded,
            asyncio.create_task(self.stop_asked.wait()),
            asyncio.create_task(self._reloader.run()),
        ]
        done, _ = await asyncio.wait(tasks[:2], return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        self.stop_asked.set()
        self.fleet.stopping = True
        if self._canary:
            await self._canary.stop()
        return succeeded in done

    async def _apply(self, settings: Settings) -> str | None:
        if cause := await self.fleet.renew(replace(settings, tag_key=settings.tag_key or self._tag_key)):
            return cause
        intake = self.intake
        if settings.log != self.settings.log:
            old, intake.log = intake.log, Log(settings.log) if settings.log else None
            if old:
                await asyncio.to_thread(old.close)
                intake.dropped_records += old.dropped
        intake.totals.configure(settings)
        if self.started.is_set():
            self._send_canaries()
        return None

    def _send_canaries(self) -> None:
        if self.settings.canary_url or self._canary:
            from tokengap.supervisor.canary import Canary  # megabytes, which most do without

            self._canary = self._canary or Canary()
            self._canary.start(self.settings)

    def _announce(self) -> None:
        settings, ports = self.settings, self._ports
        if settings.upstream.path.endswith("/v1"):
            logger.info("the upstream ends in /v1, as an SDK's base URL does; /v1/… will not become /v1/v1/…")
        logger.info("the %s core relays streams: %s", *choose(settings.core))
        url, admin_url = (
            ports.address.url("https" if settings.tls_cert else "http"),
            ports.admin_address.url(),
        )
        logger.info("forwarding %s to %s; page and /metrics at %s", url, settings.upstream, admin_url)

    def _greet(self, worker: WorkerProcess) -> None:
        if not worker.settings.model:
            worker.channel.send(KnownLabels(self.intake.totals.labels.pairs))

    def _on_report(self, worker: WorkerProcess, report: Report) -> None:
        labels, now = self.intake.totals.labels, monotonic()
        known = len(labels.pairs)
        try:
            self.intake.take(report, worker.settings, now)
            self.intake.write(now, all_heard=not any(self.fleet.counts.unreported))
        except Exception as error:  # it would close the channel, and the worker would take that for our death
            self.intake.dropped_records += len(report.finished)  # at most
            self._warn(f"a report was not counted, through {describe_fault(error)}")
        if len(labels.pairs) != known:
            self.fleet.tell(KnownLabels(labels.pairs))
        self._build |= report.build
        for warning in report.warnings:
            self._warn(warning)

    def _on_exit(self, worker: WorkerProcess) -> None:
        self.intake.lose(worker.running.values(), monotonic())

    def _warn(self, warning: str) -> None:
        now = monotonic()
        self._warned_at = {
            text: at for text, at in self._warned_at.items() if now - at < REPEAT_WARNING_SECONDS
        }
        if warning not in self._warned_at:
            self._warned_at[warning] = now
            logger.warning("%s", warning)

    def _not_ready(self) -> str | None:
        return (
            "stopping"
            if self.fleet.stopping
            else None
            if self.fleet.ready_workers
            else "no worker is answering"
        )

    def status(self) -> Status:
        fleet, intake, settings, now = self.fleet, self.intake, self.settings, monotonic()
        streams: dict[Pair, Streams] = {}
        for worker in fleet.workers:
            worker.count_streams(streams, now)
        instance = Instance(
            host=socket.gethostname(),
            version=__version__,
            upstream=str(settings.upstream),
            uptime_seconds=round(now - intake.history.started_at, 3),
            stall_threshold_ms=ms(settings.stall_threshold),
            log=settings.log,
            stopping=fleet.stopping,
            reload_failed=self._reloader.failed,
            workers=[worker.describe(fleet.counts.active[worker.slot]) for worker in fleet.workers],
        )
        return Status(
            instance=instance,
            streams=streams,
            paths=self._canary.paths if self._canary else [],
            build=self._build,
            active_requests=sum(fleet.counts.active),
            waiting_requests=sum(fleet.counts.waiting),
            ready_workers=fleet.ready_workers,
            worker_restarts=fleet.restarts,
            worker_cpu_seconds=fleet.cpu_seconds(),
            dropped_records=intake.dropped_records
            + fleet.lost_records
            + (intake.log.dropped if intake.log else 0),
            dropped_spans=intake.spans.dropped if intake.spans else 0,
        )

    def _on_hangup(self) -> None:
        if self.intake.log:
            self.intake.log.reopen()
        self._reloader.asked.set()

    def _on_stop_signal(self) -> None:
        (self._stop_insisted if self.stop_asked.is_set() else self.stop_asked).set()
        self.fleet.stopping = True

    async def _drain(self) -> None:
        settings, fleet = self.settings, self.fleet
        if running := sum(fleet.counts.active):
            logger.info("stopping when %d running requests have ended; signal again to stop now", running)
        if self._ports.ours:
            fleet.tell(Order("leave"))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop_insisted.wait(), settings.drain_delay)
        self._ports.close_listener()
        fleet.tell(Order("drain" if self._ports.ours else "retire"))
        deadline = monotonic() + settings.drain_timeout
        while not (self._stop_insisted.is_set() or monotonic() > deadline or await fleet.wait(0.05)):
            pass

    async def _stop(self) -> None:
        intake = self.intake
        self._ports.close_listener()
        if intake.log:  # the running requests' records come all at once, and no more follow
            intake.log.max_queued_bytes = math.inf
        await self.fleet.stop()
        intake.write(monotonic(), all_heard=True)
        await asyncio.gather(*(asyncio.to_thread(each.close) for each in (intake.log, intake.spans) if each))
        self._ports.unlink_admin()
        if dropped := self.status().dropped_records:  # no scrape will see the last of them
            logger.warning("%d records were dropped since the start", dropped)
