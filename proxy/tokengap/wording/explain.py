"""Say what happened to one request, and what to try. The page and `show` both print this.

It reads only the record, so it serves a line of the log as well, and claims no more than the record shows.
"""

from collections import Counter

from msgspec.structs import asdict, replace

from tokengap.judge.circumstances import circumstance_of, prompt_may_be_cut
from tokengap.judge.endings import asks_for_output, closing_silence
from tokengap.judge.results import (
    came_at_once,
    harmful_stalls,
    held_ms,
    judge,
    limit_missed,
    longest,
    pace_ms,
    stall_ms_by_cause,
    waited_ms,
)
from tokengap.model.budgets import LIMIT, Budgets, Limit
from tokengap.model.circumstance import Circumstance
from tokengap.model.judgement import Harm, Timeout
from tokengap.model.record import Record, Stall
from tokengap.model.summary import Explained, Explanation, Level
from tokengap.model.terms import Basis, Cause, Outcome, Result, TtftPart, Verdict
from tokengap.model.units import count, duration, ms
from tokengap.wording import advice, stall_words, timeouts
from tokengap.wording.advice import CULPRITS

NOTABLE_HOLD_MS = 20  # a picture of the stream shows this much

_HEADLINES = {
    Cause.MODEL: "The model stalled",
    Cause.UPSTREAM_BUFFER: "A buffer between the model and this proxy held the stream",
    Cause.PROXY: "This proxy delayed the stream",
    Cause.CLIENT: "The client did not keep up",
}
_ENDINGS = {
    Outcome.UPSTREAM_ERROR: "Upstream answered with an error",
    Outcome.UPSTREAM_CUT: "Upstream cut the answer short",
    Outcome.UPSTREAM_TIMEOUT: "Upstream timed out",
    Outcome.UPSTREAM_UNREACHABLE: "Upstream could not be reached",
    Outcome.CLIENT_ABORT: "The client disconnected",
    Outcome.CLIENT_TIMEOUT: "The client timed out",
    Outcome.REJECTED: "This proxy refused the request",
    Outcome.SHUTDOWN: "This proxy stopped before the answer's end",
    Outcome.PROXY_ERROR: "This proxy failed",
}
_PARTS = {
    TtftPart.UPLOAD: "uploading the request",
    TtftPart.CONNECT: "connecting to upstream",
    TtftPart.QUEUE: "in the server's queue",
    TtftPart.PREFILL: "in prefill",
    TtftPart.SERVER: "waiting for upstream, which does not say why",
    TtftPart.HOLD: "in this proxy",
}


class _Draft:
    def __init__(self, record: Record, budgets: Budgets) -> None:
        self.budgets, self.judgement = budgets, judge(record, budgets)
        self.harm, self.circumstance = self.judgement.harm, circumstance_of(record)
        self.headline = ""
        self.sentences: list[str] = []
        self.advice: list[str] = []

    def add(
        self, sentence: str | None, fix: str | Harm | None = None, *, headline: str | None = None
    ) -> None:
        """`fix` is advice, or a harm whose advice is meant. Advice for the request's own harm comes first."""
        self.headline = headline or self.headline
        self.sentences += filter(None, [sentence])
        text = advice.for_harm(fix, self.circumstance) if isinstance(fix, Harm) else fix
        if text and text not in self.advice:
            self.advice.insert(0 if fix == self.harm else len(self.advice), text)

    def budget(self, limit: Limit) -> str:
        default, amount = "default " * limit.is_default(self.budgets), limit.seconds(self.budgets) * 1000
        return f"the {default}budget of {duration(amount)} (--{limit.setting.replace('_', '-')})"


def explained(record: Record, budgets: Budgets) -> Explained:
    threshold_ms = ms(budgets.stall_threshold)
    return Explained(**asdict(record), explanation=explain(record, budgets), stall_threshold_ms=threshold_ms)


