"""All the calls of one trace on one time axis, and where the run's time went.

While calls overlap, the time goes to the one that ends last, since that is the one the run is waiting for.
So the parts add up to the run's length, however many calls ran at once.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from itertools import accumulate

from msgspec import structs

from tokengap.model.record import Record, Value
from tokengap.model.terms import Cause
from tokengap.model.units import count, duration, percent

# A client begins its next call as soon as it has the last event, which can be before the record ends.
TOUCHING_MS = 20


class Part(StrEnum):
    WAITING = auto()  # for a first token
    GENERATING = auto()
    STALLED = auto()
    OUTSIDE = auto()  # of any call


class Stretch(Value, kw_only=True):
    part: Part
    at_ms: float  # since the run began
    length_ms: float
    cause: Cause | None = None  # of a stall, unless that is still going on and its cause is not known
    # A record has times only for its longest stalls. The others are these shares of its time of generating.
    stalled_shares: dict[Cause, float] | None = None

    @property
    def end_ms(self) -> float:
        return self.at_ms + self.length_ms

    def split_ms(self) -> Iterable[tuple[Part, Cause | None, float]]:
        """Divide its time into parts, and the stalls among them by cause."""
        shares = self.stalled_shares or {}
        yield self.part, self.cause, self.length_ms * (1 - sum(shares.values()))
        for cause, share in shares.items():
            yield Part.STALLED, cause, self.length_ms * share


class Call(Value, kw_only=True):
    at_ms: float
    source: str  # the replica or log that it came from
    stretches: list[Stretch]  # from its start to its end
    record: Record

    @property
    def end_ms(self) -> float:
        return self.at_ms + self.record.duration_ms


class AgentRun(Value, kw_only=True):
    """This is the answer of /api/traces/ID."""

    trace_id: str
    time: str
    duration_ms: float
    parts_ms: dict[Part, float]
    stall_ms: dict[Cause, float]  # the stalled part by cause, without a stall whose cause is not known yet
    headline: str
    advice: list[str]
    notes: list[str]
    stretches: list[Stretch]  # what the run as a whole was doing
    calls: list[Call]


DOING = {
    Part.WAITING: "waiting for first tokens",
    Part.GENERATING: "generating",
    Part.STALLED: "in stalls",
    Part.OUTSIDE: "outside any call",
}
_ADVICE = {
    Part.WAITING: "Call `{id}` waited longest for its first token. Open it to see the parts of that wait.",
    Part.GENERATING: "Call `{id}` spent the most time generating. Ask for fewer tokens, or a faster model.",
    Part.STALLED: "Call `{id}` spent the most time in stalls. Open it to see their cause.",
    Part.OUTSIDE: (
        "The longest pause came before call `{id}`. Look at the application: its tools, its own code, or"
        " calls that did not pass through this proxy."
    ),
}
_UNSPLIT = (
    "Call `{id}` waited longest. It was not streamed, so its wait includes making the whole answer."
    " Stream it to see the parts."
)
_BEFORE_A_RETRY = (
    "The longest pause came before call `{id}`, which is a retry. Open the call before it to see what failed."
)


def _stretches(record: Record, at_ms: float) -> list[Stretch]:
    end = record.duration_ms
    # A running stream has no TTFT until its first chunks are settled.
    unsettled = record.stream and record.waiting is False
    first = record.ttft_ms or (end - (record.silent_ms or 0.0) if unsettled else end)
    changes: list[tuple[Part, Cause | None, float]] = [(Part.WAITING, None, first)]
    for stall in sorted(record.stalls or (), key=lambda stall: stall.at_ms):
        changes.append((Part.GENERATING, None, stall.at_ms))
        changes.append((Part.STALLED, stall.cause, stall.at_ms + stall.gap_ms))
    if record.overdue and not record.waiting:
        changes.append((Part.GENERATING, None, end - (record.silent_ms or 0.0)))
        changes.append((Part.STALLED, Cause.CLIENT if record.silent_for == Cause.CLIENT else None, end))
    stretches, reached = [], 0.0
    for part, cause, until in [*changes, (Part.GENERATING, None, end)]:
        if (until := min(until, end)) > reached:
            stretches.append(
                Stretch(part=part, at_ms=at_ms + reached, length_ms=until - reached, cause=cause)
            )
            reached = until
    generating = [each for each in stretches if each.part is Part.GENERATING]
    shares = _unlisted_shares(record, sum(each.length_ms for each in generating))
    for each in generating:
        each.stalled_shares = shares or None
    return stretches


def _unlisted_shares(record: Record, generating_ms: float) -> dict[Cause, float]:
    """Find how much of the time between the listed stalls went into other stalls, by cause."""
    unlisted = defaultdict(float, record.stall_ms or {})
    for stall in record.stalls or ():
        unlisted[stall.cause] -= stall.gap_ms
    left = {cause: ms for cause, ms in unlisted.items() if ms >= 1}  # Less is an error of rounding.
    return {cause: ms / max(generating_ms, sum(left.values())) for cause, ms in left.items()}


def _awaited(calls: list[Call]) -> Iterable[tuple[Call, Stretch]]:
    """Return the run from start to end. A pause is given with the call that ended it."""
    reached, chain = 0.0, _outlasting(calls)
    for call, next_at_ms in zip(chain, [*(each.at_ms for each in chain[1:]), math.inf], strict=True):
        if call.at_ms > reached:
            yield call, Stretch(part=Part.OUTSIDE, at_ms=reached, length_ms=call.at_ms - reached)
        reached = min(call.end_ms, next_at_ms)
        for each in call.stretches:
            if (length := min(each.end_ms, reached) - each.at_ms) > 0:
                yield call, structs.replace(each, length_ms=length)


def _outlasting(calls: list[Call]) -> list[Call]:
    """Leave out the calls that ran wholly within an earlier one."""
    kept = calls[:1]
    for call in calls:
        if call.end_ms > kept[-1].end_ms:
            kept.append(call)
    return kept


def _advice(part: Part, record: Record) -> str:
    """`record` is that of the call that added the most time to this part."""
    text = _ADVICE[part]
    if part is Part.OUTSIDE and record.retry:
        text = _BEFORE_A_RETRY
    elif part is Part.WAITING and not (record.meant_as_stream or record.live):
        text = _UNSPLIT
    return text.format(id=record.id)


def _notes(calls: list[Call]) -> list[str]:
    notes = ["Time outside any call was spent in the application."] * (len(calls) > 1)
    ends = accumulate((call.end_ms for call in calls), max)
    if any(call.at_ms < end_ms - TOUCHING_MS for end_ms, call in zip(ends, calls[1:], strict=False)):
        notes.append("Where calls overlap, the time counts for the call that ends last.")
    if any(each.stalled_shares for call in calls for each in call.stretches):
        notes.append(
            "Only a call's longest stalls have known times. Its others are drawn spread over the call."
        )
    if whole := sum(call.record.ttft_ms is None and not call.record.live for call in calls):
        notes.append(f"{count(whole, 'call')} gave no measured stream, and all that time counts as waiting.")
    if retries := sum(bool(call.record.retry) for call in calls):
        notes.append(f"Retries of an earlier call: {retries:,}.")
    if running := sum(call.record.live for call in calls):
        notes.append(f"Still running: {count(running, 'call')}.")
    if len({call.source for call in calls}) > 1:
        notes.append("The calls come from several hosts, whose clocks may differ.")
    return notes


def _each_once(sources: Mapping[str, Iterable[Record]]) -> list[tuple[str, Record]]:
    """Put the calls in order of time. If a call passed two proxies, keep the outer proxy's record."""
    found = {record.id: (source, record) for source, records in sources.items() for record in records}
    inner_ids = {record.upstream_tap_id for _, record in found.values()}
    kept, ended = [], dict[str, tuple[str, float]]()
    for source, record in sorted(found.values(), key=lambda each: each[1].started):
        # Some servers repeat their ids, so the two must also have run at once.
        seen_by, until = ended.get(record.upstream_id or record.id, (source, 0.0))
        if record.id not in inner_ids and (seen_by == source or until <= record.started):
            kept.append((source, record))
            ended[record.upstream_id or record.id] = source, record.ended
    return kept or list(found.values())[:1]  # a damaged log's records may name each other


