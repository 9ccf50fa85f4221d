"""Show the progress of a long read on standard error. A short read shows nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from rich.console import Console

QUIET_SECONDS = 1.0
PLAIN_SECONDS = 10.0  # between lines, where there is no terminal to redraw


@contextmanager
def reading(paths: Sequence[str]) -> Iterator[Callable[[int], None]]:
    """Give a function to call with the size of each read."""
    sized = all(path != "-" and os.path.isfile(path) for path in paths)
    total = sum(map(os.path.getsize, paths)) if sized else 0
    out = Console(stderr=True, highlight=False)
    status = out.status("")
    done, due = 0, monotonic() + (QUIET_SECONDS if out.is_terminal else PLAIN_SECONDS)

    def advance(size: int) -> None:
        nonlocal done, due
        done += size
        if monotonic() >= due:
            text = f"read {done / 1e6:,.0f} MB" + (f" of {total / 1e6:,.0f}" if total >= done else "")
            if out.is_terminal:
                status.update(text)
                status.start()
            else:
                out.print(f"tokengap: {text}")
                due = monotonic() + PLAIN_SECONDS

    try:
        yield advance
    finally:
        status.stop()
