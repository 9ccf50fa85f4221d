"""Find requests by id in the proxy's own log, when memory does not have them."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

import msgspec

from tokengap.judge.selection import Selection
from tokengap.logs.backwards import blocks_from_end, lines_in, regular_file
from tokengap.logs.log import LogReader
from tokengap.model.record import Record

MAX_SECONDS = 2.0  # the page gives up on an answer after 5 s
MAX_WHOLE, MAX_PARTIAL = 200, 50  # matches
REMEMBERED, REMEMBERED_SECONDS = 4, 60.0  # the page repeats its search every 2 s


class Found(NamedTuple):
    records: list[Record]  # the newest first: those with the whole id, or else those with a part of it
    complete: bool  # the whole log was searched


def _search(path: str, text: str, deadline: float) -> Found:
    wanted, log = Selection(q=text), LogReader(path)
    needle = msgspec.json.encode(text)[1:-1]
    whole: list[Record] = []
    partial: list[Record] = []
    complete = False
    with suppress(OSError):
        for block in blocks_from_end(path):
            if monotonic() > deadline or len(whole) >= MAX_WHOLE:
                break
            # Once no more parts are needed, the quotes spare us the lines that have only a part.
            sought = b'"%b"' % needle if whole or len(partial) >= MAX_PARTIAL else needle
            if sought in block.lower():
                lines = b"\n".join(line for line in reversed(block.split(b"\n")) if sought in line.lower())
                for record in filter(wanted.finds, log.records_in(lines_in(lines))):
                    (whole if wanted.is_whole_id(record) else partial).append(record)
        else:
            complete = True
    return Found(whole[:MAX_WHOLE] or partial[:MAX_PARTIAL], complete)


class LogSearch:
    """One search runs at a time, in a thread, from the newest line backwards."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._remembered: dict[tuple[str, str], tuple[float, Found]] = {}

    async def find(self, log: str | None, text: str) -> Found:
        """`text` is in lower case. A log that is no regular file has nothing to find."""
        if not (text and (path := regular_file(log))):
            return Found([], complete=True)
        asked_at = monotonic()
        async with self._turn:
            at, found = self._remembered.get((path, text), (0.0, None))
            if found and asked_at - at < REMEMBERED_SECONDS:
                return found
            waited = monotonic() - asked_at
            found = await asyncio.to_thread(_search, path, text, asked_at + MAX_SECONDS)
            if found.complete or waited < MAX_SECONDS / 10:  # or else the next try may get further
                self._remembered.pop((path, text), None)
                self._remembered[path, text] = asked_at, found
                self._remembered = dict([*self._remembered.items()][-REMEMBERED:])
            return found
