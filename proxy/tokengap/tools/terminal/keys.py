"""Single key presses, for a full-screen command."""

import asyncio
import os
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pressed_keys() -> Iterator[asyncio.Queue[str]]:
    """The queue stays empty if standard input is no terminal. A terminal that closes presses q."""
    keys = asyncio.Queue[str]()
    if not (sys.stdin and sys.stdin.isatty()):
        yield keys
        return
    fd, loop = sys.stdin.fileno(), asyncio.get_running_loop()

    def read() -> None:
        try:
            typed = os.read(fd, 64)
        except OSError:
            typed = b""
        for key in (typed or b"q").decode(errors="ignore"):
            keys.put_nowait(key)

    before = termios.tcgetattr(fd)
    tty.setcbreak(fd)
    loop.add_reader(fd, read)
    try:
        yield keys
    finally:
        loop.remove_reader(fd)
        if os.isatty(fd):
            termios.tcsetattr(fd, termios.TCSADRAIN, before)
