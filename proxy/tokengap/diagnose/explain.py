"""Say what happened to one request, and what to try. The page and `show` both print this.

It reads only the record, so it serves a line of the log as well, and claims no more than the record shows.
"""

from dataclasses import dataclass, field
from typing import Any

from tokengap.diagnose.advice import ADVICE, CULPRITS, SLOW_START_ADVICE
from tokengap.model.units import count, duration, span

Record = dict[str, Any]

_HEADLINES = {
    "model": "The model stalled",
    "upstream_buffer": "A buffer before this proxy held the stream",
    "proxy": "This proxy held the stream",
    "client": "The client did not keep up",
}
_SERVER_LOG = "Read the model server's log for this time, and that of any hop in between."
_ENDINGS = {
    "upstream_error": ("Upstream answered with an error", _SERVER_LOG),
    "upstream_cut": (
        "Upstream cut the connection",
        "Look for a crash or restart of the model server, or a timeout in a hop before this proxy.",
    ),
    "upstream_timeout": ("Upstream timed out", _SERVER_LOG),
    "upstream_unreachable": (
        "Upstream could not be reached",
        "Check that the model server is running, and that `--upstream` names it.",
    ),
    "client_abort": ("The client hung up", None),
    "client_timeout": ("The client timed out", ADVICE["client"]),
    "rejected": ("This proxy refused the request", None),
    "shutdown": ("This proxy stopped before the answer's end", "Raise `--drain-timeout` if this is common."),
}
_UNMEASURED = {
    "encoding": (
        "its compression could not be read",
        "Install `tokengap[compression]`, or set `--unbuffer`.",
    ),
    "format": ("its events are in no format that tokengap can read", None),
    "too_large": ("one of its events was too large to read", None),
    "overload": ("the worker was too busy to measure it", "Raise `--workers`, or give the proxy more CPU."),
    "internal": ("measuring it failed", "Report this as a bug, with the proxy's standard error."),
}
_KINDS = {"tool_call": "a tool call"}


@dataclass
class _Story:
    headline: str
    sentences: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)

    def add(self, sentence: str, advice: str | None = None) -> None:
        self.sentences.append(sentence)
        if advice and advice not in self.advice:
            self.advice.append(advice)


def _change(stall: Record) -> str:
    before, after = (_KINDS.get(stall[key], stall[key]) for key in ("kind_before", "kind_after"))
    return f"from {before} to {after}"


def _waiting(requests: int) -> str:
    if not requests:
        return "no other request was waiting for its first token"
    verb = "was waiting for its" if requests == 1 else "were waiting for their"
    return f"{count(requests, 'other request')} {verb} first token"


def _stall_note(stall: Record) -> str:
    notes = []
    if stall.get("open"):
        notes.append("the stream ended in it")
    elif stall["burst_chunks"] > 1:
        notes.append(f"then {count(stall['burst_chunks'], 'chunk')} at once")
    if "kind_before" in stall:
        notes.append(f"at the change {_change(stall)}")
    if "waiting_requests" in stall:
        notes.append(_waiting(stall["waiting_requests"]))
    if "choice" in stall:
        notes.append(f"in choice {stall['choice']}")
    return "; ".join(notes)


def _model_stall(story: _Story, stall: Record) -> None:
    waiting, changed = stall.get("waiting_requests"), "kind_before" in stall
    if waiting:
        story.add(
            f"Meanwhile {_waiting(waiting)}, so a neighbour's prefill may have held up decoding.",
            "Turn on chunked prefill or shrink its batch (`--max-num-batched-tokens` in vLLM,"
            " `--batch-size` in llama.cpp), or send long prompts to another replica.",
        )
    elif waiting == 0:
        story.add(f"At this proxy, {_waiting(0)}.")
    if changed:
        story.add(
            f"It fell at the change {_change(stall)}, where a server's parser may hold tokens back.",
            "Check whether the server's reasoning or tool-call parser streams as it goes.",
        )
    elif not stall.get("open"):
        story.add("It was not at a change between reasoning, text and tool call.")
    if not (waiting or changed):
        story.advice.append(ADVICE["model"])


