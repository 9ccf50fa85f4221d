"""Read the lines of a file, plain or gzipped. Nothing here seeks, so a pipe reads as a file does."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

BLOCK_BYTES = 256 << 10
MAX_LINE_CHARS = 4 << 20  # a record with its timeline is under 100 KB

_OTHER_PACKINGS = {
    b"\x28\xb5\x2f\xfd": "zstdcat",
    b"\xfd7zXZ": "xzcat",
    b"BZh9": "bzcat",
    b"PK\x03\x04": "unzip -p",
}


class Damaged(Exception):
    """The rest of the file cannot be read. The lines before the damage are valid."""


class _Counted(io.RawIOBase):
    def __init__(self, file: IO[bytes], on_bytes: Callable[[int], None]) -> None:
        self._file, self._on_bytes = file, on_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._file.read(len(buffer))
        buffer[: len(block)] = block
        self._on_bytes(len(block))
        return len(block)


def _as_text(file: io.BufferedReader) -> io.TextIOWrapper:
    plain = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    head = plain.peek(8)
    for magic, program in _OTHER_PACKINGS.items():
        if head.startswith(magic):
            raise Damaged(f"it is compressed, and not with gzip; pipe it in from {program} FILE")
    encoding = json.detect_encoding(head) if any(head[:4]) else "utf-8"
    return io.TextIOWrapper(plain, encoding, "surrogateescape")


def lines_of(file: IO[bytes], on_bytes: Callable[[int], None]) -> Iterator[str]:
    """Yield each line, or the start of one that is too long to be a record. This may raise Damaged."""
    try:
        readline = _as_text(io.BufferedReader(_Counted(file, on_bytes), BLOCK_BYTES)).readline
        while line := readline(MAX_LINE_CHARS):
            piece = line
            while not piece.endswith("\n") and (piece := readline(MAX_LINE_CHARS)):
                # logrotate's copytruncate leaves a long run of zeros in a file that a shell redirects to.
                line = (line + piece).lstrip("\0")[:MAX_LINE_CHARS]
            yield line
    except EOFError:
        raise Damaged("the gzip data is cut short") from None
    except (gzip.BadGzipFile, zlib.error):
        raise Damaged("the gzip data is damaged") from None
    except UnicodeDecodeError as error:
        raise Damaged(f"it is not valid {error.encoding.upper()}") from None
