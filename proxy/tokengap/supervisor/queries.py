"""Ask the workers about running requests, at a pace that no number of pollers can raise."""

import asyncio
import dataclasses
import itertools
from collections.abc import Callable
from time import monotonic

from tokengap.ipc.messages import Finished, Query
from tokengap.supervisor.worker_process import WorkerProcess

REST_PER_ANSWER = 9  # so that answering takes at most a tenth of a worker's time
MAX_REST_SECONDS = 0.25


class QueryQueue:
    def __init__(self, workers: list[WorkerProcess], explain: Callable[[Finished], object]) -> None:
        """`explain` adds the reasons that only the supervisor knows."""
        self._workers, self._explain = workers, explain
        self._numbers = itertools.count()
        self._queued: dict[Query, asyncio.Task[list[Finished]]] = {}  # shared by all who ask the same
        self._turn = asyncio.Lock()
        self._rested_at = 0.0

    async def running(self, query: Query) -> list[Finished]:
        """The stalled come first, and then the longest silent. A frozen worker's requests are missing."""
        if query not in self._queued:
            self._queued[query] = asyncio.create_task(self._ask(query))
        return await asyncio.shield(self._queued[query])

    async def _ask(self, query: Query) -> list[Finished]:
        async with self._turn:
            await asyncio.sleep(max(0, self._rested_at - monotonic()))
            del self._queued[query]  # whoever asks from now on must not get an answer older than the question
            numbered, asked_at = dataclasses.replace(query, number=next(self._numbers)), monotonic()
            answers = await asyncio.gather(*(worker.ask(numbered) for worker in self._workers))
            self._rested_at = monotonic() + min(MAX_REST_SECONDS, REST_PER_ANSWER * (monotonic() - asked_at))

        def urgency(each: Finished) -> tuple[bool, bool, float]:
            record = each.record
            return record.id in query.first, record.overdue and not record.waiting, record.silent_ms or -1

        found = sorted(itertools.chain(*answers), key=urgency, reverse=True)[: query.limit]
        for each in found:
            self._explain(each)
        return found
