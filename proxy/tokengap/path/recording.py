"""Keep one response as it reached the client. Times are seconds since the request was sent."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate

from tokengap.dialects import compression
from tokengap.dialects.base import Unmeasurable

FREEZE_SECONDS = 0.025  # shorter pauses are not noticed, so a read can be this much later than a freeze


@dataclass
class Recording:
    path: str
    request_id: str = ""
    status: int | None = None
    head_at: float = 0.0
    headers: list[tuple[str, str]] = field(default_factory=list, repr=False)  # spelt as they were sent
    reads: list[tuple[float, bytes]] = field(default_factory=list, repr=False)
    ended_at: float = 0.0
    failure: str | None = None  # why the connection failed, in words for a person
    stopped: bool = False  # the probe hung up first
    freezes: list[tuple[float, float]] = field(default_factory=list)  # when the probe was not running

    @property
    def accepted(self) -> bool:
        return 200 <= (self.status or 0) < 300

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.reads)

    @property
    def encoding(self) -> str:
        return self.header("content-encoding").lower().replace("identity", "")

    def decoded(self) -> Iterator[tuple[float, bytes]]:
        """Give the body in small pieces, each with the time of its read, as far as it decompresses."""
        with suppress(Unmeasurable):
            decoder = compression.decoder_for(self.encoding) or compression.Identity()
            yield from ((at, piece) for at, data in self.reads for piece in decoder.pieces(data))

    def is_larger_than(self, size: int) -> bool:
        """Decompressing can make a body a thousand times larger, so this stops at `size`."""
        return any(total > size for total in accumulate(len(piece) for _, piece in self.decoded()))

    def header(self, name: str) -> str:
        return ", ".join(value for each, value in self.headers if each.lower() == name.lower())

    def unread_since(self, at: float) -> float | None:
        """If a read at this time had to wait for the probe, return the earliest that it can have come."""
        return next((start for start, end in self.freezes if start < at <= end + FREEZE_SECONDS), None)

    def delay_ms(self, due_ms: float, read_ms: float) -> float:
        """Say how late a chunk came. Time in which the probe was not running does not count."""
        since = self.unread_since(read_ms / 1000)
        return round(max(0.0, (read_ms if since is None else since * 1000) - due_ms), 3)
