"""Turn each conclusion about traffic into a finding, which says what happened and what to try."""

from collections.abc import Mapping

from tokengap.judge.conclusions import Conclusion, Topic
from tokengap.model.engine import Engine
from tokengap.model.judgement import Harm, Timeout
from tokengap.model.summary import Figures, Finding
from tokengap.model.terms import BLOCKING, OTHER, UNKNOWN_MODEL, Cause, Result, Unmeasured
from tokengap.model.units import count, duration, percent
from tokengap.wording import advice, budgets, engines, timeouts
from tokengap.wording.advice import CULPRITS, Words, quoted

NAMED_MODELS = 3
_FIGURES = {"ttft": "Time to first token", "tbt": "Time between tokens"}
_WHEN: dict[object, str] = {
    "lately": "Nearly all of the latest requests were denied. Over the whole time: ",
    "earlier": "For a time, nearly all requests were denied. Over the whole time: ",
}


def finding(
    found: Conclusion, overall: Figures, by_model: Mapping[str, Figures], overloaded: Engine | None = None
) -> Finding:
    """The figures are of the traffic that `found` is about. `overloaded` is the engine that caused it."""
    callers: int | None = found.count
    harm = found.harm or Harm()
    match found.topic:
        case Topic.HARM | Topic.DENIALS:
            says, fix = what_happened(found)
            text = f"{_WHEN.get(found.shut_out and found.shut_out.when, '')}{found.count:,} of {says}"
        case Topic.REFUSED_PROTOCOL if found.setup_fault:
            says, fix = advice.SETUP_FAULTS[found.setup_fault]
            text = f"This proxy refused {count(found.count, 'connection')} that {says}"
        case Topic.FAILED_CALLS:
            requests = f"{count(found.among, 'request')}{_for_models(found.models)}"
            text = f"{found.count:,} of {requests} that generate no text, such as embeddings, failed"
            fix = advice.words(Harm(Result.FAILED)).advice
        case Topic.TAG:
            text, fix = _of_tag(found, overall)
        case Topic.PERCENTILE:
            callers, (text, fix) = None, _of_percentiles(found, harm, by_model)
        case Topic.STALL_TIME if harm.cause:
            callers, fix = 0 if found.minor else None, advice.words(harm).advice
            text = _of_stall_time(found, harm, harm.cause, overall)
        case _:
            callers, (text, fix) = 0 if found.minor else None, _of_unmeasured(found, overall)
    text, fix = with_cause(f"{text}.", fix, found, overloaded)
    return Finding(
        level=found.level,
        text=text,
        advice=fix,
        callers=callers,
        model=found.selection.filters.get("model"),
        where=dict(found.selection.filters),
        requests=[id for id, _ in found.blockers] if harm.reason in BLOCKING else [],
    )


def what_happened(found: Conclusion) -> Words:
    """Describe a harm or denials, in words that follow "20 of" or "50% of the"."""
    requests = count(found.among, "request")
    if harm := found.harm:
        says, fix = _of_harm(harm, found)
        return Words(f"{requests}{_for_models(found.models)} {_with_verbs(says, found.count)}", fix)
    statuses, tag = found.picked.by(lambda j: j.client_error), found.selection.filters.get("tag")
    whose = f" with {quoted(tag)}" if tag else _for_models(found.models) or " for models that never answered"
    says = f"{requests}{whose} got {' or '.join(map(str, sorted(statuses)))}"
    if not found.picked.number(lambda j: j.status == j.client_error):
        says += " as an error inside a 200 response"
    if found.setup_fault:
        why, fix = advice.SETUP_FAULTS[found.setup_fault]
        return Words(f"{says}, {why}", fix)
    return Words(says, advice.for_client_error(max(sorted(statuses), key=statuses.__getitem__)))


def _with_verbs(says: str, requests: int) -> str:
    return says.format(were="was", are="is") if requests == 1 else says.format(were="were", are="are")


def _of_harm(harm: Harm, found: Conclusion) -> Words:
    if harm.timeout:
        return _of_timeout(harm.timeout, found)
    says = advice.words(harm.kind).says
    if detail := advice.of_detail(harm, found.circumstance):
        says += f", {'mostly ' * (len(found.picked.by(lambda j: j.harm)) > 1)}{detail.says}"
    return Words(says, advice.for_harm(harm, found.circumstance))


def _of_timeout(timeout: Timeout, found: Conclusion) -> Words:
    signs = found.picked.by(lambda j: j.timeout_sign)
    says = timeouts.says(timeout.side, timeout.seconds, signs)
    if retries := found.picked.number(lambda j: j.timed_out_again):
        says += f". {retries:,} of them {'was a retry' if retries == 1 else 'were retries'}"
    fix = timeouts.advice(timeout.side, timeout.seconds, signs)
    if found.call_seconds:
        says += f". Requests that got an answer took at most about {duration(found.call_seconds * 1000)}"
        fix = f"The model server may have stopped answering, so check that first. If it still answers: {fix}"
    return Words(says, fix)


