"""Find a buffer's shape from the sizes and times of what it released."""

import math
from array import array
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from tokengap.model.terms import Reason
from tokengap.timing.held import SPREAD_SECONDS
from tokengap.timing.rows import ROW, Run

MAX_RELEASES = 64
_SIZE_TOLERANCE = 0.05  # The chunked framing makes a full buffer's payload vary by this share.
_PERIOD_TOLERANCE = 0.2  # The wait for the next chunk makes a timer's period vary by this share.
_LEAST_PAYLOAD = 0.88  # The headers and the framing take no more than the rest of a buffer.
_EVENT_ENDINGS = (b"\n", b"\r", b"}", b"]")
_GZIP_HEADER_BYTES = 10  # Caddy and Starlette send it ahead of the rest


class Release(Struct, gc=False):
    """A release is the reads that came together after a silence."""

    at: float
    silence: float
    size_bytes: int = 0
    mid_event: bool = False  # it ended in the middle of one


_FIELDS = len(Release.__struct_fields__)


class BufferShape(NamedTuple):
    reason: Reason | None
    burst_bytes: int | None = None
    period_seconds: float | None = None
    cut: bool = False  # most releases ended in the middle of an event


class Releases:
    """Collects the first releases of one response. A release begins after `quiet` seconds without a read."""

    __slots__ = ("_compressed", "_fields", "_last_read_at", "_open_until", "quiet")

    def __init__(self, quiet: float, *, compressed: bool, since: float = 0.0) -> None:
        self.quiet = quiet
        self._fields = array("d")  # those of each `Release` in turn, which take less memory so
        self._compressed = compressed
        self._last_read_at = since
        self._open_until = math.inf  # later reads are the usual flow, and no part of the release

    def found(self) -> list[Release]:
        each = zip(*(self._fields[field::_FIELDS] for field in range(_FIELDS)), strict=True)
        return [Release(at, silence, int(size), bool(mid_event)) for at, silence, size, mid_event in each]

    def add(self, at: float, data: bytes) -> None:
        is_header = self._compressed and not self._fields and len(data) <= _GZIP_HEADER_BYTES
        silence, self._last_read_at = at - self._last_read_at, at
        if (at <= self._open_until or silence > self.quiet) and data and not is_header:
            self._note(at, silence, len(data), not (self._compressed or data.endswith(_EVENT_ENDINGS)))

    def add_run(self, run: Run, longest_silence: float, last_at: float) -> None:
        has_room = len(self._fields) < MAX_RELEASES * _FIELDS
        if self._last_read_at <= self._open_until or (has_room and longest_silence > self.quiet):
            for at, _, silence, _, _, _, _, size in ROW.iter_unpack(run.rows):
                if silence > self.quiet or at <= self._open_until:
                    self._note(at, silence, size, False)
        self._last_read_at = last_at

    def _note(self, at: float, silence: float, size: int, mid_event: bool) -> None:
        fields = self._fields
        if fields and silence <= self.quiet:
            began_at, silence, earlier_size, _ = fields[-_FIELDS:]
            fields[-_FIELDS:] = array("d", (began_at, silence, earlier_size + size, mid_event))
        elif len(fields) < MAX_RELEASES * _FIELDS:
            fields.fromlist([at, silence, size, mid_event])
            self._open_until = at + SPREAD_SECONDS


def releases_of(reads: Iterable[tuple[float, bytes]], quiet: float, *, compressed: bool) -> list[Release]:
    releases = Releases(quiet, compressed=compressed)
    for at, data in reads:
        releases.add(at, data)
    return releases.found()


def shape_of(runs: Sequence[Sequence[Release]]) -> BufferShape:
    """`runs` has the releases of one or more responses that the same buffer held."""
    if 2 * sum(len(releases) == 1 for releases in runs) > len(runs):
        return BufferShape(Reason.WHOLE)
    # The end of the answer forces the last release early, and the first shares the buffer with the headers.
    full = [each for releases in runs for each in releases[1:-1]] or [releases[0] for releases in runs]
    sizes = [each.size_bytes for each in full]
    size, even = int(median(sizes)), _most_near(sizes, _SIZE_TOLERANCE)
    cut = 2 * sum(each.mid_event for each in full) > len(full)
    if (size % 1024 == 0 and 2 * sizes.count(size) > len(sizes)) or (cut and even):
        return BufferShape(Reason.SIZE, _round_size(size), cut=cut)
    pairs = [pair for releases in runs for pair in pairwise(releases[:-1])]
    periods = [later.at - earlier.at for earlier, later in pairs]
    # Output that flows between silences is a lossy link's, however evenly those are spaced.
    silent = 2 * sum(later.silence for _, later in pairs) >= sum(periods)
    if len(periods) >= 2 and silent and _most_near(periods, _PERIOD_TOLERANCE):
        return BufferShape(Reason.TIMER, period_seconds=median(periods))
    return BufferShape(None)


def _most_near(values: Sequence[float], tolerance: float) -> bool:
    middle = median(values)
    return 3 * sum(abs(value - middle) <= tolerance * middle for value in values) >= 2 * len(values)


def _round_size(size: int) -> int:
    """A buffer's size is usually a power of two."""
    power = 1 << (size - 1).bit_length()
    return power if size >= _LEAST_PAYLOAD * power else size
