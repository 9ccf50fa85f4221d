"""The supervisor's workers: starting them, and replacing them when they die, wedge or are out of date."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from tokengap.config.settings import Settings
from tokengap.ipc import request_counts
from tokengap.ipc.messages import Answer, Order, Report, Retiring
from tokengap.relay.likeness import StreamHeaders
from tokengap.supervisor.worker_process import WorkerProcess

START_SECONDS = 60.0
WEDGED_SECONDS = 15
RESTART_PAUSE_SECONDS = 1.0
GROUP_SIGNAL_SECONDS = 0.25
STUCK_SECONDS = 2.0  # at exit, without a heartbeat or a request ended, after which workers are killed
EXIT_SECONDS = 10.0  # and however they are getting on
GENERATIONS = 8  # of workers, that can be finishing their streams at once

logger = logging.getLogger("tokengap")


class Fleet:
    def __init__(
        self,
        settings: Settings,
        listener: socket.socket,
        on_report: Callable[[WorkerProcess, Report], None],
        on_start: Callable[[WorkerProcess], None],
        on_exit: Callable[[WorkerProcess], None],
    ) -> None:
        self.settings = settings
        self.workers: list[WorkerProcess] = []
        self.restarts = self.lost_records = 0
        self.stopping = False
        self._listener = listener
        self._on_report, self._on_start, self._on_exit = on_report, on_start, on_exit
        self._free_slots = list(range(GENERATIONS * max(settings.workers, 2)))
        self._counts_fd = request_counts.create(len(self._free_slots))
        self.counts = request_counts.RequestCounts(self._counts_fd)
        self._past_cpu_seconds = 0.0
        self._stream_headers: StreamHeaders | None = None  # for the canary, as a worker last saw them
        self._lives: set[asyncio.Task[None]] = set()

    async def renew(self, settings: Settings) -> str | None:
        """Start workers with these settings and, once all are up, retire the others. Or say why not."""
        if len(self._free_slots) < settings.workers:
            return "there is no room for so many new workers until earlier ones finish, or the proxy restarts"
        new = [self._add(settings) for _ in range(settings.workers)]
        deadline = monotonic() + START_SECONDS
        while not (up := all(worker.ready for worker in new)):
            if (
                self.stopping
                or monotonic() > deadline
                or any(worker.channel.closed.is_set() for worker in new)
            ):
                break
            await asyncio.sleep(0.01)
        if up:
            self.settings = settings
        for worker in self.workers:
            if (worker in new) != up:
                self._relieve(worker)
        return None if up else "the workers did not start; their errors are above"

    def _add(self, settings: Settings, pause: float = 0.0) -> WorkerProcess:
        worker = WorkerProcess(settings, self._free_slots.pop(), self._on_message)
        life = asyncio.create_task(self._live(worker, pause))
        self._lives.add(life)
        life.add_done_callback(self._lives.discard)
        return worker

    async def _live(self, worker: WorkerProcess, pause: float) -> None:
        await asyncio.sleep(pause)
        if self._listener.fileno() < 0 or (pause and worker.settings is not self.settings):
            self._free_slots.append(worker.slot)
            return
        try:
            await worker.start(self._listener.fileno(), self._counts_fd)
        except OSError as error:
            logger.error("cannot start a worker: %s", error)
            worker.channel.closed.set()
        else:
            await self._keep(worker)
        self._free_slots.append(worker.slot)
        if worker.settings is self.settings and not (worker.retiring or self._listener.fileno() < 0):
            self.restarts += 1
            self._add(self.settings, 0.0 if worker.heard_at else RESTART_PAUSE_SECONDS)

    async def _keep(self, worker: WorkerProcess) -> None:
        self.workers.append(worker)
        self._on_start(worker)
        if self._stream_headers:
            worker.channel.send(self._stream_headers)
        if self._listener.fileno() < 0:  # shutdown began while it was starting
            worker.channel.send(Order("drain"))
        await self._until_dead(worker)
        self.workers.remove(worker)
        self._past_cpu_seconds += worker.cpu_seconds
        cut, lost = self.counts.active[worker.slot], self.counts.unreported[worker.slot]
        self.lost_records += lost
        self.counts.clear(worker.slot)
        self._on_exit(worker)
        if worker.process.returncode:
            message = "worker %d ended with status %d, cutting %d requests and losing %d records"
            logger.warning(message, worker.process.pid, worker.process.returncode, cut, lost)

    async def _until_dead(self, worker: WorkerProcess) -> None:
        """Silence is counted in our own seconds, so that a freeze of the whole host kills nobody."""
        heard_at, silent = worker.heard_at, 0
        while not worker.channel.closed.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(worker.channel.closed.wait(), 1)
            heard_at, silent = worker.heard_at, silent + 1 if worker.heard_at == heard_at else 0
            if silent == (WEDGED_SECONDS if worker.heard_at else START_SECONDS):
                logger.warning(
                    "worker %d has been silent for %d s, and is killed", worker.process.pid, silent
                )
                worker.process.kill()
        while worker.process.poll() is None:
            await asyncio.sleep(0.01)

    def _on_message(self, worker: WorkerProcess, message: object) -> None:
        if isinstance(message, Report):
            waiting = (each for each in self.workers if each.retiring and not each.relieved)
            if worker.heard_at is None and (replaced := next(waiting, None)):
                self._relieve(replaced)
                asyncio.get_running_loop().call_later(
                    self.settings.drain_timeout, replaced.channel.send, Order("stop")
                )
            worker.hear(message)
            self._on_report(worker, message)
        elif isinstance(message, Answer):
            if (answer := worker.answers.get(message.number)) and not answer.done():
                answer.set_result(message.running)
        elif isinstance(message, StreamHeaders):
            self._stream_headers = message
            self.tell(message)
        elif isinstance(message, Retiring):
            # If the signal went to every process, ours is about to come.
            asyncio.get_running_loop().call_later(GROUP_SIGNAL_SECONDS, self._replace, worker)

    def _replace(self, worker: WorkerProcess) -> None:
        if worker in self.workers and self._free_slots and not (self.stopping or worker.retiring):
            worker.retiring = True
            self.restarts += 1
            self._add(self.settings)

    def _relieve(self, worker: WorkerProcess) -> None:
        worker.retiring = worker.relieved = True
        worker.channel.send(Order("retire"))

    def tell(self, message: object) -> None:
        for worker in self.workers:
            worker.channel.send(message)

    @property
    def ready_workers(self) -> int:
        return sum(worker.ready for worker in self.workers)

    def cpu_seconds(self) -> float:
        return self._past_cpu_seconds + sum(worker.cpu_seconds for worker in self.workers)

    async def wait(self, seconds: float) -> bool:
        """Whether every worker has exited in that time."""
        return not self._lives or not (await asyncio.wait(self._lives, timeout=seconds))[1]

    async def stop(self) -> None:
        """Cut what still runs, and wait for its records. Thousands of them take seconds."""
        before, deadline = None, monotonic() + EXIT_SECONDS
        while (progress := [(w.heard_at, self.counts.active[w.slot]) for w in self.workers]) != before:
            before = progress
            self.tell(Order("stop"))  # each time, for a worker that was still starting
            if await self.wait(STUCK_SECONDS):
                return
            if monotonic() > deadline:
                break
        for worker in self.workers:
            worker.process.kill()
        await self.wait(STUCK_SECONDS)
