"""Start the supervisor's workers, and replace them when they die, freeze or are out of date.

After every event, `_balance` compares the workers that exist with those that the settings ask for, and mends
the difference. So the order of a death and a reload does not matter. A new worker accepts nothing until it
is told to, so settings that are never adopted serve no request.
"""

import asyncio
import itertools
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from time import monotonic

from tokengap.config.settings import Settings
from tokengap.ipc import request_counts
from tokengap.ipc.messages import Answer, Order, Report, Retiring
from tokengap.model.canary import StreamHeaders
from tokengap.supervisor.worker_process import Role, WorkerProcess

START_SECONDS = 60.0
FROZEN_SECONDS = 15
RESTART_PAUSE_SECONDS = 1.0
GROUP_SIGNAL_SECONDS = 0.25
STUCK_SECONDS = 2.0  # at exit, without a heartbeat or a request ended, after which workers are killed
EXIT_SECONDS = 10.0  # and however they are getting on
GENERATIONS = 8  # of workers, that can be finishing their streams at once
SLOTS = 4096  # more than GENERATIONS times the most that --workers allows

logger = logging.getLogger("tokengap")


class NotRenewed(Exception):
    """Its text is the cause. The workers that were serving still are."""


class Fleet:
    def __init__(
        self,
        listener: socket.socket,
        on_report: Callable[[WorkerProcess, Report], None],
        on_exit: Callable[[WorkerProcess], None],
    ) -> None:
        self.workers: list[WorkerProcess] = []
        self.restarts = self.lost_records = 0
        self._settings: Settings | None = None  # of the workers that should accept, while any should
        self._proposed: Settings | None = None  # of the workers that a renewal is waiting for
        self._leaving = False
        self._paused = False  # a worker could not start, so the next attempt waits
        self._listener = listener
        self._on_report, self._on_exit = on_report, on_exit
        self._counts_fd = request_counts.create(SLOTS)
        self.counts = request_counts.RequestCounts(self._counts_fd)
        self._past_cpu_seconds = 0.0
        self._stream_headers: StreamHeaders | None = None  # for the canary, as a worker last saw them
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def renewal(self, settings: Settings) -> AsyncIterator[None]:
        """The block runs once new workers with these settings are up. Then they replace the others."""
        if not self._has_room(settings.workers):
            raise NotRenewed("there is no room for new workers until earlier ones finish their streams")
        self._proposed = settings
        new = [worker for _ in range(settings.workers) if (worker := self._start(settings))]
        deadline = monotonic() + START_SECONDS
        try:
            while sum(worker.heard_at is not None for worker in new) < settings.workers:
                if sum(worker in self.workers for worker in new) < settings.workers or monotonic() > deadline:
                    raise NotRenewed("the workers did not start; their errors are above")
                await asyncio.sleep(0.01)
            yield
            self._settings = settings
        finally:
            self._proposed = None
            self._balance()

    def _has_room(self, more: int) -> bool:
        largest = max(2, more, *(worker.settings.workers for worker in self.workers))
        return len(self.workers) + more <= GENERATIONS * largest

    def _is_current(self, worker: WorkerProcess) -> bool:
        return worker.settings is self._settings and worker.role in (Role.STANDBY, Role.SERVING)

    def _balance(self) -> None:
        settings = self._settings
        for worker in self.workers:
            wanted = worker.settings is settings or worker.settings is self._proposed
            if worker.role is Role.STANDBY and not wanted:
                worker.role = Role.UNWANTED
                worker.process.kill()  # it has no connection to finish
        if not settings:
            return
        current = [worker for worker in self.workers if self._is_current(worker)]
        for worker in current:
            if worker.role is Role.STANDBY and worker.heard_at is not None:
                self._serve(worker)
        vacancies = settings.workers - sum(worker.accepting for worker in current)
        outdated = [worker for worker in self.workers if worker.accepting and worker not in current]
        for worker in outdated[vacancies:]:
            self._retire(worker, settings.drain_timeout)
        for _ in range(settings.workers - len(current)):
            if not (self._paused or self._start(settings)):
                self._pause()

    def _pause(self) -> None:
        def resume() -> None:
            self._paused = False
            self._balance()

        if not self._paused:
            self._paused = True
            asyncio.get_running_loop().call_later(RESTART_PAUSE_SECONDS, resume)

    def _start(self, settings: Settings) -> WorkerProcess | None:
        taken = {worker.slot for worker in self.workers}
        slot = next(number for number in itertools.count() if number not in taken)
        worker = WorkerProcess(settings, slot, self._on_message)
        try:
            worker.start(self._listener.fileno(), self._counts_fd)
        except OSError as error:
            logger.error("cannot start a worker: %s", error)
            return None
        self.workers.append(worker)
        self.counts.use(slot)
        task = asyncio.create_task(self._follow_until_exit(worker))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return worker

    def _serve(self, worker: WorkerProcess) -> None:
        worker.role = Role.SERVING
        if self._stream_headers:
            worker.channel.send(self._stream_headers)
        if self._leaving:
            worker.channel.send(Order("leave"))
        worker.channel.send(Order("serve"))

    def _retire(self, worker: WorkerProcess, drain_timeout: float) -> None:
        if worker.role is Role.SIGNALLED:  # a reload, in contrast, cuts no stream
            asyncio.get_running_loop().call_later(drain_timeout, worker.channel.send, Order("stop"))
        worker.role = Role.RETIRING
        worker.channel.send(Order("retire"))

    async def _follow_until_exit(self, worker: WorkerProcess) -> None:
        try:
            await worker.connect()
            await self._kill_if_silent(worker)
        except OSError as error:
            logger.error("cannot start a worker: %s", error)
            worker.process.kill()
        while worker.process.poll() is None:
            await asyncio.sleep(0.01)
        self.workers.remove(worker)
        self._past_cpu_seconds += worker.cpu_seconds
        cut, lost = self.counts.active[worker.slot], self.counts.unreported[worker.slot]
        self.lost_records += lost
        self.counts.clear(worker.slot)
        if self._is_current(worker) or (worker.process.returncode and worker.role is not Role.UNWANTED):
            message = "worker %d ended with status %d, cutting %d requests and losing %d records"
            logger.warning(message, worker.process.pid, worker.process.returncode, cut, lost)
        if self._is_current(worker):
            self.restarts += 1
            if worker.heard_at is None:
                self._pause()
        self._balance()
        self._on_exit(worker)

    async def _kill_if_silent(self, worker: WorkerProcess) -> None:
        """Silence is counted in our own seconds, so that a freeze of the whole host kills nobody."""
        heard_at, silent = worker.heard_at, 0
        while not worker.channel.closed.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(worker.channel.closed.wait(), 1)
            heard_at, silent = worker.heard_at, silent + 1 if worker.heard_at == heard_at else 0
            if silent == (FROZEN_SECONDS if worker.heard_at else START_SECONDS):
                logger.warning(
                    "worker %d has been silent for %d s, and is killed", worker.process.pid, silent
                )
                worker.process.kill()

    def _on_message(self, worker: WorkerProcess, message: object) -> None:
        if isinstance(message, Report):
            worker.hear(message)
            if worker.role is Role.STANDBY:
                self._balance()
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
        serving = worker in self.workers and worker.role is Role.SERVING
        if serving and self._has_room(1) and not self._leaving:
            worker.role = Role.SIGNALLED
            self.restarts += 1
            self._balance()

    def tell(self, message: object) -> None:
        """Send it to every worker that has been told to serve."""
        for worker in self.workers:
            if worker.role not in (Role.STANDBY, Role.UNWANTED):
                worker.channel.send(message)

    def leave(self) -> None:
        """Go on accepting, but ask clients to reconnect."""
        self._leaving = True
        self.tell(Order("leave"))

    def close(self, order: Order) -> None:
        """Stop accepting. No worker is replaced from now on."""
        self._settings, self._leaving = None, True
        self._balance()
        self.tell(order)

    @property
    def ready_workers(self) -> int:
        return sum(worker.ready for worker in self.workers)

    def cpu_seconds(self) -> float:
        return self._past_cpu_seconds + sum(worker.cpu_seconds for worker in self.workers)

    async def wait(self, seconds: float | None = None) -> bool:
        """Return whether every worker has exited in that time."""
        return not self._tasks or not (await asyncio.wait(self._tasks, timeout=seconds))[1]

    async def stop(self) -> None:
        """Cut what still runs, and wait for its records. Thousands of them take seconds."""
        self.close(Order("stop"))
        before, deadline = None, monotonic() + EXIT_SECONDS
        while (progress := [(w.heard_at, self.counts.active[w.slot]) for w in self.workers]) != before:
            before = progress
            if await self.wait(STUCK_SECONDS):
                return
            if monotonic() > deadline:
                break
        for worker in self.workers:
            worker.process.kill()
        await self.wait(STUCK_SECONDS)
