"""What matters in some traffic, and how much. `wording/findings.py` puts each conclusion into sentences."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from tokengap.judge.denials import denying
from tokengap.judge.missed import Missed, missed_by
from tokengap.judge.results import limit_missed
from tokengap.judge.running import CALL_SECONDS, FAR_LONGER
from tokengap.judge.selection import FAILED_CALL, HARMED, UNMEASURED, Selection
from tokengap.model.budgets import (
    FEW_CALLERS,
    FEW_SAMPLES,
    HUNG_SHARE,
    PERCENTILE_LIMITS,
    REFUSED_PROTOCOL_SHARE,
    Limit,
)
from tokengap.model.circumstance import Circumstance
from tokengap.model.judgement import WORKER_DIED, Harm, Judgement
from tokengap.model.record import Value
from tokengap.model.summary import Figures, Level, TagValue
from tokengap.model.terms import (
    OTHER,
    REASONS,
    REFUSED_PROTOCOLS,
    Cause,
    Result,
    SetupFault,
)
from tokengap.model.traffic import EVERYONE, Each, Models, ShutOut, Traffic

NOTABLE_SHARE = 0.05  # of streams, or of calls
NAMED_BLOCKERS, NAMED_TAGS = 5, 3


class Topic(Enum):
    HARM = auto()
    DENIALS = auto()
    REFUSED_PROTOCOL = auto()
    FAILED_CALLS = auto()
    TAG = auto()
    PERCENTILE = auto()
    STALL_TIME = auto()
    UNMEASURED = auto()


class Conclusion(Value):
    topic: Topic
    level: Level
    selection: Selection  # the requests behind it
    picked: Traffic  # the counts of those requests
    models: list[str]  # those that it names, the most affected first
    among: int = 0  # the requests that these are a part of
    harm: Harm | None = None  # what to advise on
    blockers: list[tuple[str, int]] = []  # the id of each, and the requests that it harmed
    circumstance: Circumstance | None = None  # of most of them
    missed: list[Missed] = []
    shut_out: ShutOut | None = None
    call_seconds: float | None = None  # how long answered calls take, if these waited far longer
    setup_fault: SetupFault | None = None
    minor: bool = False  # it need not come before saying that all is well

    @property
    def count(self) -> int:
        return sum(self.picked.requests.values())

    @property
    def weight(self) -> int:
        """A timeout that only ended a hang comes after the finding about that hang."""
        if self.harm and self.harm.when == "whole":  # calls that hang now, which may time out later
            return self.among
        timeout = self.harm and self.harm.timeout
        return self.picked.number(lambda j: not (timeout and j.harm and j.harm.when))


class Evidence(NamedTuple):
    models: Models
    total: Traffic
    figures: Mapping[str, Figures]  # by model
    overall: Figures
    tags: list[TagValue]
    shut_out_tags: Mapping[str, ShutOut]

    @property
    def pooled(self) -> Models:
        """These may share the label `other`, so the alerts add them up. What they miss together is as bad."""
        return {name: each for name, each in self.models.items() if not each.served}


def conclusions(evidence: Evidence, split: Callable[[Conclusion], list[Conclusion]]) -> list[Conclusion]:
    """Those about harmed requests come first, the largest leading. A new kind is a function listed here."""
    rules = (_harms, _denials, _denied_tags, _refused_protocols, _failed_calls)
    of_callers = [part for rule in rules for each in rule(evidence) for part in split(each)]
    others = [each for rule in (_tags, _percentiles, _stall_time, _unmeasured) for each in rule(evidence)]
    return sorted(of_callers, key=lambda each: -each.weight) + others


def _conclude(topic: Topic, bad: bool, selection: Selection, models: Models, names: list[str]) -> Conclusion:
    """It narrows the selection to the named models, and counts it. So a count and its list cannot differ."""
    sizes = {name: selection.size({name: model}) for name, model in models.items()}
    if len(names) == 1 and names[0] not in ("", OTHER):
        selection = selection.also(model=names[0])
    elif names and any(size for name, size in sizes.items() if name not in names):
        selection = selection.of_models(names)
    names = sorted(names, key=lambda name: (-sizes[name], name))
    return Conclusion(topic, "bad" if bad else "warning", selection, selection.within(models), names)


def _sum(models: Models, names: list[str]) -> Traffic:
    return Traffic.sum(models[name].traffic for name in names)


def _asked(traffic: Traffic) -> int:
    return traffic.number(lambda j: j.asked)


def _harms(evidence: Evidence) -> Iterator[Conclusion]:
    """Each kind of harm is a conclusion. It is bad for a model that misses its objective mainly by it."""
    harmed, failing = defaultdict[Harm, list[str]](list), defaultdict[Harm, list[str]](list)
    pool_stopped = _has_stopped(Selection().within(evidence.pooled))
    for name, model in evidence.models.items():
        stopped = _has_stopped(model.traffic) or (pool_stopped and not model.served)
        goodput = evidence.figures[name].goodput
        missed = goodput.share is not None and goodput.good / goodput.callers < goodput.objective
        kinds = model.traffic.by(lambda j: j.harm and j.harm.kind)
        most = max(kinds.values(), default=0)
        # A timeout counts all that it ended, even those whose harm is the hang before it.
        timeouts = model.traffic.by(lambda j: Harm(timeout=j.timeout) if j.timeout else None)
        for kind, callers in {**kinds, **timeouts}.items():
            harmed[kind].append(name)
            enough = callers >= most or callers > (1 - goodput.objective) * goodput.callers
            if (missed and enough) or (stopped and kind.hanging):
                failing[kind].append(name)
    for kind in sorted(
        harmed, key=lambda kind: (not kind.timeout, [None, *Result].index(kind.result), str(kind))
    ):
        yield about_harm(kind, evidence.models, failing[kind] or harmed[kind], bad=bool(failing[kind]))


def _has_stopped(traffic: Traffic) -> bool:
    """After a busy time, goodput takes minutes to show that nothing moves any more."""
    hanging, running = traffic.number(lambda j: j.live and j.harm), traffic.number(lambda j: j.live)
    return traffic.number(lambda j: j.hung) > 0 and hanging >= max(FEW_CALLERS, HUNG_SHARE * running)


def about_harm(kind: Harm, models: Models, names: list[str], *, bad: bool) -> Conclusion:
    # `harm` alone would do. The other filters are for programs that read `where`.
    selection = Selection({"state": "live"} if kind.hanging else {"timeout": "true"} if kind.timeout else {})
    selection = selection.also(result=kind.result or HARMED)
    if kind.failure != WORKER_DIED:
        selection = selection.also(
            **{"setup_fault" if kind.failure in tuple(SetupFault) else "outcome": kind.failure}
        )
    found = _conclude(Topic.HARM, bad, selection.also(cause=kind.cause, harm=str(kind)), models, names)
    traffic = _sum(models, names)
    found.among = traffic.number(lambda j: j.is_caller)
    found.harm = kind if kind.timeout else _of_most(found.picked, lambda j: j.harm) or kind
    found.circumstance = _of_most(found.picked, lambda j: j.circumstance)
    if kind.cause is Cause.MODEL:
        found.blockers = worst_blockers(traffic)
    if kind.timeout and found.circumstance is Circumstance.UNSTREAMED:
        usual = max((models[name].habits.call_seconds or math.inf) for name in found.models)
        found.call_seconds = usual if kind.timeout.seconds > max(CALL_SECONDS, FAR_LONGER * usual) else None
    if limit := limit_missed(kind):
        found.missed = [missed_by(limit, found.harm, models, found.models)]
    return found


def _of_most(traffic: Traffic, value_of: Callable[[Judgement], Each | None]) -> Each | None:
    """Return the value that over half of the requests have."""
    half = sum(traffic.requests.values()) / 2
    return next((value for value, number in traffic.by(value_of).items() if number > half), None)


def worst_blockers(traffic: Traffic) -> list[tuple[str, int]]:
    return sorted(traffic.blockers.items(), key=lambda each: (-each[1], each[0]))[:NAMED_BLOCKERS]


def _denials(evidence: Evidence) -> Iterator[Conclusion]:
    """Where nobody is shut out, it warns of the names that deny their few requests."""
    outages = {
        name: outage for name, each in evidence.models.items() if (outage := each.shut_out.get(EVERYONE))
    }
    few = {name: ShutOut(denial, "throughout") for name, (denial, _) in denying(evidence.models).items()}
    names = defaultdict[ShutOut, list[str]](list)
    for name, shut_out in (outages or few).items():
        names[shut_out].append(name)
    for shut_out in sorted(names):
        yield about_denials(shut_out, evidence.models, names[shut_out], bad=bool(outages))


def _denied_tags(evidence: Evidence) -> Iterator[Conclusion]:
    """The others are served, so one team's expired key is only a warning."""
    names = [name for name, model in evidence.models.items() if EVERYONE not in model.shut_out]
    named = names if len(names) < len(evidence.models) else []
    found = (
        about_denials(shut_out, evidence.models, named, bad=False, tag=tag)
        for tag, shut_out in sorted(evidence.shut_out_tags.items())
    )
    yield from sorted((each for each in found if each.count), key=lambda each: -each.count)[:NAMED_TAGS]


