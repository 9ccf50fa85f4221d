"""Ask the admin ports of running proxies."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

import aiohttp
import click
import msgspec

from tokengap.config import values
from tokengap.model.summary import Explained, Lists, Summary
from tokengap.wording.agent_run import AgentRun

DEFAULT_ADMIN = "http://127.0.0.1:9470"
TIMEOUT_SECONDS = 10
_NOT_ADMIN = "{} is not a tokengap admin port; that is --admin-listen, 9470 by default, of the same version"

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


class _Refusal(msgspec.Struct):
    error: str


@dataclass(frozen=True)
class Admin:
    name: str  # as it was typed
    token: str | None

    async def _fetch(self, path: str, query: Mapping[str, str]) -> tuple[aiohttp.ClientResponse, bytes]:
        try:
            where = values.upstream(self.name)
        except ValueError:
            raise AdminError(f'--admin "{self.name}" is not a URL; try {DEFAULT_ADMIN}') from None
        socket_path = where.address.socket_path
        base = "http://localhost" if socket_path else str(where)
        try:
            async with (
                aiohttp.ClientSession(
                    connector=aiohttp.UnixConnector(socket_path) if socket_path else None,
                    headers={"Authorization": f"Bearer {self.token}"} if self.token else None,
                    timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS),
                ) as session,
                session.get(base + path, params=query) as response,
            ):
                return response, await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            reason = str(error) or "no answer"
            raise AdminError(f"cannot reach the admin port at {where}: {reason}; set --admin") from None

    async def _get(self, kind: type[Answer], path: str, query: Mapping[str, str]) -> Answer | None:
        """Return None for a 404. `path` is already percent-encoded."""
        response, body = await self._fetch(path, {name: value for name, value in query.items() if value})
        if response.status == 401:
            raise AdminError(f"{self.name} wants its admin token; set TOKENGAP_ADMIN_TOKEN or --admin-token")
        if "X-Tokengap-Id" in response.headers:  # the port that it relays on
            raise AdminError(_NOT_ADMIN.format(self.name))
        if response.status >= 500:
            raise AdminError(f"{self.name} answered {response.status}")
        try:
            if response.status == 200:
                return msgspec.json.decode(body, type=kind)
            refusal = msgspec.json.decode(body, type=_Refusal)
        except (msgspec.DecodeError, UnicodeError):
            raise AdminError(_NOT_ADMIN.format(self.name)) from None
        if response.status != 404:
            raise AdminError(f"{self.name} answered {response.status}: {refusal.error}")
        return None

    async def _need(self, kind: type[Answer], path: str, query: Mapping[str, str]) -> Answer:
        if (answer := await self._get(kind, path, query)) is None:
            raise AdminError(_NOT_ADMIN.format(self.name))
        return answer

    async def summary(self, **query: str) -> Summary:
        return await self._need(Summary, "/api/summary", query)

    async def lists(self, **query: str) -> Lists:
        return await self._need(Lists, "/api/streams", query)

    async def run(self, trace_id: str) -> AgentRun:
        return await self._need(AgentRun, f"/api/traces/{quote(trace_id, safe='')}", {})

    async def explained(self, id: str) -> Explained | None:
        return await self._get(Explained, f"/api/streams/{quote(id, safe='')}", {"explain": "true"})


def admins_at(addresses: Iterable[str], token: str | None) -> list[Admin]:
    """Each is asked once, or its requests would count twice."""
    return [Admin(address, token) for address in dict.fromkeys(each.rstrip("/") for each in addresses)]


async def ask_all(
    admins: Iterable[Admin], ask: Callable[[Admin], Awaitable[Answer]]
) -> tuple[dict[str, Answer], dict[str, str]]:
    """Return the answers by name, and why the others gave none."""
    tasks = {admin.name: asyncio.ensure_future(ask(admin)) for admin in admins}
    answers, errors = {}, {}
    for name, task in tasks.items():
        try:
            answers[name] = await task
        except AdminError as error:
            errors[name] = error.message
    return answers, errors
