"""Tell bad intervals of time from bad luck.

Each interval is given one of five levels of harm. The levels are chosen to explain the counts best, and each
change of level has a cost. So a few harmed requests in a row are not enough for a bad period, but one bad
minute in a good month is found.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

LULL_SECONDS = 120  # a healthy time that is shorter does not end a period
# Each level is the odds of harm, as a multiple of the odds that the objective allows. The first is healthy.
_ODDS = (0.5, 2, 8, 32, 256)


class Interval(NamedTuple):
    start: int
    end: int
    harmed: int
    callers: int

    @property
    def share(self) -> float:
        return self.harmed / self.callers

    def contains(self, at: int) -> bool:
        return self.start <= at < self.end

    def overlap(self, other: "Interval") -> float:
        """Return the time that both intervals cover, divided by the time that they span together."""
        both = min(self.end, other.end) - max(self.start, other.start)
        return max(0, both) / (max(self.end, other.end) - min(self.start, other.start))


def joined(intervals: Sequence[Interval]) -> Interval:
    starts, ends, harmed, callers = zip(*intervals, strict=True)
    return Interval(min(starts), max(ends), sum(harmed), sum(callers))


def _levels(intervals: Sequence[Interval], allowed: float) -> list[int]:
    """Return each interval's likeliest level, by Viterbi's algorithm. The time around them is healthy."""
    odds = [factor * allowed / (1 - allowed) for factor in _ODDS]
    costs = [(math.log1p(1 / each), math.log1p(each)) for each in odds]  # of a harmed request, and another
    change = 1 + math.log(sum(each.callers for each in intervals)) / 2  # more requests, more bad luck
    totals, trail = [0.0] + [math.inf] * (len(costs) - 1), []
    for _, _, harmed, callers in intervals:
        best = min(totals)
        trail.append((totals.index(best), [total <= best + change for total in totals]))
        totals = [
            min(total, best + change) + harmed * bad + (callers - harmed) * good
            for total, (bad, good) in zip(totals, costs, strict=True)
        ]
    totals[0] -= change
    levels = [totals.index(min(totals))]
    for source, stayed in reversed(trail[1:]):
        levels.append(levels[-1] if stayed[levels[-1]] else source)
    return levels[::-1]


def bad_runs(intervals: Sequence[Interval], allowed: float) -> Iterator[list[Interval]]:
    """Yield each bad period as a list of parts. Each part has one level of harm."""
    run: list[Interval] = []
    lull: list[Interval] = []
    fitted = zip(_levels(intervals, allowed), intervals, strict=True)
    for level, group in groupby(fitted, key=lambda each: each[0]):
        part = joined([interval for _, interval in group])
        if not level:
            lull = [part]
            continue
        if run and lull:
            if part.start - run[-1].end > LULL_SECONDS or joined([*run, *lull, part]).share <= allowed:
                yield run
                run = []
            else:
                run += lull
        run, lull = [*run, part], []
    if run:
        yield run
