"""Output is plain when piped, and coloured on a terminal. Text from a request is never interpreted."""

import io
import sys
from typing import Any

import click
import msgspec
from rich.console import Console

VERDICT_STYLES = {
    "smooth": "green",
    "model": "blue",
    "upstream_buffer": "yellow",
    "proxy": "red",
    "client": "magenta",
}
_PIPED_COLUMNS = 120

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def console(*, stderr: bool = False) -> Console:
    """Markup is off, so style with rich.text.Text. Progress belongs on stderr."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")  # a model's name may not fit the locale
    width = None if stream.isatty() else _PIPED_COLUMNS
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def safe(value: object) -> str:
    """Return text from outside, without the control characters that could drive a terminal."""
    return "".join(character if character.isprintable() else "\ufffd" for character in str(value))


def print_json(value: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)).decode())
