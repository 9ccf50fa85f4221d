"""Ask the admin ports of running proxies."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
import click
import msgspec

from tokengap.config import values
from tokengap.model.summary import Explained, Lists, Summary

DEFAULT_ADMIN = "http://127.0.0.1:9470"
TIMEOUT_SECONDS = 10
_NOT_ADMIN = "{} is not a tokengap admin port; that is --admin-listen, 9470 by default"

Answer = TypeVar("Answer")

admins_option = click.option(
    "--admin",
    "admins",
    multiple=True,
    metavar="URL",
    help=f"A proxy's admin port: a URL, or unix:/path. Repeat it for several.  [default: {DEFAULT_ADMIN}]",
)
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
        answer = msgspec.json.decode(body)
    except msgspec.DecodeError:
        answer = None
    if not isinstance(answer, dict) or "X-Tokengap-Id" in response.headers:
        raise AdminError(_NOT_ADMIN.format(where))
    if status not in (200, 404):
        raise AdminError(f"{where} answered {status}: {answer.get('error')}")
    return answer if status == 200 else None


@dataclass(frozen=True)
class Admin:
    name: str  # as it was typed
    token: str | None

    async def _get(self, kind: type[Answer], path: str, query: Mapping[str, str]) -> Answer | None:
        answer = await fetch(
            self.name, path, self.token, {key: value for key, value in query.items() if value}
        )
        try:
            return None if answer is None else msgspec.convert(answer, kind, str_keys=True)
        except msgspec.ValidationError as error:
            raise AdminError(f"{self.name} is no admin port of this version of tokengap: {error}") from None

    async def _need(self, kind: type[Answer], path: str, query: Mapping[str, str]) -> Answer:
        if (answer := await self._get(kind, path, query)) is None:
            raise AdminError(_NOT_ADMIN.format(self.name))
        return answer

    async def summary(self, **query: str) -> Summary:
        return await self._need(Summary, "/api/summary", query)

    async def lists(self, **query: str) -> Lists:
        return await self._need(Lists, "/api/streams", query)

    async def explained(self, id: str) -> Explained | None:
        return await self._get(Explained, f"/api/streams/{quote(id, safe='')}", {"explain": "true"})


def admins_at(addresses: Iterable[str], token: str | None) -> list[Admin]:
    """Each once, or its callers would count twice."""
    return [Admin(address, token) for address in dict.fromkeys(each.rstrip("/") for each in addresses)]


async def ask_all(
    admins: Iterable[Admin], ask: Callable[[Admin], Awaitable[Answer]]
) -> tuple[dict[str, Answer], dict[str, str]]:
    """By name, the answers and why the others gave none."""
    tasks = {admin.name: asyncio.ensure_future(ask(admin)) for admin in admins}
    answers, errors = {}, {}
    for name, task in tasks.items():
        try:
            answers[name] = await task
        except AdminError as error:
            errors[name] = error.message
    return answers, errors