def explain(record: Record, budgets: Budgets) -> Explanation:
    draft, closing = _Draft(record, budgets), closing_silence(record)
    notes = [
        stall_words.CLOSING
        if stall is closing
        else stall_words.note(stall, several_choices=bool(record.choices))
        for stall in record.stalls or ()
    ]
    if closing:
        record = _without(closing, record)
    _output(draft, record)
    silent = not record.waiting and (record.silent_ms or 0) > budgets.stall_threshold * 1000
    if record.error_status:
        _error_inside(draft, record, record.error_status)
    elif record.outcome not in (None, Outcome.OK):
        _ending(draft, record, closing)
    elif silent:
        _silence(draft, record)
    limit = limit_missed(draft.harm) if draft.harm else None
    if limit and record.meant_as_stream:  # no budget applies to a whole answer
        _missed(draft, limit)
    if draft.judgement.timeout:
        _timeout(draft, draft.judgement.timeout)
    _request(draft, record)
    if record.setup_fault:  # the usual advice for this ending would mislead
        draft.advice = [advice.SETUP_FAULTS[record.setup_fault].advice]
        if record.outcome is Outcome.OK and record.error:
            draft.add(advice.as_sentence(record.error))
    return Explanation(
        level=_level(draft, record, silent),
        headline=draft.headline,
        what=" ".join(draft.sentences),
        advice=draft.advice,
        stalls=notes,
    )


def _level(draft: _Draft, record: Record, silent: bool) -> Level:
    if draft.harm or record.setup_fault:
        return "bad"
    if silent or record.unmeasured or record.error_status or record.verdict not in (None, Verdict.SMOOTH):
        return "warning"
    return "good" if draft.judgement.result or record.chunks else "idle"


def _without(closing: Stall, record: Record) -> Record:
    """Return the record without its last silence, which is told with the request's ending."""
    spent = Counter[Cause]()
    spent.update(record.stall_ms)
    spent.subtract({Cause.MODEL: closing.gap_ms})
    left = {cause: total for cause, total in spent.most_common() if total >= 1}
    verdict = Verdict(next(iter(left), Verdict.SMOOTH)) if record.verdict is Verdict.MODEL else record.verdict
    stalls, number = (record.stalls or [])[:-1], (record.stall_count or 1) - 1
    return replace(record, stalls=stalls, stall_count=number, stall_ms=left, verdict=verdict)


def _output(draft: _Draft, record: Record) -> None:
    """Tell how the output came. Each later part is more serious, and replaces the headline."""
    if record.verdict is None:
        _without_output(draft, record)
    elif record.verdict is Verdict.SMOOTH:
        _smooth(draft, record)
    elif record.stall_count and record.stalls:
        _stalled(draft, record, Cause(record.verdict))
    else:
        _held_whole(draft, record, Cause(record.verdict))
    if (record.ttft_ms or 0) > draft.budgets.ttft_p99_budget * 1000 and not came_at_once(record):
        _slow_start(draft, record)
    if record.first_answer_ms is not None:
        draft.add(f"The model reasoned first, and its answer began after {duration(record.first_answer_ms)}.")
    if draft.harm == Harm(Result.SLOW):
        sentence = f"Each token took {duration(pace_ms(record))} on average."
        draft.add(sentence, draft.harm, headline="The tokens came too slowly")
    if record.unread:
        unread = duration(sum(each.length_ms for each in record.unread))
        why = "had to wait for the client" if record.verdict is Verdict.CLIENT else "was not reading"
        draft.add(f"The model's speed is not known for {unread} of the stream, because this proxy {why}.")
    if record.empty:
        _empty(draft, record)
    if record.unmeasured:
        why, fix = advice.UNMEASURED[record.unmeasured]
        part = "rest of the stream" if record.chunks else "stream"
        draft.add(f"The {part} passed through unchanged and unmeasured, because {why}.", fix)


