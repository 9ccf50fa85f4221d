"""Read one log. Count the lines that could not be used, and say what had to be assumed."""

import logging
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any

from tokengap.logs.decoding import CUT, FOREIGN, NotARecord, as_written, parse
from tokengap.logs.lines import MAX_LINE_CHARS, Damaged, lines_of
from tokengap.logs.shippers import Assumption, Shipper
from tokengap.logs.wrappers import Pieces, unwrap
from tokengap.model.record import Record

_logger = logging.getLogger(__name__)

LISTED = 20  # lines for each reason, and unknown terms
_INDENTED = re.compile(r'\s+"v" ?: +1(\.0)?,?\s*')


class LogError(Exception):
    """A log cannot be used. The text says why. It may contain control characters from the log."""


class LogReader:
    def __init__(
        self,
        path: str,
        on_unsound: Callable[[str, str], None] = lambda text, reason: None,
        warn: Callable[[str], None] = _logger.warning,
    ) -> None:
        """The path `-` is standard input.

        `on_unsound` gets each text that looks like a record and is not one, with the reason.
        `warn` gets each assumption about a shipper's changes, the first time that it is made.
        """
        self.name = "standard input" if path == "-" else path.encode(errors="replace").decode()
        self.lines = self.records = 0
        self.damage: str | None = None
        self._path, self._on_unsound, self._warn = path, on_unsound, warn
        self._shipper, self._assumed = Shipper(), Counter[Assumption]()
        self._skipped: Counter[str] = Counter()
        self._numbers: dict[str, list[int]] = defaultdict(list)
        self._unknown: Counter[str] = Counter()
        self._rearranged = False

    def read(self, on_bytes: Callable[[int], None] = lambda size: None) -> Iterator[Record]:
        """Yield the record of each request in the log. Raise LogError if the file cannot be opened."""
        try:
            with nullcontext(sys.stdin.buffer) if self._path == "-" else open(self._path, "rb") as file:
                yield from self.records_in(lines_of(file, on_bytes))
        except OSError as error:
            raise LogError(f"{self.name} cannot be read: {error.strerror}") from None

    def records_in(self, lines: Iterable[str]) -> Iterator[Record]:
        """Yield the records in some of the log's lines."""
        pieces = Pieces()
        try:
            for line in lines:
                self.lines += 1
                # A line with an escape may also contain the original line, which no shipper has changed.
                if "\\" not in line and (record := as_written(line)):
                    self.records += 1
                    yield record
                else:
                    yield from self._salvage(pieces.join(line))
        except Damaged as error:
            self.damage = str(error)
        for rest in pieces.unfinished.values():
            yield from self._salvage(rest)

    def _salvage(self, line: str) -> Iterator[Record]:
        if len(line) >= MAX_LINE_CHARS:
            self._skip("too long for a record")
            self._rearranged |= line.startswith(("[", "{"))
            return
        texts = list(unwrap(line))
        if not texts and (bare := line.strip("\0\ufeff \t\r\n")):
            self._skip(CUT if '{"v":'.startswith(bare) else FOREIGN)
            self._rearranged |= bool(_INDENTED.fullmatch(line))
        for text in texts:
            try:
                record, unknown, assumed = parse(text, text if texts[1:] else line, self._shipper)
            except NotARecord as reason:
                self._skip(str(reason))
                self._on_unsound(text, str(reason))
                continue
            self._unknown.update(t for t in set(unknown) if t in self._unknown or len(self._unknown) < LISTED)
            for assumption in assumed:
                if assumption not in self._assumed:
                    self._warn(assumption)
                self._assumed[assumption] += 1
            self.records += 1
            yield record

    def _skip(self, reason: str) -> None:
        self._skipped[reason] += 1
        if self._skipped[reason] <= LISTED:
            self._numbers[reason].append(self.lines)

    def why_empty(self) -> str:
        if self.damage:
            return f"{self.name}: {self.damage}"
        if self._rearranged:
            fix = "jq -c '.. | objects | select(.outcome)' FILE"
            return f"{self.name} is not one record a line; try {fix}, and pipe that in"
        # A foreign line says least about what is wrong.
        for reason in sorted(self._numbers, key=lambda reason: reason == FOREIGN):
            return f"{self.name} holds no records (line {self._numbers[reason][0]}: {reason})"
        return f"{self.name} is empty; tokengap serve --log PATH adds a line as each request ends"

    def fields(self) -> dict[str, Any]:
        skipped = [
            {"reason": reason, "count": count, "first_lines": self._numbers[reason]}
            for reason, count in self._skipped.items()
        ]
        fields = {"name": self.name, "lines": self.lines, "records": self.records, "skipped": skipped}
        troubles = {
            "damage": self.damage,
            "unknown_terms": dict(sorted(self._unknown.items())),
            "assumed": [{"text": text, "records": records} for text, records in self._assumed.items()],
        }
        return fields | {name: trouble for name, trouble in troubles.items() if trouble}
