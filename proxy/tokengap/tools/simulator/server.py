"""The simulator's HTTP side."""

import asyncio
import zlib
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any
from urllib.parse import parse_qsl

import orjson
from aiohttp import web

from tokengap.tools.simulator import formats
from tokengap.tools.simulator.scenario import Scenario

MODEL = "simulated"


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message, "type": "simulator_error"}}, status=status)


def _scenario(defaults: Scenario, request: web.Request, body: dict[str, Any]) -> Scenario:
    scenario = defaults.updated(dict(parse_qsl(request.headers.get("X-Simulate", ""))) | dict(request.query))
    limit = body.get("max_completion_tokens") or body.get("max_tokens")
    if type(limit) is int and 0 < limit < scenario.tokens:
        scenario = replace(scenario, tokens=limit)
    return replace(scenario, clock=True) if body.get("timings_per_token") else scenario


class _Stream:
    def __init__(self, request: web.Request, scenario: Scenario, answer: formats.Chat) -> None:
        self._request, self._scenario, self._answer = request, scenario, answer
        self._began = monotonic()
        self._gzip = None
        self.response = web.StreamResponse(
            headers={"Content-Type": answer.content_type, "Cache-Control": "no-cache"}
        )
        if scenario.gzip and "gzip" in request.headers.get("Accept-Encoding", ""):
            self._gzip = zlib.compressobj(wbits=31)
            self.response.headers["Content-Encoding"] = "gzip"

    async def _write(self, data: bytes, *, last: bool = False) -> None:
        if self._gzip:
            data = self._gzip.compress(data) + self._gzip.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)
        await self.response.write(data)

    async def _wait_until(self, at: float) -> None:
        ping = self._scenario.ping
        while (left := self._began + at - monotonic()) > 0:
            if 0 < ping < left:
                await asyncio.sleep(ping)
                await self._write(self._answer.ping())
            else:
                await asyncio.sleep(max(left, 0.001))

    async def run(self) -> None:
        scenario, answer = self._scenario, self._answer
        await self.response.prepare(self._request)
        held = [answer.opening()]
        for number, at in enumerate(scenario.produced(), 1):
            held.append(answer.chunk(number, at))
            last = number in (scenario.tokens, scenario.cut_at, scenario.error_at)
            if last or number % max(1, scenario.burst) == 0:
                await self._wait_until(at)
                await self._write(b"".join(held))
                held.clear()
            if number % 64 == 0:
                await asyncio.sleep(0)  # with no cadence, nothing else would yield
            if number == scenario.cut_at and self._request.transport:
                self._request.transport.close()
                return
            if last:
                await self._write(
                    answer.error() if number == scenario.error_at else answer.ending(), last=True
                )
                return


def make_app(defaults: Scenario) -> web.Application:
    async def generate(request: web.Request) -> web.StreamResponse:
        kind = next((kind for end, kind in formats.BY_PATH_END.items() if request.path.endswith(end)), None)
        if kind is None:
            return _error(404, "the simulator serves /v1/chat/completions, /v1/messages and /api/chat")
        try:
            body = orjson.loads(await request.read() or b"{}")
            if not isinstance(body, dict):
                raise ValueError("the body must be a JSON object")
            scenario = _scenario(defaults, request, body)
        except ValueError as error:
            return _error(400, str(error))
        if scenario.status != 200:
            return _error(scenario.status, formats.FAULT)
        answer = kind(str(body.get("model") or MODEL), scenario.tokens, scenario.pad, scenario.clock)
        if not body.get("stream", kind.streams_by_default):
            await asyncio.sleep(max(scenario.produced()))
            return web.json_response(answer.whole())
        stream = _Stream(request, scenario, answer)
        with suppress(ConnectionError):
            await stream.run()
        return stream.response

    async def models(request: web.Request) -> web.Response:
        listed = [{"id": MODEL, "name": MODEL, "object": "model"}]
        return web.json_response({"object": "list", "data": listed, "models": listed})

    async def health(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    app = web.Application(client_max_size=64 << 20)
    app.add_routes([web.get(path, models) for path in ("/v1/models", "/api/tags")])
    app.add_routes([web.get("/health", health), web.post("/{path:.*}", generate)])
    return app
