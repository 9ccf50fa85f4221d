"""The supervisor's workers: starting them, replacing them, and knowing which are alive."""

import asyncio
import dataclasses
import itertools
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from tokengap.config.settings import Settings
from tokengap.ipc import request_counts as board
from tokengap.ipc.messages import (
    Answer,
    Channel,
    Finished,
    Order,
    Query,
    Report,
    Retiring,
    Start,
    StreamGauge,
)
from tokengap.model.metrics import Pair

SILENT_SECONDS = 1.0  # without a heartbeat, after which a worker's streams count as stalled
NOT_READY_SECONDS = 3.0
ANSWER_SECONDS = 0.5
RESTART_PAUSE_SECONDS = 1.0
GROUP_SIGNAL_SECONDS = 0.25
STUCK_SECONDS = 2.0  # at exit, without a heartbeat or a request ended, after which workers are killed

logger = logging.getLogger("tokengap")


class WorkerProcess:
    def __init__(self, slot: int, on_message: Callable[["WorkerProcess", object], None]) -> None:
        self.slot = slot
        self.channel = Channel(lambda message: on_message(self, message))
        self.started_at = monotonic()
        self.heard_at: float | None = None
        self.gauges: dict[Pair, StreamGauge] = {}
        self.cpu_seconds = 0.0
        self.retiring = self.relieved = False
        self.answers: dict[int, asyncio.Future[list[Finished]]] = {}

    async def start(self, start: Start) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tokengap.worker", str(theirs.fileno())],
                pass_fds=(theirs.fileno(), start.listener_fd, start.board_fd),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for the supervisor, even before the worker can ignore it
            )
        await self.channel.open(ours)
        self.channel.send(start)

    def silent_seconds(self) -> float:
        return monotonic() - (self.heard_at or self.started_at)

    @property
    def ready(self) -> bool:
        return self.heard_at is not None and not self.relieved and self.silent_seconds() < NOT_READY_SECONDS

    async def ask(self, query: Query) -> list[Finished]:
        if self.silent_seconds() > SILENT_SECONDS:
            return []
        answer = self.answers[query.number] = asyncio.Future[list[Finished]]()
        self.channel.send(query)
        try:
            return await asyncio.wait_for(answer, ANSWER_SECONDS)
        except TimeoutError:
            return []
        finally:
            del self.answers[query.number]


