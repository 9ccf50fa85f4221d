"""Coverage-guided fuzzing of the compiled steps in bulk against their twin: `make fuzz-bulk`."""

import math
import sys

import atheris

from tokengap.dialects.base import LONGEST_WORD_BYTES, TEXT, Output
from tokengap.dialects.template import EventTemplate
from tokengap.timing import _bulk, bulk_twin
from tokengap.timing.rows import Notes

PLAIN = EventTemplate(Output(0, TEXT), b'{"a":"', b'"}\n\n')
PADDED = EventTemplate(Output(0, TEXT), b'{"a":"', b'","b":"', b'"}\n\n')


def same(step: str, *arguments: object):
    compiled, twin = getattr(_bulk, step)(*arguments), getattr(bulk_twin, step)(*arguments)
    if step in ("narrow", "count"):  # From Python 3.12 on, `sum` rounds better than a plain loop does.
        assert compiled[::2] == twin[::2] and math.isclose(compiled[1], twin[1], abs_tol=1e-9)
    else:
        assert compiled == twin
    return compiled


def well_formed(given: atheris.FuzzedDataProvider, template: EventTemplate) -> None:
    reads, at, (before, after, closing) = [], 0.0, template.parts
    while given.remaining_bytes() > 4:
        at += given.ConsumeUInt(1) ** 2 / 50_000
        sent_at, text = (
            at + given.ConsumeUInt(1) ** 2 / 200_000,
            given.ConsumeBytes(given.ConsumeUInt(1) % 40),
        )
        padding = given.ConsumeBytes(given.ConsumeUInt(1) % 4) if closing else b""
        event = before + text + after + padding + closing
        reads.append((event if given.ConsumeUInt(1) < 250 else text, (at, sent_at, None)))
    notes, stop = Notes.of(reads).packed, given.ConsumeUInt(2) or 1 << 20
    rows, *_ = same("match", notes, 0, stop, 0.0, *template.parts, LONGEST_WORD_BYTES, template.read)
    same("lone", rows, at + given.ConsumeUInt(1) / 1000, 0.15, LONGEST_WORD_BYTES, 0.002, 0.25, 0.15)
    same("stalls", rows, 0.15, 0.0, len(reads), 3)
    table, *_ = same("gaps", rows, 0.0, 0.0, 0.0, len(reads) % 2, 3)
    for column in range(5):
        same("narrow", table, column)
        same("count", table, column, (0.0, 0.002, 0.05, 0.15, 1.0)[: len(reads) % 6])


def damaged(given: atheris.FuzzedDataProvider, template: EventTemplate) -> None:
    """No caller passes such arguments. They must still stay within their memory."""
    start, stop, column = given.ConsumeInt(1), given.ConsumeInt(2), given.ConsumeUInt(1)
    data = given.ConsumeBytes(given.remaining_bytes())
    _bulk.match(data, start, stop, 0.0, *template.parts, LONGEST_WORD_BYTES, template.read)
    _bulk.lone(data, math.inf, 0.15, column, 0.002, 0.25, 0.15)
    _bulk.gaps(data, 0.0, 0.0, 0.0, column, column)
    _bulk.stalls(data, 0.15, 0.0, column, column)
    _bulk.narrow(data, column)
    _bulk.count(data, column, (1.0, math.nan, 0.0))


def one_input(data: bytes) -> None:
    given = atheris.FuzzedDataProvider(data)
    (well_formed if given.ConsumeBool() else damaged)(given, PADDED if given.ConsumeBool() else PLAIN)


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-max_len=1024", "-timeout=10", *sys.argv[1:]], one_input)
    atheris.Fuzz()