def _stalled(record: Record) -> _Story:
    verdict, stall_ms, stalls = record["verdict"], record["stall_ms"], record["stalls"]
    story = _Story(_HEADLINES[verdict])
    # Only the longest stalls are listed, and many short ones can outweigh them.
    own = [stall for stall in stalls if stall["cause"] == verdict]
    if record["stall_count"] > 1:
        total = f"The stream stalled {record['stall_count']:,} times, for {duration(sum(stall_ms.values()))}"
        shares = [f"{duration(stall_ms[c])} from {CULPRITS[c]}" for c in sorted(stall_ms, key=stall_ms.get)]
        story.add(f"{total} in all: {', '.join(reversed(shares))}." if shares[1:] else f"{total} in all.")
    if not own:
        story.advice.append(ADVICE[verdict])
        return story
    stall = max(own, key=lambda stall: stall["gap_ms"])
    gap = f"{duration(stall['gap_ms'])} after chunk {stall['chunk']:,}"
    burst = stall.get("burst_chunks", 0)
    sentence = {
        "model": f"the model produced nothing for {gap}",
        "upstream_buffer": f"nothing arrived for {gap}",
        "proxy": f"this proxy was not relaying, and sent nothing for {gap}",
        "client": f"the client or its network took nothing for {gap}",
    }[verdict]
    if stall.get("open"):
        sentence += ", and the stream ended in that silence"
    elif verdict == "upstream_buffer" and burst > 1:
        sentence += f", and then {count(burst, 'chunk')} came at once"
    story.add(f"At worst, {sentence}." if record["stall_count"] > 1 else sentence.capitalize() + ".")
    if verdict == "model":
        _model_stall(story, stall)
    elif verdict == "upstream_buffer":
        story.add(_evidence(record), ADVICE[verdict])
    else:
        story.advice.append(ADVICE[verdict])
    return story


def _evidence(record: Record) -> str:
    if record["basis"] != "server_clock":
        return (
            "That the model kept going is inferred from the bursts; a parser holding tokens looks the same."
        )
    if "model_gap_ms" not in record:
        return "This is measured by the server's clock."
    return f"By the server's own clock, its median gap was {duration(record['model_gap_ms']['p50'])}."


def _came_at_once(record: Record) -> _Story:
    verdict = record["verdict"]
    story = _Story(_HEADLINES[verdict])
    story.add(
        f"Nothing came for {duration(record['ttft_ms'])}, and then most of the"
        f" {count(record['chunks'], 'chunk')} came at once. The gaps look tiny only because the whole delay"
        " is in the time to first token.",
        ADVICE[verdict],
    )
    return story


def _smooth(record: Record, ttft_budget_ms: float) -> _Story:
    story = _Story("Smooth so far" if record.get("live") else "The stream was smooth")
    sentence = f"The first chunk was sent after {duration(record['ttft_ms'])}"
    if "p50" in (gaps := record.get("gap_ms", {})):
        sentence += f", and the rest about {duration(gaps['p50'])} apart ({duration(gaps['max'])} at most)"
    story.add(sentence + ".")
    if record["ttft_ms"] > ttft_budget_ms:
        story.headline = "Slow to start, then smooth"
    elif record.get("outcome") == "ok":
        story.advice.append(
            "If the user saw stutter, look for a buffer after this proxy: run `tokengap probe URL` from their"
            " side."
        )
    return story


def _slow_start_advice(record: Record) -> str:
    upstream_ms = record["upstream_ttft_ms"]
    if upstream_ms < record["ttft_ms"] / 2:
        return (
            f"Upstream took only {duration(upstream_ms)} of the wait for the first token. Look at this"
            " proxy's CPU, and at how long it takes to connect to upstream."
        )
    if record["verdict"] == "upstream_buffer":
        return "A buffer holds the first token too: measure it again once the buffer is gone."
    return SLOW_START_ADVICE