def _stalled(draft: _Draft, record: Record, cause: Cause) -> None:
    draft.headline, limit_ms = _HEADLINES[cause], draft.budgets.max_gap_budget * 1000
    stalls, number = record.stalls or [], record.stall_count or 0
    stall_ms = Counter[Cause]()
    stall_ms.update(stall_ms_by_cause(record))
    if number > 1 or len(stall_ms) > 1:
        times = f"{number:,} times" if number > 1 else "once"
        total = f"The stream stalled {times}, for {duration(stall_ms.total())} in all"
        shares = [f"{duration(spent)} from {CULPRITS[each]}" for each, spent in stall_ms.most_common()]
        draft.add(f"{total}: {', '.join(shares)}." if shares[1:] else f"{total}.")
    worst = longest(stalls)
    sentence = stall_words.sentence(worst, several_choices=bool(record.choices))
    draft.add(f"At worst, {sentence}." if number > 1 else advice.as_sentence(sentence))
    draft.add(stall_words.evidence(worst))
    if cause is Cause.UPSTREAM_BUFFER:
        draft.add(_basis(record))
    harmful = sorted(harmful_stalls(record), key=lambda stall: -stall.gap_ms)
    own = [stall for stall in stalls if stall.cause is cause]  # many short ones may be unlisted
    harms = [Harm.of_stall(cause, longest(own).reason if own else None)]
    if not harmful and cause is not Cause.CLIENT:
        by_design = "This API sends its output in large pieces"
        draft.headline, harms = "The model paused, and said why" if cause is Cause.MODEL else by_design, []
    for stall in harmful:
        if stall is worst or (stall.cause is not cause and stall.gap_ms > limit_ms):
            harms.append(Harm.of_stall(stall.cause, stall.reason))
    if harms and stall_ms[Cause.UPSTREAM_BUFFER] > limit_ms and not record.buffer_held_ms:
        harms.append(Harm.of_stall(Cause.UPSTREAM_BUFFER))
    # Without a reason, the stalls of a slow or hanging model are only the symptom.
    symptom = draft.harm and (draft.harm.result is Result.SLOW or draft.harm.when == "midway")
    for harm in harms:
        draft.add(None, None if symptom and harm == Harm.of_stall(Cause.MODEL) else harm)


def _basis(record: Record) -> str:
    if record.basis is not Basis.SERVER_CLOCK:
        return (
            "The size of the burst suggests that the model kept generating. A server whose parser waits for"
            " more tokens looks the same."
        )
    if record.model_gap_ms is None:
        return "This is measured by the server's clock."
    return f"By the server's own clock, the model's median gap was {duration(record.model_gap_ms.p50)}."


def _held_whole(draft: _Draft, record: Record, cause: Cause) -> None:
    chunks = record.chunks or 0
    came = (
        "the whole answer came in one event"
        if chunks == 1
        else f"most of the {count(chunks, 'chunk')} came at once"
    )
    draft.add(
        f"Nothing came for {duration(record.ttft_ms)}, and then {came}. The stream has no stall, because the"
        " whole delay is in the time to first token.",
        Harm.of_stall(cause, record.buffer_reason),
        headline=_HEADLINES[cause],
    )


def _smooth(draft: _Draft, record: Record) -> None:
    sentence = f"The first chunk was sent after {duration(record.ttft_ms)}"
    if (gaps := record.gap_ms) and gaps.p50 is not None:
        sentence += f", and the rest about {duration(gaps.p50)} apart"
        if record.outcome is not Outcome.UPSTREAM_CUT:  # there, the longest may be the silence before the cut
            sentence += f" ({duration(gaps.max)} at most)"
    draft.add(sentence + ".", headline="Smooth so far" if record.live else "The stream was smooth")
    upstream_ms, own_ms = held_ms(record), record.hold_ms.max if record.hold_ms else 0.0
    if max(upstream_ms, own_ms) >= NOTABLE_HOLD_MS and not record.overdue:
        where = (
            "between the model and this proxy" if upstream_ms > own_ms else "for this proxy or for the client"
        )
        draft.add(
            f"Some output waited {duration(max(upstream_ms, own_ms))} {where}, but no gap was a stall.",
            headline="No stalls, but some output was delayed",
        )
    if draft.harm == Harm(Result.STALLED):
        draft.add(None, draft.harm, headline="A gap was over its budget")
    elif record.outcome is Outcome.OK and draft.judgement.served_well and not prompt_may_be_cut(record):
        draft.add(None, advice.AFTER_THE_PROXY)


