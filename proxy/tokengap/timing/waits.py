"""Track the waits that the stream itself explains: a hosted tool's run, and reasoning that is not sent."""

import math
from collections import defaultdict
from dataclasses import dataclass

from tokengap.dialects.base import Sign
from tokengap.model.terms import Reason

MAX_WAITS = 256
_REASONS = {Sign.TOOL_RUN: Reason.TOOL, Sign.HIDDEN_REASONING: Reason.REASONING}


@dataclass(slots=True)
class _Wait:
    reason: Reason
    began_at: float
    ended_at: float = math.inf


class Waits:
    def __init__(self) -> None:
        self.current: Reason | None = None
        self._waits: list[_Wait] = []

    def note(self, sign: Sign, at: float) -> None:
        """Any sign ends the wait before it."""
        reason = _REASONS.get(sign)
        if reason is self.current:
            return
        if self.current:
            self._waits[-1].ended_at = at
        if reason:
            self._waits.append(_Wait(reason, at))
            del self._waits[:-MAX_WAITS]
        self.current = reason

    def any_after(self, at: float) -> bool:
        return bool(self._waits) and self._waits[-1].ended_at > at

    def between(self, began_at: float, ended_at: float) -> tuple[Reason | None, float]:
        """Return what took the most of that time, and the seconds that all the waits took."""
        if not self._waits:
            return None, 0.0
        seconds: defaultdict[Reason, float] = defaultdict(float)
        for wait in self._waits:
            if (overlap := min(ended_at, wait.ended_at) - max(began_at, wait.began_at)) > 0:
                seconds[wait.reason] += overlap
        return max(seconds, key=seconds.__getitem__, default=None), sum(seconds.values())