def about_denials(
    shut_out: ShutOut, models: Models, names: list[str], *, bad: bool, tag: str | None = None
) -> Conclusion:
    found = _conclude(Topic.DENIALS, bad, Selection({"harm": shut_out.denial}).also(tag=tag), models, names)
    found.among = _asked(Selection().also(tag=tag).within({name: models[name] for name in names or models}))
    found.shut_out = shut_out
    if len(statuses := found.picked.by(lambda j: j.status)) == 1:
        found.selection = found.selection.also(status=str(*statuses))
    if 2 * found.picked.number(lambda j: j.setup_fault is SetupFault.SIGNED_HOST) > found.count:
        found.setup_fault = SetupFault.SIGNED_HOST
    return found


def _refused_protocols(evidence: Evidence) -> Iterator[Conclusion]:
    """No request was read, so these connections have no model and no result."""
    for protocol, refused in evidence.total.by(lambda j: j.setup_fault).items():
        if protocol in REFUSED_PROTOCOLS:
            bad = (
                refused >= FEW_CALLERS
                and refused / (refused + _asked(evidence.total)) >= REFUSED_PROTOCOL_SHARE
            )
            found = _conclude(
                Topic.REFUSED_PROTOCOL, bad, Selection({"setup_fault": protocol}), evidence.models, []
            )
            found.setup_fault = protocol
            yield found


