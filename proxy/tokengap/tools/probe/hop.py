"""What the runs through one URL show together."""

from collections import Counter
from dataclasses import dataclass, field

from tokengap.tools.probe.run import Run

CLEAR, BUFFERED, UNKNOWN = "clear", "buffered", "unknown"


@dataclass
class Hop:
    number: int
    url: str  # without its query string
    api: str
    runs: list[Run] = field(default_factory=list)

    @property
    def usable(self) -> list[Run]:
        return [run for run in self.runs if not run.problem]

    @property
    def held(self) -> list[Run]:
        return [run for run in self.runs if run.hold]

    @property
    def state(self) -> str:
        """One run can be chance: a lost packet, or a server that was not scheduled for a moment."""
        held, usable = self.held, self.usable
        throughout = sum(run.hold.throughout for run in held if run.hold)
        if throughout >= 2 or (2 * len(held) > len(usable) and (throughout or len(held) >= 2)):
            return BUFFERED
        return CLEAR if not throughout and 2 * len(held) < len(usable) else UNKNOWN

    @property
    def reason(self) -> str | None:
        """Why the state is unknown."""
        if self.state != UNKNOWN:
            return None
        if self.held:
            share = f"{len(self.held)} of {len(self.usable)} runs"
            return f"chunks were held in {share}, which could be chance; try --runs 10"
        return Counter(run.problem for run in self.runs).most_common(1)[0][0]

    @property
    def agreed(self) -> bool:
        """Whether another run is unlikely to change the state."""
        holds = [run.hold for run in self.usable]
        return len(holds) >= 2 and (not any(holds) or all(hold and hold.throughout for hold in holds))
