"""Write lines on a thread of their own, so that a full disk or a blocked pipe only drops lines."""

import logging
import os
import select
import stat
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, islice, takewhile

MAX_QUEUED_BYTES = 16 << 20
FILE_BATCH_BYTES = 256 << 10  # for files; in a pipe, only writes up to PIPE_BUF are atomic
STUCK_SECONDS = 2.0  # at exit, the remaining lines are dropped after this long without progress

logger = logging.getLogger("tokengap")


class LineWriter:
    """It writes to a file's path, or to a descriptor that is already open."""

    def __init__(self, target: str | int) -> None:
        self.dropped = 0
        self.max_queued_bytes: float = MAX_QUEUED_BYTES
        self._target = target
        self._fd: int | None = None
        self._lines: deque[bytes] = deque()  # with those that are being written
        self._queued_bytes = 0
        self._batch_bytes: int = select.PIPE_BUF
        self._changed = threading.Condition()
        self._reopen = self._closing = self._failing = False
        self._torn = False  # the file ends in part of a line
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def add(self, lines: Iterable[bytes]) -> None:
        with self._changed:
            for line in lines:
                if self._queued_bytes > self.max_queued_bytes:
                    self.dropped += 1
                else:
                    self._queued_bytes += len(line)
                    self._lines.append(line)
            self._changed.notify()

    def reopen(self) -> None:
        with self._changed:
            self._reopen = True
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        queued = None
        while self._thread.is_alive() and queued != self._queued_bytes:
            queued = self._queued_bytes
            self._thread.join(STUCK_SECONDS)
        self.dropped += len(self._lines)

    def _run(self) -> None:
        self._write([])  # creates the file
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines or self._reopen or self._closing)
                reopen, self._reopen = self._reopen, False
                sizes = takewhile(self._batch_bytes.__ge__, accumulate(map(len, self._lines)))
                batch = list(islice(self._lines, max(1, len(list(sizes)))))
            if reopen:
                self._close_file()
            lost = self._write(batch)
            with self._changed:
                for _ in batch:
                    self._queued_bytes -= len(self._lines.popleft())
                self.dropped += lost
                if self._closing and not self._lines:
                    break
        self._close_file()

    def _close_file(self) -> None:
        if self._fd is not None and isinstance(self._target, str):
            with suppress(OSError):
                os.close(self._fd)
            self._fd = None

    def _open(self) -> int:
        if isinstance(self._target, int):
            return self._target
        fd = os.open(self._target, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._torn = False
        if size := os.fstat(fd).st_size:
            with suppress(OSError), open(self._target, "rb") as file:
                self._torn = os.pread(file.fileno(), 1, size - 1) != b"\n"
        return fd

    def _write(self, lines: list[bytes]) -> int:
        """Write the lines, and return how many were not written completely."""
        rest = data = b"".join(lines)
        try:
            if self._fd is None:
                self._fd = self._open()
                is_file = stat.S_ISREG(os.fstat(self._fd).st_mode)
                self._batch_bytes = FILE_BATCH_BYTES if is_file else select.PIPE_BUF
            rest = b"\n" + data if self._torn and data else data
            while rest:
                try:
                    taken = os.write(self._fd, rest)
                except BlockingIOError:  # standard output can be inherited non-blocking
                    select.select([], [self._fd], [])
                    continue
                self._torn, rest = rest[taken - 1 : taken] != b"\n", rest[taken:]
        except OSError as error:
            if not self._failing:
                logger.warning("cannot write the log (%s); records are dropped and counted", error.strerror)
            self._failing = True
            return min(len(lines), rest.count(b"\n"))
        self._failing = False
        return 0
