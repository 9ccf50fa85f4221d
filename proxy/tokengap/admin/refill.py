"""After a start, fill the day's figures and lists from the log. It never counts into /metrics."""

import asyncio
import os
from collections.abc import Iterator
from itertools import islice
from time import monotonic

from tokengap.admin.day import DAY_SECONDS
from tokengap.admin.store import Store, kept_of
from tokengap.admin.window import Window
from tokengap.config.settings import Settings
from tokengap.core.faults import log_fault
from tokengap.judge.timeouts import with_timeouts
from tokengap.logs.backwards import blocks_from_end, lines_in, regular_file
from tokengap.logs.log import LogReader
from tokengap.model.record import Record

MAX_SECONDS = 120.0
MAX_OLD_IN_A_ROW = 20_000  # fewer may come from a clock that was wrong for a while
BATCH = 250  # records that are counted between two turns of the event loop
CHECK_MEMORY_EVERY = 20  # batches


class Refill:
    """It reads the newest lines first, and keeps `window.origin` up to date with how far it has got."""

    def __init__(self, window: Window, store: Store, settings: Settings) -> None:
        """Make it before the first request, because it reads only what the log holds at this moment."""
        self._window, self._store, self._settings = window, store, settings
        self._path = regular_file(settings.log)
        self._size = os.path.getsize(self._path) if self._path else 0
        self._deadline = 0.0
        self._has_whole_day = self._finished = False
        window.origin = "reading" if self._path else "not_a_file" if settings.log else "no_log"
        if settings.log and settings.log != "-" and not os.path.exists(settings.log):
            window.origin = "log_start"

    async def run(self) -> None:
        if not self._path:
            return
        window, self._deadline = self._window, monotonic() + MAX_SECONDS
        try:
            await self._read(self._path)
        except Exception as error:
            if not isinstance(error, OSError):
                log_fault(error)
            window.origin = "unreadable"
        else:
            window.origin = "log_start" if self._finished else "time_limit"
            if self._has_whole_day:
                window.note_known_since(-DAY_SECONDS)
        finally:
            self._deadline = 0.0  # after a cancellation, this ends the thread's work too

    async def _read(self, path: str) -> None:
        records, batches, day = with_timeouts(self._newest_first(path)), 0, self._window.day
        while batch := await asyncio.to_thread(lambda: list(islice(records, BATCH))):
            began = monotonic()
            kept = [kept_of(record, self._settings.budgets_of(record.model)) for record in batch]
            self._window.add_earlier(kept)
            for each in kept:
                self._store.add_earlier(each)
            if (batches := batches + 1) % CHECK_MEMORY_EVERY == 0:
                day.keep_within_memory()
            if day.full_until is not None:
                return
            await asyncio.sleep(monotonic() - began)  # the workers may share this core
        day.keep_within_memory()

    def _newest_first(self, path: str) -> Iterator[Record]:
        """A thread runs this. It ends once many records in a row are from over a day ago."""
        log, started = LogReader(path), self._window.started_unix
        old_in_a_row = 0
        for block in blocks_from_end(path, self._size):
            if monotonic() > self._deadline:
                return
            lines = [line for line in lines_in(block) if line]
            records = [(record.ended, record) for record in log.records_in(lines)]
            self._window.unread_lines += max(0, len(lines) - len(records))
            # A time in the future is damage, or comes from a clock that has since been set back.
            yield from (each for ended, each in reversed(records) if -DAY_SECONDS < ended - started < 1)
            for ended, _ in reversed(records):
                old_in_a_row = (old_in_a_row + 1) * (ended <= started - DAY_SECONDS)
            if old_in_a_row >= MAX_OLD_IN_A_ROW:
                break
        self._finished, self._has_whole_day = True, old_in_a_row > 0
