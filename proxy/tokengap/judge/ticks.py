"""The counts of requests by the time at which each began. Bad periods are found in these."""

from collections import Counter

from tokengap.judge.history import History, longer_step
from tokengap.judge.results import blocker_of
from tokengap.model.judgement import Judged, Judgement

MAX_NAMES_IN_A_TICK = 20  # of tags' values, and of blockers; a period names only the commonest


class Ticks(History):
    """A tick is a short step of Unix time. It keeps the tags of harmed requests alone."""

    def __init__(self, step_seconds: int) -> None:
        super().__init__(step_seconds)
        self._names = 0  # at most so many tags' values and blockers are in all ticks

    def add(self, request: Judged, began: float) -> None:
        tick, harm = self.at(request.model, int(began)), request.judgement.harm
        tick.count(request.judgement, request.tags if harm else ())
        if harm:
            self._names += len(request.tags) + 1
            if request.record and (blocker := blocker_of(request.record, harm)):
                tick.blame({blocker: 1})

    def recount(self, request: Judged, began: float, timed_out: Judgement) -> None:
        """A request that was counted has since been found to have timed out."""
        tick, old = self.at(request.model, int(began)), request.judgement
        if old in tick.requests:  # unless it has been forgotten
            tick.uncount(old, [tag for tag in request.tags if (tag, old) in tick.tagged])
            self.add(Judged(timed_out, request.model, request.tags), began)

    def keep_within(self, most: int, longest_seconds: float) -> None:
        """Make the ticks longer until there are no more than `most`."""
        while self._size(most) > most and self.step_seconds < longest_seconds:
            self.lengthen(longer_step(self.step_seconds))

    def _size(self, most: int) -> float:
        """Four names weigh as one tick. If they may be too many, each tick's rarest are dropped first."""
        ticks = sum(map(len, self.models.values()))
        if ticks <= most < ticks + self._names / 4:
            self._names = 0
            for tick in (each for own in self.models.values() for each in own.values()):
                if len(tick.tagged) + len(tick.blockers) > MAX_NAMES_IN_A_TICK:
                    tick.tagged = dict(Counter(tick.tagged).most_common(MAX_NAMES_IN_A_TICK))
                    tick.blockers = dict(Counter(tick.blockers).most_common(MAX_NAMES_IN_A_TICK))
                self._names += len(tick.tagged) + len(tick.blockers)
        return ticks + self._names / 4
