"""Wrap text so that a number stays on the same line as its unit."""

import re
from typing import Any

from rich.containers import Lines
from rich.text import Text

from tokengap.tools.terminal.parts import prose

_SPACE_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:ms|s|min|h)\b)")
_GLUE = "\ue000"  # rich also breaks lines at a no-break space. `safe` keeps this character out of all text.


class Sentences(Text):
    @classmethod
    def of(cls, text: str) -> "Sentences":
        """Take text in which backticks mark code."""
        marked = prose(text)
        return cls(marked.plain, spans=marked.spans)

    def wrap(self, *args: Any, **options: Any) -> Lines:
        glued = self.copy()
        glued.plain = _SPACE_BEFORE_UNIT.sub(_GLUE, self.plain)
        lines = Text.wrap(glued, *args, **options)
        for line in lines:
            line.plain = line.plain.replace(_GLUE, " ")
        return lines
