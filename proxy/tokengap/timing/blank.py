"""Measure the white space at the end of an answer. To a user, a model that writes only that is silent."""

from tokengap.dialects.base import Output
from tokengap.timing.moments import Stamp
from tokengap.timing.rows import Run

# Less than either is an indent or a few blank lines that the limit happened to fall in.
MIN_SECONDS = 2.0
MIN_CHARS = 32


class BlankEnd:
    __slots__ = ("_began_at", "_chars", "_seconds")

    def __init__(self) -> None:
        self._began_at = self._seconds = 0.0
        self._chars = 0

    @property
    def long(self) -> bool:
        return self._seconds >= MIN_SECONDS and self._chars >= MIN_CHARS

    def add(self, chunks: list[tuple[Stamp, Output]]) -> None:
        """It looks back from the last chunk, which is nearly always enough."""
        began_at, chars, earlier = 0.0, 0, self._chars
        for (arrived_at, _, _), output in reversed(chunks):
            if not output.blank:
                earlier = 0
                break
            began_at, chars = arrived_at, chars + (output.chars or 1)
        if not earlier:
            self._began_at = began_at
        (last_at, _, _), _ = chunks[-1]
        self._chars, self._seconds = earlier + chars, last_at - self._began_at

    def add_run(self, run: Run, blanks: int) -> None:
        """`blanks` counts the chunks at its end that are blank."""
        if blanks < len(run):
            self._chars = 0
        if blanks:
            chunks = run.split(len(run) - blanks)[1].chunks()
            self._began_at = self._began_at if self._chars else chunks[0].arrived_at
            self._chars += sum(chunk.output.chars for chunk in chunks)
            self._seconds = chunks[-1].arrived_at - self._began_at

    def add_whole(self, text: str, seconds: float) -> None:
        """An answer that is not streamed is taken to have been made at an even pace."""
        self._chars = len(text) - len(text.rstrip())
        self._seconds = seconds * self._chars / len(text)
