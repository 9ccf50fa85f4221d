"""Run the main process of `tokengap serve`, which keeps the workers running and takes their reports.

states.py has the states that it goes through.
"""

import asyncio
import logging
import secrets
import signal
import socket
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any

from tokengap import __version__
from tokengap.admin.api import Routes
from tokengap.admin.app import serve_admin
from tokengap.admin.refill import Refill
from tokengap.config.settings import Settings
from tokengap.core.choice import which_core
from tokengap.core.faults import describe_fault, logging_faults
from tokengap.export.status import Status
from tokengap.ipc.messages import Order, Progress, Report
from tokengap.judge.running import with_hung_calls
from tokengap.model.summary import Instance
from tokengap.model.units import ms
from tokengap.supervisor.fleet import Fleet, NotRenewed
from tokengap.supervisor.intake import Intake
from tokengap.supervisor.listen import Ports, raise_descriptor_limit
from tokengap.supervisor.notifier import Notifier
from tokengap.supervisor.queries import QueryQueue
from tokengap.supervisor.reload import Reloader
from tokengap.supervisor.states import NEXT, ON_THE_WAY_OUT, Lifecycle
from tokengap.supervisor.worker_process import WorkerProcess

if TYPE_CHECKING:
    from tokengap.supervisor.canary import Canary

REPEAT_WARNING_SECONDS = 10.0
MERGE_HANGUPS_SECONDS = 0.05  # signals this close together are one
ADMIN_GRACE_SECONDS = 0.1  # after a take-over, for requests on connections that were just accepted

logger = logging.getLogger("tokengap")


async def _first(*steps: Coroutine[Any, Any, object], seconds: float | None = None) -> None:
    """Run them until one ends, or the time has passed, and cancel the others. An error is passed on."""
    tasks = [asyncio.create_task(step) for step in steps]
    try:
        done, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


