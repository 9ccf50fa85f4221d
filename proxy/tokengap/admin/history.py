"""The last quarter of an hour's traffic, for each model, in steps of a few seconds."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tokengap.model.budgets import LIMITS
from tokengap.model.metrics import Tally
from tokengap.model.summary import Traffic
from tokengap.model.terms import Cause

STEP_SECONDS = 5
MAX_WINDOW_SECONDS = 15 * 60
MAX_STEPS = 60  # in one answer
MAX_SUMS = 512

_FIGURES = {limit.figure for limit in LIMITS}

ByModel = defaultdict[str, Traffic]


class Span(NamedTuple):
    began_at: float
    traffic: Traffic


def step_seconds(window_seconds: float) -> int:
    return STEP_SECONDS * int(-(-window_seconds // (STEP_SECONDS * MAX_STEPS)))


def of_tally(tally: Tally) -> Traffic:
    """What is counted while streams run. The rest comes with their records."""
    traffic = Traffic()
    for figure in _FIGURES:
        if histogram := tally.histograms.get((f"{figure}_seconds", "")):
            traffic.histograms[figure] = histogram
    for cause in Cause:
        if stalls := tally.histograms.get(("stall_seconds", cause)):
            traffic.stalls[cause], traffic.stall_ms[cause] = stalls.samples, stalls.sum * 1000
    return traffic


class History:
    def __init__(self, now: float) -> None:
        self.started_at = now
        self._steps: dict[int, ByModel] = {}  # by number, counted from the start
        self._sums: dict[tuple[range, str | None], Traffic] = {}  # of steps that are over

    def _number(self, at: float) -> int:
        return max(0, int((at - self.started_at) // STEP_SECONDS))

    def add(self, model: str, traffic: Traffic, now: float) -> None:
        number = self._number(now)
        if number not in self._steps:
            oldest = self._number(now - MAX_WINDOW_SECONDS - step_seconds(MAX_WINDOW_SECONDS))
            self._steps = {n: step for n, step in self._steps.items() if n >= oldest}
            self._steps[number] = defaultdict(Traffic)
        self._steps[number][model].merge(traffic)

    def _numbers(self, now: float, seconds: float) -> tuple[range, int]:
        """The steps that cover at least so many seconds, and how many make one step of an answer."""
        stride = step_seconds(seconds) // STEP_SECONDS
        return range(self._number(now - seconds) // stride * stride, self._number(now) + 1), stride

    def models(self, now: float, seconds: float) -> dict[str, Traffic]:
        numbers, _ = self._numbers(now, seconds)
        names = {name for number in numbers for name in self._steps.get(number, ())}
        return {name: self._sum(numbers, name, now) for name in sorted(names)}

    def spans(self, now: float, seconds: float, model: str | None) -> Iterator[Span]:
        numbers, stride = self._numbers(now, seconds)
        for start in range(0, len(numbers), stride):
            part = numbers[start : start + stride]
            yield Span(self.started_at + part.start * STEP_SECONDS, self._sum(part, model, now))

    def _sum(self, numbers: range, model: str | None, now: float) -> Traffic:
        running = self._number(now)
        over = range(numbers.start, min(numbers.stop, running))
        if (over, model) not in self._sums:
            if len(self._sums) > MAX_SUMS:
                self._sums.clear()
            self._sums[over, model] = Traffic.sum(self._parts(over, model))
        return Traffic.sum([self._sums[over, model], *self._parts(range(running, numbers.stop), model)])

    def _parts(self, numbers: range, model: str | None) -> list[Traffic]:
        steps = (self._steps[number] for number in numbers if number in self._steps)
        return [traffic for step in steps for name, traffic in step.items() if model in (None, name)]
