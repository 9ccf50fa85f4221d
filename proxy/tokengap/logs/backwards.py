"""Read a plain log from its end towards its start, so that a time limit leaves out only the oldest lines."""

import os
from collections.abc import Iterator

BLOCK_BYTES = 256 << 10  # a record with its timeline is under 100 KB


def regular_file(log: str | None) -> str | None:
    """Return the path of a `--log` that can be read back. Standard output and pipes cannot."""
    return log if log and log != "-" and os.path.isfile(log) else None


def blocks_from_end(path: str, size: int | None = None) -> Iterator[bytes]:
    """Yield whole lines, a block at a time, from the file's first `size` bytes. This may raise OSError.

    Of a line that is longer than a block, only the start is kept. So no block is over twice that length.
    """
    with open(path, "rb", buffering=0) as file:
        end, rest = os.fstat(file.fileno()).st_size if size is None else size, b""
        while end > 0:
            start = max(0, end - BLOCK_BYTES)
            block, end = os.pread(file.fileno(), end - start, start) + rest, start
            rest, _, lines = block.partition(b"\n") if start else (b"", b"", block)
            # logrotate's copytruncate can leave a long run of zeros before a line.
            rest = rest.lstrip(b"\0")[:BLOCK_BYTES]
            yield lines


def lines_in(block: bytes) -> list[str]:
    return block.decode(errors="surrogateescape").split("\n")
