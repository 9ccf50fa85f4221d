"""Pair the records of two proxies on one path, and divide each wait among the server, the hop and the edge.

The edge is the proxy nearer the client, and the inner proxy is nearer the server. Their clocks are never
compared. No output reaches the edge before the inner proxy has sent it, so the output that crossed fastest
gives the offset between the two time axes.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from enum import StrEnum, auto
from itertools import pairwise
from typing import NamedTuple

from tokengap.model.record import Record, Stall, Value
from tokengap.model.terms import Cause, Outcome, Reason
from tokengap.model.units import count, duration, percent
from tokengap.timing.clocks import clock_offset

SLACK_MS = 50  # a busy proxy may stamp a write after the next proxy has stamped its arrival


class Party(StrEnum):
    SERVER = auto()  # the model server, and all else up to the inner proxy's write
    HOP = auto()
    EDGE = auto()  # the outer proxy, and its client


class Wait(Value, kw_only=True):
    """This is one wait of the edge's client. The shares add up to it."""

    at_ms: float
    gap_ms: float
    shares_ms: dict[Party, float]
    cause: Cause | None = None  # what the inner proxy says of the server's share
    reason: Reason | None = None
    unsure: bool = False  # the inner record lacks gaps that could be this one


class Hops(Value, kw_only=True):
    inner_id: str
    joined_by: str
    headline: str
    advice: list[str]
    first_token: Wait | None = None
    stalls: list[Wait]
    stall_ms: dict[Party, float]


class Pair(NamedTuple):
    edge: Record
    inner: Record
    key: str


class CannotJoin(Exception):
    """Its text says why."""


class _Mark(NamedTuple):
    position: float  # in the output
    at_ms: float


class _InnerGap(NamedTuple):
    from_ms: float
    to_ms: float
    stall: Stall | None = None


# Only the first of these ids is proof. A retry repeats a request id, and some servers repeat their own ids.
_KEYS = ("upstream_tap_id", "upstream_id", "request_id", "trace_id")
_CULPRITS = {Party.SERVER: "The server", Party.HOP: "The hop between the proxies", Party.EDGE: "The edge"}
_ADVICE = {
    Party.SERVER: "The inner proxy's record says why: `tokengap show {inner}`.",
    Party.HOP: "Read the hop's log, and run `tokengap probe INNER_PROXY_URL HOP_URL`.",
    Party.EDGE: "Look at the edge proxy's CPU, and at how fast its client reads.",
}


def _both_finished(one: Record, other: Record) -> bool:
    return one.outcome is other.outcome is Outcome.OK


def _characters(record: Record) -> int | None:
    return record.timeline.chars[-1] if record.timeline and record.timeline.chars else None


def _same_output(one: Record, other: Record) -> bool:
    """Compare them by the best measure that both have."""
    sizes = [(one.output_tokens, other.output_tokens), (_characters(one), _characters(other))]
    ours, theirs = next((pair for pair in sizes if None not in pair), (one.chunks, other.chunks))
    return ours == theirs


def _first_ms(record: Record) -> float:
    return record.duration_ms if record.ttft_ms is None else record.ttft_ms


def _could_carry(edge: Record, inner: Record, key: str) -> bool:
    if edge.upstream_tap_id or edge.status not in (None, inner.status):  # such as a failure and its retry
        return False
    if not _both_finished(edge, inner):
        return edge.outcome is not Outcome.OK and (not edge.chunks or bool(inner.chunks))
    # Every call of an agent has the trace's id, so that alone says little.
    return inner.duration_ms <= edge.duration_ms + SLACK_MS and (
        key != "trace_id" or _same_output(edge, inner)
    )


def _paired(one: Record, other: Record, key: str) -> Pair | None:
    if key == "upstream_tap_id":
        orders = (Pair(one, other, key), Pair(other, one, key))
        return next((each for each in orders if each.edge.upstream_tap_id == each.inner.id), None)
    inner, edge = sorted((one, other), key=_first_ms)
    shared = getattr(one, key) and getattr(one, key) == getattr(other, key)
    return Pair(edge, inner, key) if shared and _could_carry(edge, inner, key) else None


