"""Read one named log, and keep account of what in it could not be used."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import msgspec

from tokengap.logs.decoding import CUT, FOREIGN, NotARecord, decode, parse
from tokengap.logs.lines import MAX_LINE_CHARS, Damaged, lines_of
from tokengap.logs.wrappers import Pieces, unwrap
from tokengap.model.record import Record

LISTED = 20  # lines for each reason, and unknown terms
_INDENTED = re.compile(r'\s+"v" ?: +1(\.0)?,?\s*')


class LogError(Exception):
    """A log cannot be used. The text says why, and may hold anyone's characters."""


class LogReader:
    def __init__(self, path: str, on_unsound: Callable[[str, str], None] = lambda text, reason: None) -> None:
        """`-` is standard input. `on_unsound` is shown what looks like a record and is not one."""
        self.name = "standard input" if path == "-" else path.encode(errors="replace").decode()
        self.lines = self.records = 0
        self.damage: str | None = None
        self._path, self._on_unsound = path, on_unsound
        self._skipped: Counter[str] = Counter()
        self._numbers: dict[str, list[int]] = defaultdict(list)
        self._unknown: Counter[str] = Counter()
        self._rearranged = False

    def read(self, on_bytes: Callable[[int], None] = lambda size: None) -> Iterator[Record]:
        """Each record is of a request that has ended. LogError says that the file cannot be opened."""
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
                try:
                    record = decode(line)
                except (msgspec.DecodeError, UnicodeError, RecursionError):
                    yield from self._salvage(pieces.join(line))
                else:
                    self.records += 1
                    yield record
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
                record, unknown = parse(text)
            except NotARecord as reason:
                self._skip(str(reason))
                self._on_unsound(text, str(reason))
                continue
            self._unknown.update(t for t in set(unknown) if t in self._unknown or len(self._unknown) < LISTED)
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
        troubles = {"damage": self.damage, "unknown_terms": dict(sorted(self._unknown.items()))}
        return fields | {name: trouble for name, trouble in troubles.items() if trouble}
