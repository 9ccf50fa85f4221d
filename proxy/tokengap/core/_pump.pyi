from typing import Any, NoReturn

def open(news_fd: int, tick_seconds: float, blind_seconds: float, most_bytes: int, /) -> None:
    """Once. The source of each stream that stops by itself is written to `news_fd`, as a C int."""

def run() -> NoReturn:
    """The thread's body."""

def splice(
    source: int, sink: int, flags: int, chunked_in: bool, chunked_out: bool, reads: int, looked_at: float, /
) -> None: ...
def take(source: int, /) -> tuple[list[Any], bool, int, float, int, int]:
    """The rows, whether any is in doubt, the count of reads, looked_at, leftover_sent and errno."""

def stop(source: int, /) -> None:
    """Once for each `splice`, before either socket is closed. One more `take` must follow."""
