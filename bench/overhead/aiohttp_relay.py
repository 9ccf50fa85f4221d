"""A bare relay on aiohttp: no stamps, no parsing, no metrics. Usage: UPSTREAM_PORT PORT."""

import sys
from collections.abc import AsyncIterator

import aiohttp
import uvloop
from aiohttp import web

SESSION = web.AppKey("session", aiohttp.ClientSession)


async def session(app: web.Application) -> AsyncIterator[None]:
    async with aiohttp.ClientSession(
        f"http://127.0.0.1:{sys.argv[1]}", connector=aiohttp.TCPConnector(limit=0)
    ) as app[SESSION]:
        yield


async def relay(request: web.Request) -> web.StreamResponse:
    async with request.app[SESSION].post(request.path, data=await request.read()) as answer:
        response = web.StreamResponse(headers={"Content-Type": answer.content_type})
        await response.prepare(request)
        async for data in answer.content.iter_any():
            await response.write(data)
    return response


if __name__ == "__main__":
    app = web.Application()
    app.cleanup_ctx.append(session)
    app.router.add_post("/{path:.*}", relay)
    options = {"access_log": None, "handler_cancellation": True, "shutdown_timeout": 0.1, "backlog": 4096}
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]), loop=uvloop.new_event_loop(), **options)
