"""Say what matters in a summary, the most urgent first. The page and `top` both print these."""

from collections.abc import Iterator
from typing import Any

from tokengap.admin.listing import FAILURES
from tokengap.diagnose.advice import ADVICE, CULPRITS, SLOW_START_ADVICE
from tokengap.model.units import count, duration, percent

LEVELS = ("bad", "warning", "good", "idle")
BAD_SHARE = 0.05  # of requests failing, or of streams not smooth
TAIL_SHARE = 0.01  # of streams: enough to move a p99
NOTABLE_SHARE = 0.25  # of stall time
LONG_SILENCE_MS = 5000

Summary = dict[str, Any]
Finding = dict[str, str]


def _finding(level: str, text: str, advice: str | None = None) -> Finding:
    return {"level": level, "text": text} | ({"advice": advice} if advice else {})


def _workers(summary: Summary) -> Iterator[Finding]:
    instance = summary["instance"]
    if frozen := [worker for worker in instance["workers"] if worker["state"] == "frozen"]:
        pids = ", ".join(str(worker["pid"]) for worker in frozen)
        yield _finding(
            "bad",
            f"{f'Worker {pids} has' if len(frozen) == 1 else f'Workers {pids} have'} been frozen for"
            f" {duration(max(worker['silent_ms'] for worker in frozen))}, holding"
            f" {count(sum(worker['requests'] for worker in frozen), 'request')} that cannot be listed.",
            "Check for CPU throttling, swapping or a stopped process. A worker that is killed is replaced.",
        )
    if instance["stopping"]:
        yield _finding("warning", "This proxy is stopping, and waits for its running requests to end.")
    elif all(worker["state"] == "starting" for worker in instance["workers"]):
        yield _finding("bad", "No worker is running.", "If this lasts, read the proxy's standard error.")


def _failures(summary: Summary) -> Iterator[Finding]:
    outcomes = summary["outcomes"]
    if failed := sum(outcomes[outcome] for outcome in FAILURES):
        total, commonest = sum(outcomes.values()), max(FAILURES, key=outcomes.get)
        yield _finding(
            "bad" if failed >= BAD_SHARE * total else "warning",
            f"{failed:,} of {count(total, 'request')} failed,"
            f" {'' if outcomes[commonest] == failed else 'most often '}as `{commonest}`.",
            "List the failed requests and open one: it says what went wrong.",
        )


def _stalls(summary: Summary) -> Iterator[Finding]:
    verdicts, stall_ms = summary["verdicts"], summary["stall_ms"]
    streams, total_ms = sum(verdicts.values()), sum(stall_ms.values())
    rough = streams - verdicts["smooth"]
    level = "bad" if rough and rough >= BAD_SHARE * streams else "warning"
    share = f"{rough:,} of {count(streams, 'stream')}"
    if total_ms:
        cause = max(stall_ms, key=stall_ms.get)
        part = "all" if stall_ms[cause] == total_ms else percent(stall_ms[cause], total_ms) + " of"
        text = f"{CULPRITS[cause].capitalize()} caused {part} the stall time ({duration(stall_ms[cause])})"
        ending = f"; {share} {'was' if rough == 1 else 'were'} not smooth." if rough else "."
        yield _finding(level, text + ending, ADVICE[cause])
        for other, spent in stall_ms.items():
            if other != cause and spent >= NOTABLE_SHARE * total_ms:
                text = f"{CULPRITS[other].capitalize()} caused {percent(spent, total_ms)} of the stall time."
                yield _finding("warning", text, ADVICE[other])
    elif rough:
        cause = max(CULPRITS, key=verdicts.get)
        yield _finding(level, f"{share} did not flow, mainly because of {CULPRITS[cause]}.", ADVICE[cause])


def _budgets(summary: Summary) -> Iterator[Finding]:
    slow_decode = "If the stalls are few, the model is decoding slowly: look at its batch size and load."
    verdicts = summary["verdicts"]
    for prefix, name, others, advice in (
        ("ttft", "Time to first token", ("upstream_buffer", "proxy"), SLOW_START_ADVICE),
        ("tbt", "Time between tokens", ("upstream_buffer", "proxy", "client"), slow_decode),
    ):
        if missed := [p for p in ("p50", "p99") if summary["budgets"][f"{prefix}_{p}"].get("met") is False]:
            other = max(others, key=verdicts.get)
            if verdicts[other] > max(verdicts["model"], TAIL_SHARE * sum(verdicts.values())):
                advice = f"Before looking at the model, deal with {CULPRITS[other]}, which adds to it."
            yield _finding("bad", f"{name} is over its budget at {' and '.join(missed)}.", advice)


def _misses_a_budget(figures: Summary) -> bool:
    return any(figure.get("met") is False for figure in figures["budgets"].values())


def _hidden_by_pooling(summary: Summary) -> Iterator[Finding]:
    if "model" in summary or _misses_a_budget(summary):
        return
    if models := sum(map(_misses_a_budget, summary["models"])):
        text = f"The budgets are met overall, but not by {count(models, 'model')}."
        yield _finding("warning", text, "See the figures by model.")


def _silence(summary: Summary) -> Iterator[Finding]:
    now = summary["now"]
    if now.get("longest_stall_ms", 0) > LONG_SILENCE_MS:
        yield _finding(
            "warning",
            f"{count(now['stalled_streams'], 'stream')} silent right now,"
            f" for up to {duration(now['longest_stall_ms'])}.",
            "Check that the model server is still generating.",
        )


def _unmeasured(summary: Summary) -> Iterator[Finding]:
    if streams := sum(summary["unmeasured"].values()):
        text = f"{count(streams, 'stream')} passed through unmeasured."
        yield _finding("warning", text, "Open one of the recent requests without a verdict: it says why.")


def _all_well(summary: Summary) -> Finding:
    if any(figure["samples"] for figure in summary["budgets"].values()):
        streams = sum(summary["verdicts"].values())
        return _finding(
            "good",
            f"Within budget, with no stalls{' in ' + count(streams, 'stream') if streams else ' so far'}.",
            "If users still see stutter, look for a buffer after this proxy: run `tokengap probe URL`"
            " from their side.",
        )
    if summary["now"]["active_requests"]:
        return _finding(
            "idle", f"{count(summary['now']['active_requests'], 'request')} running; no chunks yet."
        )
    if requests := sum(summary["outcomes"].values()):
        text = f"{count(requests, 'request')}, but no streams."
        return _finding("idle", text, 'Gaps are measured in streamed answers: ask with `"stream": true`.')
    return _finding(
        "idle", "No requests in this window.", "Point a client's base URL at the proxy's `--listen` address."
    )


def findings(summary: Summary) -> list[Finding]:
    """Never empty."""
    checks = (_workers, _failures, _stalls, _budgets, _hidden_by_pooling, _silence, _unmeasured)
    found = [finding for check in checks for finding in check(summary)]
    return sorted(found, key=lambda finding: LEVELS.index(finding["level"])) or [_all_well(summary)]
