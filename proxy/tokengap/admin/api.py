"""The JSON routes under /api. They only read, and a mistake in a query is a 400 that names it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from time import monotonic, time
from typing import Any

import orjson
from aiohttp import web

from tokengap.admin import listing, summary
from tokengap.admin.history import MAX_WINDOW_SECONDS, STEP_SECONDS, History
from tokengap.admin.store import Store, ended
from tokengap.config import values
from tokengap.config.settings import Settings
from tokengap.diagnose.explain import explain, explain_missing
from tokengap.dialects.base import APIS
from tokengap.export.totals import Totals
from tokengap.model.units import ms
from tokengap.supervisor.fleet import Fleet
from tokengap.timing.stalls import VERDICTS

MAX_LIMIT = 1000
MAX_LIVE = 100  # a worker stops relaying while it describes these
MAX_TEXT_CHARS = 128  # of any id or model name

Parameters = dict[str, tuple[Callable[[str], Any], Any]]  # how to read each, and its default


def json_response(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")


def _text(value: str) -> str:
    if len(value) > MAX_TEXT_CHARS:
        raise ValueError(f"is over {MAX_TEXT_CHARS} characters, which no id or model name is")
    return value


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(value: str) -> str:
        if value not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}")
        return value

    return parse


def _window(value: str) -> float:
    seconds = values.duration(value)
    if not STEP_SECONDS <= seconds <= MAX_WINDOW_SECONDS:
        raise ValueError(f"must be from {STEP_SECONDS}s to {MAX_WINDOW_SECONDS // 60}m")
    return seconds


_SUMMARY: Parameters = {"window": (_window, 300.0), "model": (_text, "")}
_STREAM: Parameters = {"explain": (values.switch, False)}
_STREAMS: Parameters = {
    "q": (lambda value: _text(value.strip()), ""),
    "model": (_text, ""),
    "api": (_one_of(*APIS), ""),
    "verdict": (_one_of(*VERDICTS), ""),
    "outcome": (_one_of(*listing.OUTCOME_FILTERS), ""),
    "within": (values.positive_duration, None),
    "rank": (_one_of(*listing.RANKS), "gap"),
    "limit": (values.whole_number(1, MAX_LIMIT), 50),
    "live_limit": (values.whole_number(0, MAX_LIVE), 50),
}


def _read_query(request: web.Request, parameters: Parameters) -> dict[str, Any]:
    found, mistakes = {name: default for name, (_, default) in parameters.items()}, []
    for name, value in request.query.items():
        if name not in parameters:
            mistakes.append(f'"{name[:40]}" is not a parameter here; try {", ".join(parameters)}')
        elif value:
            try:
                found[name] = parameters[name][0](value)
            except ValueError as error:
                mistakes.append(f'{name} "{value[:40]}" {error}')
    if mistakes:
        message = "; ".join(mistakes).encode(errors="replace").decode()
        raise web.HTTPBadRequest(
            text=orjson.dumps({"error": message}).decode(), content_type="application/json"
        )
    return found


class Api:
    def __init__(self, settings: Settings, fleet: Fleet, store: Store, totals: Totals) -> None:
        self._settings, self._fleet, self._store = settings, fleet, store
        self._history = History(totals, monotonic())

    def add_to(self, app: web.Application) -> None:
        app.cleanup_ctx.append(self._keep_history)
        app.router.add_get("/api/summary", self._summary)
        app.router.add_get("/api/streams", self._streams)
        app.router.add_get("/api/streams/{id}", self._stream)
        app.router.add_get("/api/{rest:.*}", self._unknown)

    async def _keep_history(self, app: web.Application) -> AsyncIterator[None]:
        async def keep() -> None:
            while True:
                await asyncio.sleep(STEP_SECONDS)
                self._history.take(monotonic())

        task = asyncio.create_task(keep())
        yield
        task.cancel()

    async def _summary(self, request: web.Request) -> web.Response:
        query = _read_query(request, _SUMMARY)
        return json_response(
            summary.summarise(
                self._settings, self._fleet, self._history, monotonic(), query["window"], query["model"]
            )
        )

    async def _streams(self, request: web.Request) -> web.Response:
        query = _read_query(request, _STREAMS)
        wanted = listing.Filter(query["q"], query["model"], query["api"], query["verdict"], query["outcome"])
        # Workers first: a request that ends meanwhile is then in the store.
        running = []
        if query["live_limit"] and not wanted.outcome:
            asked = query["live_limit"] if wanted == listing.Filter(wanted.q) else MAX_LIVE
            running = await self._fleet.running(search=wanted.q, limit=asked)
        live = [e.record for e in running if wanted.passes(e.record) and not self._store.get(e.record["id"])]
        kept = self._store.all()
        if wanted != listing.Filter():
            kept = [each for each in kept if wanted.passes(each.record)]
        if query["within"]:
            since = time() - query["within"]
            kept = [each for each in kept if ended(each) >= since]
        return json_response(
            {
                "live": live[: query["live_limit"]],
                "recent": listing.recent(kept, query["limit"]),
                "worst": listing.worst(kept, query["limit"], query["rank"]),
            }
        )

    async def _stream(self, request: web.Request) -> web.Response:
        query, id, settings = _read_query(request, _STREAM), request.match_info["id"], self._settings
        found = self._store.get(id)
        if not found:
            running = await self._fleet.running(id=id)
            found = self._store.get(id) or next(iter(running), None)
        if not found:
            places = explain_missing(summary.instance(settings, self._fleet, self._history, monotonic()))
            return json_response({"error": "no such request is in memory", "advice": places}, 404)
        answer = found.record | ({"timeline": found.timeline.fields()} if found.timeline else {})
        if query["explain"]:
            answer["explanation"] = explain(
                found.record,
                stall_threshold_ms=ms(settings.stall_threshold),
                ttft_budget_ms=ms(settings.ttft_p99_budget),
            )
        return json_response(answer)

    async def _unknown(self, request: web.Request) -> web.Response:
        return json_response(
            {"error": "no such route; try /api/summary, /api/streams or /api/streams/ID"}, 404
        )
