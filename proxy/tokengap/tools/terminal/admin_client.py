"""Ask a running proxy's admin port."""

from collections.abc import Mapping
from typing import Any

import aiohttp
import click
import orjson

from tokengap.config import values

DEFAULT_ADMIN = "http://127.0.0.1:9470"
TIMEOUT_SECONDS = 10

token_option = click.option(
    "--admin-token",
    envvar="TOKENGAP_ADMIN_TOKEN",
    show_envvar=True,
    metavar="TOKEN",
    help="The proxy's admin token.",
)


class AdminError(click.ClickException):
    exit_code = 2


async def fetch(
    admin: str, path: str, token: str | None = None, query: Mapping[str, str] | None = None
) -> Any:
    """The route's JSON, or None for a 404. `path` is already percent-encoded."""
    try:
        where = values.upstream(admin)
    except ValueError:
        raise AdminError(f'--admin "{admin}" is not a URL; try {DEFAULT_ADMIN}') from None
    socket_path = where.address.socket_path
    base = "http://localhost" if socket_path else str(where)
    try:
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.UnixConnector(socket_path) if socket_path else None,
                headers={"Authorization": f"Bearer {token}"} if token else None,
                timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS),
            ) as session,
            session.get(base + path, params=query) as response,
        ):
            status, body = response.status, await response.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        reason = str(error) or "no answer"
        raise AdminError(f"cannot reach the admin port at {where}: {reason}; set --admin") from None
    if status == 401:
        raise AdminError(f"{where} wants its admin token; set TOKENGAP_ADMIN_TOKEN or --admin-token")
    try:
        answer = orjson.loads(body)
    except orjson.JSONDecodeError:
        answer = None
    if not isinstance(answer, dict) or "X-Tokengap-Id" in response.headers:
        raise AdminError(f"{where} is not a tokengap admin port; that is --admin-listen, 9470 by default")
    if status not in (200, 404):
        raise AdminError(f"{where} answered {status}: {answer.get('error')}")
    return answer if status == 200 else None
