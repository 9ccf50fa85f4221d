from typing import NoReturn

def open(stopped_pipe: int, tick_seconds: float, blind_seconds: float, most_bytes: int, /) -> None:
    """Call this once. The source of each stream that stops itself goes to `stopped_pipe`, as a C int."""

def run() -> NoReturn:
    """Run this on the core's own thread."""

def start(
    source: int, sink: int, flags: int, chunked_in: bool, chunked_out: bool, reads: int, looked_at: float, /
) -> None: ...
def take(source: int, /) -> tuple[bytes, int, bool, int, float, int, int]:
    """Return the notes, where the last begins, if any is in doubt, reads, looked_at, leftover_sent, errno."""

def stop(source: int, /) -> None:
    """Call this once for each `start`, before either socket is closed. One more `take` must follow."""