def _of_tag(found: Conclusion, overall: Figures) -> Words:
    tag, goodput = found.selection.filters["tag"], overall.goodput
    harmed = goodput.callers - goodput.good
    says = (
        f"{quoted(tag)} has {percent(found.count, harmed)} of all harmed requests: {found.count:,} of its"
        f" {count(found.among, 'request')}, against {harmed - found.count:,} of the other"
        f" {goodput.callers - found.among:,}"
    )
    harms = found.picked.by(lambda j: j.harm)
    commonest = max(sorted(harms, key=str), key=harms.__getitem__)
    what = "{were} cut off by a timeout" if commonest.timeout else advice.words(commonest.kind).says
    if detail := advice.of_detail(commonest):
        what += f", {detail.says}"
    says += (
        f". Its most common harm: {count(harms[commonest], 'request')} {_with_verbs(what, harms[commonest])}"
    )
    compare = quoted(f"tokengap report LOG --by {tag.partition('=')[0]}")
    return Words(
        says,
        "Check whether these requests use another model or replica than the rest, have longer prompts, or"
        f" come many at once. {compare} compares the values of this tag.",
    )


def _of_percentiles(found: Conclusion, harm: Harm, by_model: Mapping[str, Figures]) -> Words:
    figure = f"{_FIGURES[found.missed[0].limit.figure]}{_for_models(found.models)}"
    missed = " and ".join(f"p{each.limit.percent} ({budgets.amount(each)})" for each in found.missed)
    samples = budgets.samples_over(found.missed[-1], (by_model[name] for name in found.models))
    says = f"{figure} is over its budget at {missed}. {samples}"
    if harm.cause is Cause.MODEL and (found.missed[0].limit.percent == 50 or not harm.reason):
        harm, origins = Harm(Result.SLOW), [f"caused by {CULPRITS[Cause.MODEL]}"]  # every step is slow
    else:
        cause = Cause.UPSTREAM_BUFFER if harm.result is Result.BUFFERED else harm.cause
        detail = advice.of_detail(harm, found.circumstance)
        origins = ([f"caused by {CULPRITS[cause]}"] if cause else []) + ([detail.says] if detail else [])
    if origins:
        says += f". The delay was mainly {', '.join(origins)}"
    return Words(says, advice.for_harm(harm, found.circumstance))


def _of_stall_time(found: Conclusion, harm: Harm, cause: Cause, overall: Figures) -> str:
    spent_ms, total_ms = overall.stall_ms[cause], sum(overall.stall_ms.values())
    text = f"{CULPRITS[cause].capitalize()} caused {duration(spent_ms)} of stalls"
    text += f" in {found.count:,} of {count(found.among, 'stream')}" if found.count else ""
    text += f", mostly {detail.says}" if (detail := advice.of_detail(harm)) else ""
    return (
        f"{text}. That is {percent(spent_ms, total_ms)} of all stall time. A stall is a gap over"
        " `--stall-threshold`, and it can harm a request only if it is over `--max-gap-budget`"
    )


def _of_unmeasured(found: Conclusion, overall: Figures) -> Words:
    commonest = max(Unmeasured, key=overall.unmeasured.__getitem__)
    why, fix = advice.UNMEASURED[commonest]
    streams = f"{count(found.count, 'stream')} {_with_verbs('{were}', found.count)}"
    mainly = "mainly " * (overall.unmeasured[commonest] < found.count)
    return Words(f"{streams} forwarded but not measured, {mainly}because {why}", fix)


def with_cause(text: str, fix: str, found: Conclusion, overloaded: Engine | None) -> Words:
    """Add the budget that was missed. An overload, or a doubt about that budget, comes first."""
    stated = [budgets.stated(each) for each in found.missed if found.topic is Topic.HARM]
    if overloaded and found.harm:
        load, remedy = engines.overload(overloaded, found.harm)
        return Words(" ".join([load, text, *stated]), remedy)
    if doubtful := [each for each in found.missed if each.never_met and not each.changed]:
        doubt = budgets.doubt(doubtful[-1], _listed(doubtful[-1].never_met) or "The model")
        return Words(f"{doubt} {text}", f"{budgets.SUGGEST} If it should be faster: {fix}")
    if found.topic is Topic.HARM and any(each.changed for each in found.missed):
        return Words(f"{text} {budgets.CHANGED}", f"{budgets.WAIT} If the finding stays: {fix}")
    if found.harm == Harm(when="start") and found.missed[0].untried:
        fix = f"{fix} {budgets.SUGGEST}"
    return Words(" ".join([text, *stated]), fix)


def _listed(names: list[str]) -> str:
    named = [quoted(name) for name in names[:NAMED_MODELS] if name not in (OTHER, UNKNOWN_MODEL)]
    if named and (rest := len(names) - len(named)):
        named.append(count(rest, "other model"))
    return " and ".join(filter(None, (", ".join(named[:-1]), *named[-1:])))


def _for_models(names: list[str]) -> str:
    return f" for {listed}" if (listed := _listed(names)) else ""


def all_is_well(overall: Figures) -> Finding:
    """Return what to say when nothing is bad."""
    goodput, requests = overall.goodput, sum(overall.outcomes.values())
    timed = any(figure.samples for figure in overall.budgets.values())
    if goodput.callers:
        were = "was" if goodput.good == 1 else "were"
        text = f"{goodput.good:,} of {count(goodput.callers, 'request')} {were} served well."
        unstreamed = 'No answer was streamed, so no gaps were measured. To stream, send `"stream": true`.'
        return Finding(level="good", text=text, advice=advice.AFTER_THE_PROXY if timed else unstreamed)
    if timed:
        return Finding(level="good", text="The running streams are within budget. No answer has ended yet.")
    if requests:
        text = f"{count(requests, 'request')} ended, but there was no generated answer to judge."
        return Finding(level="idle", text=text)
    return Finding(
        level="idle",
        text="No request has ended in this window.",
        advice="Point a client's base URL at the proxy's `--listen` address.",
    )
