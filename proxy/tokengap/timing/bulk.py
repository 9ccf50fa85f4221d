"""Choose the code for the steps that take many chunks: `_bulk.c` if it was built, or else `bulk_twin.py`."""

from contextlib import suppress
from importlib import import_module

from tokengap.timing import bulk_twin

steps = bulk_twin  # The compiled module has the same functions.


def choose(*, compiled: bool) -> None:
    global steps
    steps = bulk_twin
    if compiled:
        with suppress(ImportError):
            steps = import_module("tokengap.timing._bulk")


choose(compiled=True)