def _without_chunks(record: Record) -> _Story:
    took = duration(record["duration_ms"])
    if "unmeasured" in record:
        reason, advice = _UNMEASURED.get(record["unmeasured"], _UNMEASURED["internal"])
        story = _Story("Forwarded, but not measured")
        story.add(f"The stream passed through unchanged, but {reason}.", advice)
    elif record.get("waiting"):
        story = _Story("Waiting for the first token")
        story.add(f"No output has come in {took}.", SLOW_START_ADVICE)
        if "status" not in record:
            story.add("Upstream has not begun its answer, which may not be a stream.")
    elif record.get("live"):
        story = _Story("Running")
        story.add("No gaps have been measured yet." if record["stream"] else "The answer is not a stream.")
    elif record["outcome"] != "ok":
        story = _Story("No output")
    elif record.get("status", 0) >= 400:
        story = _Story(f"Upstream answered {record['status']}")
        story.add(f"The refusal took {took}, and was forwarded as it came.", "Check what the caller sent.")
    elif record["stream"]:
        story = _Story("A stream without output")
        story.add(f"It ended after {took}, and none of its events carried generated output.")
    else:
        story = _Story("Not a stream")
        story.add(f"The answer came whole after {took}, so it has no gaps to measure.")
    return story


def _add_ending(story: _Story, record: Record) -> None:
    outcome = record["outcome"]
    headline, advice = _ENDINGS.get(outcome, ("The request failed", None))
    status = f", with status {record['status']}" if record.get("status", 0) >= 400 else ""
    early = ", before any output" if record.get("chunks") == 0 and not status else ""
    error = f": {record['error'].rstrip('.')}" if "error" in record else ""
    story.add(f"{headline} after {duration(record['duration_ms'])}{status}{early}{error}.", advice)
    # A client that leaves a stalled stream is the symptom, so the stall keeps the headline.
    if outcome != "client_abort" or record.get("verdict", "smooth") == "smooth":
        story.headline = headline


def explain(record: Record, *, stall_threshold_ms: float, ttft_budget_ms: float) -> dict[str, Any]:
    """A headline, what happened, what to try, and a note for each of the record's stalls."""
    verdict = record.get("verdict")
    if verdict is None:
        story = _without_chunks(record)
    elif verdict == "smooth":
        story = _smooth(record, ttft_budget_ms)
    else:
        story = _stalled(record) if record["stall_count"] else _came_at_once(record)
    if record.get("ttft_ms", 0) > ttft_budget_ms and (verdict == "smooth" or record["stall_count"]):
        prompt = f", for {count(record['input_tokens'], 'input token')}" if "input_tokens" in record else ""
        story.add(
            f"The first token's {duration(record['ttft_ms'])}{prompt and prompt + ','} is over the p99 budget"
            f" of {duration(ttft_budget_ms)}.",
            _slow_start_advice(record),
        )
    if record.get("outcome", "ok") != "ok":
        _add_ending(story, record)
    elif not record.get("waiting") and record.get("silent_ms", 0) > stall_threshold_ms:
        story.headline = f"Silent for {duration(record['silent_ms'])}"
        story.add(
            "Nothing is being sent now. The cause is known when the next chunk goes, or the stream ends."
        )
    return {
        "headline": story.headline,
        "what": " ".join(story.sentences),
        "advice": story.advice,
        "stalls": [_stall_note(stall) for stall in record.get("stalls", ())],
    }


def explain_missing(instance: dict[str, Any]) -> list[str]:
    """Where a request may be, if it is not in the memory of this `instance` of a summary."""
    places = []
    if any(worker["state"] == "frozen" for worker in instance["workers"]):
        places.append("It may be running on a worker that is frozen, and cannot answer.")
    places.append(
        "It may have gone through another replica. Each knows only its own, and this is"
        f" `{instance['host']}`; an exemplar's `instance` or `pod` label names the one to ask."
    )
    places.append(
        f"It may have made room for newer ones, or be older than this process, which started"
        f" {span(instance['uptime_seconds'])} ago."
    )
    if instance["log"]:
        log = "FILE" if instance["log"] == "-" else instance["log"]
        places.append(f"If it ended here, the log has it: `tokengap show ID --log {log}`.")
    else:
        places.append("This proxy keeps no log. With `--log PATH`, `tokengap show` can read older requests.")
    return places
