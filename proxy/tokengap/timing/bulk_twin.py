"""Define the steps that take many chunks at once. `_bulk.c` gives the same results faster."""

import math
import struct
from bisect import bisect_right
from collections.abc import Callable
from itertools import pairwise

from tokengap.dialects.base import Output
from tokengap.timing.rows import NOTE, ROW, SAMPLES, values


def match(
    notes: bytes,
    start: int,
    stop: int,
    last_at: float,
    before: bytes,
    after: bytes,
    closing: bytes,
    word_bytes: int,
    read: Callable[[bytes], Output | None],
    /,
) -> tuple[bytes, int, float, int]:
    """Make rows of the notes from `start` on, until one begins at `stop` or `read` does not take one.

    Return the rows, where their notes end, the longest silence, and how many rows at the end are blank.
    A text of plain ASCII within the template's three parts, of up to `word_bytes`, needs no `read`.
    """
    rows, longest, blanks = [], 0.0, 0
    while start < min(stop, len(notes)):
        arrived_at, sent_at, size = NOTE.unpack_from(notes, start)
        end = start + NOTE.size + size
        if not (output := read(notes[end - size : end])):
            break
        gap = arrived_at - last_at
        rows.append(ROW.pack(arrived_at, sent_at, gap, gap, 0.0, output.chars, output.text_bytes, size))
        start, last_at, longest, blanks = end, arrived_at, max(longest, gap), (blanks + 1) * output.blank
    return b"".join(rows), start, longest, blanks


def lone(
    rows: bytes,
    known_until: float,
    threshold: float,
    word_bytes: int,
    together: float,
    spread_share: float,
    longest_spread: float,
    /,
) -> int:
    """Count the first rows that are each a burst of their own, and need no judging.

    Those are on time, or have at most `word_bytes` of text after a silence that is clearly the model's.
    """
    unpacked = list(ROW.iter_unpack(rows))
    pairs = pairwise(row[0] for row in unpacked)
    known_until = next((at for at, next_at in pairs if next_at - at <= together), known_until)
    for count, (arrived_at, sent_at, silence, _, _, _, text_bytes, _) in enumerate(unpacked):
        hold, spread = sent_at - arrived_at, max(together, min(longest_spread, spread_share * silence))
        is_plain = silence + hold <= threshold or (text_bytes <= word_bytes and 2 * hold < silence)
        if arrived_at + spread >= known_until or not is_plain:
            return count
    return len(unpacked)


def gaps(
    rows: bytes, received_at: float, last_arrived_at: float, last_sent_at: float, chunks: int, chars: int, /
) -> tuple[bytes, bytes, int, float]:
    """Return a table of samples, rows for the timeline, `chars` after these rows, and the longest TBT.

    `chunks` and `chars` count what came before. If nothing did, the two last times are not used.
    """
    table: list[float] = []
    timeline: list[float] = []
    longest = 0.0
    for arrived_at, sent_at, model_gap, model_part, held, own_chars, _, _ in ROW.iter_unpack(rows):
        tbt, hold = sent_at - last_sent_at, sent_at - arrived_at
        if chunks:
            table += (tbt, arrived_at - last_arrived_at, model_gap, max(0.0, tbt - model_part), hold)
            longest = max(longest, tbt)
        else:
            table += (math.nan, math.nan, math.nan, math.nan, hold)
        last_arrived_at, last_sent_at, chunks, chars = arrived_at, sent_at, chunks + 1, chars + own_chars
        timeline += (chunks, sent_at - received_at, hold, held, chars)
    return struct.pack(f"{len(table)}d", *table), struct.pack(f"{len(table)}f", *timeline), chars, longest


def stalls(rows: bytes, threshold: float, last_sent_at: float, chunks: int, chars: int, /) -> bytes:
    """Return a table of the stalls before these rows of a run. The last three are as in `gaps`."""
    table = []
    for _, sent_at, model_gap, _, _, own_chars, _, _ in ROW.iter_unpack(rows):
        if (tbt := sent_at - last_sent_at) > threshold:
            table.append(SAMPLES.pack(tbt, max(0.0, tbt - model_gap), last_sent_at, chunks, chars))
        last_sent_at, chunks, chars = sent_at, chunks + 1, chars + own_chars
    return b"".join(table)


def narrow(table: bytes, column: int, /) -> tuple[bytes, float, float]:
    """Return a column in single precision, with its exact sum and its largest value, or zero."""
    samples = values(table, column)
    return struct.pack(f"{len(samples)}f", *samples), sum(samples), max(0.0, *samples, 0.0)


def count(table: bytes, column: int, edges: tuple[float, ...], /) -> tuple[list[int], float, float]:
    """Count a column by bucket, and last what is beyond the edges. The sum and the largest value follow."""
    samples = values(table, column)
    ordered = sorted(samples)
    ends = [0, *(bisect_right(ordered, edge) for edge in edges), len(ordered)]
    return [end - start for start, end in pairwise(ends)], sum(samples), max(0.0, *ordered[-1:], 0.0)
