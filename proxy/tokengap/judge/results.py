"""Judge whether a request was served well.

This needs only its record and budgets, so it works on old logs.
"""

import math
from functools import lru_cache

from msgspec.structs import replace

from tokengap.judge.circumstances import circumstance_of
from tokengap.judge.endings import (
    asks_for_output,
    closing_silence,
    only_closed,
    open_stall,
    side_of,
    timeout_sign,
)
from tokengap.model.budgets import LIMIT, PACE_TOKENS, SHARED_STALL_MS, Budgets, Limit
from tokengap.model.histogram import add_up
from tokengap.model.judgement import Harm, Judgement, Timeout
from tokengap.model.record import Record, Stall
from tokengap.model.terms import (
    BLOCKING,
    UPSTREAM_FAULTS,
    Cause,
    Outcome,
    Reason,
    Result,
    SetupFault,
    Verdict,
)

_FAILURES = UPSTREAM_FAULTS | {Outcome.SHUTDOWN, Outcome.PROXY_ERROR}
_UNANSWERED = (Result.FAILED, Result.REFUSED, Result.ABANDONED, Result.EMPTY)
_LEFT = (Outcome.CLIENT_ABORT, Outcome.CLIENT_TIMEOUT)
# Looking a member up in its enum is slow, and these are needed for every record.
_GOOD, _REJECTED, _BUFFERED = Result.GOOD, Outcome.REJECTED, Verdict.UPSTREAM_BUFFER
_shared_judgement = lru_cache(4096)(Judgement)  # equal ones are then one object, which is quick to count


def judge(record: Record, budgets: Budgets) -> Judgement:
    """A running request has no result, and is harmed if it hangs."""
    ended, result, harm = record.outcome is not None, None, None
    asked = ended and asks_for_output(record)
    if asked:
        result, harm = _result(record, budgets)
    elif not ended and record.meant_as_stream and not record.silent_for:
        harm = hang_of(bool(record.waiting), record.silent_ms or 0, budgets)
    ttft = (record.ttft_ms or 0) / 1000
    late_at = 99 if ttft > budgets.ttft_p99_budget else 50 if ttft > budgets.ttft_p50_budget else 0
    judgement = _shared_judgement(
        result,
        harm,
        asked,
        ended and not asked and record.method == "POST",
        record.api,
        record.outcome,
        record.status,
        record.setup_fault,
        record.verdict,
        record.unmeasured,
        tuple(record.stall_ms or ()),
        record.sentences,
        late_at,
        _late_by(record) if late_at else None,
        circumstance_of(record) if harm or late_at else None,
        record.real_status if asked and not result and 400 <= record.real_status < 500 else None,
        not ended,
    )
    if record.timeout_ms and (side := side_of(record)):
        return _timed_out(judgement, record, Timeout(side, record.timeout_ms / 1000), budgets)
    return judgement


def _timed_out(judgement: Judgement, record: Record, timeout: Timeout, budgets: Budgets) -> Judgement:
    """Add a timeout to a judgement.

    The result stays. The timeout is the harm, unless the stream had already missed a budget.
    """
    harm, closing = judgement.harm, closing_silence(record)
    if harm and harm.result is Result.FAILED:
        stall, silent_ms = open_stall(record), 0.0 if record.chunks else waited_ms(record)
        if stall and not (closing or record.sentences) and stall in harmful_stalls(record):
            silent_ms = stall.gap_ms
        hang = None if record.unmeasured else hang_of(not record.chunks, silent_ms, budgets)
        harm = hang and Harm(Result.FAILED, harm.failure, hang.when)
    if not (harm and record.meant_as_stream):  # no budget applies to a whole answer
        harm = Harm(timeout=timeout)
    if only_closed(record):
        judgement = replace(judgement, verdict=Verdict.SMOOTH, causes=())
    return replace(
        judgement,
        harm=harm,
        client_error=None,
        timeout=timeout,
        timeout_sign=timeout_sign(record),
        timed_out_again=bool(record.retry),
    )


