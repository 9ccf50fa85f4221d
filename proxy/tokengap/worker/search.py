"""Find the running requests that the supervisor asks about."""

import heapq
import math

from tokengap.ipc.messages import Finished, Query
from tokengap.worker.observation import Observation
from tokengap.worker.records import describe_running


def search(running: dict[str, Observation], query: Query, now: float) -> list[Finished]:
    """The longest silent come first, but a queue of waiting requests cannot hide the stalled ones."""
    if query.id is not None:
        return [describe_running(running[query.id], now, with_timeline=True)] if query.id in running else []
    quietest = heapq.nsmallest(
        query.limit,
        [each for each in running.values() if _matches(each, query)],
        key=lambda each: (each.id not in query.first, not each.stalled, each.quiet_since() or math.inf),
    )
    return [describe_running(each, now, with_timeline=False) for each in quietest]


def _matches(observed: Observation, query: Query) -> bool:
    ids = [observed.id, observed.request.request_id, observed.request.trace_id, observed.upstream_tap_id]
    ids.append(observed.connection.id if observed.connection else None)
    ids.append(observed.meter.reader.dialect.answer_id if observed.meter else None)
    found = any(each and query.search in each.lower() for each in ids)
    return found and query.model in ("", observed.target().model)
