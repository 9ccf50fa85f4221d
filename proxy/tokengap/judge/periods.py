"""Find the bad times in some traffic, for each model and each kind of harm."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby, takewhile
from typing import NamedTuple

from tokengap.judge.history import History
from tokengap.judge.intervals import Interval, bad_runs, joined
from tokengap.judge.selection import HARMED
from tokengap.model.budgets import DENIED_SHARE, FEW_CALLERS
from tokengap.model.histogram import add_up
from tokengap.model.judgement import CLIENT_ERROR, Harm, Judgement
from tokengap.model.traffic import Models, Traffic

MAX_PERIODS = 100

Kind = Harm | str  # a kind of harm, HARMED for several together, or CLIENT_ERROR
_Counts = dict[int, int]  # callers, by the Unix time at which the tick that they asked in began


class BadTime(NamedTuple):
    """This is one model's bad time, by one kind of harm."""

    model: str
    kind: Kind
    whole: Interval
    worst: Interval
    began: bool  # enough requests came before it to show that
    ended: bool


def bad_times(ticks: History, models: Models) -> list[list[BadTime]]:
    """Return the worst bad times. Those in one list are of different models, and make one period."""
    times = [
        each
        for name, own in ticks.models.items()
        if name in models
        for each in _of_model(name, own, ticks.step_seconds, models[name].budgets.good_objective)
    ]
    return _together(times)


def is_of(judgement: Judgement, kind: Kind) -> bool:
    return kind in (
        (HARMED, judgement.harm.kind) if judgement.harm else (judgement.client_error and CLIENT_ERROR,)
    )


def _of_model(model: str, ticks: dict[int, Traffic], tick: int, objective: float) -> list[BadTime]:
    def of_kind(kind: Kind, callers: _Counts, allowed: float) -> Iterator[BadTime]:
        harmed = added(each for each in by_judgement if is_of(each, kind))
        if sum(harmed.values()) < FEW_CALLERS:
            return
        intervals = list(_intervals(harmed, callers, tick))
        for run in bad_runs(intervals, allowed):
            if (whole := joined(run)).harmed >= FEW_CALLERS and whole.share > allowed:
                worst = max(run, key=lambda part: (part.harmed >= FEW_CALLERS, part.share))
                began, ended = _shows_edge(intervals, whole), _shows_edge(reversed(intervals), whole)
                yield BadTime(model, kind, whole, worst, began, ended)

    def added(judgements: Iterable[Judgement]) -> _Counts:
        total: _Counts = {}
        for each in judgements:
            add_up(total, by_judgement[each])
        return total

    by_judgement = defaultdict[Judgement, _Counts](dict)
    for at, traffic in ticks.items():
        for judgement, requests in traffic.requests.items():
            by_judgement[judgement][at] = requests
    callers, allowed = (
        added(each for each in by_judgement if each.is_caller),
        min(max(1 - objective, 1e-4), 0.99),
    )
    kinds = {each.harm.kind for each in by_judgement if each.harm}
    times = [each for kind in kinds for each in of_kind(kind, callers, allowed)]
    if len(kinds) > 1:  # harms may miss the objective together, though none does alone
        times += [
            mixed
            for mixed in of_kind(HARMED, callers, allowed)
            if 2 * sum(each.whole.harmed for each in times if each.whole.overlap(mixed.whole))
            < mixed.whole.harmed
        ]
    return [*times, *of_kind(CLIENT_ERROR, added(by_judgement), DENIED_SHARE / 2)]


def _intervals(harmed: _Counts, callers: _Counts, tick: int) -> Iterator[Interval]:
    """Return each tick with harm, and as one interval all that lies between two of them."""
    for bad, group in groupby(sorted(callers), key=harmed.__contains__):
        times = list(group)
        if bad:
            yield from (Interval(at, at + tick, harmed[at], callers[at]) for at in times)
        else:
            yield Interval(times[0], times[-1] + tick, 0, sum(map(callers.__getitem__, times)))


def _shows_edge(intervals: Iterable[Interval], bad: Interval) -> bool:
    """Say whether so many requests come before the bad time that its harm would have hit a few."""
    outside = takewhile(lambda each: not bad.contains(each.start), intervals)
    return any(callers * bad.share >= 3 for callers in accumulate(each.callers for each in outside))


def _together(times: list[BadTime]) -> list[list[BadTime]]:
    """Models that suffered the same harm at much the same time share a period."""
    groups: list[list[BadTime]] = []
    for time in sorted(times, key=lambda each: (-each.whole.harmed, each.model, str(each.kind), each.whole)):
        for group in groups:
            alike = group[0].kind == time.kind and all(each.model != time.model for each in group)
            if alike and group[0].whole.overlap(time.whole) >= 0.5:
                group.append(time)
                break
        else:
            if len(groups) < MAX_PERIODS:
                groups.append([time])
    return groups