def _slow_start(draft: _Draft, record: Record) -> None:
    budget = draft.budget(LIMIT["ttft_p99"])
    draft.add(f"The first token took {duration(record.ttft_ms)}, which is over {budget}.")
    if record.verdict is Verdict.SMOOTH:
        draft.headline = "Slow to start, then smooth"
    elif record.stall_count and draft.judgement.result is Result.SLOW_START:  # its stalls did no harm
        draft.headline = "Slow to start, then uneven"
    parts = record.ttft_parts_ms or {}
    part = max(parts, key=parts.__getitem__, default=None)
    harm = Harm(Result.SLOW_START, part=part)
    if draft.circumstance is Circumstance.REASONING and part in (None, TtftPart.SERVER):
        draft.add(_reasoning(record), harm)
    elif part:
        where = _PARTS[part]
        if draft.circumstance is Circumstance.LOADING:
            where = "waiting for the model to be loaded"
        elif part is TtftPart.SERVER and record.verdict is Verdict.UPSTREAM_BUFFER:
            where = "waiting for the server and the buffer"
        elif part is TtftPart.HOLD and record.verdict is Verdict.SMOOTH:
            draft.headline = "This proxy delayed the first token"
        draft.add(f"The request spent {duration(parts[part])} {where}.", harm)
    elif (record.upstream_ttft_ms or 0) < (record.ttft_ms or 0) / 2:
        draft.add(
            f"Upstream took only {duration(record.upstream_ttft_ms)} of it.", Harm.of_stall(Cause.PROXY)
        )
    else:
        draft.add(None, harm)
    if record.input_tokens and part is not TtftPart.HOLD:
        draft.add(f"The prompt had {count(record.input_tokens, 'input token')}.")


def _reasoning(record: Record) -> str:
    if record.accounted_ms:
        return f"The stream said that {duration(record.accounted_ms)} went into reasoning or a hosted tool."
    tokens = count(record.reasoning_tokens or 0, "token")
    return f"The model made {tokens} of reasoning that it did not send, which can explain that wait."


def _empty(draft: _Draft, record: Record) -> None:
    if record.chunks:
        sentence = "The model wrote only white space at the end, until it reached its token limit."
    else:
        reasoning = f", {record.reasoning_tokens:,} of them for reasoning" if record.reasoning_tokens else ""
        counted = f" It counted {count(record.output_tokens or 0, 'output token')}{reasoning}."
        sentence = f"Upstream finished after {duration(record.duration_ms)}, with no error and no output."
        sentence += counted if record.output_tokens else ""
    draft.add(sentence, Harm(Result.EMPTY), headline="The answer was empty")


def _without_output(draft: _Draft, record: Record) -> None:
    took, status = duration(record.duration_ms), record.status or 0
    if record.unmeasured:
        draft.headline = "Forwarded, but not measured"
    elif record.waiting:
        draft.add(f"No output has come in {took}.", draft.harm, headline="Waiting for the first token")
        if record.silent_for:
            draft.add(_waiting_for(record.silent_for))
        elif not (status or record.stream_asked):
            draft.add("Upstream has not begun its answer, which may not be a stream.")
    elif record.live:
        draft.add(
            "No gaps have been measured yet." if record.stream else "The answer is not a stream.",
            headline="Running",
        )
    elif record.outcome is not Outcome.OK or record.empty or record.error_status:
        draft.headline = "No output"
    elif status >= 400:
        draft.add(
            f"The refusal took {took}, and was forwarded as it came.",
            None if draft.judgement.timeout else _for_status(status),
            headline=f"Upstream answered {status}",
        )
    elif record.stream:
        draft.add(
            f"It ended after {took}, and none of its events carried generated output.",
            headline="A stream without output",
        )
    else:
        draft.add(
            f"The answer came whole after {took}, so it has no gaps to measure.", headline="Not a stream"
        )


def _for_status(status: int) -> str | Harm:
    return Harm(Result.REFUSED) if status == 429 else advice.for_client_error(status)


def _waiting_for(silent_for: str) -> str:
    if silent_for == Cause.CLIENT:
        return "Output has arrived, but the client is not reading it."
    return (
        f"The stream says that it is waiting for {'a tool' if silent_for == 'tool' else 'hidden reasoning'}."
    )


