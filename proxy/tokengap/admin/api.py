"""The JSON routes under /api. They only read."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic

from aiohttp import web
from msgspec.structs import asdict

from tokengap.admin.day import DAY_SECONDS, STEP_SECONDS
from tokengap.admin.lists import MAX_LIMIT, MAX_LIVE, Lister
from tokengap.admin.log_search import LogSearch
from tokengap.admin.periods import DayPeriods
from tokengap.admin.query import Parameters, json_response, read_query
from tokengap.admin.store import RANKS, Store, kept_of
from tokengap.admin.summary import USUAL_SECONDS, summarise
from tokengap.admin.window import Window
from tokengap.config import values
from tokengap.export.status import Status
from tokengap.export.totals import Totals
from tokengap.ipc.messages import Finished, Query
from tokengap.judge.selection import FILTERS, checked, search_text
from tokengap.logs.decoding import moment
from tokengap.model.record import Record
from tokengap.model.summary import Explained
from tokengap.wording.agent_run import agent_run
from tokengap.wording.explain import explained
from tokengap.wording.health import explain_missing


def _window(value: str) -> float:
    seconds = values.duration(value)
    if not STEP_SECONDS <= seconds <= DAY_SECONDS:
        raise ValueError(f"must be from {STEP_SECONDS}s to {DAY_SECONDS // 3600}h")
    return seconds


def _time(value: str) -> float:
    try:
        return moment(value).timestamp()
    except (ValueError, OverflowError):
        raise ValueError("is not a time; try 2026-12-25T03:00:00Z") from None


_SUMMARY: Parameters = {
    "window": (_window, USUAL_SECONDS),
    "model": (partial(checked, "model"), None),
    "traffic": (values.switch, False),
}
_STREAM: Parameters = {"explain": (values.switch, False)}
_STREAMS: Parameters = {
    **{name: (partial(checked, name), "") for name in ("q", *FILTERS)},
    "window": (_window, None),
    "within": (values.positive_duration, None),
    "since": (_time, None),
    "until": (_time, None),
    "rank": (values.one_of(*RANKS), "gap"),
    "limit": (values.whole_number(1, MAX_LIMIT), 50),
    "offset": (values.whole_number(0, 10**6), 0),
    "live_limit": (values.whole_number(0, MAX_LIVE), 50),
}


@dataclass
class Routes:
    totals: Totals
    window: Window
    store: Store
    status: Callable[[], Status]
    running: Callable[[Query], Awaitable[list[Finished]]]

    def __post_init__(self) -> None:
        self._periods, self._log = DayPeriods(self.window, self.store), LogSearch()
        self._lister = Lister(self.window, self.store, self.running, self._log)

    def add_to(self, app: web.Application) -> None:
        app.router.add_get("/api/summary", self._summary)
        app.router.add_get("/api/streams", self._streams)
        app.router.add_get("/api/streams/{id}", self._stream)
        app.router.add_get("/api/traces/{id}", self._trace)
        app.router.add_get("/api/{rest:.*}", self._unknown)

    async def _summary(self, request: web.Request) -> web.Response:
        query = read_query(request, _SUMMARY)
        query["periods"] = self._periods.get()
        return json_response(
            summarise(self.window, self.status(), self.totals.settings, monotonic(), **query)
        )

    async def _streams(self, request: web.Request) -> web.Response:
        query = read_query(request, _STREAMS)
        return json_response(await self._lister.lists(query, self.status().running, monotonic()))

    async def _stream(self, request: web.Request) -> web.Response:
        query, id = read_query(request, _STREAM), request.match_info["id"].lower()
        found: Finished | None = self.store.get(id)
        if not found:
            running = await self.running(Query(id=id))
            found = self.store.get(id) or next(iter(running), None)
        settings = self.totals.settings
        timeline = found.timeline.columns() if found and found.timeline else None
        # A request that was read from the log, or is kept only as an example, has its timeline in the log.
        if not found or (settings.log_timelines and found.record.chunks and not timeline):
            for logged in (await self._log.find(settings.log, id)).records:
                if logged.id == id:
                    found, timeline = (
                        found or kept_of(logged, settings.budgets_of(logged.model)),
                        logged.timeline,
                    )
        if not found:
            return self._missing("request")
        record, budgets = found.record, settings.budgets_of(found.record.model)
        answer = explained(record, budgets) if query["explain"] else Explained(**asdict(record))
        answer.timeline = timeline
        return json_response(answer)

    async def _trace(self, request: web.Request) -> web.Response:
        """A part of an id will do, if only one trace has it."""
        id, settings = search_text(request.match_info["id"]), self.totals.settings
        running = await self.running(Query(search=id, limit=MAX_LIVE))
        logged = (await self._log.find(settings.log, id)).records
        known = [
            *(kept_of(each, settings.budgets_of(each.model)) for each in logged),
            *running,
            *self.store.all(),
        ]
        traces = defaultdict[str, dict[str, Record]](dict)
        for record in (each.record for each in known if id in (each.record.trace_id or "")):
            traces[record.trace_id or ""][record.id] = record
        if len(traces) > 1 and id not in traces:
            advice = [f"{len(traces)} traces have this in their id. Give more of the id."]
            return json_response({"error": "several traces match", "advice": advice}, 404)
        if not (id and traces):
            return self._missing("trace")
        calls = traces.get(id) or traces.popitem()[1]
        return json_response(agent_run({self.status().instance.host: list(calls.values())}))

    def _missing(self, what: str) -> web.Response:
        instance = self.status().instance
        answer = {"error": f"no such {what} is in memory", "advice": explain_missing(instance)}
        frozen = any(worker.state == "frozen" for worker in instance.workers)
        return json_response(answer | {"frozen": True} if frozen else answer, 404)

    async def _unknown(self, request: web.Request) -> web.Response:
        return json_response(
            {"error": "no such route; try /api/summary, /api/streams, /api/streams/ID or /api/traces/ID"}, 404
        )