def are_a_pair(one: Record, other: Record) -> bool:
    return any(_paired(one, other, key) for key in _KEYS)


def pair_up(record: Record, others: Iterable[Record]) -> Pair:
    """`others` are from the other proxies, and `record` may be the edge's or the inner one."""
    others = [other for other in others if other.id != record.id]
    for key in _KEYS:
        pairs = [pair for other in others if (pair := _paired(record, other, key))]
        pairs = [pair for pair in pairs if _same_output(pair.edge, pair.inner)] or pairs
        if len(pairs) == 1:
            return pairs[0]
        if pairs:
            raise CannotJoin(f"{len(pairs)} other requests have the same `{key}`, and all of them fit.")
    if record.upstream_tap_id:
        raise CannotJoin(f"No other source has `{record.upstream_tap_id}`, its id at the inner proxy.")
    raise CannotJoin(
        "No other request shares an id with it and fits its output. If the proxies are on one path, make the"
        " hop between them pass on `X-Tokengap-Id`, `X-Request-Id` or `traceparent`."
    )


def _marks(record: Record, *, arrived: bool) -> list[_Mark]:
    """Find when each known amount of output had passed this proxy."""
    marks: list[_Mark] = []
    if (timeline := record.timeline) and timeline.chars:
        marks += map(_Mark, timeline.chars, timeline.arrived_ms if arrived else timeline.sent_ms)
    for stall in record.stalls or ():
        if stall.chars is not None:
            marks.append(_Mark(stall.chars, stall.at_ms))
            if not (stall.open or stall.closing):
                marks.append(_Mark(stall.chars + 1, stall.at_ms + stall.gap_ms))
    return sorted(marks)


def _crossings(pair: Pair) -> Iterator[tuple[float, float]]:
    """Give times at which the inner proxy had sent some output, each with a time at which the edge had it."""
    edge, inner = pair.edge, pair.inner
    yield _first_ms(inner), _first_ms(edge)
    if _both_finished(edge, inner):
        yield inner.duration_ms, edge.duration_ms
    lengths = {_characters(edge), _characters(inner)} - {None}
    rewritten = len(lengths) > 1 and _both_finished(edge, inner)
    if not (rewritten or edge.choices or inner.choices):
        sent = _marks(inner, arrived=False)
        for mark in _marks(edge, arrived=True):
            if before := bisect_right(sent, (mark.position, math.inf)):
                yield sent[before - 1].at_ms, mark.at_ms


def _silences(inner: Record) -> list[_InnerGap]:
    """Find when the server's side had nothing to send. The inner proxy's client is the hop."""
    stalls = inner.stalls or []
    own = [each for each in stalls if each.cause is not Cause.CLIENT]
    found = [_InnerGap(each.at_ms, each.at_ms + each.gap_ms, each) for each in own]
    if timeline := inner.timeline:
        listed = {stall.chunk for stall in stalls}
        for (chunk, sent), (next_chunk, next_sent) in pairwise(
            zip(timeline.chunk, timeline.sent_ms, strict=True)
        ):
            if next_chunk == chunk + 1 and chunk not in listed:
                found.append(_InnerGap(sent, next_sent))
    return found


def _longest_unplaced_ms(inner: Record) -> float:
    """Find the longest that a gap can be if the record does not say when it was."""
    if inner.timeline and len(inner.timeline.chunk) == inner.chunks:
        return 0.0
    listed = sum(not (stall.open or stall.closing) for stall in inner.stalls or ())
    for edge_ms, gaps in reversed(inner.gap_buckets_ms or ()):
        if (listed := listed - gaps) < 0:
            return edge_ms
    return 0.0


