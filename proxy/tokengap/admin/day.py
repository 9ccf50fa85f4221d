"""A day of traffic in a fixed amount of memory. The older a step of time is, the longer it is."""

import math
from collections.abc import Callable, Collection, Iterator

from tokengap.judge.history import History, Names
from tokengap.model.traffic import Traffic

STEP_SECONDS = 5
RECENT_SECONDS = 15 * 60
DAY_SECONDS = 24 * 3600
MAX_COLUMNS = 60  # in one answer
MAX_OLDER_BYTES = 48 << 20  # of all but the recent steps; a busy model takes about 2 MB

# Each tier has the length of its steps, and how far back it reaches.
_TIERS = ((STEP_SECONDS, RECENT_SECONDS), (60, 3600), (600, DAY_SECONDS))


def _floor(second: float, unit: int) -> int:
    return int(second // unit) * unit


def _column_seconds(window: float) -> int:
    """Return the length of a chart's columns. It is a multiple of every step that the window touches."""
    step = next((step for step, reach in _TIERS if window <= reach), _TIERS[-1][0])
    return step * math.ceil(window / (step * MAX_COLUMNS))


def _bytes(traffic: Traffic) -> int:
    """Estimate its size in memory."""
    counts = 300 * (len(traffic.requests) + len(traffic.tagged)) + 120 * len(traffic.blockers)
    histograms = sum(500 + 50 * len(each.counts) for each in traffic.histograms.values())
    return 700 + counts + 120 * len(traffic.sums) + histograms


class Day:
    """Time is in seconds since the proxy started. Traffic that was read from the log has negative times."""

    def __init__(self, names: Names, has_series: Callable[[str], bool]) -> None:
        """`names` limits the models and tags of the last tier, since clients choose new ones all day."""
        self.names, self._has_series = names, has_series
        self.first = 0  # nothing is known from before this
        self.full_until: int | None = None  # the steps before this were dropped for lack of memory
        self._tiers = [History(step) for step, _ in _TIERS]
        self._starts = self._starts_at(0)

    @staticmethod
    def _starts_at(now: int) -> list[int]:
        """Return where each tier begins. Its first step must not lie inside a step of the next tier."""
        units = [step for step, _ in _TIERS[1:]] + [_TIERS[-1][0]]
        oldest = (now - reach - _column_seconds(reach) for _, reach in _TIERS)
        return [_floor(start, unit) for start, unit in zip(oldest, units, strict=True)]

    def _tier_of(self, second: int) -> History:
        holding = (tier for tier, start in zip(self._tiers, self._starts, strict=True) if second >= start)
        return next(holding, self._tiers[-1])

    def start_of(self, second: int) -> int:
        """Return the start of the step that holds this second."""
        return _floor(second, self._tier_of(second).step_seconds)

    def columns(self, now: float, window: float) -> range:
        """Return the starts of the columns that cover the window, as far as anything is known."""
        length = _column_seconds(window)
        return range(_floor(max(self.first, now - window), length), int(now) + 1, length)

    def name(self, model: str, served: bool, second: int) -> str:
        """Return the name under which a model is kept for the whole day."""
        return model if self._has_series(model) else self.names.model(model, served, second)

    def at(self, model: str, second: int) -> Traffic:
        return (self._tiers[0] if second >= self._starts[0] else self._tier_of(second)).at(model, second)

    def find(self, model: str, second: int) -> Traffic | None:
        return self._tier_of(second).models.get(model, {}).get(self.start_of(second))

    def add(self, model: str, second: int, traffic: Traffic) -> None:
        """Add older traffic to the step that holds this second."""
        for histogram in traffic.histograms.values():
            histogram.exemplars = {}
        if self._tier_of(second) is self._tiers[-1]:
            model = self.name(model, traffic.number(lambda j: j.answered) > 0, second)
            tagged, traffic.tagged = traffic.tagged, {}
            for (tag, judgement), number in tagged.items():
                name, _, value = tag.partition("=")
                key = self.names.tag(name, value, second), judgement
                traffic.tagged[key] = traffic.tagged.get(key, 0) + number
        self.at(model, second).merge(traffic)

    def advance(self, now: int) -> None:
        """Move the steps that have grown old into the next tier, and forget those of over a day ago."""
        if (starts := self._starts_at(now)) == self._starts:
            return
        self._starts, self.first = starts, max(self.first, starts[-1])
        for tier, start in zip(self._tiers, starts, strict=True):
            for model, second, traffic in tier.forget(start):
                if second >= self.first:
                    self.add(model, second, traffic)
        self.names.forget(starts[-1])
        self.keep_within_memory()

    def keep_within_memory(self) -> None:
        older = [step for tier in self._tiers[1:] for own in tier.models.values() for step in own.items()]
        room = MAX_OLDER_BYTES
        for start, traffic in sorted(older, key=lambda step: -step[0]):
            if (room := room - _bytes(traffic)) < 0:
                self.first = self.full_until = start + self._tier_of(start).step_seconds
                for tier in self._tiers[1:]:
                    tier.forget(self.first)
                return

    def steps(self, models: Collection[str], since: int, until: int) -> list[Traffic]:
        ends = [until, *self._starts]
        return [
            step
            for tier, start, end in zip(self._tiers, self._starts, ends, strict=False)
            if since < end and start < until
            for model in models
            for step in tier.steps(model, max(since, start), min(until, end))
        ]

    def starts(self, model: str) -> Iterator[int]:
        """Yield the start of each step in which the model has traffic."""
        return (start for tier in self._tiers for start in tier.models.get(model, ()))

    def models_since(self, second: int) -> set[str]:
        return {name for tier in self._tiers for name, own in tier.models.items() if max(own) >= second}