def _result(record: Record, budgets: Budgets) -> tuple[Result | None, Harm | None]:
    """Return the result and the harm. The first rule that matches decides."""
    status, outcome = record.real_status, record.outcome
    if record.setup_fault and record.setup_fault is SetupFault.CLIENT_CERTIFICATE:  # even with a 400
        return Result.FAILED, Harm(Result.FAILED, record.setup_fault)
    if (outcome in _FAILURES and not record.error_status) or (status >= 500 and outcome is _REJECTED):
        return Result.FAILED, Harm(Result.FAILED, outcome)
    if status == 429:
        return Result.REFUSED, Harm(Result.REFUSED)
    if status >= 300 or outcome is _REJECTED:
        return None, None
    if outcome in _LEFT and not (record.chunks or record.unmeasured):
        if outcome is Outcome.CLIENT_TIMEOUT or waited_ms(record) <= budgets.ttft_p99_budget * 1000:
            return None, None
        return Result.ABANDONED, Harm(Result.ABANDONED, when="start")
    harm = _harm_to_stream(record, budgets)
    if record.unmeasured and outcome in _LEFT and not harm:  # it may have waited in vain
        return None, None
    return harm.result if harm else _GOOD, harm


def _harm_to_stream(record: Record, budgets: Budgets) -> Harm | None:
    limit_ms = budgets.max_gap_budget * 1000
    too_long = record.max_gap_ms > limit_ms
    over = [stall for stall in harmful_stalls(record) if stall.gap_ms > limit_ms] if too_long else []
    if over and record.outcome is Outcome.CLIENT_ABORT and any(stall.open for stall in over):
        return Harm(Result.ABANDONED, when="midway")
    buffered = record.verdict is _BUFFERED and not record.sentences
    if buffered and (came_at_once(record) or held_ms(record) > limit_ms):
        return Harm(Result.BUFFERED, reason=record.buffer_reason)
    if over:
        worst = longest(over)
        return Harm.of_stall(worst.cause, worst.reason)
    if too_long and not (record.stalls or record.sentences):  # the budget is under the stall threshold
        return Harm(Result.STALLED)
    if record.ttft_ms and record.ttft_ms > budgets.ttft_p99_budget * 1000 and record.stream:
        return _slow_start(record)
    if record.empty:
        return Harm(Result.EMPTY)
    limit_ms = budgets.tpot * 1000
    # The first test is cheaper.
    if (record.tpot_ms or math.inf) > limit_ms and (pace_ms(record) or 0) > limit_ms:
        return Harm(Result.SLOW)
    return None


def pace_ms(record: Record) -> float | None:
    """Return a stream's time per token, without the time that is the client's or accounted for.

    It is None for a short stream, and for sentences whose tokens were not counted.
    """
    chunks, tokens, pace = record.chunks or 0, record.output_tokens, record.tpot_ms
    steps = max(chunks, (tokens or 0) - (record.reasoning_tokens or 0))
    if steps * (1 - (record.unread_chunks or 0) / max(1, chunks)) < PACE_TOKENS:
        return None
    # Where the client or this proxy delayed chunks, `tpot_ms` and the model's gaps leave that time out.
    # Logs from before 0.3.0 have no `unread_chunks`, and their figures can include the client's stalls.
    delayed = record.unread_chunks is not None
    waited = record.stall_ms.get(Cause.CLIENT, 0.0) if record.stall_ms and not delayed else 0.0
    if pace is None:
        # A gap between events that hold many tokens each is not the time for one.
        merged = record.buffer_reason is Reason.MERGED and not tokens
        gaps = record.model_gap_ms if merged or delayed else record.gap_ms
        if not gaps or gaps.mean is None or (record.sentences and not tokens):
            return None
        pace = gaps.mean * (chunks - (record.choices or 1)) / max(1, steps - (record.choices or 1))
        waited += sum(stall.gap_ms for stall in record.stalls or () if stall.accounted)
    return pace - waited / (steps - 1) if waited < pace * (steps - 1) else None


