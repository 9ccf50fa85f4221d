"""`tokengap report`: say from request logs how requests were served, when it went wrong, and why."""

import gc
import math
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from tokengap.config import values
from tokengap.engine.compare import is_slower
from tokengap.logs.decoding import moment
from tokengap.logs.log import LogError
from tokengap.model.engine import ModelDifference
from tokengap.model.units import percent
from tokengap.tools.report import html, notes, text
from tokengap.tools.report.build import Reading
from tokengap.tools.report.compare import compare
from tokengap.tools.report.document import Mark
from tokengap.tools.report.filters import Filters
from tokengap.tools.report.layout import heading
from tokengap.tools.report.suggest import suggest
from tokengap.tools.report.sums import MAX_STEPS, BudgetsOf, Sums
from tokengap.tools.report.usual import RandomPart
from tokengap.tools.report.worst import RANKS, Worst
from tokengap.tools.terminal import progress
from tokengap.tools.terminal.budget_options import budget_options
from tokengap.tools.terminal.output import console, json_option, print_json, safe
from tokengap.tools.terminal.parts import print_trimmed
from tokengap.wording.engines import change_of

EXIT_CODES = {"pass": 0, "fail": 1, "unknown": 2}
LISTED = 100
YOUNG_OBJECTS = 100_000  # records form no cycles, so the garbage collector need not run often
LIST_COLUMNS = 1000  # an id that is folded cannot be copied or searched for


def _time(context: click.Context, option: click.Parameter, typed: str | None) -> datetime | None:
    if typed is None:
        return None
    with suppress(ValueError):
        return moment(typed)
    with suppress(ValueError, OverflowError):
        return datetime.now(UTC) - timedelta(seconds=values.duration(typed))
    raise click.BadParameter(f'"{typed}" is not a time; try 2026-12-25T10:00 (UTC), or 2h for two hours ago')


def _share(context: click.Context, option: click.Parameter, typed: str | None) -> float | None:
    if typed is None:
        return None
    with suppress(ValueError):  # a bare 10 could mean 10% or ten times
        number, in_percent = float(typed.removesuffix("%")), typed.endswith("%")
        if 0 < number < (math.inf if in_percent else 1):
            return number / 100 if in_percent else number
    raise click.BadParameter(f'"{safe(typed)}" is not a share above zero; try 10%')