def _failed_calls(evidence: Evidence) -> Iterator[Conclusion]:
    """They have no result, but a proxy in front of failing embeddings is not idle."""
    selection = Selection({"outcome": "failed", "harm": FAILED_CALL})

    def many_fail(models: Models) -> bool:
        failed, calls = selection.size(models), Selection().within(models).number(lambda j: j.other_call)
        return failed >= FEW_CALLERS and failed > NOTABLE_SHARE * calls

    pool_fails = many_fail(evidence.pooled)
    for name, model in evidence.models.items():
        if (calls := model.traffic.number(lambda j: j.other_call)) and selection.size({name: model}):
            bad = many_fail({name: model}) or (pool_fails and not model.served)
            found = _conclude(Topic.FAILED_CALLS, bad, selection, evidence.models, [name])
            found.among = calls
            yield found


def _tags(evidence: Evidence) -> Iterator[Conclusion]:
    """It names a tag's value that has most of the harm, and not merely most of the traffic."""
    goodput = evidence.overall.goodput
    for each in evidence.tags:
        rest, rest_harmed = goodput.callers - each.callers, goodput.callers - goodput.good - each.harmed
        most = each.harmed >= FEW_CALLERS and each.harmed > rest_harmed and each.value != OTHER
        expected = rest * each.harmed / each.callers  # among the rest, had they fared alike
        if most and expected >= max(FEW_CALLERS, 2 * rest_harmed):
            selection = Selection({"tag": f"{each.tag}={each.value}", "result": HARMED})
            found = _conclude(Topic.TAG, not goodput.met, selection, evidence.models, [])
            found.among = each.callers
            yield found