def sample_ms(limit: Limit, record: Record) -> float | None:
    """Return what one stream has for the figure of a budget. Gaps between sentences have no budget."""
    if limit.figure == "ttft":
        return record.ttft_ms
    if limit.figure == "tpot":
        return pace_ms(record)
    statistic = f"p{limit.percent}" if limit.percent else "max"
    return None if record.sentences else getattr(record.gap_ms, statistic, None)


def limit_missed(harm: Harm) -> Limit | None:
    """Return the budget that a request with this harm has missed, if any."""
    if harm.result is Result.SLOW_START or harm.when == "start":
        return LIMIT["ttft_p99"]
    if harm.result is Result.STALLED or harm.when == "midway":
        return LIMIT["max_gap"]
    return LIMIT["tpot"] if harm.result is Result.SLOW else None


def _slow_start(record: Record) -> Harm:
    parts = record.ttft_parts_ms or {}
    return Harm(Result.SLOW_START, part=max(parts, key=parts.__getitem__, default=None))


def _late_by(record: Record) -> Harm:
    """A buffer is blamed for a late first token only if it held output for most of that long."""
    if record.verdict is _BUFFERED and 2 * held_ms(record) > (record.ttft_ms or 0):
        return Harm(Result.BUFFERED, reason=record.buffer_reason)
    return _slow_start(record)


def hang_of(waiting: bool, silent_ms: float, budgets: Budgets) -> Harm | None:
    """Return the harm to a running stream that is silent, before its first token or after."""
    budget = budgets.ttft_p99_budget if waiting else budgets.max_gap_budget
    return Harm(when="start" if waiting else "midway") if silent_ms > budget * 1000 else None


def longest(stalls: list[Stall]) -> Stall:
    return max(stalls, key=lambda stall: stall.gap_ms)


def blocker_of(record: Record, harm: Harm) -> str | None:
    """Return the id of the request that caused this one's longest harmful stall, if one did."""
    return longest(harmful_stalls(record)).blocked_by if harm.cause and harm.reason in BLOCKING else None


def came_at_once(record: Record) -> bool:
    whole = record.buffer_reason is Reason.WHOLE or (not record.stall_count and record.buffer_held_ms is None)
    return record.verdict is _BUFFERED and whole and not record.sentences


def held_ms(record: Record) -> float:
    """Return the longest that an upstream buffer held any output. Logs of 0.1.0 only have a bound."""
    if record.buffer_held_ms is not None:
        return record.buffer_held_ms
    if came_at_once(record):
        return record.ttft_ms or 0.0
    return max((s.gap_ms for s in record.stalls or () if s.cause is Cause.UPSTREAM_BUFFER), default=0.0)


def harmful_stalls(record: Record) -> list[Stall]:
    """Return its stalls, without the client's own and those that the stream or its API accounts for."""
    return [
        stall
        for stall in record.stalls or ()
        if stall.cause is not Cause.CLIENT
        and not (stall.accounted or (record.sentences and stall.reason is Reason.MERGED))
    ]


def stall_ms_by_cause(record: Record) -> dict[Cause, float]:
    """Return the stall time of each cause.

    A record gives all of a stall to its main cause. Here a buffer gets its own part of a model's stall.
    """
    spent, held_here_ms = dict(record.stall_ms or {}), record.hold_ms.max if record.hold_ms else 0.0
    for stall in record.stalls or ():
        if stall.cause is Cause.MODEL and stall.buffering_ms - held_here_ms > SHARED_STALL_MS:
            add_up(spent, {Cause.MODEL: -stall.buffering_ms, Cause.UPSTREAM_BUFFER: stall.buffering_ms})
    return spent


def waited_ms(record: Record) -> float:
    """Return how long a request without output waited on upstream, with nothing to account for it."""
    return record.duration_ms - (record.upload_ms or 0) - (record.accounted_ms or 0)


def badness(record: Record) -> float:
    """Rank a request: those without a complete answer are worst, and then those with the longest wait."""
    if record.result in (None, _GOOD) and not record.timeout_ms:
        return 0.0
    unanswered = bool(record.timeout_ms) or record.result in _UNANSWERED
    return 1e9 * unanswered + max(record.max_gap_ms, record.ttft_ms or waited_ms(record))
