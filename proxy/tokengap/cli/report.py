"""`tokengap report`: summarise request logs, and judge them against the budgets."""

import os
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from tokengap.config import values
from tokengap.config.load import SettingsError
from tokengap.config.settings import SETTINGS
from tokengap.tools.report import budgets, progress, text
from tokengap.tools.report.build import Selection, judged, summarise
from tokengap.tools.report.compare import compare
from tokengap.tools.report.records import moment
from tokengap.tools.report.sources import LogError
from tokengap.tools.terminal.output import console, json_option, print_json, safe

EXIT_CODES = {"pass": 0, "fail": 1, "unknown": 2}


def _budget_option(name: str) -> click.Option:
    setting = SETTINGS[name]
    about = setting.help.partition(";")[0].rstrip(".")  # fluidity's deadlines were fixed when it was logged
    return click.Option(
        [setting.flag], metavar=setting.metavar, help=f"{about}.  [default: {setting.default}]"
    )


def _time(context: click.Context, option: click.Parameter, typed: str | None) -> datetime | None:
    if typed is None:
        return None
    with suppress(ValueError):
        return moment(typed)
    with suppress(ValueError):
        return datetime.now(UTC) - timedelta(seconds=values.duration(typed))
    raise click.BadParameter(f'"{typed}" is not a time; try 2026-12-25T10:00 (UTC), or 2h for two hours ago')


@click.command(params=[_budget_option(name) for name in budgets.NAMES])
@click.argument("logs", metavar="LOG...", nargs=-1)
@click.option("--config", metavar="FILE.toml", help="Take the budgets from the proxy's settings file.")
@click.option("--check", is_flag=True, help="Exit 1 if a budget is missed, and 2 if that cannot be told.")
@click.option("--baseline", metavar="LOG", multiple=True, help="Compare with this earlier log. Repeatable.")
@click.option("--tokens", metavar="N", type=click.IntRange(1, 10**9), help="Estimate an answer of N tokens.")
@click.option("--model", metavar="NAME", multiple=True, help="Only this model. Repeatable.")
@click.option("--since", metavar="TIME", callback=_time, help="Start of the period: 2026-12-25T10:00, or 2h.")
@click.option("--until", metavar="TIME", callback=_time, help="Its end. Neither applies to the baseline.")
@json_option
def command(
    logs: tuple[str, ...],
    config: str | None,
    check: bool,
    baseline: tuple[str, ...],
    tokens: int | None,
    model: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    as_json: bool,
    **budget_flags: Any,
) -> None:
    """Summarise the proxy's logs, and judge them against the budgets.

    LOG is a file written by `tokengap serve --log`, plain or gzipped, or - for standard input. Lines that
    are not records are skipped and counted. Budgets also come from TOKENGAP_* variables, as for serve.

    \b
    Examples:
      tokengap report tokengap.jsonl tokengap.jsonl.*.gz
      tokengap report after.jsonl --baseline before.jsonl
      kubectl logs deploy/tokengap | tokengap report - --check
    """
    if not logs and sys.stdin.isatty():
        raise click.UsageError("name a log, or pipe one in; tokengap serve --log PATH writes one")
    logs = logs or ("-",)
    if "-" in logs and "-" in baseline:
        raise click.UsageError("standard input can be the log or the baseline, but not both")
    try:
        limits = budgets.resolve(budget_flags, os.environ, config)
    except SettingsError as error:
        raise click.UsageError("\n".join(error.mistakes)) from None
    try:
        with progress.reading([*logs, *baseline]) as on_bytes:
            report = judged(summarise(logs, Selection(model, since, until), on_bytes), limits, tokens)
            if baseline:
                report["baseline"] = summarise(baseline, Selection(model), on_bytes)
                report["comparison"] = compare(report["baseline"], report)
    except LogError as error:
        click.echo(f"tokengap: {safe(error)}", err=True)
        sys.exit(2)
    if as_json:
        print_json(report)
    else:
        out = console()
        for part in text.render(report):
            out.print(part)
    if check:
        sys.exit(EXIT_CODES[report["result"]])