class Fleet:
    def __init__(
        self, settings: Settings, listener: socket.socket, on_report: Callable[[Report], None]
    ) -> None:
        self.workers: list[WorkerProcess] = []
        self.restarts = 0
        self.lost_records = 0
        self.stopping = False
        self.greeting: Callable[[], object] | None = None  # a message for each new worker
        self._settings, self._listener, self._on_report = settings, listener, on_report
        self._free_slots = list(range(2 * settings.workers + 2))  # retiring workers keep theirs for a while
        self._board_fd = board.create(len(self._free_slots))
        self.board = board.Board(self._board_fd)
        self._past_cpu_seconds = 0.0
        self._numbers = itertools.count()
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        for _ in range(self._settings.workers):
            self._add()

    def _add(self, pause: float = 0.0) -> None:
        task = asyncio.create_task(self._run_worker(self._free_slots.pop(), pause))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run_worker(self, slot: int, pause: float) -> None:
        await asyncio.sleep(pause)
        if self._listener.fileno() < 0:
            return
        worker = WorkerProcess(slot, self._on_message)
        try:
            await worker.start(Start(self._settings, self._listener.fileno(), self._board_fd, slot))
        except OSError as error:
            logger.error("cannot start a worker: %s", error)
        else:
            await self._keep(worker)
        self._free_slots.append(slot)
        if not (worker.retiring or self._listener.fileno() < 0):
            self.restarts += 1
            self._add(0.0 if worker.heard_at else RESTART_PAUSE_SECONDS)

    async def _keep(self, worker: WorkerProcess) -> None:
        self.workers.append(worker)
        if self.greeting:
            worker.channel.send(self.greeting())
        if self._listener.fileno() < 0:  # shutdown began while it was starting
            worker.channel.send(Order("drain"))
        await worker.channel.closed.wait()
        while worker.process.poll() is None:
            await asyncio.sleep(0.01)
        self.workers.remove(worker)
        self._past_cpu_seconds += worker.cpu_seconds
        cut, lost = self.board.active[worker.slot], self.board.unreported[worker.slot]
        self.lost_records += lost
        self.board.clear(worker.slot)
        if worker.process.returncode:
            pid, status = worker.process.pid, worker.process.returncode
            message = "worker %d ended with status %d, cutting %d requests and losing %d records"
            logger.warning(message, pid, status, cut, lost)

    def _on_message(self, worker: WorkerProcess, message: object) -> None:
        if isinstance(message, Report):
            if worker.heard_at is None:
                self._relieve_one()
            worker.heard_at, worker.gauges, worker.cpu_seconds = (
                monotonic(),
                message.gauges,
                message.cpu_seconds,
            )
            self._on_report(message)
        elif isinstance(message, Answer):
            if (answer := worker.answers.get(message.number)) and not answer.done():
                answer.set_result(message.running)
        elif isinstance(message, Retiring):
            # If the signal went to every process, ours is about to come.
            asyncio.get_running_loop().call_later(GROUP_SIGNAL_SECONDS, self._retire, worker)

    def _retire(self, worker: WorkerProcess) -> None:
        if worker in self.workers and self._free_slots and not (self.stopping or worker.retiring):
            worker.retiring = True
            self.restarts += 1
            self._add()

    def _relieve_one(self) -> None:
        """A new worker is up, so one that waited for it can stop accepting."""
        for worker in self.workers:
            if worker.retiring and not worker.relieved:
                worker.relieved = True
                worker.channel.send(Order("drain"))
                return

    def tell(self, message: object) -> None:
        for worker in self.workers:
            worker.channel.send(message)

    async def running(self, *, id: str | None = None, search: str = "", limit: int = 50) -> list[Finished]:
        """Running requests, the stalled first and then by silence. A frozen worker's are missing."""
        query = Query(next(self._numbers), id, search, limit)
        answers = await asyncio.gather(*(worker.ask(query) for worker in self.workers))
        running = sorted(itertools.chain(*answers), key=lambda each: -each.record.get("silent_ms", -1))
        threshold_ms = self._settings.stall_threshold * 1000

        def is_stalled(each: Finished) -> bool:
            return not each.record["waiting"] and each.record.get("silent_ms", 0) > threshold_ms

        return sorted(running, key=is_stalled, reverse=True)[:limit]

    @property
    def ready_workers(self) -> int:
        return sum(worker.ready for worker in self.workers)

    def gauges(self) -> list[tuple[Pair, StreamGauge]]:
        found = []
        for worker in self.workers:
            frozen = worker.silent_seconds() > SILENT_SECONDS
            for pair, gauge in worker.gauges.items():
                if frozen and worker.heard_at:
                    since = min(gauge.silent_since, worker.heard_at)
                    gauge = dataclasses.replace(gauge, stalled=gauge.active, silent_since=since)
                found.append((pair, gauge))
        return found

    def cpu_seconds(self) -> float:
        return self._past_cpu_seconds + sum(worker.cpu_seconds for worker in self.workers)

    def pids(self) -> list[int]:
        return [os.getpid(), *(worker.process.pid for worker in self.workers)]

    async def wait(self, seconds: float) -> bool:
        """Whether every worker has exited in that time."""
        return not self._tasks or not (await asyncio.wait(self._tasks, timeout=seconds))[1]

    async def stop(self) -> None:
        """Cut what still runs, and wait for its records. Thousands of them take seconds."""
        before = None
        while (progress := [(w.heard_at, self.board.active[w.slot]) for w in self.workers]) != before:
            before = progress
            self.tell(Order("stop"))  # each time, for a worker that was still starting
            if await self.wait(STUCK_SECONDS):
                return
        for worker in self.workers:
            with suppress(ProcessLookupError):
                worker.process.kill()
        await self.wait(STUCK_SECONDS)
