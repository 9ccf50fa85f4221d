"""Cut a body into events. However the bytes are split, the same events come out, each once it is whole."""

import re
from typing import Protocol

from tokengap.dialects.abridged import parse, trim

Frame = tuple[bytes, bytes]  # an event's name, which is often empty, and its payload

HEARTBEATS = ("ping", "keepalive", "keep-alive", "heartbeat")
ERROR = b"error"  # the name of an event that is an error, whatever its payload
DONE = b"[DONE]"
_HEARTBEATS = [name.encode() for name in HEARTBEATS]
_BARE_ERROR = re.compile(rb'\s*+\{?\s*+"error"\s*+:\s*+[{"]')
# A line of such an error, if the error has several lines.
_BARE_CODE = re.compile(rb'\s*+("code"\s*+:\s*+\d{3}),?')


class Framer(Protocol):
    def feed(self, data: bytes) -> list[Frame]:
        """Return the events that `data` completes. A huge one may have lost its middle: see `abridged`."""

    def finish(self) -> list[Frame]:
        """Return the events that the body's end completes."""

    @property
    def held_bytes(self) -> int: ...


class _Lines:
    """Lines end in CRLF, LF or a lone CR."""

    def __init__(self) -> None:
        self.partial = bytearray()
        self.after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        if self.after_cr and data[0] == 10:
            data = data[1:]
        self.after_cr = data.endswith(b"\r")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = data.split(b"\n")
        if self.partial and len(lines) > 1:
            lines[0] = b"".join((self.partial, lines[0]))
            self.partial.clear()
        self.partial += lines.pop()
        trim(self.partial)
        return lines


class Sse:
    """It cuts server-sent events (WHATWG HTML 9.2.6), also where LLM servers depart from the standard."""

    def __init__(self) -> None:
        self._lines = _Lines()
        self._data: bytes | bytearray | None = None
        self._name = b""
        self._bare_error = False
        self.between_events = True

    @property
    def held_bytes(self) -> int:
        return len(self._lines.partial) + len(self._data or b"")

    def feed(self, data: bytes) -> list[Frame]:
        if self.between_events and data[:6] == b"data: " and data[-2:] == b"\n\n" and 13 not in data:
            payloads = data[6:-2].split(b"\n\ndata: ")  # most reads are whole events of one such line
            if data.count(b"\n") == 2 * len(payloads) and all(payloads):
                return [(b"", payload) for payload in payloads]
        events, lines = [], self._lines
        for line in lines.feed(data):
            if not line:
                if self._name == ERROR:
                    events.append((ERROR, bytes(self._data or b"")))
                elif self._data and self._name not in _HEARTBEATS:
                    events.append((self._name, bytes(self._data)))
                self._data, self._name = None, b""
                continue
            field, _, value = line.partition(b":")
            if field == b"data":
                self._add_data(value.removeprefix(b" "))
            elif field == b"event":
                self._name = value.removeprefix(b" ")[:64]
            elif field == ERROR:  # older llama.cpp
                events.append((ERROR, value))
            elif _BARE_ERROR.match(line, 0, 256):  # Gemini
                self._bare_error = True
                events.append((ERROR, line))
            elif self._bare_error and (code := _BARE_CODE.fullmatch(line)):
                events.append((ERROR, b"{%b}" % code[1]))
        self.between_events = self._data is None and not (self._name or lines.partial or lines.after_cr)
        return events

    def _add_data(self, value: bytes) -> None:
        if self._data is None:
            self._data = value
            return
        if isinstance(self._data, bytes):
            self._data = bytearray(self._data)
        self._data += b"\n" + value
        trim(self._data)

    def finish(self) -> list[Frame]:
        # Clients discard an unfinished event, so it is no chunk. It can still say how the stream ended.
        events = [] if self.between_events else self.feed(b"\n\n")
        return [event for event in events if event[0] == ERROR or event[1] == DONE]


class Ndjson:
    def __init__(self) -> None:
        self._lines = _Lines()

    @property
    def held_bytes(self) -> int:
        return len(self._lines.partial)

    def feed(self, data: bytes) -> list[Frame]:
        return [(b"", line) for line in self._lines.feed(data) if line and not line.isspace()]

    def finish(self) -> list[Frame]:
        return [event for event in self.feed(b"\n") if parse(event[1]) is not None]  # unless it was cut


class JsonObjects:
    """It cuts out the objects of a JSON array that is sent gradually, or with anything else between them."""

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

    def feed(self, data: bytes) -> list[Frame]:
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
                    events.append((b"", bytes(buffer[:at])))
        if self._depth == 0:
            del buffer[:at]
            at = 0
        unscanned = len(buffer) - at
        trim(buffer)
        self._scanned = len(buffer) - unscanned
        return events

    def finish(self) -> list[Frame]:
        return []
