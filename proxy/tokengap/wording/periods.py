"""Describe each bad period: when it was, which requests were harmed, and which requests caused that.

`judge/periods.py` finds the times. Here the traffic of each period is judged like any other traffic.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tokengap.judge.conclusions import about_denials, about_harm, worst_blockers
from tokengap.judge.denials import with_outages
from tokengap.judge.figures import callers_by_tag
from tokengap.judge.history import History
from tokengap.judge.intervals import Interval, joined
from tokengap.judge.load import overloaded_behind, with_peaks_of
from tokengap.judge.periods import BadTime, Kind, bad_times, is_of
from tokengap.judge.selection import HARMED, Selection
from tokengap.model.budgets import FEW_CALLERS
from tokengap.model.engine import Engine
from tokengap.model.judgement import CLIENT_ERROR
from tokengap.model.summary import Blocker, Period
from tokengap.model.terms import Cause
from tokengap.model.traffic import EVERYONE, Models, ModelTraffic, ShutOut, Traffic
from tokengap.model.units import count, iso_time, percent
from tokengap.wording.advice import quoted
from tokengap.wording.findings import what_happened, with_cause

_UNSEEN = {  # by whether the period's start was seen, and whether its end was
    (False, True): "The problem may have begun earlier.",
    (True, False): "The problem may not be over.",
    (False, False): "The problem may have begun earlier, and may not be over.",
}


class Source(NamedTuple):
    """This is the traffic to search, from a log or from a proxy's memory."""

    ticks: History
    models: Models  # the whole traffic of the same requests
    describe_blocker: Callable[[str, int], Blocker]  # takes its id, and how many requests it harmed
    # Takes a model, the number of its last denials, and their span in seconds. Other requests may still run.
    denies_all: Callable[[str, int, float], bool]
    dated: bool  # times need their date


def periods(source: Source, engines: list[Engine]) -> list[Period]:
    """Return the worst periods, in order of time."""
    found = (_period(group, source, engines) for group in bad_times(source.ticks, source.models))
    return sorted(filter(None, found), key=lambda each: (each.since, -(each.callers or 0)))


class _Clock(NamedTuple):
    dated: bool
    tick_seconds: int

    def during(self, interval: Interval) -> str:
        """Write the interval's start and end. A long interval is rounded to minutes."""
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


def _period(times: list[BadTime], source: Source, engines: list[Engine]) -> Period | None:
    models, clock = source.models, _Clock(source.dated, source.ticks.step_seconds)

    def during(name: str, interval: Interval) -> ModelTraffic:
        model, traffic = models[name], Traffic.sum(source.ticks.steps(name, interval.start, interval.end))
        served = model.served or model.traffic.number(lambda j: j.result) > 0
        of_tags = {tag: each for tag, each in model.shut_out.items() if tag != EVERYONE}
        return model._replace(traffic=traffic, served=served, shut_out=of_tags)

    def outages() -> Iterator[ShutOut]:
        alone = with_outages({each.model: during(each.model, each.whole) for each in times})
        for name, _, (start, end, denied, _), _, _, ended in times:
            outage = alone[name].shut_out.get(EVERYONE)
            if outage and (ended or source.denies_all(name, denied, end - start)):
                yield outage

    first, whole = times[0], joined([each.whole for each in times])
    own = {each.model: during(each.model, whole) for each in times}
    traffic = Traffic.sum(each.traffic for each in own.values())
    kinds = traffic.by(lambda j: j.harm.kind if j.harm and is_of(j, first.kind) else None)
    if kind := max(sorted(kinds, key=str), key=kinds.__getitem__, default=None):
        found = about_harm(kind, own, list(own), bad=True)
    elif denials := {each.denial for each in outages()}:
        outage = ShutOut(denials.pop() if len(denials) == 1 else CLIENT_ERROR, "throughout")
        found = about_denials(outage, own, list(own), bad=True)
    else:
        return None
    (says, advice), selection, harmed = what_happened(found), found.selection, kinds.total() or found.count
    harmed = max(harmed, found.count)  # a timeout also ends requests that had another harm first
    part = f"{harmed:,} ({percent(harmed, found.among)}) of the"
    what = f"{part} {says}"
    if len(kinds) > 1:
        several = f"{part} {count(found.among, 'request')} were harmed in several ways"
        what, selection = f"{several}. {found.count:,} of {says}", Selection({"result": HARMED})
    selection = selection.also(model=first.model) if len(own) == 1 else selection.of_models(own)

    sentences = [f"From {clock.during(whole)}, {what}.", *_tags(first.kind, traffic, harmed, own, models)]
    by_prefill = any(each.cause is Cause.MODEL for each in kinds)
    blockers = [source.describe_blocker(*each) for each in worst_blockers(traffic) if by_prefill]
    if blockers:
        listed = "The request" if len(blockers) == 1 else f"The {len(blockers)} requests"
        stalled = sum(each.callers or 0 for each in blockers)
        sentences.append(
            f"{listed} listed below stalled {'all' if stalled == harmed else f'{stalled:,}'} of them."
        )
    if len(times) == 1 and first.worst.share >= 2 * whole.share:
        sentences.append(
            f"The worst part was from {clock.during(first.worst)}, with {percent(first.worst.share)} of"
            " requests affected."
        )
    sentences += filter(None, [_UNSEEN.get((first.began, first.ended))])
    at_peak = [with_peaks_of(each, iso_time(whole.start), iso_time(whole.end)) for each in engines]
    text, advice = with_cause(" ".join(sentences), advice, found, overloaded_behind(found, at_peak))
    # Periods are listed together, so each begins with its time.
    cause, _, rest = text.partition(own_text := " ".join(sentences))
    text = " ".join(filter(None, (own_text, cause.strip(), rest.strip())))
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
    """Name each tag value that most harmed requests had, unless it is about as common in all traffic."""
    hit, overall = Counter[str](), Traffic.sum(models[name].traffic for name in names)
    for (tag, judgement), requests in traffic.tagged.items():
        hit[tag] += requests * is_of(judgement, kind)
    callers, _ = callers_by_tag(overall)
    for tag, its_harmed in sorted(hit.items()):
        share, usual = its_harmed / harmed, callers[tag] / overall.number(lambda j: j.is_caller)
        # A running proxy may have had no room to count this value among all requests.
        if callers[tag] >= its_harmed >= FEW_CALLERS and share >= max(0.75, 1.5 * usual):
            had = f"{quoted(tag)} was hit hardest: it had {percent(share)} of these requests"
            yield f"{had}, but only {percent(usual)} of all requests."
