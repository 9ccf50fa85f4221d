"""Compare the proxy's timeline of a request with the probe's, to see on which side chunks were held."""

from dataclasses import dataclass, field
from enum import StrEnum

from tokengap.model.record import Record, Timeline
from tokengap.model.terms import Cause
from tokengap.path.run import Run
from tokengap.timing.clocks import clock_offset
from tokengap.timing.held import Hold, hold_by_merging, hold_of_delays, hold_on_arrival


class Side(StrEnum):
    BEFORE = "before_proxy"
    INSIDE = "proxy"
    AFTER = "after_proxy"


@dataclass
class Sides:
    record: Record
    timeline: Timeline
    holds: dict[Side, Hold]  # from the model outwards; AFTER is absent if the chunks could not be paired
    after_ms: dict[int, float] = field(default_factory=dict)  # by chunk
    transit_ms: float | None = None  # what even the fastest chunk took: a round trip, and any constant delay


@dataclass
class ProbeRun(Run):
    """This run can be compared with a view nearer the model: the proxy's, or another hop's."""

    sides: Sides | None = None
    merged_from: int | None = None  # how many chunks a nearer view had, if only that shows the hold

    def add_proxy_record(self, record: Record) -> None:
        if not (self.seen and (theirs := record.timeline) and record.verdict):
            return
        # A proxy that waits for its client is not the one that holds a chunk.
        left = theirs.arrived_ms if Cause.CLIENT in (record.stall_ms or ()) else theirs.sent_ms
        inside = [sent - at for at, sent in zip(theirs.arrived_ms, left, strict=True)]
        self.sides = sides = Sides(
            record, theirs, {Side.BEFORE: hold_on_arrival(record, theirs, self.stall_ms)}
        )
        sides.holds[Side.INSIDE] = hold_of_delays(inside, self.stall_ms)
        # A gateway that merges or splits events leaves no chunk to pair with its original.
        ours, missing = self.timeline, theirs.chunk[-1] - self.timeline.chunk[-1]
        if missing == 0 or (self.recording.stopped and missing > 0):
            sent = dict(zip(theirs.chunk, left, strict=True))
            read = {chunk: at for chunk, at in zip(ours.chunk, ours.sent_ms, strict=True) if chunk in sent}
            transit = clock_offset((sent[chunk], at) for chunk, at in read.items())
            for chunk, at in read.items():
                sides.after_ms[chunk] = self.recording.delay_ms(sent[chunk] + transit, at)
            sides.holds[Side.AFTER] = hold_of_delays(list(sides.after_ms.values()), self.stall_ms)
            sides.transit_ms = round(max(0.0, transit), 3)

    def compare_with(self, nearer: list[Record]) -> None:
        """Look for merged chunks, against the proxy's record or else those of a `nearer` clear hop."""
        nearer = [self.sides.record] if self.sides else nearer
        holds = [hold for each in nearer if (hold := hold_by_merging(each, self.record, self.stall_ms))]
        if holds and len(holds) == len(nearer):
            self.seen, self.merged_from = holds[0], nearer[0].chunks
            if self.sides:
                self.sides.holds[Side.AFTER] = holds[0]

    @property
    def held_sides(self) -> dict[Side, Hold]:
        """Return the sides that held chunks.

        Constant holds come first, and then the order is from the model outwards.
        """
        held = [(side, hold) for side, hold in self.sides.holds.items() if hold.held] if self.sides else []
        return dict(sorted(held, key=lambda each: not each[1].throughout))

    @property
    def side(self) -> Side | None:
        return next(iter(self.held_sides), None)

    @property
    def hold(self) -> Hold | None:
        return next(iter(self.held_sides.values()), super().hold)

    @property
    def longest_hold(self) -> Hold | None:
        """Return the longest hold, even if it is too short to count.

        With two buffers, `hold` is that of the first buffer, and may be shorter.
        """
        return max(self.held_sides.values(), key=lambda hold: hold.longest_ms, default=self.seen)

    @property
    def through_proxy(self) -> bool:
        return bool(self.sides or self.recording.header("x-tokengap-id"))
