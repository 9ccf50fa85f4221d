"""Counts of requests across all workers, in shared memory, since a report would come too late for them.

Each worker writes only its own slot, so there are no locks.
"""

import mmap
import os
import tempfile


def create(slots: int) -> int:
    """A descriptor to open boards on."""
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("tokengap")
    else:
        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    os.ftruncate(fd, 16 * slots)
    return fd


class Board:
    def __init__(self, fd: int) -> None:
        cells = memoryview(mmap.mmap(fd, 0)).cast("q")
        self.active = cells[: len(cells) // 2]  # by slot
        self.waiting = cells[len(cells) // 2 :]

    def clear(self, slot: int) -> None:
        self.active[slot] = self.waiting[slot] = 0
