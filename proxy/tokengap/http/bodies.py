"""Find where a message's body ends, and its payload within the framing (RFC 9112, sections 6 and 7).

`decode` returns the payload and how many of the bytes belong to the body. It does not raise: after a fault
`error` is set, and what came before the fault is still returned.
"""

import re

from tokengap.http.heads import FIELD, MAX_HEAD_BYTES, TEXT, Request, Response

_MAX_SIZE_LINE = 4096
_SIZE_LINE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;%b*)?\r\n" % TEXT)
_PLAIN_SIZE_LINE = re.compile(rb"([0-9A-Fa-f]{1,8})\r\n").match
_NOT_TRAILERS = (b"content-length", b"transfer-encoding", b"host")
_SIZE, _DATA, _DATA_END, _TRAILERS = range(4)


class Body:
    """A plain body lasts until the connection closes."""

    done = False
    error: str | None = None

    @property
    def between_chunks(self) -> bool:
        """Say whether what comes next can be passed on without counting its bytes against earlier ones."""
        return True

    def decode(self, data: bytes) -> tuple[bytes, int]:
        return data, len(data)


class Sized(Body):
    def __init__(self, length: int) -> None:
        self._left = length
        self.done = length == 0

    @property
    def between_chunks(self) -> bool:
        return False

    def decode(self, data: bytes) -> tuple[bytes, int]:
        data = data[: self._left]
        self._left -= len(data)
        self.done = self._left == 0
        return data, len(data)


class Chunked(Body):
    def __init__(self) -> None:
        self.trailers = bytearray()
        self._state = _SIZE
        self._left = 0
        self._line = b""

    @property
    def between_chunks(self) -> bool:
        return self._state == _SIZE and not (self._line or self.done or self.error)

    def decode(self, data: bytes) -> tuple[bytes, int]:
        parts, at, size = [], 0, len(data)
        if self.between_chunks:  # whole chunks need no state
            while not self.done and (found := _PLAIN_SIZE_LINE(data, at)):
                length = int(found[1], 16)
                end = found.end() + length
                if data[end : end + 2] != b"\r\n":
                    break
                parts.append(data[end - length : end])
                at, self.done = end + 2, not length
        while at < size and not (self.done or self.error):
            if self._state == _DATA:
                parts.append(data[at : at + self._left])
                at += len(parts[-1])
                self._left -= len(parts[-1])
                if not self._left:
                    self._state = _DATA_END
                continue
            end = data.find(b"\n", at) + 1 or size
            self._line += data[at:end]
            self._check_line()
            if not self.error:
                at = end
        return b"".join(parts), at

    def _check_line(self) -> None:
        line, state = self._line, self._state
        if len(line) > {_SIZE: _MAX_SIZE_LINE, _DATA_END: 2}.get(state, MAX_HEAD_BYTES - len(self.trailers)):
            self.error = (
                "a chunk is longer than its size says" if state == _DATA_END else "a line is too long"
            )
            return
        if not line.endswith(b"\n"):
            return
        self._line = b""
        if state == _SIZE and (found := _SIZE_LINE.fullmatch(line)):
            self._left = int(found[1], 16)
            self._state = _DATA if self._left else _TRAILERS
        elif state != _SIZE and line == b"\r\n":
            self._state, self.done = _SIZE, state == _TRAILERS
        elif (
            state == _TRAILERS and (found := FIELD.fullmatch(line)) and found[1].lower() not in _NOT_TRAILERS
        ):
            self.trailers += line
        else:
            self.error = "the chunked framing is malformed"


def chunk(payload: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(payload), payload) if payload else b""


def last_chunk(trailers: bytes | bytearray = b"") -> bytes:
    return b"0\r\n" + trailers + b"\r\n"


def of_request(request: Request) -> Body:
    return Chunked() if request.chunked else Sized(request.content_length or 0)


def of_response(response: Response, method: bytes) -> Body:
    if method == b"HEAD" or response.status in (204, 304):
        return Sized(0)
    if response.chunked:
        return Chunked()
    length = response.content_length
    return Body() if length is None else Sized(length)
