"""Cut a body into events. However the bytes are split, the same events come out, each once it is whole."""

import re
from typing import Protocol

from tokengap.dialects.base import Unmeasurable

MAX_EVENT_BYTES = 8 << 20
_BOM = b"\xef\xbb\xbf"
_HEARTBEATS = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")
_ERROR = b'{"error":true}'  # stands for an error that is reported outside `data`
_BARE_ERROR = re.compile(rb'\s*\{?\s*"error"\s*:\s*[{"]')


class Framer(Protocol):
    def feed(self, data: bytes) -> list[bytes]:
        """The payloads of the events that `data` completes."""

    def finish(self) -> list[bytes]:
        """Those that the body's end completes."""

    @property
    def held_bytes(self) -> int: ...


def _check_size(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise Unmeasurable("too_large")


class _Lines:
    """Lines end in CRLF, LF or a lone CR. A BOM before the first is dropped."""

    def __init__(self) -> None:
        self.partial = bytearray()
        self._after_cr = False
        self._first = True

    @property
    def between_lines(self) -> bool:
        return not (self.partial or self._after_cr or self._first)

    def feed(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        if self._after_cr and data[0] == 10:
            data = data[1:]
        self._after_cr = data.endswith(b"\r")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = data.split(b"\n")
        if self.partial:
            _check_size(len(self.partial) + len(lines[0]))
            if len(lines) > 1:
                lines[0] = b"".join((self.partial, lines[0]))
                self.partial.clear()
        self.partial += lines.pop()
        if self._first and lines:
            self._first = False
            lines[0] = lines[0].removeprefix(_BOM)
        return lines


class Sse:
    """Server-sent events (WHATWG HTML 9.2.6), and the ways in which LLM servers depart from them."""

    def __init__(self) -> None:
        self._lines = _Lines()
        self._data: bytes | bytearray | None = None
        self._name = b""
        self._between_events = False

    @property
    def held_bytes(self) -> int:
        return len(self._lines.partial) + len(self._data or b"")

    def feed(self, data: bytes) -> list[bytes]:
        if self._between_events and data[:6] == b"data: ":  # most reads are one such line
            payload, _, rest = data[6:].partition(b"\n")
            if rest == b"\n" and payload and 13 not in payload:
                return [payload]
        events = []
        for line in self._lines.feed(data):
            if not line:
                if self._name == b"error":
                    events.append(_ERROR)
                elif self._data and self._name not in _HEARTBEATS:
                    events.append(bytes(self._data))
                self._data, self._name = None, b""
            elif self._data is None and line.startswith(b"data: "):
                self._data = line[6:]
            else:
                field, _, value = line.partition(b":")
                if field == b"data":
                    self._add_data(value.removeprefix(b" "))
                elif field == b"event":
                    self._name = value.removeprefix(b" ")[:32]
                elif field == b"error" or _BARE_ERROR.match(line):  # older llama.cpp; Gemini
                    events.append(_ERROR)
        self._between_events = self._data is None and not self._name and self._lines.between_lines
        return events

    def _add_data(self, value: bytes) -> None:
        if self._data is None:
            self._data = value
            return
        _check_size(len(self._data) + len(value))
        if isinstance(self._data, bytes):
            self._data = bytearray(self._data)
        self._data += b"\n" + value

    def finish(self) -> list[bytes]:
        # Clients discard an unfinished event, so it is no chunk. It can still say how the stream ended.
        return [event for event in self.feed(b"\n\n") if event in (b"[DONE]", _ERROR)]


class Ndjson:
    def __init__(self) -> None:
        self._lines = _Lines()

    @property
    def held_bytes(self) -> int:
        return len(self._lines.partial)

    def feed(self, data: bytes) -> list[bytes]:
        return [line for line in self._lines.feed(data) if line and not line.isspace()]

    def finish(self) -> list[bytes]:
        return self.feed(b"\n")


class JsonArray:
    """The objects of one JSON array that is sent gradually."""

    _OUTSIDE = re.compile(rb'["{}]')
    _STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)

    def __init__(self) -> None:
        self._buffer = bytearray()  # from the current object's opening brace
        self._scanned = 0
        self._depth = 0
        self._in_string = False

    @property
    def held_bytes(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> list[bytes]:
        events = []
        buffer, at = self._buffer, self._scanned
        buffer += data
        while at < len(buffer):
            if self._in_string:
                body = self._STRING_BODY.match(buffer, at)
                at = body.end() if body else at
                if buffer[at : at + 1] != b'"':
                    break  # at the end, or at a backslash that waits for its second byte
                self._in_string, at = False, at + 1
                continue
            found = self._OUTSIDE.search(buffer, at)
            if not found:
                at = len(buffer)
                break
            mark, at = bytes(found[0]), found.end()
            if mark == b'"':
                self._in_string = True
            elif mark == b"{":
                if self._depth == 0:
                    del buffer[: at - 1]
                    at = 1
                self._depth += 1
            elif self._depth:
                self._depth -= 1
                if self._depth == 0:
                    _check_size(at)
                    events.append(bytes(buffer[:at]))
        if self._depth == 0:
            del buffer[:at]
            at = 0
        self._scanned = at
        _check_size(len(buffer))
        return events

    def finish(self) -> list[bytes]:
        return []
