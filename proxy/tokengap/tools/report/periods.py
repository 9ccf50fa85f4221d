"""When did it go wrong, for whom, and behind which requests?

Bad times are sought for each model and kind of harm. The traffic of each is then judged as any other is.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby, takewhile
from typing import NamedTuple

from tokengap.judge.conclusions import about_denials, about_harm, worst_blockers
from tokengap.judge.denials import with_outages
from tokengap.judge.figures import callers_by_tag
from tokengap.judge.load import overloaded_behind, with_peaks_of
from tokengap.judge.selection import HARMED, Selection
from tokengap.model.budgets import DENIED_SHARE, FEW_CALLERS
from tokengap.model.engine import Engine
from tokengap.model.histogram import add_up
from tokengap.model.judgement import CLIENT_ERROR, Harm, Judgement
from tokengap.model.terms import Cause
from tokengap.model.traffic import EVERYONE, Models, ModelTraffic, ShutOut, Traffic
from tokengap.model.units import count, iso_time, percent
from tokengap.tools.report.document import Period
from tokengap.tools.report.intervals import Interval, bad_runs, joined
from tokengap.tools.report.outages import is_all_of_traffic
from tokengap.tools.report.sums import Sums
from tokengap.wording.advice import quoted
from tokengap.wording.findings import what_befell, with_cause

MAX_PERIODS = 100
_UNSEEN = {  # by whether it was seen to begin, and to end
    (False, True): "It may have begun earlier.",
    (True, False): "It may not be over.",
    (False, False): "It may have begun earlier, and may not be over.",
}

Kind = Harm | str  # a kind of harm, HARMED for several together, or CLIENT_ERROR
Ticks = dict[int, int]  # callers, by the Unix time at which the tick that they asked in began


class _BadTime(NamedTuple):
    """This is one model's bad time, by one kind of harm."""

    model: str
    kind: Kind
    whole: Interval
    worst: Interval
    began: bool  # enough callers came before it to show that
    ended: bool


