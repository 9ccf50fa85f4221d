"""`tokengap top` shows the page's overview in a terminal."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress

import click
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from tokengap.config import values
from tokengap.judge.selection import FILTERS
from tokengap.tools.terminal.admin_client import (
    DEFAULT_ADMIN,
    AdminError,
    admins_at,
    admins_option,
    token_option,
)
from tokengap.tools.terminal.keys import pressed_keys
from tokengap.tools.terminal.output import console, json_option, print_json, safe
from tokengap.tools.terminal.overview import overview
from tokengap.tools.terminal.parts import print_trimmed
from tokengap.tools.terminal.snapshot import Snapshot, look

LEAST_INTERVAL_SECONDS = 0.2


def _values_of(name: str) -> click.Choice[str]:
    return click.Choice([str(value) for value in FILTERS[name].choices])


def _duration(ctx: click.Context, param: click.Parameter, value: str) -> float:
    try:
        return values.positive_duration(value)
    except ValueError as error:
        raise click.BadParameter(f'"{safe(value)}" {error}') from None


async def _keep_drawing(out: Console, ask: Callable[[], Awaitable[Snapshot]], interval: float) -> None:
    snapshot, trouble, paused = await ask(), "", False

    def draw() -> None:
        status = Text("q quits, space pauses; `tokengap show ID` explains a request", "dim")
        if trouble or paused:
            status = Text(f"Not up to date: {trouble}" if trouble else "Paused; space resumes", "reverse")
        status.truncate(out.width, overflow="ellipsis")
        live.update(Group(status, overview(out, snapshot, out.height - 1)), refresh=True)

    async def poll() -> None:
        nonlocal snapshot, trouble
        while True:
            await asyncio.sleep(interval)
            if not paused:
                try:
                    snapshot, trouble = await ask(), ""
                except AdminError as error:
                    trouble = safe(error.message)
                draw()

    loop = asyncio.get_running_loop()
    with pressed_keys() as keys, Live(console=out, screen=True, auto_refresh=False) as live:
        loop.add_signal_handler(signal.SIGWINCH, keys.put_nowait, "")
        loop.add_signal_handler(signal.SIGTERM, keys.put_nowait, "q")
        draw()
        polling = asyncio.create_task(poll())
        polling.add_done_callback(lambda _: keys.put_nowait("q"))
        while (key := await keys.get()) not in ("q", "Q"):
            paused ^= key == " "
            draw()
        polling.cancel()
        with suppress(asyncio.CancelledError):
            await polling


@click.command(context_settings={"show_default": True})
@admins_option
@token_option
@click.option(
    "--window",
    default="5m",
    metavar="DURATION",
    callback=_duration,
    help="How far back the figures and the lists go, from 5s to 24h.",
)
@click.option("--model", metavar="NAME", help="Only this model.")
@click.option("--tag", metavar="NAME=VALUE", help="List only requests with this tag.")
@click.option(
    "--result",
    type=_values_of("result"),
    metavar="RESULT",
    help='List only requests with this result, or "harmed" for any but good.',
)
@click.option("--verdict", type=_values_of("verdict"), help="List only streams with this verdict.")
@click.option(
    "--outcome",
    type=_values_of("outcome"),
    metavar="OUTCOME",
    help='List only requests with this outcome, or "failed" for any failure of upstream or the proxy.',
)
@click.option("--search", "q", metavar="TEXT", help="List only those with this in one of their ids.")
@click.option("--since", metavar="TIME", help="List only those that began then or later: 2026-12-25T03:00Z.")
@click.option("--until", metavar="TIME", help="List only those that began before then.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Rows in each list.  [default: what fits, or 10 when printing once]",
)
@click.option(
    "--interval", default="2s", metavar="DURATION", callback=_duration, help="Time between updates."
)
@click.option("--once", is_flag=True, help="Print once and exit, as when the output is piped.")
@click.option("--check", is_flag=True, help="Print once, and exit with 1 if a finding is bad.")
@json_option
def command(
    admins: tuple[str, ...],
    admin_token: str | None,
    window: float,
    limit: int | None,
    interval: float,
    once: bool,
    check: bool,
    as_json: bool,
    **chosen: str | None,
) -> None:
    """Watch a proxy, or several replicas as one: goodput, findings, and the worst streams.

    On a terminal it keeps updating: q quits and space pauses. Piped, it prints once.
    It exits with 2 if no proxy answers.

    \b
    Examples:
      tokengap top
      tokengap top --window 1m --verdict upstream_buffer
      tokengap top --window 24h
      tokengap top --check > /dev/null || echo "requests are harmed, or the proxy is down"
      tokengap top --admin http://a:9470 --admin http://b:9470
      tokengap top --json | jq .summary.findings
    """
    out = console()
    once = once or check or as_json or not out.file.isatty() or out.is_dumb_terminal
    filters = {name: value or "" for name, value in chosen.items()}

    proxies = admins_at(admins or [DEFAULT_ADMIN], admin_token)

    async def ask() -> Snapshot:
        return await look(proxies, window, limit or (10 if once else min(100, out.height)), filters)

    if not once:
        with suppress(KeyboardInterrupt):
            asyncio.run(_keep_drawing(out, ask, max(interval, LEAST_INTERVAL_SECONDS)))
        return
    snapshot = asyncio.run(ask())
    if as_json:
        print_json(snapshot)
    else:
        print_trimmed(out, overview(out, snapshot, None))
    if check and any(finding.level == "bad" for finding in snapshot.summary.findings):
        raise SystemExit(1)
