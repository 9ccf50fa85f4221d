"""For each stream, what else the engine had to do while it ran."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from statistics import fmean, median
from typing import NamedTuple

from tokengap.engine.prefill import MAX_SUSPECTS, MOST, SLACK_SECONDS, Blame, Prompt, blame, cost_by_waits
from tokengap.engine.work import Work
from tokengap.model.engine import Costs, Mix


class Sample(NamedTuple):
    work: Work
    mix: Mix
    paused: float  # the part of its pace that went to stalls which no prompt explains
    prompts: int  # how many requests got their first token during this stream
    largest_prompt: float

    @property
    def pace(self) -> float:
        return self.work.pace - self.paused


def median_error(samples: Iterable[Sample], costs: Costs) -> float:
    return median(abs(costs.pace(each.mix) / each.pace - 1) for each in samples)


def mean_pace(samples: Sequence[Sample]) -> float:
    """Return the mean time of a step over all these streams, including pauses."""
    return fmean([each.work.pace for each in samples], [each.work.steps for each in samples])


def mean_mix(samples: Sequence[Sample]) -> Mix:
    weights = [each.work.steps for each in samples]
    return Mix(*(fmean(values, weights) for values in zip(*(each.mix for each in samples), strict=True)))


class _Level:
    """A total that changes over time, such as the number of running streams."""

    def __init__(self, lasting: Iterable[tuple[float, float, float]]) -> None:
        changes = sorted(each for start, end, size in lasting for each in ((start, size), (end, -size)))
        self._times = times = [at for at, _ in changes]
        self._levels = list(accumulate(size for _, size in changes))
        spans = (
            level * (end - start) for level, start, end in zip(self._levels, times, times[1:], strict=False)
        )
        self._areas = list(accumulate(spans, initial=0.0))

    def at(self, time: float) -> float:
        return self._levels[max(0, bisect_right(self._times, time) - 1)]

    def _area(self, until: float) -> float:
        index = max(0, bisect_right(self._times, until) - 1)
        return self._areas[index] + self._levels[index] * (until - self._times[index])

    def mean(self, start: float, end: float) -> float:
        return (self._area(end) - self._area(start)) / (end - start)


def _began(work: Work, pace: float) -> float:
    """Estimate when decoding began.

    For an unstreamed call that is its arrival, unless it took far longer than its tokens need.
    """
    needed = work.tokens * pace
    queued = work.first is None and work.last - work.received > 1 + 1.3 * needed
    return work.last - needed if queued else work.began


class Surroundings:
    """What an engine was doing at each moment. It needs all the engine's requests, in any order."""

    def __init__(self, works: Sequence[Work]) -> None:
        served = [each for each in works if each.tokens]
        pace = median([each.pace for each in served if each.steps] or [math.inf])
        began = [(_began(each, pace), each) for each in served]
        self.streams = _Level((at, each.last, 1) for at, each in began)
        self.context = _Level((at, each.last, each.mean_context) for at, each in began)
        self._prompts = sorted(Prompt(at, each.received, each.prompt, each.id) for at, each in began)
        self._firsts = [each.first for each in self._prompts]
        self._tokens = [each.tokens for each in self._prompts]
        self._tokens_before = list(accumulate(self._tokens, initial=0.0))
        self._lasts = sorted(each.last for each in served)
        self._unseen = sorted((w.received, w.prompt, w.id) for w in served if w.first is None)
        self.token_cost = cost_by_waits([each for each in self._prompts if each.first > each.received])
        self._blamed: dict[tuple[int, int, float], Blame] = {}

    def _between(self, start: float, end: float) -> tuple[int, int]:
        return bisect_right(self._firsts, start), bisect_right(self._firsts, end)

    def read_in_wait(self, work: Work, costs: Costs) -> float:
        """Return the prompt tokens that the engine read while this request waited, including its own."""
        low, high = self._between(work.received, work.began + costs.step / 2)
        return self._tokens_before[high] - self._tokens_before[low]

    def endings(self, start: float, end: float) -> int:
        return bisect_right(self._lasts, end) - bisect_right(self._lasts, start)

    def blame(self, began: float, seconds: float, step: float, token_cost: float) -> Blame:
        """Say how much of a stall the prompts explain.

        Many streams share a stall, so the answer is cached.
        """
        ended = began + seconds
        key = round(began / SLACK_SECONDS), round(ended / SLACK_SECONDS), token_cost
        if key not in self._blamed:
            low = bisect_left(self._firsts, ended - SLACK_SECONDS)
            start, end = (bisect_left(self._unseen, (at,)) for at in (began - seconds, ended))
            unseen = [Prompt(ended, *each) for each in self._unseen[start:end][-MAX_SUSPECTS:]]
            suspects = self._prompts[low : low + MAX_SUSPECTS] + unseen
            self._blamed[key] = blame(suspects, began, ended, step, token_cost)
        return self._blamed[key]

    def sample(self, work: Work) -> Sample:
        first, last, step = work.began, work.last, work.usual_gap
        long = (each for each in work.stalls if each[1] > 3 * step)
        pauses = [each for each in long if self.blame(*each, step, self.token_cost).share < MOST]
        jitter = min(step / 2, SLACK_SECONDS)
        low, high = self._between(first + jitter, last + jitter)
        prompt = (self._tokens_before[high] - self._tokens_before[low]) / work.steps
        mix = Mix(self.streams.mean(first, last), self.context.mean(first, last), prompt)
        paused = min(0.99 * work.pace, sum(seconds - step for _, seconds in pauses) / work.steps)
        return Sample(work, mix, paused, high - low, max(self._tokens[low:high], default=0.0))