def periods(sums: Sums, models: Models, engines: list[Engine]) -> list[Period]:
    """It gives the worst, in order of time. `models` has the whole traffic of the same requests."""
    tick = sums.ticks.step_seconds
    times = [
        each
        for model, ticks in sums.ticks.models.items()
        for each in _bad_times(model, ticks, tick, models[model].budgets.good_objective)
    ]
    clock = _Clock(dated=sums.first // 86400 != sums.last // 86400, tick_seconds=tick)
    found = (_period(group, sums, models, clock, engines) for group in _together(times))
    return sorted(filter(None, found), key=lambda each: (each.since, -(each.callers or 0)))


def _is_of(judgement: Judgement, kind: Kind) -> bool:
    return kind in (
        (HARMED, judgement.harm.kind) if judgement.harm else (judgement.client_error and CLIENT_ERROR,)
    )


def _bad_times(model: str, ticks: dict[int, Traffic], tick: int, objective: float) -> list[_BadTime]:
    def of_kind(kind: Kind, callers: Ticks, allowed: float) -> Iterator[_BadTime]:
        harmed = added(each for each in by_judgement if _is_of(each, kind))
        if sum(harmed.values()) < FEW_CALLERS:
            return
        intervals = list(_intervals(harmed, callers, tick))
        for run in bad_runs(intervals, allowed):
            if (whole := joined(run)).harmed >= FEW_CALLERS and whole.share > allowed:
                worst = max(run, key=lambda part: (part.harmed >= FEW_CALLERS, part.share))
                began, ended = _shows_edge(intervals, whole), _shows_edge(reversed(intervals), whole)
                yield _BadTime(model, kind, whole, worst, began, ended)

    def added(judgements: Iterable[Judgement]) -> Ticks:
        total: Ticks = {}
        for each in judgements:
            add_up(total, by_judgement[each])
        return total

    by_judgement = defaultdict[Judgement, Ticks](dict)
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


def _intervals(harmed: Ticks, callers: Ticks, tick: int) -> Iterator[Interval]:
    """Return each tick with harm, and as one interval all that lies between two of them."""
    for bad, group in groupby(sorted(callers), key=harmed.__contains__):
        times = list(group)
        if bad:
            yield from (Interval(at, at + tick, harmed[at], callers[at]) for at in times)
        else:
            yield Interval(times[0], times[-1] + tick, 0, sum(map(callers.__getitem__, times)))


def _shows_edge(intervals: Iterable[Interval], bad: Interval) -> bool:
    """Say whether so many callers come before the bad time that its harm would have hit a few of them."""
    outside = takewhile(lambda each: not bad.contains(each.start), intervals)
    return any(callers * bad.share >= 3 for callers in accumulate(each.callers for each in outside))


def _together(times: list[_BadTime]) -> list[list[_BadTime]]:
    """Models that suffered the same harm at much the same time share a period."""
    groups: list[list[_BadTime]] = []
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


class _Clock(NamedTuple):
    dated: bool
    tick_seconds: int

    def during(self, interval: Interval) -> str:
        """A long time is given to the minute."""
        unit = 60 if interval.end - interval.start >= 600 or self.tick_seconds >= 60 else 1
        (day, start), (last_day, end) = (
            iso_time(at)[: -len(":00Z" if unit == 60 else "Z")].split("T")
            for at in (interval.start, interval.end + -interval.end % unit)
        )
        start, end = (
            f"{day} {start}" if self.dated else start,
            end if last_day == day else f"{last_day} {end}",
        )
        return f"{start} to {end} UTC"


def _period(
    times: list[_BadTime], sums: Sums, models: Models, clock: _Clock, engines: list[Engine]
) -> Period | None:
    def during(name: str, interval: Interval) -> ModelTraffic:
        model, traffic = models[name], Traffic.sum(sums.ticks.steps(name, interval.start, interval.end))
        served = model.served or model.traffic.number(lambda j: j.result) > 0
        of_tags = {tag: each for tag, each in model.shut_out.items() if tag != EVERYONE}
        return model._replace(traffic=traffic, served=served, shut_out=of_tags)

    def outages() -> Iterator[ShutOut]:
        alone = with_outages({each.model: during(each.model, each.whole) for each in times})
        for name, _, (start, end, denied, _), _, _, ended in times:
            outage = alone[name].shut_out.get(EVERYONE)
            if outage and (ended or is_all_of_traffic(models[name], sums, denied, end - start)):
                yield outage

    first, whole = times[0], joined([each.whole for each in times])
    own = {each.model: during(each.model, whole) for each in times}
    traffic = Traffic.sum(each.traffic for each in own.values())
    kinds = traffic.by(lambda j: j.harm.kind if j.harm and _is_of(j, first.kind) else None)
    if kind := max(sorted(kinds, key=str), key=kinds.__getitem__, default=None):
        found = about_harm(kind, own, list(own), bad=True)
    elif denials := {each.denial for each in outages()}:
        outage = ShutOut(denials.pop() if len(denials) == 1 else CLIENT_ERROR, "throughout")
        found = about_denials(outage, own, list(own), bad=True)
    else:
        return None
    (says, advice), selection, harmed = what_befell(found), found.selection, kinds.total() or found.count
    harmed = max(harmed, found.count)  # a timeout also ends requests that had another harm first
    what = f"{percent(harmed, found.among)} of the {says}"
    if len(kinds) > 1:
        several = (
            f"{percent(harmed, found.among)} of {count(found.among, 'caller')} were harmed in several ways"
        )
        what, selection = f"{several}. {found.count:,} of {says}", Selection({"result": HARMED})
    selection = selection.also(model=first.model) if len(own) == 1 else selection.of_models(own)

    sentences = [f"From {clock.during(whole)}, {what}.", *_tags(first.kind, traffic, harmed, own, models)]
    by_prefill = any(each.cause is Cause.MODEL for each in kinds)
    blockers = [sums.blockers.describe(*each) for each in worst_blockers(traffic) if by_prefill]
    if blockers:
        which = "One request" if len(blockers) == 1 else f"These {len(blockers)} requests"
        sentences.append(f"{which} held up {sum(each.callers or 0 for each in blockers):,} of them.")
    if len(times) == 1 and first.worst.share >= 2 * whole.share:
        sentences.append(
            f"At its worst, from {clock.during(first.worst)}, it hit {percent(first.worst.share)}."
        )
    sentences += filter(None, [_UNSEEN.get((first.began, first.ended))])
    at_peak = [with_peaks_of(each, iso_time(whole.start), iso_time(whole.end)) for each in engines]
    text, advice = with_cause(" ".join(sentences), advice, found, overloaded_behind(found, at_peak))
    return Period(
        level="bad",
        text=text,
        advice=advice,
        callers=harmed,
        model=selection.filters.get("model"),
        where=dict(selection.filters),
        requests=[each.id for each in blockers],
        since=iso_time(whole.start),
        until=iso_time(whole.end),
        share=round(harmed / found.among, 4),
        models=list(own),
        blockers=blockers,
    )


def _tags(kind: Kind, traffic: Traffic, harmed: int, names: Iterable[str], models: Models) -> Iterator[str]:
    """It names a tag's value that most of the harmed had, and that is not merely common."""
    hit, overall = Counter[str](), Traffic.sum(models[name].traffic for name in names)
    for (tag, judgement), requests in traffic.tagged.items():
        hit[tag] += requests * _is_of(judgement, kind)
    callers, _ = callers_by_tag(overall)
    for tag, its_harmed in sorted(hit.items()):
        share, usual = its_harmed / harmed, callers[tag] / overall.number(lambda j: j.is_caller)
        if its_harmed >= FEW_CALLERS and share >= max(0.75, 1.5 * usual):
            had = f"{percent(share)} of those hit had {quoted(tag)}"
            yield f"{had}, against {percent(usual)} of callers overall."
