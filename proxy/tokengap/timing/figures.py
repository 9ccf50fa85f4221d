"""Figures of one response that follow from its gaps alone."""

from collections.abc import Iterable
from math import floor


def tpot(first_at: float, last_at: float, tokens: float) -> float | None:
    """Time per output token."""
    return (last_at - first_at) / (tokens - 1) if tokens > 1 else None


def estimate(ttft: float, per_token: float, tokens: int) -> tuple[float, float]:
    """The response time of an answer of so many tokens, and its tokens per second."""
    seconds = ttft + per_token * (tokens - 1)
    return seconds, tokens / seconds


class Fluidity:
    """Deadlines met and missed, as Etalon counts them. Whole microseconds keep the floors exact."""

    __slots__ = ("_gap_deadline", "_slack", "met", "missed")

    def __init__(self, ttft: float, ttft_deadline: float, gap_deadline: float) -> None:
        self._gap_deadline = max(1, round(gap_deadline * 1e6))
        spare = round(ttft_deadline * 1e6) - round(ttft * 1e6)
        self._slack = max(0, spare)
        self.met = int(spare >= 0)
        self.missed = 0 if spare >= 0 else 1 + -spare // self._gap_deadline

    def add(self, gaps: Iterable[float]) -> None:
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
