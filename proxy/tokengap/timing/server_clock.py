"""Model gaps from the clock that some servers put in each event.

Only differences are used, so the two clocks need not agree. To draw `produced` on our own clock, the
chunk that came fastest so far is taken to have come in no time.
"""

from tokengap.timing.moments import Chunk

_TOLERANCE_SECONDS = 0.05
_DRIFT = 0.001


class ServerClock:
    def __init__(self, requested_at: float) -> None:
        self._requested_at = requested_at
        self._first: float | None = None
        self._last = 0.0
        self._offset = float("inf")
        self._broken = False
        self._placed_last = False  # whether `_last` is the reading of the chunk just before

    def follow(self, chunk: Chunk) -> bool:
        """As `place`, but quicker, for a lone chunk that tells nothing new about the clock."""
        reading = chunk.output.clock
        if (
            reading is None
            or not self._placed_last
            or not self._last < reading <= chunk.arrived_at - self._offset
        ):
            return False
        chunk.produced_at, chunk.model_gap, self._last = reading + self._offset, reading - self._last, reading
        return True

    def skip(self) -> None:
        """A burst was placed without it."""
        self._placed_last = False

    def place(self, burst: list[Chunk], produced_before: float) -> bool:
        """Say when each chunk was produced, or return False if the clock cannot speak for this burst."""
        continues, self._placed_last = self._placed_last, False
        readings = None if self._broken else _readings(burst)
        if readings is None:
            return False
        if self._first is None:
            self._first = self._last = readings[0]
        for chunk, reading in zip(burst, readings, strict=True):
            self._offset = min(self._offset, chunk.arrived_at - reading)

        # A step back shows as such. A step forward has the server at work since before it was asked.
        allowance = _TOLERANCE_SECONDS + _DRIFT * (burst[-1].arrived_at - self._requested_at)
        too_early = self._first + self._offset < self._requested_at - allowance
        if too_early or readings[0] < self._last or readings != sorted(readings):
            self._broken = True
            return False
        last, self._last = self._last, readings[-1]
        if self._last == self._first:  # a clock that has never moved may be a constant
            self._placed_last = len(burst) == 1 and produced_before == self._requested_at
            return False

        self._placed_last = True
        if not continues:
            last = min(readings[0], produced_before - self._offset)
        for chunk, reading in zip(burst, readings, strict=True):
            chunk.produced_at, chunk.model_gap = reading + self._offset, reading - last
            last = reading
        return True


def _readings(burst: list[Chunk]) -> list[float] | None:
    """When one token makes several events, llama.cpp puts its clock on the last."""
    readings: list[float] = []
    for count, chunk in enumerate(burst, 1):
        if chunk.output.clock is not None:
            readings += [chunk.output.clock] * (count - len(readings))
    return readings + readings[-1:] * (len(burst) - len(readings)) or None
