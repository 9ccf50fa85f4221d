"""Find the reason for a halt: a pause that all of an engine's streams shared. Times are passed in."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from tokengap.engine.prefill import (
    FIT_MARGIN,
    LITTLE,
    MAX_SUSPECTS,
    MOST,
    SLACK_SECONDS,
    Blame,
    Prompt,
    blame,
    cost_by_waits,
)
from tokengap.engine.work import BYTES_PER_TOKEN
from tokengap.ipc.messages import Progress
from tokengap.model.terms import Reason

MAX_PROMPTS = 4096  # kept for each engine
PRICED_PROMPTS = 256  # without a fit, the waits of this many recent prompts give a token's cost
LARGE_TOKENS = 2000  # without a fit, such a prompt may explain any pause
LATE_SECONDS = 0.1  # a pause that a request causes begins within a step or two
UNLIKELY, UNLIKELY_IN_A_ROW = 0.04, 0.005  # the chance of one coincidence, and of several in a row
RATE_SECONDS = 30.0
UNREPORTED_SECONDS = 0.5  # the latest requests are not known yet
MAX_HALTS = 256
_FIRST = attrgetter("first")


class Prices(NamedTuple):
    """The costs that have been learned for an engine."""

    tokens_per_byte: float = 1 / BYTES_PER_TOKEN
    prefill: float | None = None  # seconds for a token; these two need a fit
    step: float | None = None  # with its usual load, and without a prompt


class Stop(NamedTuple):
    """A pause as one stream saw it: one gap, or several similar gaps in a row."""

    began: float
    ended: float
    gaps: int
    step: float  # the length of a usual gap, at most
    flowed_at: float  # the stream flowed again by this time, so the engine had finished reading prompts

    @property
    def slack(self) -> float:
        """Return how far apart two streams may see the same pause begin or end."""
        return max(SLACK_SECONDS, self.step)

    def follows(self, received_at: float) -> bool:
        return -self.slack < self.began - received_at < LATE_SECONDS


class Halt:
    """A shared pause. Its reason can change, because a prompt's size is an estimate until its usage comes."""

    def __init__(self, stop: Stop, prices: Prices, cost_without_fit: float) -> None:
        self._stop, self.fitted = stop, prices.prefill is not None
        self._token_cost = cost_without_fit if prices.prefill is None else FIT_MARGIN * prices.prefill
        self.suspects: list[Prompt] = []
        self.newcomers: list[Prompt] = []  # requests that came just as the pause began
        self.by_chance = True
        self.unseen = False  # a request whose first token was not seen may be to blame
        self.reason: Reason | None = None
        self.blocked_by: str | None = None
        self.decided_with = -1  # how many prompt sizes had been corrected at the last decision

    def blame(self, prompts: Iterable[Prompt]) -> Blame:
        began, ended, gaps, step, _ = self._stop
        return blame(prompts, began, ended, step, self._token_cost, gaps)

    def decide(self) -> None:
        share, id = self.blame(self.suspects)
        if share >= MOST:
            self.reason, self.blocked_by = Reason.PREFILL, id
        elif not self.by_chance:
            newcomer = max(self.newcomers, key=attrgetter("tokens"))
            large = newcomer.tokens >= LARGE_TOKENS and not self.fitted
            self.reason, self.blocked_by = Reason.PREFILL if large else Reason.SETUP, newcomer.id
        else:
            self.reason, self.blocked_by = Reason.ENGINE if share < LITTLE and not self.unseen else None, None