def _held_ms(edge: Record, stall: Stall) -> float:
    if stall.cause in (Cause.PROXY, Cause.CLIENT):
        return stall.buffering_ms
    timeline = edge.timeline
    if not timeline or edge.choices or not {stall.chunk, stall.chunk + 1} <= set(timeline.chunk):
        return 0.0
    row = timeline.chunk.index(stall.chunk)
    before, after = (timeline.sent_ms[each] - timeline.arrived_ms[each] for each in (row, row + 1))
    return max(0.0, after - before)


def _wait(at_ms: float, gap_ms: float, server_ms: float, edge_ms: float) -> Wait:
    edge_ms = min(edge_ms, gap_ms)
    server_ms = min(server_ms, gap_ms - edge_ms)
    shares = {Party.SERVER: server_ms, Party.HOP: gap_ms - server_ms - edge_ms, Party.EDGE: edge_ms}
    return Wait(at_ms=at_ms, gap_ms=gap_ms, shares_ms={who: round(ms, 3) for who, ms in shares.items()})


def _stalls(pair: Pair) -> list[Wait]:
    """The server's share is its longest silence within the stall. That much would remain without the hop."""
    edge, inner = pair.edge, pair.inner
    offset, silences, unplaced = clock_offset(_crossings(pair)), _silences(inner), _longest_unplaced_ms(inner)
    usual = (inner.gap_ms.p50 or 0.0) if inner.gap_ms and unplaced else 0.0
    waits = []
    for stall in edge.stalls or ():
        start, end = stall.at_ms - offset, stall.at_ms + stall.gap_ms - offset
        overlaps = ((min(end, each.to_ms) - max(start, each.from_ms), each.stall) for each in silences)
        server, theirs = max([(min(usual, unplaced), None), *overlaps], key=lambda overlap: overlap[0])
        wait = _wait(stall.at_ms, stall.gap_ms, server, _held_ms(edge, stall))
        wait.unsure = min(unplaced, wait.shares_ms[Party.HOP]) > stall.gap_ms / 2
        if theirs:
            wait.cause, wait.reason = theirs.cause, theirs.reason
        waits.append(wait)
    return waits


def _first_token(edge: Record, inner: Record) -> Wait | None:
    if not (edge.ttft_ms and inner.ttft_ms):
        return None
    return _wait(0.0, edge.ttft_ms, inner.ttft_ms, edge.ttft_ms - (edge.upstream_ttft_ms or edge.ttft_ms))


def _culprit(shares_ms: dict[Party, float]) -> Party:
    return max(Party, key=shares_ms.__getitem__)


def _blame(shares_ms: dict[Party, float], when: str) -> str:
    who, whole = _culprit(shares_ms), sum(shares_ms.values())
    return f"{_CULPRITS[who]} made {percent(shares_ms[who], whole)} of the {duration(whole)} {when}."


def share_out(pair: Pair) -> Hops:
    first, stalls = _first_token(pair.edge, pair.inner), _stalls(pair)
    totals = {who: round(sum(wait.shares_ms[who] for wait in stalls), 3) for who in Party}
    blames, culprits = ["Nothing stalled."], []
    if stalls:
        blames, culprits = [_blame(totals, f"in {count(len(stalls), 'stall')}")], [_culprit(totals)]
    if first:
        blames.append(_blame(first.shares_ms, "before the first token"))
        if (who := _culprit(first.shares_ms)) not in (
            Party.SERVER,
            *culprits,
        ):  # The server usually takes most.
            culprits.append(who)
    advice = [_ADVICE[who].format(inner=pair.inner.id) for who in culprits]
    if any(wait.unsure for wait in stalls):
        advice.append(
            "The inner record lacks some long gaps. Run the inner proxy with `--log-timelines` to be sure."
        )
    if pair.key in ("request_id", "trace_id"):
        advice.append(
            "Other requests can have that id too. If the two proxies are replicas, ignore this comparison."
        )
    return Hops(
        inner_id=pair.inner.id,
        joined_by=pair.key,
        headline=" ".join(blames),
        advice=advice,
        first_token=first,
        stalls=stalls,
        stall_ms=totals,
    )
