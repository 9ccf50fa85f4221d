"""Schedule a worker's measuring, and gather it into reports.

Each request is visited once or twice a second, and sooner when it asks. The compiled core relays meanwhile.
Headers, TLS and the Python core use the same event loop as the visits, so each visit must be short.
The regular visits are made in rounds, and a report leaves as each round ends.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from time import monotonic, process_time

from tokengap.config.settings import Settings
from tokengap.core.faults import type_and_place
from tokengap.core.loader import Core
from tokengap.core.loop_lag import LoopWatch
from tokengap.http.heads import Request
from tokengap.ipc.messages import MAX_VISITS_PER_SECOND, Finished, Query, Report
from tokengap.ipc.request_counts import RequestCounts
from tokengap.model.histogram import Histogram
from tokengap.model.metrics import Target
from tokengap.model.terms import OTHER, Unmeasured
from tokengap.relay.observing import BaseObservation
from tokengap.worker import measuring
from tokengap.worker.observation import Observation
from tokengap.worker.request import is_ignored
from tokengap.worker.search import search
from tokengap.worker.tally import Tally

VISIT_SECONDS = 0.5
BUSY_VISIT_SECONDS = 1.0
BUSY_REQUESTS = 50
# Visits go together, since the first after a pause costs several times what the next does.
ROUND_SECONDS = 0.25
MIN_VISITING_SECONDS, MAX_VISITING_SECONDS = 0.0002, 0.02  # between two looks at the sockets
PILED_UP_RECORDS = 250
FINISH_POLL_SECONDS = 0.005
HEARTBEAT_SECONDS = 0.35  # a report goes after this long, even if the round is not over
RECORD_REPORT_SECONDS = 0.1
RECORDS_PER_REPORT = 64  # if the supervisor keeps up; more would take long to serialise
MAX_UNSENT_RECORD_BYTES = 128 << 20
MAX_UNSENT_TARGETS = 2000
MAX_HELD_BYTES = 128 << 20  # of unread and half-read events, over all streams
FAIR_HELD_BYTES = 64 << 10

logger = logging.getLogger("tokengap")


class Observer:
    """`can_send` and `send` are the way to the supervisor. Until it is free, increments merge here."""

    def __init__(
        self,
        settings: Settings,
        counts: RequestCounts,
        slot: int,
        can_send: Callable[[], bool],
        send: Callable[[Report], None],
    ) -> None:
        self.settings = settings
        self.load = 0  # as of the latest visits
        self.behind = False
        self.watch = LoopWatch(self._tick)
        self.core = Core(settings.core, self.watch)
        self._counts, self._slot = counts, slot
        self._can_send, self._send = can_send, send
        self._loop = asyncio.get_running_loop()
        self._live: dict[str, Observation] = {}
        self._next_visits: deque[tuple[float, str]] = deque()  # the time of the next visit, and the id
        # The two queues take turns, so that a long round delays nobody's first chunk from being noticed.
        self._queues = self._first_visits, self._visits = deque[Observation](), deque[Observation]()
        self._ended: deque[Observation] = deque()  # waiting for the next round
        self._visits_starting = self._in_round = False
        self._held_bytes = 0
        self._waiting_changes: deque[tuple[float, int]] = deque([(0.0, 0)], maxlen=2048)
        self._reported_at = self._next_round_at = 0.0
        self._new_report()

    @property
    def _busy(self) -> bool:
        """A busy worker makes visits and reports in fewer and larger batches, which cost less."""
        return len(self._live) >= BUSY_REQUESTS

    def _new_report(self) -> None:
        self.report = Report(Histogram(self.settings.edges["loop_lag_seconds"]))
        self._unsent_record_bytes, self._report_is_due = 0, False
        self._tallies: dict[Target, Tally] = {}

    def begin(self, request: Request, received_at: float) -> BaseObservation:
        if is_ignored(request, self.settings.ignore_path):
            return BaseObservation(received_at)
        self._counts.active[self._slot] += 1
        return self._observe(request, received_at)

    def begin_within(self, connection: Observation, request: Request, at: float) -> Observation:
        """Begin a response on a WebSocket, whose connection already counts as load."""
        observation = self._observe(request, at)
        observation.connection = connection
        return observation

    def _observe(self, request: Request, received_at: float) -> Observation:
        self._counts.waiting[self._slot] += 1
        self._counts.unreported[self._slot] += 1
        observation = Observation(self, request, received_at, self._counts.total_active())
        self._live[observation.id] = observation
        self._next_visits.append((received_at + VISIT_SECONDS, observation.id))
        self.watch.wake()
        return observation

    def stopped_waiting(self) -> None:
        self._counts.waiting[self._slot] -= 1

    def ended(self, observation: Observation) -> None:
        if observation.connection is None:
            self._counts.active[self._slot] -= 1
        if self._busy:
            self._ended.append(observation)
        else:
            self.visit_soon(observation)

    def visit_soon(self, observation: Observation, at_once: bool = False) -> None:
        """Visit it at the next tick or, if its backlog is large, as soon as the sockets have been polled."""
        if not observation.visit_queued:
            observation.visit_queued = True
            (self._first_visits if observation.waiting else self._visits).append(observation)
        if at_once:
            self._start_visits_soon()

    def note_held_bytes(self, observation: Observation, held: int) -> None:
        if held != observation.held_bytes:
            if held > FAIR_HELD_BYTES and self._held_bytes > MAX_HELD_BYTES:
                observation.give_up(Unmeasured.OVERLOAD)
                held = 0
            self._held_bytes += held - observation.held_bytes
            observation.held_bytes = held

    def tally(self, target: Target) -> Tally:
        """Return the next report's increments. Clients choose the names, so their number needs a limit."""
        unsent = self._tallies
        if len(unsent) >= MAX_UNSENT_TARGETS and target not in unsent:
            target = Target(OTHER, target.api, target.succeeded)
        return unsent.get(target) or unsent.setdefault(target, Tally(self.settings.edges))

    def record(self, observation: Observation, finished: Finished) -> None:
        self._forget(observation)
        self._unsent_record_bytes += finished.size
        if self._unsent_record_bytes > MAX_UNSENT_RECORD_BYTES:
            self.report.dropped_records += 1
        else:
            self.report.finished.append(finished)
        if len(self.report.finished) >= RECORDS_PER_REPORT and self._can_send():
            self.send_report()

    def _forget(self, observation: Observation) -> None:
        self._live.pop(observation.id, None)
        self._held_bytes -= observation.held_bytes
        observation.held_bytes = 0

    def most_waiting(self, start: float, end: float) -> int:
        """Return the most requests that waited for their first chunk at one moment between two times."""
        changed_at, most = self._waiting_changes[-1]
        if changed_at <= start:
            return most
        most = 0
        for changed_at, waiting in reversed(self._waiting_changes):
            if changed_at <= end:
                most = max(most, waiting)
            if changed_at <= (start + end) / 2:  # earlier, the count may still include this very stream
                break
        return most

    def _tick(self, now: float, lag: float) -> bool:
        self.report.loop_lag.add(lag)
        self.behind = self._visits_starting and bool(self._first_visits)
        if (waiting := self._counts.total_waiting()) != self._waiting_changes[-1][1]:
            self._waiting_changes.append((now, waiting))
        if now >= self._next_round_at:
            self._next_round_at, self._in_round = now + ROUND_SECONDS, True
            self._queue_due_visits(now)
            self.core.favour_streams(now)
        self._start_visits_soon()
        if self._in_round and not self._visits:
            self._in_round, self._report_is_due = False, True
        interval = RECORD_REPORT_SECONDS if self.report.finished and not self._busy else HEARTBEAT_SECONDS
        if (self._report_is_due or now - self._reported_at >= interval) and self._can_send():
            self.send_report()
        return bool(self._next_visits or any(self._queues) or self.report.finished)

    def _queue_due_visits(self, now: float) -> None:
        """Queue the requests that have ended, and those whose regular visit is due."""
        while self._ended:
            self.visit_soon(self._ended.popleft())
        next_visits, interval = self._next_visits, VISIT_SECONDS
        if self._busy:
            interval = max(BUSY_VISIT_SECONDS, len(self._live) / MAX_VISITS_PER_SECOND)
        while next_visits and next_visits[0][0] < now + ROUND_SECONDS / 2:
            if observation := self._live.get(next_visits.popleft()[1]):
                next_visits.append((now + interval, observation.id))
                self.visit_soon(observation)

    def _start_visits_soon(self, since: float | None = None) -> None:
        if any(self._queues) and not self._visits_starting:
            self._visits_starting, now = True, monotonic()
            self._loop.call_soon(self._make_visits, now, since or now)

    def _make_visits(self, asked_at: float, since: float) -> None:
        """Visit briefly, so that a new request hardly waits. `since` is when the queues were last empty.

        If visits fall behind, they take as long as the sockets took, and longer if records pile up: nothing
        else bounds those.
        """
        self.load = self._counts.total_active()
        now, unrecorded = monotonic(), max(0, len(self._live) - self._counts.active[self._slot])
        share = min(1.0, (now - since) / ROUND_SECONDS) + unrecorded / PILED_UP_RECORDS
        until = now + max(MIN_VISITING_SECONDS, share * min(MAX_VISITING_SECONDS, now - asked_at))
        while any(self._queues) and now <= until:
            other, in_turn = self._queues
            self._queues = in_turn, other
            observation = (in_turn or other).popleft()
            observation.visit_queued = False
            if not observation.recorded:
                self._visit(observation, now)
            now = monotonic()
        self._visits_starting = False
        self._start_visits_soon(since)

    def _visit(self, observation: Observation, now: float) -> None:
        try:
            measuring.visit(observation, now, self.watch.looked_at)
        except Exception as error:
            logger.error("measuring failed with %s; the stream is still forwarded", type_and_place(error))
            measuring.abandon(observation)
            if observation.recorded:
                self._forget(observation)
                self.report.dropped_records += 1
            else:
                self.visit_soon(observation)

    async def finish(self) -> None:
        """Every request has ended. Write their records, while heartbeats and reports keep leaving."""
        self._queue_due_visits(monotonic())
        while any(self._queues):
            self._start_visits_soon()
            await asyncio.sleep(FINISH_POLL_SECONDS)
            self._queue_due_visits(monotonic())  # the visit of a WebSocket ends the responses on it
        self.send_report()

    def send_report(self) -> None:
        report = self.report
        report.traffic = {target: tally.traffic() for target, tally in self._tallies.items()}
        report.cpu_seconds = process_time()
        self._reported_at = monotonic()
        self._new_report()
        self._send(report)
        self._counts.unreported[self._slot] -= len(report.finished) + report.dropped_records

    def answer(self, query: Query) -> list[Finished]:
        if self.report.finished:  # until they are reported, nobody could find the requests that just ended
            self.send_report()
        return search(self._live, query, monotonic())