def agent_run(sources: Mapping[str, Iterable[Record]]) -> AgentRun:
    """`sources` has the records of one trace, at least one, by where they came from."""
    ordered = _each_once(sources)
    first = ordered[0][1]
    calls = []
    for source, record in ordered:
        at_ms = round((record.started - first.started) * 1000, 3)
        record = structs.replace(record, timeline=None)
        calls.append(Call(at_ms=at_ms, source=source, stretches=_stretches(record, at_ms), record=record))

    awaited, parts = list(_awaited(calls)), dict.fromkeys(Part, 0.0)
    by_call, by_cause = defaultdict[tuple[str, Part], float](float), defaultdict[Cause, float](float)
    for call, stretch in awaited:
        for part, cause, ms in stretch.split_ms():
            parts[part] += ms
            by_call[call.record.id, part] += ms
            if cause:
                by_cause[cause] += ms
    whole, most = max(call.end_ms for call in calls), max(Part, key=parts.__getitem__)
    longest = max(calls, key=lambda call: by_call[call.record.id, most])
    return AgentRun(
        trace_id=first.trace_id or "",
        time=first.time,
        duration_ms=round(whole, 3),
        parts_ms={part: round(ms, 3) for part, ms in parts.items()},
        stall_ms={cause: round(by_cause[cause], 3) for cause in Cause if cause in by_cause},
        headline=(
            f"{count(len(calls), 'call')} in {duration(whole)},"
            f" {percent(parts[most], whole or 1)} of it {DOING[most]}"
        ),
        advice=[_advice(most, longest.record)] if awaited else [],
        notes=_notes(calls),
        stretches=[stretch for _, stretch in awaited],
        calls=calls,
    )