class Halts:
    """The halts of one engine. All streams that ask about the same pause get the same answer."""

    def __init__(self) -> None:
        self._prompts: list[Prompt] = []  # in the order of their first tokens
        self._halts: dict[tuple[int, int], Halt] = {}
        self._corrections = 0
        self._chance = 1.0  # the chance that the latest halts each began as a request came, by coincidence
        self._latest_ended = -math.inf
        self._cost_without_fit: float | None = None

    def answered(self, prompt: Prompt) -> None:
        insort(self._prompts, prompt, key=_FIRST)
        self._cost_without_fit = None
        if len(self._prompts) > MAX_PROMPTS:
            del self._prompts[: MAX_PROMPTS // 4]

    def correct(self, prompt: Prompt, tokens: int) -> None:
        """Correct a prompt's size from its usage.

        Much of it may have been cached, or be an image behind a URL.
        """
        if not prompt.tokens / 2 < tokens < prompt.tokens * 2:
            prompt.tokens, self._corrections = tokens, self._corrections + 1
            self._cost_without_fit = None

    def decided(self, halt: Halt) -> Halt:
        if halt.decided_with != self._corrections:
            halt.decided_with = self._corrections
            halt.decide()
        return halt

    def find(
        self, stop: Stop, prices: Prices, waiting: Iterable[Progress], now: float, *, can_wait: bool
    ) -> Halt | None:
        """Return the halt, or None while the engine may still be reading a `waiting` request in chunks."""
        key = round(stop.began / SLACK_SECONDS), round(stop.ended / SLACK_SECONDS)
        if halt := self._halts.get(key):
            return halt
        if self._cost_without_fit is None and prices.prefill is None:
            self._cost_without_fit = cost_by_waits(self._prompts[-PRICED_PROMPTS:])
        halt = Halt(stop, prices, self._cost_without_fit or 0.0)
        first_gap_ended = stop.began + (stop.ended - stop.began) / stop.gaps
        start = bisect_left(self._prompts, first_gap_ended - stop.slack, key=_FIRST)
        later = self._prompts[start : start + MAX_SUSPECTS]
        halt.suspects = [each for each in later if each.received < stop.ended and each.first < stop.flowed_at]
        if (share := halt.blame(halt.suspects).share) < MOST:
            waiting = list(waiting)
            reading, hidden = _unanswered(stop, waiting, prices.tokens_per_byte, now)
            halt.unseen = any(stop.follows(each.received) for each in hidden)
            if halt.blame(halt.suspects + reading).share >= LITTLE > share:
                if can_wait:
                    return None
                halt.suspects += reading * halt.fitted
                halt.unseen = True
            halt.unseen |= halt.blame(halt.suspects + hidden).share >= LITTLE
            if stop.gaps == 1:
                halt.newcomers = [each for each in halt.suspects if stop.follows(each.received)]
                halt.by_chance = self._is_chance(stop, bool(halt.newcomers), waiting, now)
        self._halts[key] = halt
        if len(self._halts) > MAX_HALTS:
            del self._halts[next(iter(self._halts))]
        return halt

    def _is_chance(self, stop: Stop, came: bool, waiting: list[Progress], now: float) -> bool:
        """Say whether chance explains that requests came just as this halt and the ones before it began."""
        since, until = stop.began - RATE_SECONDS, max(stop.ended, now - UNREPORTED_SECONDS)
        answered = self._prompts[bisect_left(self._prompts, since, key=_FIRST) :]
        arrivals = [each.received_at for each in waiting] + [each.received for each in answered]
        others = [at for at in arrivals if since < at < until and not stop.follows(at)]
        # Streams that began together count once. The later ones show the rate where traffic has just begun.
        window = LATE_SECONDS + stop.slack
        usual = len({at // window for at in others}) * window / (until - since)
        later = (sum(at > stop.began for at in others) - 1) * window / (until - stop.began)
        chance = min(1.0, max(usual, later))
        if stop.began > self._latest_ended - stop.slack:  # otherwise it is the same pause in another stream
            self._latest_ended = stop.ended
            self._chance = self._chance * chance if came else 1.0
        return not came or (chance >= UNLIKELY and self._chance >= UNLIKELY_IN_A_ROW)


def _unanswered(
    stop: Stop, waiting: list[Progress], tokens_per_byte: float, now: float
) -> tuple[list[Prompt], list[Prompt]]:
    """Return the prompts that the engine may still be reading, and recent ones that show no first token."""
    reading, hidden = [], []
    for each in waiting:
        prompt = Prompt(now, each.received_at, each.body_bytes * tokens_per_byte, each.id)
        if each.stream and not each.ended:
            reading += [prompt] * (now < stop.flowed_at)
        elif each.received_at > 2 * stop.began - stop.ended:
            prompt.first = stop.ended
            hidden.append(prompt)
    return reading, hidden
