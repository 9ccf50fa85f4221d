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
from tokengap.model.units import span
from tokengap.tools.terminal import parts, taps
from tokengap.tools.terminal.admin_client import DEFAULT_ADMIN, admins_at, admins_option, token_option
from tokengap.tools.terminal.budget_options import budget_options
from tokengap.tools.terminal.output import console, json_option, print_json, safe
from tokengap.tools.terminal.parts import print_trimmed
from tokengap.tools.terminal.run_view import run_view
from tokengap.tools.terminal.sources import Found, Sources
from tokengap.tools.terminal.stream_view import Shown, stream_view
from tokengap.wording.agent_run import AgentRun, agent_run

MOST_LISTED = 20
TRACE_ID_CHARS = 32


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
    """List the matches with the ids that tell them apart."""
    table = parts.table("ID", "AGO", "REQUEST ID", "TRACE ID", "MODEL", "HOW IT WENT", right=(1,))
    for column in table.columns[2:]:
        column.no_wrap, column.overflow = False, "fold"
    for _, record in found[:MOST_LISTED]:
        names = (safe(name or "-") for name in (record.request_id, record.trace_id, record.model))
        table.add_row(safe(record.id), span(time() - record.ended), *names, parts.state(record))
    print_trimmed(console(stderr=True), table)
    return click.ClickException(message)


def _traces(found: list[Found], wanted: str) -> set[str]:
    return {trace for _, record in found if wanted in (trace := record.trace_id or "")}


def _only(sources: Sources, wanted: str) -> Found:
    found = sources.find([wanted])
    found = [each for each in found if each.record.id == wanted] or found  # An edge's record has the id too.
    if not found:
        raise _missing(sources, f'request matches "{wanted}"')
    if len(found) == 1 or (
        len(found) == 2
        and found[0].source != found[1].source
        and taps.are_a_pair(found[0].record, found[1].record)
    ):
        return found[0]
    traces = _traces(found, wanted)
    hint = f", or see their run with `tokengap show --trace {safe(min(traces))}`" if len(traces) == 1 else ""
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
    found = sources.find([wanted])
    traces = _traces(found, wanted)
    if not traces:
        raise _missing(sources, f'trace matches "{wanted}"')
    if len(traces) > 1:
        one_of_each = {each.record.trace_id: each for each in found if each.record.trace_id in traces}
        raise _several([*one_of_each.values()], f'several traces match "{wanted}"; give more of the id')
    [trace] = traces
    calls: dict[str, list[Record]] = {}
    # A search for part of an id keeps only so many matches, and a long run has more.
    for source, record in found if trace == wanted else sources.find([trace]):
        if record.trace_id == trace:
            calls.setdefault(source, []).append(record)
    if not calls:  # They left the proxy's memory between the two searches.
        raise _missing(sources, f'trace matches "{wanted}"')
    run = agent_run(calls)
    run.notes += [
        f"Calls may be missing, and their time then counts as outside any call: {each}."
        for each in sources.troubles.values()
    ]
    return run


def _rereadable(path: str) -> str:
    """Copy a pipe to a file, which can be read twice."""
    if path != "-" and (os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)):
        return path
    copy = click.get_current_context().with_resource(NamedTemporaryFile())  # noqa: SIM115
    with click.open_file(path, "rb") as pipe:
        shutil.copyfileobj(pipe, copy)
    copy.flush()
    return str(copy.name)


@click.command()
@click.argument("id", required=False)
@click.option(
    "--trace",
    metavar="TRACE_ID",
    help="Show all the calls of this trace as one run. A unique part of the id is enough.",
)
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

    ID is the X-Tokengap-Id of the response, the client's X-Request-Id, the server's id for the answer, a
    trace id or a traceparent, or a part of one. You can give several proxies and logs. If a request passed
    two of them, both records are shown together. The budgets apply to logs; a running proxy has its own.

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
    reads_twice = len(admins) + len(logs) > 1 if id else len(wanted) < TRACE_ID_CHARS
    sources = Sources(
        admins_at(admins or ([] if logs else [DEFAULT_ADMIN]), admin_token),
        {path: _rereadable(path) if reads_twice else path for path in logs},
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
