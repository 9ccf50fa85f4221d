"""Parse JSON of any size in bounded time and memory.

What is huge in an answer is its middle: vectors, logprobs, an image. Its type and model are at the start,
and its finish reason and usage at the end. So past a limit we keep the two ends, and join them.
"""

import json
import re
from typing import Any

import orjson

MAX_WHOLE_BYTES = 512 << 10
END_BYTES = 16 << 10
_MAX_DEPTH = 64

# A string, which may be cut short, or a bracket or comma. Read backwards, an escape follows its quote.
_FORWARDS = re.compile(rb'"(?:[^"\\]++|\\.)*+(")?|[][{},]', re.DOTALL)
_BACKWARDS = re.compile(rb'"(?:[^"]++|"\\)*+"?|[][{},]')
_CLOSERS = {b"{": b"}", b"[": b"]"}


def trim(buffer: bytearray, limit: int = MAX_WHOLE_BYTES) -> None:
    """Drop what `parse` will not look at.

    The rest stays over the limit, even after a field's name is removed.
    """
    del buffer[limit : -2 * END_BYTES]


def parse(payload: bytes, limit: int = MAX_WHOLE_BYTES) -> Any:
    """Return None for what is not JSON."""
    if len(payload) > limit:
        payload = _join(payload[:END_BYTES], payload[-END_BYTES:])
    try:
        return orjson.loads(payload)
    except orjson.JSONDecodeError:
        # Clients accept broken UTF-8, lone surrogates and -Infinity (in logprobs), so we must too.
        try:
            return json.loads(payload.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None


def _join(head: bytes, tail: bytes) -> bytes:
    """Join the two ends.

    Containers that are open at both ends are assumed to be the same, and deeper ones are closed.
    """
    head, owed = _whole_members(head)
    shared, rest = 0, b""
    for closer, (tail_closer, members) in zip(owed, _open_containers(tail), strict=False):
        if closer != tail_closer:
            break
        shared, rest = shared + 1, tail[members:]
    return head + owed[shared:][::-1] + rest


def _whole_members(head: bytes) -> tuple[bytes, bytes]:
    """Return `head` up to its last whole member, and the brackets that must close it, outermost first."""
    owed, cut, owed_at_cut = b"", 0, b""
    for found in _FORWARDS.finditer(head):
        token = found[0]
        if token == b",":
            cut, owed_at_cut = found.start(), owed
        elif token in _CLOSERS:
            owed += _CLOSERS[token]
            if len(owed) > _MAX_DEPTH:
                break
        elif token in (b"}", b"]"):
            owed = owed[:-1]
        elif not found[1]:
            before = head[: found.start()].rstrip()
            if before.endswith(b":"):  # a long text is still output
                return before + b'"..."', owed
    return head[:cut], owed_at_cut


def _open_containers(tail: bytes) -> list[tuple[int, int]]:
    """List the containers that began before `tail`, outermost first.

    Each has its closing bracket, and where its whole members begin.
    """
    containers: list[tuple[int, int]] = []
    for found in _BACKWARDS.finditer(tail[::-1]):
        token, at = found[0], len(tail) - found.end()
        if token in (b"}", b"]"):
            containers.append((token[0], at))
        elif containers and token == b",":
            containers[-1] = containers[-1][0], at
        elif containers and token in _CLOSERS:
            containers.pop()
    return containers
