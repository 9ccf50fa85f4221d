"""Counts of requests across all workers, in shared memory, since a report would come too late for them.

Each worker writes only its own slot, so there are no locks.
"""

import mmap
import os


def create(slots: int) -> int:
    """A descriptor to open `RequestCounts` on."""
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("tokengap")
    else:
        import tempfile  # only here, since it costs each process 0.8 MB

        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    os.ftruncate(fd, 3 * 8 * slots)
    return fd


class RequestCounts:
    def __init__(self, fd: int) -> None:
        cells = memoryview(mmap.mmap(fd, 0)).cast("q")
        slots = len(cells) // 3
        self.active, self.waiting = cells[:slots], cells[slots : 2 * slots]
        self.unreported = cells[2 * slots :]  # the records that would be lost with the worker

    def clear(self, slot: int) -> None:
        self.active[slot] = self.waiting[slot] = self.unreported[slot] = 0
