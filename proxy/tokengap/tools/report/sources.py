"""Read one named log, and keep account of what in it could not be used."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

from tokengap.tools.report import lines, records

LISTED_LINES = 20  # for each reason


class LogError(Exception):
    """No report can be made. The text says why."""


class Source:
    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == "-" else path.encode(errors="replace").decode()
        self.lines = self.records = 0
        self.damage: str | None = None
        self._path = path
        self._skipped: Counter[str] = Counter()
        self._numbers: dict[str, list[int]] = defaultdict(list)
        self._rearranged = False

    def _blocks(self, on_bytes: Callable[[int], None]) -> Iterator[bytes]:
        try:
            with nullcontext(sys.stdin.buffer) if self._path == "-" else open(self._path, "rb") as file:
                while block := file.read(lines.BLOCK_BYTES):
                    on_bytes(len(block))
                    yield block
        except OSError as error:
            raise LogError(f"{self.name} cannot be read: {error.strerror}") from None

    def _skip(self, reason: str) -> None:
        self._skipped[reason] += 1
        if self._skipped[reason] <= LISTED_LINES:
            self._numbers[reason].append(self.lines)

    def read(self, on_bytes: Callable[[int], None]) -> Iterator[records.Record]:
        try:
            for line in lines.split(self._blocks(on_bytes)):
                self.lines += 1
                try:
                    record = records.parse(line)
                except records.NotARecord as reason:
                    self._skip(str(reason))
                    self._rearranged |= line.strip() == b'"v": 1,' or line.startswith(b'[{"v"')
                    continue
                if records.follows_a_cut_record(line):
                    self._skip(records.CUT)
                if record:
                    self.records += 1
                    yield record
        except lines.Unreadable as error:
            self.damage = str(error)

    def why_empty(self) -> str:
        if self.damage:
            return f"{self.name}: {self.damage}"
        if self._rearranged:
            return (
                f"{self.name} is not one record a line; try jq -c '[.] | flatten[]' FILE | tokengap report -"
            )
        for reason, numbers in self._numbers.items():
            return f"{self.name} holds no records (line {numbers[0]}: {reason})"
        return f"{self.name} is empty; tokengap serve --log PATH adds a line as each request ends"

    def fields(self) -> dict[str, Any]:
        skipped = [
            {"reason": reason, "count": count, "first_lines": self._numbers[reason]}
            for reason, count in self._skipped.items()
        ]
        fields = {"name": self.name, "lines": self.lines, "records": self.records, "skipped": skipped}
        return fields | ({"damage": self.damage} if self.damage else {})
