"""The lines of a log, however it was saved: gzipped, cut short, or re-encoded by a Windows shell.

Nothing here seeks, so a pipe reads as a file does, and no input makes it hold more than one bounded line.
"""

import codecs
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

BLOCK_BYTES = 256 << 10
MAX_LINE_BYTES = 4 << 20  # a record with its timeline is under 100 KB

_GZIP = b"\x1f\x8b"
_OTHER_PACKINGS = {
    b"\x28\xb5\x2f\xfd": "zstdcat",
    b"\xfd7zXZ": "xzcat",
    b"BZh9": "bzcat",
    b"PK\x03\x04": "unzip -p",
}


class Unreadable(Exception):
    """The rest of the file cannot be read. The lines before were sound."""


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    for block in blocks:
        head += block
        if len(head) >= 8:
            break
    return head, chain([head], blocks)


def _gunzip(blocks: Iterable[bytes]) -> Iterator[bytes]:
    member = zlib.decompressobj(31)
    try:
        for block in blocks:
            while block:
                if member.eof:  # `cat a.gz b.gz` is gzip too
                    member = zlib.decompressobj(31)
                yield member.decompress(block, BLOCK_BYTES)
                block = member.unused_data if member.eof else member.unconsumed_tail
        yield member.flush()
    except zlib.error:
        raise Unreadable("the gzip data is damaged") from None
    if not member.eof:
        raise Unreadable("the gzip data is cut short")


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    head, blocks = _peek(blocks)
    if head.startswith(_GZIP):
        head, blocks = _peek(_gunzip(blocks))
    for magic, program in _OTHER_PACKINGS.items():
        if head.startswith(magic):
            raise Unreadable(f"it is compressed, and not with gzip; try {program} FILE | tokengap report -")
    zeros = [byte == 0 for byte in head[:4]]
    if head.startswith(codecs.BOM_UTF16_LE) or zeros == [False, True, False, True]:
        return (text.encode() for text in codecs.iterdecode(blocks, "utf-16-le", "replace"))
    if head.startswith(codecs.BOM_UTF16_BE) or zeros == [True, False, True, False]:
        return (text.encode() for text in codecs.iterdecode(blocks, "utf-16-be", "replace"))
    return blocks


def split(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Each line without its end, and at most about MAX_LINE_BYTES of it. Raises Unreadable."""
    rest, line_end = b"", None
    try:
        for block in _as_utf8(blocks):
            # logrotate's copytruncate leaves a run of zeros in a file that a shell redirects to.
            block = block.replace(b"\0", b"")
            if line_end is None and (b"\n" in block or b"\r{" in block):
                line_end = b"\n" if b"\n" in block else b"\r"
            first, *others = block.split(line_end or b"\n")
            if len(rest) < MAX_LINE_BYTES:
                rest += first
            for following in others:
                yield rest
                rest = following
    except Unreadable:
        if rest:
            yield rest
        raise
    if rest:
        yield rest
