"""Remember the facts about each model's earlier requests that a sum would lose."""

from collections import deque
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from tokengap.judge.results import sample_ms
from tokengap.model.budgets import FEW_CALLERS, LIMITS, Budgets
from tokengap.model.histogram import nearest_rank
from tokengap.model.record import Record
from tokengap.model.traffic import Habits

MAX_MODELS = 300
KEPT_REQUESTS = 700  # enough to hold the latest requests of a small team, too
DURATIONS = 500
LONGEST_SECONDS = 24 * 3600  # a rare long call is remembered for this long
LEAST_ANSWERS = 3  # it takes this many answers to say that a budget was never met

Asked = tuple[float, str | None, tuple[str, ...]]  # when a request began, its denial, and its tags
BEGAN = itemgetter(0)


class _Call(NamedTuple):
    began_at: float
    seconds: float


@dataclass
class _Tries:
    """These are a model's answers against a budget that it has not yet met."""

    answers: int = 0
    within: int = 0
    in_a_row: int = 0


class Past:
    def __init__(self) -> None:
        self.latest: list[Asked] = []  # the requests that began last, in no order
        self.judged_at: dict[Budgets, float] = {}  # when each of its budgets last gave a result
        self.last_answered_call = 0.0  # when the latest call began that was not streamed, and was answered
        self.longest_call = _Call(0.0, 0.0)  # the longest such call lately
        self.served_in_a_row = 0  # the latest requests to end that were all served well
        self._seconds = {stream: deque[float](maxlen=DURATIONS) for stream in (False, True)}
        self._answers = 0
        self._unmet = {limit: _Tries() for limit in LIMITS}

    def note_asked(self, asked: Asked) -> None:
        self.latest.append(asked)
        if len(self.latest) > 2 * KEPT_REQUESTS:
            self.latest = sorted(self.latest, key=BEGAN)[-KEPT_REQUESTS:]

    def note_answer(self, stream: bool, seconds: float, began_at: float) -> None:
        self._seconds[stream].append(seconds)
        if not stream:
            self.last_answered_call = max(self.last_answered_call, began_at)
            if (
                seconds >= self.longest_call.seconds
                or began_at > self.longest_call.began_at + LONGEST_SECONDS
            ):
                self.longest_call = _Call(began_at, seconds)

    def note_earlier_answer(self, stream: bool, seconds: float, began_at: float) -> None:
        """These come from the log, the newest first."""
        if len(self._seconds[stream]) < DURATIONS:
            self._seconds[stream].appendleft(seconds)
        if not stream and seconds > self.longest_call.seconds:
            self.longest_call = _Call(began_at, seconds)

    def longest_usual_seconds(self, stream: bool) -> float | None:
        """Return the p99 of how long its latest whole answers took, if there were a few."""
        seconds = sorted(self._seconds[stream])
        return seconds[nearest_rank(99, len(seconds)) - 1] if len(seconds) >= FEW_CALLERS else None

    def note_budgets(self, record: Record, budgets: Budgets) -> None:
        """A budget has been met once a few answers in a row were within it."""
        self._answers += bool(record.chunks)
        for limit, tries in tuple(self._unmet.items()) if self._unmet else ():
            if (value := sample_ms(limit, record)) is not None:
                within = value <= limit.seconds(budgets) * 1000
                tries.answers, tries.within = tries.answers + 1, tries.within + within
                tries.in_a_row = (tries.in_a_row + 1) * within
                if tries.in_a_row >= FEW_CALLERS:
                    del self._unmet[limit]

    def habits(self) -> Habits:
        never_met = frozenset(
            limit.name
            for limit, tries in self._unmet.items()
            if tries.answers >= LEAST_ANSWERS and 2 * tries.within < tries.answers
        )
        return Habits(self._answers, never_met, self.longest_usual_seconds(stream=False))


class Pasts(dict[str, Past]):
    """The past of each model. Clients can invent names, so the longest unused one is dropped when full."""

    def __missing__(self, model: str) -> Past:
        if len(self) >= MAX_MODELS:
            del self[min(self, key=lambda name: self[name].latest[-1][0] if self[name].latest else 0.0)]
        return self.setdefault(model, Past())
