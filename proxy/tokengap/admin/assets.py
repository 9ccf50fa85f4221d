"""Serve the files in page/ as they are, under a policy that lets them load nothing else."""

import base64
import hashlib
import re
from importlib.resources import files

from aiohttp import web

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def _policy(index: bytes) -> str:
    inline = (
        hashlib.sha256(script).digest() for script in re.findall(rb"<script>(.*?)</script>", index, re.S)
    )
    hashes = "".join(f" 'sha256-{base64.b64encode(digest).decode()}'" for digest in inline)
    # Trusted types make the browser refuse innerHTML, so a model's name can only ever be text.
    return (
        f"default-src 'none'; script-src 'self'{hashes}; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'"
    )


def add_to(app: web.Application) -> None:
    """They are read once, so that an upgrade on disk cannot mix a new page with a running API."""
    folder = files("tokengap.admin") / "page"
    bodies = {f.name: f.read_bytes() for f in folder.iterdir() if f.name.rpartition(".")[2] in _TYPES}
    index = bodies.pop("index.html")
    headers = {"Content-Security-Policy": _policy(index), "Referrer-Policy": "no-referrer"}

    async def page(request: web.Request) -> web.Response:
        return web.Response(body=index, content_type="text/html", charset="utf-8", headers=headers)

    async def asset(request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if name not in bodies:
            raise web.HTTPNotFound
        return web.Response(body=bodies[name], content_type=_TYPES[name.rpartition(".")[2]], charset="utf-8")

    app.add_routes([web.get("/", page), web.get("/page/{name}", asset)])
