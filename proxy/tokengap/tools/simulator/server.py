"""Serve the simulator's answers over HTTP."""

import asyncio
import zlib
from contextlib import nullcontext, suppress
from dataclasses import replace
from time import monotonic
from typing import Any
from urllib.parse import parse_qsl
from weakref import WeakValueDictionary

import orjson
from aiohttp import web

from tokengap.engine.work import BYTES_PER_TOKEN
from tokengap.tools.simulator import formats
from tokengap.tools.simulator.batching import Batch, Sequence
from tokengap.tools.simulator.scenario import PlannedEvent, Scenario

MODEL = "simulated"


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    error = {"message": message, "type": "simulator_error"}
    return web.json_response({"error": error}, status=status, headers=headers)


def _headers(scenario: Scenario) -> dict[str, str]:
    return {"X-Replica": scenario.replica} if scenario.replica else {}


def _scenario(defaults: Scenario, request: web.Request, body: dict[str, Any]) -> Scenario:
    scenario = defaults.updated(dict(parse_qsl(request.headers.get("X-Simulate", ""))) | dict(request.query))
    limit = body.get("max_completion_tokens") or body.get("max_tokens")
    if type(limit) is int and 0 < limit < scenario.tokens:
        scenario = replace(scenario, tokens=limit)
    if isinstance(options := body.get("stream_options"), dict) and options.get("continuous_usage_stats"):
        scenario = replace(scenario, usage=True)
    return replace(scenario, clock=True) if body.get("timings_per_token") else scenario


class _Engine:
    """This is one replica of one model. Its clock stands still while it pauses, and so do all its streams."""

    def __init__(self) -> None:
        self.lost_seconds = 0.0
        self._resumes_at = 0.0
        self.batch = Batch(lambda: self.lost_seconds)

    def now(self) -> float:
        return max(monotonic(), self._resumes_at) - self.lost_seconds

    def pause(self, seconds: float) -> None:
        self._resumes_at = max(monotonic(), self._resumes_at) + seconds
        self.lost_seconds += seconds


class _Stream:
    def __init__(self, request: web.Request, answer: formats.ChatAnswer, engine: _Engine) -> None:
        self._request, self._scenario, self._answer, self._engine = request, answer.scenario, answer, engine
        self._began, self._lost_before = engine.now(), monotonic() - engine.now()
        self._gzip = None
        self.response = web.StreamResponse(
            headers={"Content-Type": answer.content_type, "Cache-Control": "no-cache"}
            | _headers(answer.scenario)
        )
        if self._scenario.gzip and "gzip" in request.headers.get("Accept-Encoding", ""):
            self._gzip = zlib.compressobj(wbits=31)
            self.response.headers["Content-Encoding"] = "gzip"

    async def _write(self, data: bytes, *, last: bool = False) -> None:
        if self._gzip:
            data = self._gzip.compress(data) + self._gzip.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)
        await self.response.write(data)

    async def _wait_until(self, at: float) -> None:
        ping = self._scenario.ping
        while (left := self._began + at + self._engine.lost_seconds - monotonic()) > 0:
            if 0 < ping < left:
                await asyncio.sleep(ping)
                await self._write(self._answer.ping())
            else:
                await asyncio.sleep(max(left, 0.001))

    async def run(self, sequence: Sequence | None) -> None:
        scenario, answer, engine = self._scenario, self._answer, self._engine
        await self.response.prepare(self._request)
        if scenario.prefill:
            await self._wait_until(scenario.queue + scenario.ttft)
            engine.pause(scenario.prefill)
        held = [answer.opening()]
        for number, (at, tokens) in enumerate(scenario.events(), 1):
            await (sequence.wait_for(tokens[-1]) if sequence else self._wait_until(at))
            made_at = monotonic() - self._began if sequence else at + engine.lost_seconds
            held.append(answer.chunk(PlannedEvent(made_at - self._lost_before, tokens)))
            last = scenario.tokens in tokens or number in (scenario.cut_at, scenario.error_at)
            if last or number % max(1, scenario.burst) == 0:
                await self._write(b"".join(held))
                held.clear()
            if scenario.shared and scenario.fault_at in tokens:
                engine.pause(scenario.stall)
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
    engines: WeakValueDictionary[tuple[str, str], _Engine] = WeakValueDictionary()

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
            return _error(scenario.status, formats.FAULT, _headers(scenario))
        answer = kind(str(body.get("model") or MODEL), scenario)
        engine = engines.setdefault((answer.model, scenario.replica), _Engine())
        if scenario.batching:
            answer.input_tokens = max(1, len(await request.read()) // BYTES_PER_TOKEN)
        with (
            engine.batch.running(scenario, answer.input_tokens) if scenario.batching else nullcontext() as own
        ):
            if not body.get("stream", kind.streams_by_default):
                seconds = max(scenario.produced()) + scenario.prefill
                await (own.wait_for(scenario.tokens) if own else asyncio.sleep(seconds))
                return web.json_response(answer.whole(), headers=_headers(scenario))
            stream = _Stream(request, answer, engine)
            with suppress(ConnectionError):
                await stream.run(own)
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
