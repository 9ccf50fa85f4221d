"""A route's parameters. A mistake in one is a 400 that names it."""

from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import web

Parameters = dict[str, tuple[Callable[[str], Any], Any]]  # how to read each, and its default


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


def read_query(request: web.Request, parameters: Parameters) -> dict[str, Any]:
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
            text=msgspec.json.encode({"error": message}).decode(), content_type="application/json"
        )
    return found
