"""Combine the runs through one URL."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Generic, TypeVar

from tokengap.path.run import Run
from tokengap.timing.held import Hold

MOST_RUNS = 4  # unless more are asked for

AnyRun = TypeVar("AnyRun", bound=Run)


class HopState(StrEnum):
    CLEAR = auto()
    BUFFERED = auto()
    UNKNOWN = auto()


@dataclass
class Hop(Generic[AnyRun]):
    url: str  # without its query string
    runs: list[AnyRun] = field(default_factory=list)

    @property
    def usable(self) -> list[AnyRun]:
        return [run for run in self.runs if not run.problem]

    @property
    def holds(self) -> list[Hold]:
        return [hold for run in self.runs if (hold := run.hold)]

    @property
    def share(self) -> str:
        return f"{len(self.holds)} of {len(self.usable)} runs"

    @property
    def clearest_runs(self) -> list[AnyRun]:
        """Give the runs that were held throughout, or else all that were held."""
        held = [run for run in self.runs if run.hold]
        return [run for run in held if run.hold and run.hold.throughout] or held

    @property
    def unsure(self) -> bool:
        """Say whether no run can tell the model from a buffer for certain."""
        return {hold.basis for run in self.usable if (hold := run.hold or run.seen)} == {"unsure"}

    @property
    def state(self) -> HopState:
        """Judge the hop. A hold in one run can be chance, such as a lost packet or a busy server."""
        held, usable = len(self.holds), len(self.usable)
        throughout = sum(hold.throughout for hold in self.holds)
        buffered = throughout >= 2 or (2 * held > usable and (throughout > 0 or held >= 2))
        clear = not throughout and 2 * held < usable
        if self.unsure or not (buffered or clear):
            return HopState.UNKNOWN
        return HopState.CLEAR if clear else HopState.BUFFERED

    @property
    def settled(self) -> bool:
        """Say whether another run is unlikely to change the state."""
        holds = [run.hold for run in self.usable]
        if not holds:
            return len(self.runs) >= 2
        agreed = not any(holds) or all(hold and hold.throughout for hold in holds)
        return len(self.runs) >= MOST_RUNS or (len(holds) >= 2 and agreed)
