"""`tokengap show`: what happened to one request, and what to try."""

import asyncio
from io import BufferedReader
from time import time
from urllib.parse import quote

import click
import msgspec

from tokengap.diagnose.explain import explain
from tokengap.diagnose.health import explain_missing
from tokengap.model.budgets import Budgets
from tokengap.model.record import Record as TypedRecord
from tokengap.model.summary import Instance
from tokengap.tools.terminal.admin_client import AdminError, fetch, token_option
from tokengap.tools.terminal.log_search import ID_KEYS, search_log
from tokengap.tools.terminal.output import console, json_option, print_json, safe
from tokengap.tools.terminal.overview import requests
from tokengap.tools.terminal.parts import Record, admin_option, print_trimmed
from tokengap.tools.terminal.stream_view import stream_view

MOST_MATCHES = 20
MAX_ID_CHARS = 128


def _only(matches: list[Record], wanted: str) -> Record:
    """A whole id beats a part of one: req-1 is not ambiguous because of req-10."""
    matches = [each for each in matches if wanted in map(each.get, ID_KEYS)] or matches
    if len(matches) > 1:
        err = console(stderr=True)
        print_trimmed(err, requests("ID", matches[:MOST_MATCHES], time(), err.width))
        raise click.ClickException(f'several requests match "{wanted}"; choose one by its id')
    return matches[0]


async def _from_proxy(admin: str, token: str | None, wanted: str) -> Record:
    found = await fetch(admin, "/api/streams", token, {"q": wanted, "limit": "200"})
    if found is None or "recent" not in found:
        raise AdminError(
            f"{safe(admin)} is not a tokengap admin port; that is --admin-listen, 9470 by default"
        )
    if matches := found["live"] + found["recent"]:
        path = "/api/streams/" + quote(_only(matches, wanted)["id"], safe="")
        record: Record | None = await fetch(admin, path, token, {"explain": "true"})
        if record:
            return record
    instance = (await fetch(admin, "/api/summary", token))["instance"]
    places = "".join(f"\n- {safe(place)}" for place in explain_missing(msgspec.convert(instance, Instance)))
    raise click.ClickException(f'no request in the proxy\'s memory matches "{wanted}".{places}')


def _from_log(log: BufferedReader, wanted: str) -> Record:
    try:
        matches = search_log(log, wanted, 200)
    except ValueError as error:
        raise click.BadParameter(f"{safe(log.name)} cannot be read: {error}", param_hint="--log") from None
    if not matches:
        raise click.ClickException(f'no request in {safe(log.name)} matches "{wanted}"')
    record = _only(matches, wanted)
    typed = msgspec.convert(record, TypedRecord)
    return record | {"explanation": msgspec.to_builtins(explain(typed, Budgets()))}


@click.command()
@click.argument("wanted", metavar="ID")
@admin_option
@token_option
@click.option(
    "--log",
    type=click.File("rb"),
    metavar="FILE|-",
    help="Look in this log, plain or gzip, and not in a running proxy.",
)
@json_option
def command(
    wanted: str, admin: str, admin_token: str | None, log: BufferedReader | None, as_json: bool
) -> None:
    """Explain one request: what happened, its chunks' times, and what to try.

    ID is the X-Tokengap-Id of the response, the caller's X-Request-Id, a trace id, or a part of one.
    It exits with 1 if no request or several match, and with 2 if the proxy or the log cannot be read.

    \b
    Examples:
      tokengap show 3f9c2ab0
      tokengap show checkout-1234 --log requests.jsonl.gz
    """
    wanted = wanted.strip()
    if not (0 < len(wanted) <= MAX_ID_CHARS and wanted.isprintable()):
        raise click.BadParameter(f"an id is 1 to {MAX_ID_CHARS} printable characters", param_hint="ID")
    out = console()
    try:
        record = _from_log(log, wanted) if log else asyncio.run(_from_proxy(admin, admin_token, wanted))
        view = stream_view(out, record)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        if not log:
            raise
        reason = f"it has no {error}" if isinstance(error, KeyError) else "a field has the wrong form"
        raise click.BadParameter(
            f"the matching line is not a whole record: {reason}", param_hint="--log"
        ) from None
    if as_json:
        print_json(record)
    else:
        print_trimmed(out, view)