def _pairs(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> list[tuple[str, str]]:
    for each in typed:
        if "=" not in each[1:]:
            raise click.BadParameter(f'"{safe(each)}" is not NAME=VALUE; try result=stalled, or team=search')
    return [(name, value) for name, _, value in (each.partition("=") for each in typed)]


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1)
@click.option("--check", is_flag=True, help="Exit 1 if an objective or budget is missed, 2 if unknown.")
@click.option("--suggest-budgets", is_flag=True, help="Print budgets that fit each model, as a config file.")
@click.option("--model", metavar="NAME", multiple=True, help="Only this model. Repeatable.")
@click.option("--since", metavar="TIME", callback=_time, help="Start of the period: 2026-12-25T10:00, or 2h.")
@click.option(
    "--until", metavar="TIME", callback=_time, help="End of the period. The baseline is read whole."
)
@click.option(
    "--where",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_pairs,
    help="Only requests with this value of a tag or a field, or in a range such as 8..15. Repeatable.",
)
@click.option("--by", metavar="NAME", help="Add a row for each value of this tag or field.")
@click.option("--list", "as_list", is_flag=True, help="List the requests, worst first.")
@click.option(
    "--sort",
    type=click.Choice(list(RANKS)),
    default="harm",
    metavar="FIGURE",
    help=f"The figure that --list sorts by: {', '.join(RANKS)}.",
    show_default=True,
)
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1),
    default=LISTED,
    show_default=True,
    help="The most requests that --list prints.",
)
@click.option(
    "--html",
    "page",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the report as one page that opens offline.",
)
@click.option("--baseline", metavar="LOG", multiple=True, help="Compare with this earlier log. Repeatable.")
@click.option(
    "--max-regression",
    metavar="PERCENT",
    callback=_share,
    help="Exit 1 if a model is this much slower than the baseline for the same work; 2 if that is unknown.",
)
@click.option("--tokens", metavar="N", type=click.IntRange(1, 10**9), help="Estimate an answer of N tokens.")
@json_option
@budget_options
def command(
    logs: tuple[str, ...],
    check: bool,
    suggest_budgets: bool,
    model: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    where: list[tuple[str, str]],
    by: str | None,
    as_list: bool,
    sort: str,
    limit: int,
    page: Path | None,
    baseline: tuple[str, ...],
    max_regression: float | None,
    tokens: int | None,
    as_json: bool,
    budgets_of: BudgetsOf,
) -> None:
    """Say from the proxy's logs how requests were served, when it went wrong, and why.

    LOG is a file written by `tokengap serve --log`, plain or gzipped, or - for standard input. Lines that
    are not records are skipped and counted. Budgets also come from TOKENGAP_* variables, as for serve.

    \b
    Examples:
      tokengap report tokengap.jsonl tokengap.jsonl.*.gz
      tokengap report tokengap.jsonl --since 2h --by team --html incident.html
      tokengap report tokengap.jsonl --list --where result=stalled
      tokengap report tokengap.jsonl --suggest-budgets > budgets.toml
      tokengap report after.jsonl --baseline before.jsonl --max-regression 10%
      kubectl logs deploy/tokengap | tokengap report - --check
    """
    if not logs and sys.stdin.isatty():
        raise click.UsageError("name a log, or pipe one in; tokengap serve --log PATH writes one")
    logs = logs or ("-",)
    if "-" in logs and "-" in baseline:
        raise click.UsageError("standard input can be the log or the baseline, but not both")
    if max_regression is not None and not baseline:
        raise click.UsageError("--max-regression needs a log to compare with; add --baseline LOG")
    if not as_list and (sort, limit) != ("harm", LISTED):
        raise click.UsageError("--sort and --limit are for --list; add it")
    if suggest_budgets and (check or by or as_list or page or baseline or tokens or as_json):
        raise click.UsageError("--suggest-budgets prints only TOML; use it only with filters and budgets")
    if page:
        _check_writable(page)
    gc.set_threshold(YOUNG_OBJECTS)
    where = [("model", name) for name in model] + where
    try:
        filters = Filters(since, until, where)
    except ValueError as error:
        raise click.BadParameter(safe(error), param_hint="--where") from None
    sample = RandomPart() if suggest_budgets else None
    sums, listed = Sums(budgets_of, by, sample), Worst(limit, RANKS[sort]) if as_list else None
    try:
        with progress.reading([*logs, *baseline]) as on_bytes:
            reading = Reading(logs, filters, sums, on_bytes, listed, with_engines=not suggest_budgets)
            earlier = (
                Reading(baseline, Filters(where=where), Sums(budgets_of), on_bytes) if baseline else None
            )
    except LogError as error:
        click.echo(f"tokengap: {safe(error)}", err=True)
        sys.exit(2)
    report = reading.report(tokens, MAX_STEPS if as_json or page else text.STEPS)
    if sample:
        for trouble in notes.unread(report):
            click.echo(f"tokengap: {safe(trouble)}", err=True)
        click.echo(suggest(sample, budgets_of).encode(), nl=False)  # TOML is UTF-8, whatever the terminal's
        return
    if earlier:
        report.baseline = earlier.report()
        report.comparison = compare(report.baseline, report, earlier.engines, reading.engines)
    if page:
        _write(page, html.page(report, sums))
    if as_json:
        print_json(report)
    else:
        out = console()
        if as_list:
            out.width = LIST_COLUMNS
        parts = [*(text.requests if as_list else text.judgement if page else text.render)(report)]
        if out.is_terminal and not (as_list or page):  # a terminal shows the end of a long output
            parts += [heading("In short"), *text.first_screen(report)]
        for part in parts:
            print_trimmed(out, part)
    marks: list[Mark] = [report.result] * check
    if report.comparison and max_regression is not None:
        marks.append(_regression(report.comparison.engines, max_regression))
    sys.exit(next((EXIT_CODES[mark] for mark in ("fail", "unknown") if mark in marks), 0))


def _regression(models: list[ModelDifference], most: float) -> Mark:
    """The reasons go to standard error, since a pipeline may keep only that."""
    slower = [each for each in models if is_slower(each, most)]
    for each in slower:
        click.echo(
            f"tokengap: {safe(each.model)} is {change_of(each)}; the limit is {percent(most)}", err=True
        )
    unknown = [each for each in models if each.unknown]
    for each in unknown:
        click.echo(f"tokengap: {safe(each.model)} cannot be compared: {each.unknown}", err=True)
    if not models:
        click.echo("tokengap: no model has streams in both logs", err=True)
    return "fail" if slower else "unknown" if len(unknown) == len(models) else "pass"


def _check_writable(page: Path) -> None:
    """Check the file before a long read. `--html *.jsonl` must not overwrite a log."""
    if not page.parent.is_dir():
        raise click.BadParameter(f"the folder {safe(page.parent)} does not exist", param_hint="--html")
    if page.is_file() and page.stat().st_size and page.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(
            f"{safe(page)} exists and is not an HTML file; try report.html", param_hint="--html"
        )


def _write(page: Path, content: str) -> None:
    try:
        page.write_text(content, "utf-8")
    except OSError as error:
        raise click.BadParameter(
            f"{safe(page)} cannot be written: {error.strerror}", param_hint="--html"
        ) from None
    click.echo(f"tokengap: wrote {safe(page)}", err=True)