def _percentiles(evidence: Evidence) -> Iterator[Conclusion]:
    """A model's few samples are only a warning, unless the whole traffic misses that budget too."""
    for figure in FEW_SAMPLES:
        misses = [
            (name, limit)
            for limit in PERCENTILE_LIMITS
            for name, figures in evidence.figures.items()
            if limit.figure == figure and figures.budgets[limit.name].met is False
        ]
        if not misses:
            continue
        bad = any(
            evidence.overall.budgets[limit.name].met is False
            or _surely_missed(evidence, limit, [name])
            or (not evidence.models[name].served and _surely_missed(evidence, limit, evidence.pooled))
            for name, limit in misses
        )
        found = _conclude(
            Topic.PERCENTILE, bad, Selection(), evidence.models, [*{name for name, _ in misses}]
        )
        names = {limit: sorted(name for name, own in misses if own == limit) for _, limit in misses}
        highest, percent = names[misses[-1][1]], misses[-1][1].percent or 0
        found.harm = (_late_by if figure == "ttft" else _stalled_by)(evidence, highest, misses[-1][1])
        found.missed = [missed_by(limit, found.harm, evidence.models, own) for limit, own in names.items()]
        behind = {
            judgement: number
            for judgement, number in _sum(evidence.models, highest).requests.items()
            if (judgement.late_at >= percent if figure == "ttft" else judgement.verdict)
        }
        found.circumstance = _of_most(Traffic(behind), lambda j: j.circumstance)
        yield found


def _surely_missed(evidence: Evidence, limit: Limit, names: Iterable[str]) -> bool:
    own = [evidence.figures[name].budgets[limit.name] for name in names]
    over, samples = sum(each.over or 0 for each in own), sum(each.samples for each in own)
    return not limit.is_met(samples, over) and over >= FEW_CALLERS and samples >= FEW_SAMPLES[limit.figure]


def _late_by(evidence: Evidence, names: list[str], limit: Limit) -> Harm:
    """Say what made most of the first tokens late that are over this budget."""
    late = _sum(evidence.models, names).by(lambda j: j.late_by if j.late_at >= (limit.percent or 0) else None)
    return max(sorted(late, key=str), key=late.__getitem__, default=Harm(Result.SLOW_START))


def _stalled_by(evidence: Evidence, names: list[str], limit: Limit) -> Harm:
    """Say who made most of the gaps that are over this budget. Those that were no stall are the model's."""
    over, theirs = 0, Counter[Cause]()
    for figures in map(evidence.figures.__getitem__, names):
        budget = figures.budgets[limit.name]
        over += budget.over or 0
        theirs.update({c: n for c, n in figures.stalls.items() if figures.stall_ms[c] > n * budget.budget_ms})
    theirs[Cause.MODEL] += max(0, over - theirs.total())
    return _with_main_reason(max(Cause, key=theirs.__getitem__), _sum(evidence.models, names))


def _with_main_reason(cause: Cause, traffic: Traffic) -> Harm:
    spent = traffic.table("stall_reason_ms")
    reason = max(REASONS[Cause.MODEL], key=spent.__getitem__)
    explains = cause is Cause.MODEL and 2 * spent[reason] > traffic.table("stall_ms")[cause]
    return Harm.of_stall(cause, reason if explains else None)


def _stall_time(evidence: Evidence) -> Iterator[Conclusion]:
    """It says who made the stalls, where they were too short to harm anyone."""
    stall_ms = evidence.overall.stall_ms
    harm = Harm.of_stall(cause := max(stall_ms, key=stall_ms.__getitem__))
    told = (harm, Harm(Result.BUFFERED) if cause is Cause.UPSTREAM_BUFFER else harm)
    if stall_ms[cause] >= 1 and not evidence.total.number(lambda j: j.harm and j.harm.kind in told):
        found = _conclude(
            Topic.STALL_TIME, False, Selection({"state": "ended", "cause": cause}), evidence.models, []
        )
        found.harm = _with_main_reason(cause, evidence.total)
        found.among = sum(evidence.overall.verdicts.values())
        found.minor = cause in (Cause.MODEL, Cause.CLIENT) or found.count < NOTABLE_SHARE * found.among
        yield found


def _unmeasured(evidence: Evidence) -> Iterator[Conclusion]:
    if streams := sum(evidence.overall.unmeasured.values()):
        selection = Selection({"state": "ended", "harm": UNMEASURED})
        found = _conclude(Topic.UNMEASURED, False, selection, evidence.models, [])
        found.minor = streams < NOTABLE_SHARE * sum(evidence.overall.verdicts.values())
        yield found
