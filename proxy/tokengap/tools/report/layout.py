"""The pieces that a report's text is made of."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from tokengap.tools.report.document import Remark
from tokengap.tools.terminal.output import safe
from tokengap.tools.terminal.parts import prose

Parts = Iterator[RenderableType]
Row = list[str | Text]
Each = TypeVar("Each")

ALL = "all models"
LEVEL_STYLES = {"bad": "bold red", "warning": "yellow", "good": "green", "idle": "dim"}


def heading(text: str) -> Text:
    return Text("\n" + text, "bold")


def remark(said: Remark) -> Text:
    return prose(said.text, "" if said.level == "idle" else LEVEL_STYLES[said.level])


def table(names: Iterable[str], rows: Iterable[Iterable[str | Text]], left: Iterable[int] = (0,)) -> Table:
    made, left = Table(box=None, header_style="dim", padding=(0, 0, 0, 1)), set(left)
    for position, name in enumerate(names):
        made.add_column(name, justify="left" if position in left else "right", overflow="fold")
    for row in rows:
        made.add_row(*row)
    return made


def brief(number: float) -> str:
    """Shorten a large count, so that a table with millions of gaps still fits 80 columns."""
    if number < 10_000:
        return f"{number:,}"
    return f"{number / 1e3:.0f}k" if number < 999_500 else f"{number / 1e6:.1f}M"


def named(whole: Each, models: Mapping[str, Each]) -> list[tuple[str, Each]]:
    """Return all models together and then each one, with a name. A single model comes alone."""
    each = [(safe(model), group) for model, group in models.items()]
    return each if len(each) == 1 else [(ALL, whole), *each]
