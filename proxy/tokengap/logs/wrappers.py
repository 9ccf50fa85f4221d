"""Find the JSON of records inside the lines of a container runtime, a journal or a log store."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import orjson

from tokengap.logs.lines import MAX_LINE_CHARS

# This cannot occur inside a JSON string, where quotes are escaped. A tag named v has a string for its value.
_START = re.compile(r'\{\s*"v"\s*:\s*+(?!"(?![\d.]+",\s*"id"))')
_IN_QUOTES = re.compile(r'"(?:[^"\\]|\\.)*+"?')  # as JSON and logfmt quote
_IN_CSV = re.compile(r'\{""(?:[^"]|"")*+')
_CRI = re.compile(r"\S+ (stdout|stderr) ([PF]) ")
_ORIGINAL_KEYS = ("log", "message")
_MAX_DEPTH = 8
PIECE_BYTES = 16_000


class Pieces:
    """Container runtimes cut a line every 16 KB, and a record with its timeline is often longer."""

    def __init__(self) -> None:
        self.unfinished: dict[str, str] = {}  # by stdout or stderr

    def join(self, line: str) -> str:
        """Return the whole line if this piece ends one, and otherwise an empty text."""
        if cri := _CRI.match(line):
            stream, piece, last = cri[1], line[cri.end() :].removesuffix("\n"), cri[2] == "F"
        elif docker := _from_docker(line):
            stream, piece = docker
            last = piece.endswith("\n") or len(piece.encode()) < PIECE_BYTES  # shippers drop the newline
        else:
            return line
        whole = self.unfinished.pop(stream, "") + piece
        if last or len(whole) > MAX_LINE_CHARS:
            return whole
        self.unfinished[stream] = whole
        return ""


def _from_docker(line: str) -> tuple[str, str] | None:
    match _json(line) if line.startswith('{"log":') else None:
        case {"log": str(piece), "stream": "stdout" | "stderr" as stream}:
            return stream, piece
    return None


def _json(text: str) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    return None


def _within(value: Any, depth: int, text: str | None = None) -> Iterator[str]:
    """`text` is the JSON of `value`. Unlike the value, it still has the keys that occur twice."""
    if isinstance(value, str):
        yield from unwrap(value, depth)
    elif isinstance(value, dict) and {"v", "outcome"} <= value.keys():
        # A shipper that parsed the line may have kept the original too, which is the safer one to read.
        kept = (found for key in _ORIGINAL_KEYS for found in _within(value.get(key), depth + 1))
        yield next((each for each in kept if _json(each)), text or json.dumps(value))
    elif isinstance(value, dict | list) and depth < _MAX_DEPTH:
        for each in value.values() if isinstance(value, dict) else value:
            yield from _within(each, depth + 1)


def _without_suffix(text: str) -> str:
    if not text.endswith("}") or text.count("{") != text.count("}"):
        with suppress(ValueError, RecursionError):
            return text[: json.JSONDecoder().raw_decode(text)[1]]
    return text


def unwrap(line: str, depth: int = 0) -> Iterator[str]:
    """Yield each text in the line that is a record, or began as one."""
    if depth > _MAX_DEPTH or "{" not in line:
        return
    if starts := [found.start() for found in _START.finditer(line)]:
        # There are several in an array, and where a log that ends in part of a line was joined to the next.
        for start, end in pairwise([*starts, len(line)]):
            yield _without_suffix(line[start:end].rstrip())
    elif (value := _json(text := line[line.index("{") :])) is not None:  # a store may have sorted the keys
        yield from _within(value, depth + 1, text)
    elif cell := _IN_CSV.search(line):
        yield from unwrap(cell[0].replace('""', '"'), depth + 1)
    else:
        for quoted in _IN_QUOTES.findall(line):
            yield from _within(_json(quoted), depth + 1)
