"""Keep many reads or chunks in one `bytes`, so that those which simply flow never become objects.

    notes ──match──▶ rows ──gaps──▶ a table of samples ──▶ histograms and percentiles

`bulk_twin.py` defines those steps. `_bulk.c` repeats these layouts, and `core/_pump.c` that of a note.
"""

import struct
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from math import isnan

from msgspec import Struct

from tokengap.dialects.base import Output
from tokengap.timing.moments import BurstSize, Chunk, Read, Stamp

# One read: arrived_at, sent_at, and the size of its payload, which follows.
NOTE = struct.Struct("=ddQ")
# One chunk: arrived_at, sent_at, its model gap, the model's part of its time between chunks, how long it was
# held upstream, its characters, the bytes of its text, and those of its read if it had one alone.
ROW = struct.Struct("=ddddfIII")
# One chunk's samples. The first chunk of a choice has only a hold, and NaN for the others.
# A chunk that was read late has NaN for its model gap, unless it ended a stall of the model.
SAMPLES = struct.Struct("=5d")
TBT, UPSTREAM_GAP, MODEL_GAP, BUFFERING_GAP, HOLD = range(5)
# A stall within a run is plainly the model's. These are in a table of the same shape.
SECONDS, PROXY_SECONDS, BEGAN_AT, CHUNK, CHARS = range(5)


class Notes(Struct, gc=False):
    """These are reads that passed straight through. Those before `start` have been taken."""

    packed: bytes
    start: int = 0

    @classmethod
    def of(cls, reads: Iterable[Read]) -> "Notes":
        return cls(b"".join([NOTE.pack(came, left, len(data)) + data for data, (came, left, _) in reads]))

    def __bool__(self) -> bool:
        return self.start < len(self.packed)

    def __iter__(self) -> Iterator[Read]:
        rest = Notes(self.packed, self.start)
        while rest:
            yield rest.take()

    def take(self) -> Read:
        arrived_at, sent_at, size = NOTE.unpack_from(self.packed, self.start)
        end = self.start = self.start + NOTE.size + size
        return self.packed[end - size : end], (arrived_at, sent_at, None)


class Run(Struct, gc=False):
    """These are chunks of one choice and kind, which passed straight through and state no clock or count.

    Its rows have each chunk produced as it arrived. That is true only for those that come alone.
    """

    rows: bytes
    output: Output  # of a chunk like them

    def __len__(self) -> int:
        return len(self.rows) // ROW.size

    @property
    def arrived_at(self) -> float:
        arrived_at: float = ROW.unpack_from(self.rows)[0]
        return arrived_at

    @property
    def last_arrived_at(self) -> float:
        arrived_at: float = ROW.unpack_from(self.rows, -ROW.size)[0]
        return arrived_at

    @property
    def last_stamp(self) -> Stamp:
        row = ROW.unpack_from(self.rows, -ROW.size)
        return row[0], row[1], None

    def after(self, earlier: "Run | None", most: int) -> "Run":
        """Return the last of both runs' chunks."""
        return Run((earlier.rows + self.rows if earlier else self.rows)[-most * ROW.size :], self.output)

    def split(self, count: int) -> tuple["Run", "Run"]:
        at = count * ROW.size
        return Run(self.rows[:at], self.output), Run(self.rows[at:], self.output)

    def chunk(self, index: int) -> Chunk:
        arrived_at, sent_at, gap, _, _, chars, size, _ = ROW.unpack_from(self.rows, index * ROW.size)
        output = Output(self.output.choice, self.output.kind, None, chars, None, size)
        return Chunk(arrived_at, sent_at, None, output, arrived_at, gap)

    def chunks(self) -> list[Chunk]:
        return [self.chunk(index) for index in range(len(self))]

    def bursts(self) -> list[BurstSize]:
        kind, rows = self.output.kind, ROW.iter_unpack(self.rows)
        return [BurstSize(silence, 1, size, None, kind) for _, _, silence, _, _, _, size, _ in rows]


def values(table: bytes, column: int) -> list[float]:
    """Return one column of a table of samples."""
    return list(filterfalse(isnan, memoryview(table).cast("d")[column :: HOLD + 1]))
