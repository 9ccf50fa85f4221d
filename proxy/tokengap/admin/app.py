"""The admin port: metrics, health, the API and the page."""

import base64
import binascii
import hmac

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tokengap.admin import assets
from tokengap.admin.api import Api, json_response
from tokengap.admin.store import Store
from tokengap.config.settings import Settings
from tokengap.export.prometheus import Exposition
from tokengap.export.totals import Totals
from tokengap.supervisor.fleet import Fleet

OPEN_PATHS = ("/metrics", "/healthz", "/readyz")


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
        response = json_response({"error": "send the admin token as a bearer token, or as the password"}, 401)
        response.headers["WWW-Authenticate"] = 'Basic realm="tokengap", charset="UTF-8"'
        return response

    return check


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})


def make_app(
    settings: Settings, fleet: Fleet, store: Store, totals: Totals, exposition: Exposition
) -> web.Application:
    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        if fleet.stopping or not fleet.ready_workers:
            return web.Response(
                status=503, text="stopping\n" if fleet.stopping else "no worker is answering\n"
            )
        return web.Response(text="ready\n")

    app = web.Application(middlewares=[_guard(settings.admin_token)] if settings.admin_token else [])
    app.on_response_prepare.append(_add_headers)
    app.add_routes([web.get("/metrics", exposition.respond)])
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz)])
    Api(settings, fleet, store, totals).add_to(app)
    assets.add_to(app)
    return app
