"""Keep the stretches of a stream in which this proxy was not reading, so that no view trusts their times."""

from msgspec import Struct

from tokengap.model.record import Unread
from tokengap.model.units import ms

MAX_STRETCHES = 20  # The last one then grows, and covers what lies between the later ones too.


class _Stretch(Struct, gc=False):
    began_at: float
    ended_at: float
    first_chunk: int
    last_chunk: int


class UnreadChunks:
    """It counts them all, but lists a stretch only if that is longer than the stall threshold."""

    def __init__(self, threshold: float) -> None:
        self.count = 0
        self._threshold = threshold
        self._stretches: list[_Stretch] = []

    def add(self, chunk: int, unread_since: float, read_at: float) -> None:
        self.count += 1
        stretches = self._stretches
        if not stretches or unread_since > stretches[-1].ended_at:
            if stretches and not self._is_long(stretches[-1]):
                stretches.pop()
            if len(stretches) < MAX_STRETCHES:
                stretches.append(_Stretch(unread_since, read_at, chunk, chunk))
        stretches[-1].ended_at, stretches[-1].last_chunk = read_at, chunk

    def _is_long(self, stretch: _Stretch) -> bool:
        return stretch.ended_at - stretch.began_at > self._threshold

    def listed(self, received_at: float) -> list[Unread]:
        return [
            Unread(
                at_ms=ms(each.began_at - received_at),
                length_ms=ms(each.ended_at - each.began_at),
                first_chunk=each.first_chunk,
                last_chunk=each.last_chunk,
            )
            for each in filter(self._is_long, self._stretches)
        ]
