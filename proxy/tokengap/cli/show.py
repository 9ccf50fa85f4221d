"""`tokengap show` says what happened to one request or one agent's run, and what to try."""

import os
import shutil
from collections.abc import Callable
from tempfile import NamedTemporaryFile
from time import time

import click
from msgspec.structs import asdict

from tokengap.judge.selection import MAX_TEXT_CHARS, search_text
from tokengap.logs.log import LogError
from tokengap.model.budgets import Budgets
from tokengap.model.record import Record
from tokengap.tools.terminal import taps
from tokengap.tools.terminal.admin_client import DEFAULT_ADMIN, admins_at, admins_option, token_option
from tokengap.tools.terminal.budget_options import budget_options
from tokengap.tools.terminal.output import console, json_option, print_json, safe
from tokengap.tools.terminal.parts import print_trimmed, requests
from tokengap.tools.terminal.run_view import run_view
from tokengap.tools.terminal.sources import Found, Sources
from tokengap.tools.terminal.stream_view import Shown, stream_view
from tokengap.wording.agent_run import AgentRun, agent_run

MOST_LISTED = 20


class _Unread(click.ClickException):
    exit_code = 2


def _missing(sources: Sources, what: str) -> click.ClickException:
    """Only a search of every source can say that it is not there."""
    names = ", ".join([*(f"the memory of {admin.name}" for admin in sources.admins), *sources.logs])
    lines = list(sources.troubles.values())
    if len(lines) < len(sources.admins) + len(sources.logs):
        lines = [f"no {what} in {names}.", *(f"- {line}" for line in lines + sources.elsewhere())]
    return (_Unread if sources.troubles else click.ClickException)("\n".join(map(safe, lines)))


def _several(found: list[Found], message: str) -> click.ClickException:
    err = console(stderr=True)
    print_trimmed(err, requests("ID", [each.record for each in found[:MOST_LISTED]], time(), err.width))
    return click.ClickException(message)


def _only(sources: Sources, wanted: str) -> Found:
    found = sources.find([wanted])
    found = [each for each in found if each.record.id == wanted] or found  # an edge's record has it too
    if not found:
        raise _missing(sources, f'request matches "{wanted}"')
    if len(found) == 1 or (
        len(found) == 2
        and found[0].source != found[1].source
        and taps.are_a_pair(found[0].record, found[1].record)
    ):
        return found[0]
    traced = all(each.record.trace_id == wanted for each in found)
    hint = ", or see them all with --trace" if traced else ""
    raise _several(found, f'several requests match "{wanted}"; choose one by its id{hint}')


def _request(sources: Sources, wanted: str) -> Shown:
    found = _only(sources, wanted)
    record = sources.explained(found)
    if len(sources.admins) + len(sources.logs) == 1:
        return Shown(**asdict(record))
    others = {each.record.id: each for each in sources.find(record.ids, besides=found.source)}
    try:
        pair = taps.pair_up(record, (each.record for each in others.values()))
    except taps.CannotJoin as reason:
        return Shown(**asdict(record), not_joined=str(reason))
    edge, inner = (
        record if each is record else sources.explained(others[each.id]) for each in (pair.edge, pair.inner)
    )
    return Shown(**asdict(edge), inner=inner, hops=taps.share_out(taps.Pair(edge, inner, pair.key)))


def _run(sources: Sources, wanted: str) -> AgentRun:
    found = [each for each in sources.find([wanted]) if wanted in (each.record.trace_id or "")]
    traces = {each.record.trace_id for each in found}
    if not traces:
        raise _missing(sources, f'trace matches "{wanted}"')
    if len(traces) > 1:
        raise _several(found, f'several traces match "{wanted}"; give more of the id')
    calls: dict[str, list[Record]] = {}
    for source, record in found:
        calls.setdefault(source, []).append(record)
    run = agent_run(calls)
    run.notes += [
        f"Calls may be missing, and their time counted as outside: {each}."
        for each in sources.troubles.values()
    ]
    return run


def _rereadable(path: str) -> str:
    """Joining reads a log twice, which a pipe does not allow."""
    if path != "-" and (os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)):
        return path
    copy = click.get_current_context().with_resource(NamedTemporaryFile())  # noqa: SIM115
    with click.open_file(path, "rb") as pipe:
        shutil.copyfileobj(pipe, copy)
    copy.flush()
    return str(copy.name)


@click.command()
@click.argument("id", required=False)
@click.option("--trace", metavar="TRACE_ID", help="In place of one request, all the calls of this trace.")
@admins_option
@token_option
@click.option(
    "--log",
    "logs",
    multiple=True,
    metavar="FILE|-",
    help="Look in this log, in any form that report reads. Repeat it for several.",
)
@budget_options
@json_option
def command(
    id: str | None,
    trace: str | None,
    admins: tuple[str, ...],
    admin_token: str | None,
    logs: tuple[str, ...],
    budgets_of: Callable[[str], Budgets],
    as_json: bool,
) -> None:
    """Explain one request, or one agent's run: what happened, and what to try.

    ID is the X-Tokengap-Id of the response, the caller's X-Request-Id, the server's id for the answer, a
    trace id or a traceparent, or a part of one. Several sources may be replicas, or two taps on one path,
    whose records are then joined. The budgets are for logs; a running proxy has its own.

    It exits with 1 if no request or several match, and with 2 if a proxy or a log that might have it
    cannot be read.

    \b
    Examples:
      tokengap show 3f9c2ab0
      tokengap show checkout-1234 --log requests.jsonl.gz
      tokengap show 3f9c2ab0 --log edge.jsonl --log server.jsonl
      tokengap show --trace 4bf92f3577b34da6 --admin http://a:9470 --admin http://b:9470
    """
    if (id is None) == (trace is None):
        raise click.UsageError("give either an ID or --trace TRACE_ID")
    wanted = search_text(id or trace or "")
    if not (0 < len(wanted) <= MAX_TEXT_CHARS and wanted.isprintable()):
        raise click.BadParameter(f"an id is 1 to {MAX_TEXT_CHARS} printable characters", param_hint="ID")
    joining = id and len(admins) + len(logs) > 1
    sources = Sources(
        admins_at(admins or ([] if logs else [DEFAULT_ADMIN]), admin_token),
        {path: _rereadable(path) if joining else path for path in logs},
        budgets_of,
    )
    try:
        found = _run(sources, wanted) if trace else _request(sources, wanted)
    except LogError as error:
        raise click.BadParameter(safe(error), param_hint="--log") from None
    for trouble in sources.troubles.values():
        click.echo(f"tokengap: {safe(trouble)}", err=True)
    out = console()
    if as_json:
        print_json(found)
    else:
        print_trimmed(out, run_view(out, found) if isinstance(found, AgentRun) else stream_view(out, found))