def _silence(draft: _Draft, record: Record) -> None:
    silent = duration(record.silent_ms)
    if record.silent_for == Cause.CLIENT:
        headline = f"The client has read nothing for {silent}"
        draft.add(_waiting_for(Cause.CLIENT), Harm.of_stall(Cause.CLIENT), headline=headline)
    elif record.silent_for:
        draft.add(_waiting_for(record.silent_for), headline=f"Waiting for {silent}")
    else:
        draft.add(
            "Upstream is sending nothing now. The cause will be known when the next chunk comes, or when the"
            " stream ends.",
            draft.harm,
            headline=f"Stalled for {silent}",
        )


def _error_inside(draft: _Draft, record: Record, status: int) -> None:
    draft.add(
        f"The response began as a success. After {duration(record.duration_ms)}, it ended in an error that"
        f" stands for status {status}.",
        _for_status(status),
        headline=f"Upstream answered {status}, inside a response that began well",
    )


def _ending(draft: _Draft, record: Record, closing: Stall | None) -> None:
    harm, took = draft.harm, duration(record.duration_ms)
    headline = ending = _ENDINGS[record.outcome or Outcome.PROXY_ERROR]
    status = f", with status {record.status}" if (record.status or 0) >= 400 else ""
    early = ", before any output" if record.chunks == 0 and not (status or record.unmeasured) else ""
    error = f": {record.error.rstrip('.')}" if record.error else ""
    before, after = None, None
    fix = harm if harm and harm.result in (Result.FAILED, Result.ABANDONED) else None
    if closing:
        after = (
            f"The {duration(closing.gap_ms)} of silence before that may not be the model's. A hop may stop"
            " relaying, and close the connection a second later."
        )
    elif draft.circumstance is Circumstance.UNSTREAMED and asks_for_output(record) and not record.unmeasured:
        after = "The client did not ask for a stream, so the server sends nothing until the answer is whole."
        headline = f"The client gave up after {took}, on an answer that is not streamed"
    elif harm and harm.when == "start":
        before = f"Upstream sent no output for {duration(waited_ms(record))}."
        if harm.result is Result.ABANDONED:
            headline = f"Upstream sent nothing for {duration(waited_ms(record))}, and the client gave up"
    elif record.outcome is Outcome.CLIENT_TIMEOUT:
        sending = record.status == 408  # The client was slow to send its request, and not to read.
        fix = Harm(Result.SLOW_START, part=TtftPart.UPLOAD) if sending else Harm.of_stall(Cause.CLIENT)
    elif record.outcome is Outcome.CLIENT_ABORT:
        if record.unmeasured and not (harm or draft.judgement.result):
            after = "The request is not judged, because nothing shows whether the client was getting output."
        if harm or record.verdict not in (None, Verdict.SMOOTH):  # leaving is then only the symptom
            headline = draft.headline
    draft.add(before)
    draft.add(f"{ending} after {took}{status}{early}{error}.", fix, headline=headline)
    draft.add(after)


def _timeout(draft: _Draft, timeout: Timeout) -> None:
    """If the request had missed a budget before the timeout, that keeps the headline."""
    side, seconds, sign = timeout.side, timeout.seconds, draft.judgement.timeout_sign or "age"
    where = "on the client's side" if side == "client" else "upstream of this proxy"
    same = "after a silence of the same length" if sign == "silence" else "at the same age"
    draft.add(f"Other requests ended {same}, which shows a timeout of {timeouts.length(seconds)} {where}.")
    leads = draft.harm == Harm(timeout=timeout)
    draft.advice.insert(0 if leads else len(draft.advice), timeouts.advice(side, seconds, [sign]))
    if leads:
        draft.headline = f"A timeout of {timeouts.length(seconds)} {where} ended it"


def _missed(draft: _Draft, limit: Limit) -> None:
    budget = draft.budget(limit)
    if not any(budget in sentence for sentence in draft.sentences):
        draft.add(f"The request missed {budget}.")


def _request(draft: _Draft, record: Record) -> None:
    if record.retry:
        draft.add(f"This was a retry, so the client had already waited for {count(record.retry, 'attempt')}.")
    if prompt_may_be_cut(record):
        draft.add(
            f"The request had {count(record.request_bytes or 0, 'byte')}, but the server counted only"
            f" {count(record.input_tokens or 0, 'input token')}. The server may have cut the prompt. Images,"
            " audio and files also make many bytes and few tokens.",
            advice.CUT_PROMPT,
        )
