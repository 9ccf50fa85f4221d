"""Keep each chunk's three moments for drawing. A long stream is thinned, but not around its stalls."""

import struct
from collections.abc import Iterable

from msgspec import Struct

from tokengap.model import record
from tokengap.model.units import ms

MAX_ROWS = 2048
_ROW = struct.Struct("=5f")


class TimelineRows(Struct, array_like=True, gc=False):
    """A row has the chunk's number, three durations, and the characters so far.

    The durations are from request to sent, from arrived to sent, and from produced to arrived. Unlike
    moments, they stay precise in four bytes.
    """

    rows: bytearray = bytearray()
    stride: int = 1

    def __len__(self) -> int:
        return len(self.rows) // _ROW.size

    def add(self, rows: bytes) -> bool:
        """Say whether it must now be thinned."""
        self.rows += rows
        return len(self.rows) > MAX_ROWS * _ROW.size

    def thin(self, stalls_after: Iterable[int]) -> None:
        rows = list(_ROW.iter_unpack(self.rows))
        last = rows[-1][0]
        keep = {1, last} | {chunk + side for chunk in stalls_after for side in (0, 1)}
        while last / self.stride > MAX_ROWS / 2:
            self.stride *= 2
        self.rows = bytearray().join([_ROW.pack(*r) for r in rows if not r[0] % self.stride or r[0] in keep])

    def columns(self) -> record.Timeline:
        floats = memoryview(bytes(self.rows)).cast("f")
        chunks, sent, hold, lead, chars = (floats[column::5] for column in range(5))
        arrived = [at - held for at, held in zip(sent, hold, strict=True)]
        return record.Timeline(
            chunk=[int(chunk) for chunk in chunks],
            produced_ms=[ms(at - early) for at, early in zip(arrived, lead, strict=True)],
            arrived_ms=[ms(at) for at in arrived],
            sent_ms=[ms(at) for at in sent],
            chars=[int(count) for count in chars] if any(chars) else None,
        )
