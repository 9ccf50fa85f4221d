"""Pieces that `top` and `show` both draw."""

from collections.abc import Sequence
from typing import Any

import click
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from tokengap.tools.terminal.admin_client import DEFAULT_ADMIN
from tokengap.tools.terminal.output import VERDICT_STYLES, safe

Record = dict[str, Any]

admin_option = click.option(
    "--admin",
    default=DEFAULT_ADMIN,
    show_default=True,
    metavar="URL",
    help="The proxy's admin port: a URL, or unix:/path.",
)


def prose(sentence: str, style: str = "") -> Text:
    """Backticks stay, since they are all that marks code when the output is piped."""
    text = Text(safe(sentence), style)
    text.highlight_regex(r"`[^`]*`", "not dim cyan")
    return text


def cause(name: str) -> Text:
    return Text(safe(name), VERDICT_STYLES.get(name, ""))


def verdict(record: Record) -> Text:
    parts = [cause(record["verdict"])] if "verdict" in record else []
    if record.get("live"):
        parts.append(Text("running", "dim"))
    elif record["outcome"] != "ok":
        parts.append(Text(safe(record["outcome"]), "red"))
    elif record.get("status", 0) >= 400:
        parts.append(Text(f"HTTP {record['status']}", "red"))
    unjudged = "unmeasured" if "unmeasured" in record else "no output" if record["stream"] else "not a stream"
    return Text(", ").join(parts) or Text(unjudged, "dim")


def name(value: str, width: int) -> Text:
    text = Text(safe(value))
    text.truncate(width, overflow="ellipsis")
    return text


def table(*headings: str, right: Sequence[int] = ()) -> Table:
    made = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headings))
    for index, heading in enumerate(headings):
        made.add_column(heading, justify="right" if index in right else "left", no_wrap=True)
    return made


def hanging(*rows: tuple[Text, Text]) -> Table:
    """Labels, each with text that wraps beside it."""
    made = table("", "")
    made.columns[1].no_wrap, made.columns[1].overflow = False, "fold"
    for row in rows:
        made.add_row(*row)
    return made


def print_trimmed(out: Console, renderable: RenderableType) -> None:
    """Without the spaces that pad table cells, and in what the output's encoding can hold."""
    for segments in out.render_lines(renderable, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        line.plain = line.plain.encode(out.encoding, "replace").decode(out.encoding)
        out.print(line, soft_wrap=True)