class Supervisor:
    _offering: asyncio.Task[None]  # the ports to a successor, while it runs

    def __init__(
        self, settings: Settings, ports: Ports, read_again: Callable[[], Settings] | None = None
    ) -> None:
        self.state = Lifecycle.STARTING
        self.intake = Intake(settings)
        self.fleet = Fleet(ports.listener, self._on_report, self._on_exit)
        self.started, self.stop_asked = asyncio.Event(), asyncio.Event()
        self._stop_insisted, self._reload_asked = asyncio.Event(), asyncio.Event()
        self._taken_over, self._has_notify_url = asyncio.Event(), asyncio.Event()
        self._ports = ports
        self._tag_key = secrets.token_hex()
        self._reloader = Reloader(settings, read_again or (lambda: settings), self._adopt)
        self._canary: Canary | None = None
        self._notifier: Notifier | None = None
        self._build: dict[str, str] = {}
        self._warned_at: dict[str, float] = {}
        self._exit_code = 0

    @property
    def settings(self) -> Settings:
        return self.intake.totals.settings

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_stop_signal)
        loop.add_signal_handler(signal.SIGHUP, self._on_hangup)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
        raise_descriptor_limit()
        refill = Refill(self.intake.window, self.intake.store, self.settings)
        async with asyncio.TaskGroup() as group:
            background = [
                group.create_task(self._serve_admin()),
                group.create_task(self.intake.learning.keep_up(self._running)),
                group.create_task(self._while_serving(refill.run)),
                group.create_task(self._while_serving(self._notify)),
            ]
            self._offering = group.create_task(self._await_successor())
            try:
                await self._go_through_states()
            finally:
                await self._stop()
                for task in (*background, self._offering):
                    task.cancel()
        return self._exit_code

    async def _while_serving(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        await self.started.wait()
        await _first(work(), self.stop_asked.wait())

    async def _notify(self) -> None:
        await self._has_notify_url.wait()
        self._notifier = Notifier(self.intake.window, self.status, monotonic())
        await self._notifier.run()

    async def _go_through_states(self) -> None:
        steps = {
            Lifecycle.STARTING: self._start,
            Lifecycle.SERVING: self._serve,
            Lifecycle.RELOADING: self._reload,
            Lifecycle.LEAVING: self._leave,
            Lifecycle.DRAINING: self._drain,
        }
        while self.state is not Lifecycle.STOPPING:
            if (state := await steps[self.state]()) not in NEXT[self.state]:
                raise RuntimeError(f"the supervisor cannot go from {self.state} to {state}")
            self.state = state

    async def _start(self) -> Lifecycle:
        await _first(self._come_up(), self.stop_asked.wait())
        if self.started.is_set():
            return Lifecycle.SERVING
        if self._ports.predecessor:
            logger.info("the take-over is called off, and the earlier tokengap serves on")
        return Lifecycle.STOPPING

    async def _come_up(self) -> None:
        try:
            await self._adopt(self.settings)
        except NotRenewed as cause:
            if not self.stop_asked.is_set():
                logger.error("%s", cause)
                self._exit_code = 1
            return
        self._ports.take_over()
        self._announce()
        self.started.set()

    async def _serve(self) -> Lifecycle:
        with logging_faults():
            self._send_canaries()
        await _first(self.stop_asked.wait(), self._reload_asked.wait())
        if not self.stop_asked.is_set():
            return Lifecycle.RELOADING
        if self._canary:
            await self._canary.stop()
        if running := self.fleet.counts.total_active():
            logger.info("stopping when %d running requests have ended; signal again to stop now", running)
        return Lifecycle.DRAINING if self._taken_over.is_set() else Lifecycle.LEAVING

    async def _reload(self) -> Lifecycle:
        await asyncio.sleep(MERGE_HANGUPS_SECONDS)
        self._reload_asked.clear()
        await _first(self._reloader.reload(), self.stop_asked.wait())
        return Lifecycle.SERVING

    async def _leave(self) -> Lifecycle:
        self.fleet.leave()
        await _first(self._stop_insisted.wait(), self._taken_over.wait(), seconds=self.settings.drain_delay)
        return Lifecycle.DRAINING

    async def _drain(self) -> Lifecycle:
        self._ports.close_listener()
        if not self._ports.offer.lent:  # whoever binds the address next must be able to offer it
            self._offering.cancel()
        self.fleet.close(Order("retire" if self._taken_over.is_set() else "drain"))
        await _first(self.fleet.wait(), self._stop_insisted.wait(), seconds=self.settings.drain_timeout)
        return Lifecycle.STOPPING

    async def _stop(self) -> None:
        self._ports.close_listener()
        self.intake.expect_last_records()
        await self.fleet.stop()
        await self.intake.close()
        self._ports.unlink_admin()
        if dropped := self.status().dropped_records:  # no scrape will see the last of them
            logger.warning("%d records were dropped since the start", dropped)

    async def _adopt(self, settings: Settings) -> None:
        """Adopt all of these settings or, if it raises NotRenewed or is cancelled, none of them."""
        settings = replace(
            settings.with_edges_of(self.settings),
            tag_key=settings.tag_key or self._tag_key,
            instance=f"{socket.gethostname()}:{self._ports.address.socket_path or self._ports.address.port}",
        )
        async with self.fleet.renewal(settings):
            if self.stop_asked.is_set():
                raise NotRenewed("the proxy is stopping")
            self.intake.configure(settings)
            if settings.notify_url:
                self._has_notify_url.set()

    async def _serve_admin(self) -> None:
        """Serve until a take-over. Then close kept connections, or a scraper would stay with us."""
        intake, running = self.intake, QueryQueue(self.fleet.workers, self.intake.neighbours.explain).running
        api = Routes(intake.totals, intake.window, intake.store, self.status, running)
        async with serve_admin(api, self._not_ready, self._ports.admin) as site:
            if self._ports.predecessor:  # which answers until we can serve
                await self.started.wait()
            await site.start()
            await self._taken_over.wait()
            await site.stop()
            await asyncio.sleep(ADMIN_GRACE_SECONDS)

    async def _await_successor(self) -> None:
        await self.started.wait()
        await self._ports.offer.until_taken()
        logger.info("another tokengap has taken over")
        self._taken_over.set()
        self.stop_asked.set()

    def _send_canaries(self) -> None:
        if self.settings.canary_url or self._canary:
            from tokengap.supervisor.canary import Canary  # megabytes, which most do without

            self._canary = self._canary or Canary()
            self._canary.start(self.settings)

    def _announce(self) -> None:
        settings, ports = self.settings, self._ports
        if settings.upstream.path.endswith("/v1"):
            logger.info("the upstream ends in /v1, as an SDK's base URL does; /v1/… will not become /v1/v1/…")
        logger.info("the %s core relays streams: %s", *which_core(settings.core))
        url = ports.address.url("https" if settings.tls_cert else "http")
        admin_url = ports.admin_address.url()
        logger.info("forwarding %s to %s; page and /metrics at %s", url, settings.upstream, admin_url)

    def _on_report(self, worker: WorkerProcess, report: Report) -> None:
        now = monotonic()
        try:
            self.intake.take(report, worker.settings, now)
            self.intake.write(now, all_heard=not self.fleet.counts.total_unreported())
        except Exception as error:
            self.intake.dropped_records += len(report.finished)  # at most
            self._warn(f"a report was not counted, through {describe_fault(error)}")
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
        if self._taken_over.is_set():  # the successor serves the port
            return None
        if self.state in ON_THE_WAY_OUT:
            return "stopping"
        return None if self.fleet.ready_workers else "no worker is answering"

    def _running(self) -> Iterator[Progress]:
        return (each for worker in self.fleet.workers for each in worker.running.values())

    def status(self) -> Status:
        fleet, intake, settings, now = self.fleet, self.intake, self.settings, monotonic()
        instance = Instance(
            host=socket.gethostname(),
            version=__version__,
            upstream=str(settings.upstream),
            uptime_seconds=round(now - intake.window.started_at, 3),
            stall_threshold_ms=ms(settings.stall_threshold),
            log=settings.log,
            stopping=self.state in ON_THE_WAY_OUT,
            reload_failed=self._reloader.failed,
            notice_error=self._notifier.webhook.error if self._notifier and settings.notify_url else None,
            workers=[worker.describe(fleet.counts.active[worker.slot]) for worker in fleet.workers],
        )
        running = [each for worker in fleet.workers for each in worker.judge_running(now)]
        return Status(
            instance=instance,
            running=with_hung_calls(running, intake.window.pasts),
            paths=self._canary.paths if self._canary else [],
            build=self._build,
            active_requests=fleet.counts.total_active(),
            waiting_requests=fleet.counts.total_waiting(),
            ready_workers=fleet.ready_workers,
            worker_restarts=fleet.restarts,
            worker_cpu_seconds=fleet.cpu_seconds(),
            dropped_records=intake.lost_records + fleet.lost_records,
            dropped_spans=intake.spans.dropped if intake.spans else 0,
            engines=lambda window: intake.learning.engines(self._running(), now, window),
        )

    def _on_hangup(self) -> None:
        if self.intake.log:
            self.intake.log.reopen()
        self._reload_asked.set()

    def _on_stop_signal(self) -> None:
        (self._stop_insisted if self.stop_asked.is_set() else self.stop_asked).set()
