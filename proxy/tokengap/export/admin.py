"""The admin port: metrics, health, the API and the page."""

import base64
import binascii
import hmac
from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tokengap.config.settings import Settings
from tokengap.export.prometheus import Exposition
from tokengap.export.store import Store, badness_ms
from tokengap.export.totals import Totals
from tokengap.fleet import Fleet

OPEN_PATHS = ("/metrics", "/healthz", "/readyz")


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")


def _offered_token(request: web.Request) -> bytes:
    """A bearer token or, so that a browser can ask for it, Basic's password."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    raw = value.strip().encode(errors="surrogateescape")
    if scheme.lower() != "basic":
        return raw if scheme.lower() == "bearer" else b""
    try:
        return base64.b64decode(raw).partition(b":")[2]
    except binascii.Error:
        return b""


def _guard(token: str) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in OPEN_PATHS or hmac.compare_digest(_offered_token(request), token.encode()):
            return await handler(request)
        response = _json({"error": "send the admin token as a bearer token, or as the password"}, 401)
        response.headers["WWW-Authenticate"] = 'Basic realm="tokengap", charset="UTF-8"'
        return response

    return check


def make_app(
    settings: Settings, fleet: Fleet, store: Store, totals: Totals, exposition: Exposition
) -> web.Application:
    async def metrics(request: web.Request) -> web.Response:
        body, content_type = await exposition.render(request.headers.get("Accept", ""))
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        if fleet.stopping or not fleet.ready_workers:
            return web.Response(
                status=503, text="stopping\n" if fleet.stopping else "no worker is answering\n"
            )
        return web.Response(text="ready\n")

    async def streams(request: web.Request) -> web.Response:
        search = request.query.get("q", "")
        records = [each.record for each in store.all()]
        records = [
            r for r in records if any(search in r.get(key, "") for key in ("id", "request_id", "trace_id"))
        ]
        worst = sorted(filter(badness_ms, records), key=badness_ms, reverse=True)
        live = [each.record for each in await fleet.running(search=search)]
        return _json({"live": live, "recent": records[:50], "worst": worst[:50]})

    async def stream(request: web.Request) -> web.Response:
        id = request.match_info["id"]
        found = store.get(id) or next(iter(await fleet.running(id=id)), None) or store.get(id)
        if not found:
            return _json({"error": "no such request is in memory; the log keeps older ones"}, 404)
        return _json(found.record | ({"timeline": found.timeline.fields()} if found.timeline else {}))

    app = web.Application(middlewares=[_guard(settings.admin_token)] if settings.admin_token else [])
    app.add_routes(
        [
            web.get("/metrics", metrics),
            web.get("/healthz", healthz),
            web.get("/readyz", readyz),
            web.get("/api/streams", streams),
            web.get("/api/streams/{id}", stream),
        ]
    )
    return app
