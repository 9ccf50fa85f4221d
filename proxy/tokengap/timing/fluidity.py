"""Fluidity is the share of deadlines that a stream met."""

from math import floor


class Fluidity:
    """Counts the deadlines met and missed, as Etalon does. Whole microseconds keep the floors exact."""

    __slots__ = ("_gap_deadline", "_slack", "_ttft_deadline", "met", "missed")

    def __init__(self, ttft_deadline: float, gap_deadline: float) -> None:
        self._ttft_deadline = round(ttft_deadline * 1e6)
        self._gap_deadline = max(1, round(gap_deadline * 1e6))
        self._slack = self.met = self.missed = 0

    def begin(self, ttft: float) -> None:
        spare = self._ttft_deadline - round(ttft * 1e6)
        self._slack = max(0, spare)
        self.met = int(spare >= 0)
        self.missed = 0 if spare >= 0 else 1 + -spare // self._gap_deadline

    def add_if_all_met(self, gaps: int, total: float, longest: float) -> bool:
        """Take gaps by their number, sum and maximum. That is enough if none is over its deadline."""
        if all_met := longest * 1e6 <= self._gap_deadline:
            self.met += gaps
            self._slack += self._gap_deadline * gaps - round(total * 1e6)
        return all_met

    def add(self, gaps: list[float]) -> None:
        deadline, slack = self._gap_deadline, self._slack
        for gap in gaps:
            slack += deadline - floor(gap * 1e6 + 0.5)
            if slack >= 0:
                self.met += 1
            else:
                self.missed += (deadline - slack) // deadline
                slack = 0
        self._slack = slack

    def add_open(self, gap: float) -> None:
        """A gap that no chunk ended can miss deadlines, but meets none."""
        met = self.met
        self.add([gap])
        self.met = met
