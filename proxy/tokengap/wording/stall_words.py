"""Say what happened in one stall, and what the evidence for its reason is."""

from tokengap.model.budgets import SHARED_STALL_MS
from tokengap.model.judgement import Harm
from tokengap.model.record import Stall
from tokengap.model.terms import Cause, Kind, Reason
from tokengap.model.units import count, duration
from tokengap.wording import advice

_SILENCES = {
    Cause.MODEL: "the model produced nothing",
    Cause.UPSTREAM_BUFFER: "nothing arrived",
    Cause.PROXY: "this proxy was not relaying, and sent nothing",
    Cause.CLIENT: "the client or its network took nothing",
}
_EVIDENCE = {
    Reason.ENGINE: "The model's other streams paused too, and no prompt was large enough to explain that.",
    Reason.ALONE: "The model's other streams kept flowing meanwhile.",
    Reason.TOOL: "The server was running a tool, or putting a tool call together.",
    Reason.REASONING: "The model was reasoning, and did not stream that.",
    Reason.FIRST_GAP: "Nearly all of the engine's latest streams stalled right after their first token.",
}
_BLOCKED = {
    False: "had the largest prompt that was waiting when the stall began. The prefill can explain the stall.",
    True: "came just as the stall began, but its prompt is too small to explain the stall.",
}
CLOSING = "upstream then closed the stream, so a hop may have caused this stall, and not the model"
_UNSURE = (
    "The cause is not certain. To be sure, ask for token counts in the stream, or run a second tokengap"
    " beside the server."
)


def sentence(stall: Stall, *, several_choices: bool) -> str:
    """The result has no capital and no full stop."""
    silence = "upstream sent nothing" if stall.open and stall.cause is Cause.MODEL else _SILENCES[stall.cause]
    length = duration(stall.gap_ms)
    if stall.cause is Cause.MODEL and stall.buffering_ms > SHARED_STALL_MS:
        length = f"{duration(stall.model_ms)} of a {length} gap"
    text = f"{silence} for {length} after chunk {stall.chunk:,}"
    if several_choices:
        text += f" of choice {stall.choice}"
    if stall.open or stall.closing:
        return f"{text}, and the stream ended {'in' if stall.open else 'after'} that silence"
    burst = _burst(stall)
    return (
        f"{text}, and then {burst} came at once" if burst and stall.cause is Cause.UPSTREAM_BUFFER else text
    )


def evidence(stall: Stall) -> str | None:
    if stall.unsure:
        return _UNSURE
    if stall.blocked_by:
        return f"Request `{stall.blocked_by}` {_BLOCKED[stall.reason is Reason.SETUP]}"
    if stall.reason:
        return _EVIDENCE.get(stall.reason)
    if stall.kind_before:
        return f"The output changed {_change(stall)} there, so the server's parser may have been waiting."
    return "Nothing seen at this proxy says why." if stall.cause is Cause.MODEL else None


def note(stall: Stall, *, several_choices: bool) -> str:
    """Return what a table of stalls says beside this one."""
    burst, waiting = _burst(stall), stall.waiting_requests
    notes = (
        stall.open and "the stream ended during this stall",
        stall.closing and "before the closing event",
        burst and f"then {burst} at once",
        stall.reason and advice.words(Harm.of_stall(stall.cause, stall.reason)).says,
        stall.accounted and "as the stream had announced",
        stall.kind_before and f"at the change {_change(stall)}",
        waiting and not stall.reason and f"{count(waiting, 'other request')} had no first token yet",
        several_choices and f"in choice {stall.choice}",
        stall.unsure and "the cause is not certain",
    )
    return "; ".join(each for each in notes if isinstance(each, str))


def _burst(stall: Stall) -> str | None:
    if stall.burst_tokens:
        return f"about {count(stall.burst_tokens, 'token')}"
    return count(stall.burst_chunks, "chunk") if stall.burst_chunks and stall.burst_chunks > 1 else None


def _change(stall: Stall) -> str:
    before, after = (
        "a tool call" if k is Kind.TOOL_CALL else k for k in (stall.kind_before, stall.kind_after)
    )
    return f"from {before} to {after}"
