"""Each conclusion about traffic, as a finding that says what happened and what to try."""

from tokengap.judge.conclusions import Conclusion, Topic
from tokengap.model.engine import Engine
from tokengap.model.judgement import Harm, Timeout
from tokengap.model.summary import Figures, Finding
from tokengap.model.terms import BLOCKING, OTHER, UNKNOWN_MODEL, Cause, Result
from tokengap.model.units import count, duration, percent
from tokengap.wording import advice, budgets, engines, timeouts
from tokengap.wording.advice import CULPRITS, Words, quoted

NAMED_MODELS = 3
_FIGURES = {"ttft": "Time to first token", "tbt": "Time between tokens"}
_WHEN: dict[object, str] = {
    "lately": "Nearly all of the latest requests are denied. With the earlier ones: ",
    "earlier": "For a time, nearly all requests were denied. Over the whole time: ",
}


def finding(found: Conclusion, overall: Figures, overloaded: Engine | None = None) -> Finding:
    """`overall` has the figures of the traffic that it was concluded from. `overloaded` explains it."""
    callers: int | None = found.count
    harm, of_models = found.harm or Harm(), _of(found.models)
    match found.topic:
        case Topic.HARM | Topic.DENIALS:
            says, fix = what_befell(found)
            text = f"{_WHEN.get(found.shut_out and found.shut_out.when, '')}{found.count:,} of {says}"
        case Topic.REFUSED_PROTOCOL if found.setup_fault:
            says, fix = advice.SETUP_FAULTS[found.setup_fault]
            text = f"This proxy refused {count(found.count, 'connection')} that {says}"
        case Topic.FAILED_CALLS:
            calls = count(found.among, "call")
            text = f"{found.count:,} of {calls}{of_models} failed (embeddings or the like)"
            fix = advice.words(Harm(Result.FAILED)).advice
        case Topic.TAG:
            tag, harmed = found.selection.filters["tag"], overall.goodput.callers - overall.goodput.good
            text = (
                f"{quoted(tag)} holds {percent(found.count, harmed)} of the harm: {found.count:,} of its"
                f" {count(found.among, 'request')}, against {harmed - found.count:,} of the other"
                f" {overall.goodput.callers - found.among:,}"
            )
            fix = f"Look at what sets this {quoted(tag.partition('=')[0])} apart from the rest."
        case Topic.PERCENTILE:
            missed = " and ".join(f"p{e.limit.percent} ({budgets.amount(e)})" for e in found.missed)
            text = f"{_FIGURES[found.missed[0].limit.figure]}{of_models} is over its budget at {missed}"
            steadily_slow = harm.cause and (found.missed[0].limit.percent == 50 or not harm.reason)
            callers, fix = (
                None,
                advice.for_harm(Harm(Result.SLOW) if steadily_slow else harm, found.circumstance),
            )
            if harm.cause and harm.cause is not Cause.MODEL:
                fix = f"Before looking at the model, deal with {CULPRITS[harm.cause]}."
        case Topic.STALL_TIME if harm.cause:
            spent_ms, total_ms = overall.stall_ms[harm.cause], sum(overall.stall_ms.values())
            part = "all" if spent_ms == total_ms else f"{percent(spent_ms, total_ms)} of"
            text = f"{CULPRITS[harm.cause].capitalize()} caused {part} the stall time ({duration(spent_ms)})"
            text += f", in {found.count:,} of {count(found.among, 'stream')}" if found.count else ""
            callers, fix = 0 if found.minor else None, advice.words(harm).advice
        case _:
            text = f"{count(found.count, 'stream')} passed through unmeasured"
            callers, fix = 0 if found.minor else None, "Open one of them: it says why."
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


def what_befell(found: Conclusion) -> Words:
    """It says of a harm or of denials what follows "20 of" or "50% of the"."""
    callers = count(found.among, "request")
    if harm := found.harm:
        verbs = {"were": "was", "are": "is"} if found.count == 1 else {"were": "were", "are": "are"}
        says, fix = _of_timeout(harm.timeout, found) if harm.timeout else _of_harm(harm, found)
        return Words(f"{callers}{_of(found.models)} {says.format_map(verbs)}", fix)
    statuses, tag = found.picked.by(lambda j: j.client_error), found.selection.filters.get("tag")
    whose = f" with {quoted(tag)}" if tag else _of(found.models) or " for models that have not been served"
    says = f"{callers}{whose} got {' or '.join(map(str, sorted(statuses)))}"
    if not found.picked.number(lambda j: j.status == j.client_error):
        says += " inside a response that began well"
    if found.setup_fault:
        why, fix = advice.SETUP_FAULTS[found.setup_fault]
        return Words(f"{says}, {why}", fix)
    return Words(says, advice.for_client_error(max(sorted(statuses), key=statuses.__getitem__)))


def _of_harm(harm: Harm, found: Conclusion) -> Words:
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
        says += f". Its answered calls take at most about {duration(found.call_seconds * 1000)}"
        fix = f"So these may have hung: first check that the model server still answers. If it does: {fix}"
    return Words(says, fix)


def with_cause(text: str, fix: str, found: Conclusion, overloaded: Engine | None) -> Words:
    """Add the budget that was missed. An overload, or a doubt about that budget, comes first."""
    stated = [budgets.stated(each) for each in found.missed if found.topic is Topic.HARM]
    if overloaded and found.harm:
        load, cure = engines.overload(overloaded, found.harm)
        return Words(" ".join([load, text, *stated]), cure)
    if doubtful := [each for each in found.missed if each.never_met and not each.changed]:
        doubt = budgets.doubt(doubtful[-1], _listed(doubtful[-1].never_met) or "The model")
        return Words(f"{doubt} {text}", f"{budgets.SUGGEST} Otherwise: {fix}")
    if found.topic is Topic.HARM and any(each.changed for each in found.missed):
        return Words(f"{text} {budgets.CHANGED}", f"{budgets.WAIT} If this stays: {fix}")
    if found.harm == Harm(when="start") and found.missed[0].untried:
        fix = f"{fix} {budgets.SUGGEST}"
    return Words(" ".join([text, *stated]), fix)


def _listed(names: list[str]) -> str:
    named = [quoted(name) for name in names[:NAMED_MODELS] if name not in (OTHER, UNKNOWN_MODEL)]
    if named and (rest := len(names) - len(named)):
        named.append(count(rest, "other model"))
    return " and ".join(filter(None, (", ".join(named[:-1]), *named[-1:])))


def _of(names: list[str]) -> str:
    return f" for {listed}" if (listed := _listed(names)) else ""


def all_is_well(overall: Figures) -> Finding:
    """Return what to say when nothing is bad."""
    goodput, requests = overall.goodput, sum(overall.outcomes.values())
    timed = any(figure.samples for figure in overall.budgets.values())
    if goodput.callers:
        were = "was" if goodput.good == 1 else "were"
        text = f"{goodput.good:,} of {count(goodput.callers, 'request')} {were} served well."
        unstreamed = 'Gaps are measured in streamed answers: ask with `"stream": true`.'
        return Finding(level="good", text=text, advice=advice.AFTER_THE_PROXY if timed else unstreamed)
    if timed:
        return Finding(level="good", text="Within budget so far; no answer has ended yet.")
    if requests:
        return Finding(level="idle", text=f"{count(requests, 'request')}, but no answer to judge.")
    return Finding(
        level="idle",
        text="No request has ended in this window.",
        advice="Point a client's base URL at the proxy's `--listen` address.",
    )
