"""Read a few top-level keys of a JSON object of any size, without keeping it.

SDKs put `model` after the prompt, and servers put `usage` after the answer, so neither is near the start.
Depth matters: a tool's arguments can hold a "model" too, and those must never become a label.
"""

import json
import re
from collections.abc import Container, Iterable
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

_VALUE_BYTES = 2048
_KEY_BYTES = 64  # the most that a key, its colon and their white space may take
_INNER_DEPTH = 3  # SGLang takes a list of such objects.
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"{}[]'))
_decode = json.JSONDecoder().raw_decode


@cache
def _pattern(keys: tuple[str, ...]) -> re.Pattern[bytes]:
    """Every quote is tried, so the keys are grouped by their first letter, which rules most of them out."""
    groups = groupby(sorted(keys), itemgetter(0))
    names = "|".join(f"{first}(?:{'|'.join(key[1:] for key in group)})" for first, group in groups)
    return re.compile(rb'"(%b)"\s{0,16}:' % names.encode())


class TopLevelKeys:
    """Finds keys at the top level. Keys in `inner` are also found in nested objects, up to `_INNER_DEPTH`."""

    def __init__(self, keys: Iterable[str], inner: Container[str] = ()) -> None:
        self._keys, self._inner = _pattern(tuple(keys)), inner
        self._values: dict[str, bytes] = {}  # the bytes that follow each key
        self._tail = b""  # not yet walked, since a key may begin in it
        self._depth = 0
        self._in_string = False
        self._escaped = False

    def feed(self, data: bytes) -> None:
        for key, value in self._values.items():
            if len(value) < _VALUE_BYTES:
                self._values[key] = value + data[: _VALUE_BYTES - len(value)]
        data, walked = self._tail + data, 0
        for found in self._keys.finditer(data):
            self._walk(data[walked : found.start()])
            walked, key, end = found.start(), found[1].decode(), found.end()
            if 1 <= self._depth <= (_INNER_DEPTH if key in self._inner else 1) and not self._in_string:
                self._values.setdefault(key, data[end : end + _VALUE_BYTES])
        if walked < (keep_from := len(data) - _KEY_BYTES):
            self._walk(data[walked:keep_from])
            walked = keep_from
        self._tail = data[walked:]

    def _walk(self, data: bytes) -> None:
        """Follow strings and depth with whole-buffer operations only."""
        if not data:
            return
        if self._escaped:
            data, self._escaped = data[1:], False
        if b"\\" in data:
            data = data.replace(b"\\\\", b"")
            self._escaped = data.endswith(b"\\")
            data = data.replace(b'\\"', b"")
        parts = data.translate(None, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        outside = b"".join(parts[self._in_string :: 2])
        self._depth += 2 * (outside.count(b"{") + outside.count(b"[")) - len(outside)
        self._in_string ^= len(parts) % 2 == 0

    def raw(self, key: str) -> bytes:
        """Return the first bytes of the key's value."""
        return self._values.get(key, b"").lstrip()

    def found(self, only: Container[str] | None = None) -> dict[str, Any]:
        """A key whose value is too long to have been kept is left out."""
        values = {}
        for key, raw in self._values.items():
            try:
                if only is None or key in only:
                    values[key] = _decode(raw.decode(errors="replace").lstrip())[0]
            except (ValueError, RecursionError):
                continue
        return values
