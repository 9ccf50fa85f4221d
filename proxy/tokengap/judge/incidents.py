"""Decide when an incident has lasted long enough to tell someone, and when it is over. Times are passed in.

An incident belongs to some models. It opens at their first bad finding, and from then on their traffic is
judged from that moment, so earlier traffic neither hides it nor keeps it going. Only requests that are served
well close it. Silence does not, because clients also fall silent when they give up.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tokengap.judge.past import Past
from tokengap.judge.selection import Selection
from tokengap.model.budgets import FEW_CALLERS, FEW_SAMPLES, PERCENTILE_LIMITS
from tokengap.model.judgement import Judgement
from tokengap.model.summary import Finding
from tokengap.model.terms import Outcome, Result
from tokengap.model.traffic import Models, ModelTraffic

WHOLE_PROXY = ""  # in place of a model
WINDOW_SECONDS = 300.0  # an incident is judged by this much of its traffic, as in the alerts,
QUIET_WINDOW_SECONDS = 3600.0  # or by up to this much, if no request was served well since
LEAST_CALM_SECONDS = 15.0
FORGET_SECONDS = 24 * 3600.0  # clients may never ask for that model again
SEPARATE_SECONDS = 900.0  # failures that begin this long after a notice are another incident

_FAILURES = (Result.FAILED, Result.REFUSED, Result.EMPTY)


class Problem(NamedTuple):
    finding: Finding
    affected: dict[str, int]  # requests, by model
    failing: bool = False  # they get no answer, and not merely a slow one
    ended: bool = False  # it is about harmed requests that have ended

    def is_enough(self, models: Iterable[str]) -> bool:
        """Say whether it affects as many requests for these models as its alert needs."""
        return sum(self.affected.get(name, 0) for name in models) >= FEW_CALLERS


class Look(NamedTuple):
    """This is what some traffic shows. Its counts are by model."""

    problems: list[Problem]
    served: Counter[str]
    answered: Counter[str]  # however slowly
    well_again: set[str]  # the models whose last few requests were all served well

    def about(self, models: set[str]) -> list[Problem]:
        return [each for each in self.problems if not models.isdisjoint(each.affected)]

    def served_of(self, models: Collection[str]) -> int:
        return self.served.total() if WHOLE_PROXY in models else sum(self.served[name] for name in models)

    def of_failures(self) -> "Look":
        return Look(
            [each for each in self.problems if each.failing], self.answered, self.answered, self.well_again
        )


# It judges the traffic since a time. The models that are named have their own time.
Looker = Callable[[float, Mapping[str, float]], Look]


def _call_answered(judged: Judgement) -> bool:
    return judged.other_call and judged.outcome is Outcome.OK and (judged.status or 0) < 400


def _fails(judged: Judgement) -> bool:
    failed_call = judged.other_call and not _call_answered(judged)
    return judged.result in _FAILURES or judged.hung or bool(judged.denial) or failed_call


def _many_miss_a_budget(model: ModelTraffic) -> bool:
    """One long stream can put a percentile of the gaps over its budget, so the streams are counted too."""
    for limit in PERCENTILE_LIMITS:
        samples, budget = model.traffic.figure(limit.figure), limit.seconds(model.budgets)
        streams = model.traffic.figure("max_gap") if limit.figure == "tbt" else samples
        if samples and streams and samples.samples >= FEW_SAMPLES[limit.figure]:
            missed = not limit.is_met(samples.samples, samples.over(budget))
            if missed and streams.over(budget) >= FEW_CALLERS:
                return True
    return False


def _problem(finding: Finding, models: Models) -> Problem:
    selection = Selection(finding.where)
    affected = {}
    for name, model in models.items():
        if not (size := selection.size({name: model})):
            continue
        if not model.traffic.number(lambda j: j.asked or j.other_call or j.live):
            affected[WHOLE_PROXY] = size  # refused connections have no model
        elif finding.callers is None:  # it is about a percentile
            affected[name] = FEW_CALLERS * _many_miss_a_budget(model)
        else:
            affected[name] = max(size, model.traffic.number(lambda j: j.harm))
    if finding.callers is None:
        return Problem(finding, affected)
    picked = selection.within(models)
    ended = not picked.number(lambda j: j.live or not j.asked)
    return Problem(finding, affected, 2 * picked.number(_fails) > finding.callers, ended)


def look_at(
    models: Models, of_traffic: Iterable[Finding], of_proxy: Iterable[Finding], pasts: Mapping[str, Past]
) -> Look:
    """The findings `of_proxy` are about its workers and its canaries, and need no number of requests."""
    problems = [Problem(each, {WHOLE_PROXY: FEW_CALLERS}) for each in of_proxy if each.level == "bad"]
    served, answered = Counter[str](), Counter[str]()
    for name, (traffic, *_) in models.items():
        calls = traffic.number(_call_answered)
        served[name] = calls + traffic.number(lambda j: j.served_well)
        answered[name] = calls + traffic.number(lambda j: j.answered)
    well_again = {name for name, past in pasts.items() if past.served_in_a_row >= FEW_CALLERS}
    look = Look(problems, served, answered, well_again)
    for finding in of_traffic:
        if finding.level == "bad":
            problems.append(_problem(finding, models))
        elif finding.callers:  # a few denials are only a warning, but a quiet model's outage begins like that
            problem = _problem(finding, models)
            if not look.served_of(problem.affected):
                problems.append(problem._replace(affected=dict.fromkeys(problem.affected, 0)))
    return look


@dataclass(eq=False)
class Incident:
    models: set[str]
    began: float
    bad_at: float  # when the newest traffic was last bad
    served_at: float = -math.inf  # when it last had a request that was served well
    improving: bool = False  # the newest traffic that told anything was good
    lasting_since: float | None = None  # since when it has affected enough requests
    told_at: float | None = None
    only_failures: bool = False  # it is about the failures within a longer incident


class Notice(NamedTuple):
    incident: Incident
    findings: list[Finding]  # none when it is over


class _Tracker:
    """It follows the incidents that one kind of look shows."""

    def __init__(self) -> None:
        self.open: list[Incident] = []

    def advance(self, latest: Look, since: float, now: float, after: float, look: Looker) -> list[Notice]:
        """`latest` has the traffic from `since` until now."""
        known = {name for each in self.open for name in each.models}
        new = {name for each in latest.problems for name in each.affected} - known
        self.open += [Incident({name}, since, now) for name in sorted(new)]
        for each in self.open:
            served = latest.served_of(each.models)
            each.served_at = now if served else each.served_at
            if problems := latest.about(each.models):
                # One step of time can have both a failure and the recovery from it.
                each.bad_at = now
                each.improving = each.models <= latest.well_again and all(one.ended for one in problems)
            elif served:
                each.improving = True
        return self._close(now, after, look) + self._tell(now, after, look)

    def _look(self, look: Looker, now: float, start_of: Callable[[Incident], float]) -> Look:
        return look(
            now - WINDOW_SECONDS, {name: start_of(each) for each in self.open for name in each.models}
        )

    def _close(self, now: float, after: float, look: Looker) -> list[Notice]:
        def calm_since(each: Incident) -> float:
            """After a notice, the calm must last about as long as the trouble had to."""
            seconds = min(max(after, LEAST_CALM_SECONDS), WINDOW_SECONDS) if each.told_at else after / 4
            return max(each.began, min(now - seconds, each.bad_at))

        over = []
        if improving := [each for each in self.open if each.improving]:
            calm = self._look(look, now, calm_since)
            over = [
                each
                for each in improving
                if not calm.about(each.models)
                and (calm.served_of(each.models) >= FEW_CALLERS or each.models <= calm.well_again)
            ]
        self.open = [
            each
            for each in self.open
            if each not in over
            and now - each.bad_at < (FORGET_SECONDS if each.told_at else QUIET_WINDOW_SECONDS)
        ]
        return [Notice(each, []) for each in over if each.told_at]

    def _tell(self, now: float, after: float, look: Looker) -> list[Notice]:
        def judged_since(each: Incident) -> float:
            return max(each.began, now - QUIET_WINDOW_SECONDS, min(now - WINDOW_SECONDS, each.served_at))

        if all(each.told_at for each in self.open):
            return []
        own, notices = self._look(look, now, judged_since), []
        for problem in own.problems:
            if problem.is_enough(problem.affected):
                self._join([each for each in self.open if not each.models.isdisjoint(problem.affected)])
        for each in self.open:
            problems = [problem for problem in own.problems if problem.is_enough(each.models)]
            each.lasting_since = (each.lasting_since or now) if problems else None
            if (
                each.lasting_since
                and now - each.lasting_since >= after
                and not (each.told_at or each.improving)
            ):
                each.told_at = now
                notices.append(Notice(each, [problem.finding for problem in problems]))
        return notices

    def _join(self, incidents: list[Incident]) -> None:
        """Models that get the same finding at about the same time share an incident."""
        first = None
        for each in sorted(
            incidents, key=lambda each: (each.told_at or math.inf, each.lasting_since or math.inf)
        ):
            if (
                first is None
                or (each.lasting_since or each.bad_at) > (first.told_at or math.inf) + WINDOW_SECONDS
            ):
                first = each
                continue
            first.models |= each.models
            first.began, first.bad_at = min(first.began, each.began), max(first.bad_at, each.bad_at)
            first.improving &= each.improving
            self.open.remove(each)


class Incidents:
    """A server can miss its budgets for days. A second tracker sees the failures in such a time."""

    def __init__(self, now: float) -> None:
        self._all, self._failures, self._looked_at = _Tracker(), _Tracker(), now

    def advance(self, now: float, after: float, look: Looker) -> list[Notice]:
        """Call it every few seconds. `after` is how long an incident must last."""
        since, self._looked_at = self._looked_at, now
        latest = look(since, {})
        notices = self._all.advance(latest, since, now, after, look)
        for notice in self._failures.advance(
            latest.of_failures(), since, now, after, lambda *times: look(*times).of_failures()
        ):
            own = notice.incident
            told_at = [each.told_at for each in self._all.open if each.told_at and each.models & own.models]
            if notice.findings:
                own.only_failures = bool(told_at) and own.began > max(told_at) + SEPARATE_SECONDS
            if own.only_failures and told_at:
                notices.append(notice)
        return notices
