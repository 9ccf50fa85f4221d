"""What no request shows: the state of the proxy, of its memory, and of the path after it."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tokengap.model.summary import Finding, Instance, Missing, Origin, Path, Reach
from tokengap.model.units import count, duration, span
from tokengap.wording.advice import as_sentence, quoted

TOO_MANY_MODELS = Finding(
    level="warning",
    text="Clients asked for so many different models that some requests for this one may count as `other`.",
    advice="Start the proxy with `--model NAME` to keep this model apart. For the past, run"
    " `tokengap report LOG --model NAME`.",
)
_MISSING = {
    "lost": "cut off when a worker died, which left no record",
    "forgotten": "dropped from memory to make room; with `--log`, `tokengap report --list` has them all",
    "frozen": "running on a frozen worker, which cannot answer",
    "over_limit": "running, but others have been silent for longer; choose a model or search to find them",
}
_ORIGINS: dict[Origin, str] = {
    "no_log": "It started then. With `--log FILE`, it would remember the last day across a restart.",
    "not_a_file": "It started then. Its `--log` is not a regular file, so it cannot read it back.",
    "unreadable": "It could not read the older requests in its log. Check that it may read {log}.",
    "reading": "It is still reading older requests from its log.",
    "log_start": "Its log, {log}, has nothing older.",
    "time_limit": "Its log is too large to read back in time. For the rest, run `tokengap report` on {log}.",
    "memory": "There are so many models or tags that it has dropped older figures to save memory.",
    "day": "It keeps no more than that.",
}


def reach(seconds: float, why: Origin, instance: Instance, unread_lines: int) -> Reach:
    text = f"This proxy can see back {span(seconds)}. {_ORIGINS[why].format(log=quoted(instance.log or ''))}"
    if instance.uptime_seconds + 1 < seconds:
        text += f" It started {span(instance.uptime_seconds)} ago, and read earlier requests from its log."
    if unread_lines:
        text += f" It skipped {count(unread_lines, 'line')} of the log that had no whole record."
    return Reach(seconds=round(seconds, 3), why=why, text=text)


def as_lately(finding: Finding, seconds: float) -> Finding:
    """Put a finding about the last minutes among those of a longer window."""
    where = finding.where | {"window": f"{seconds / 60:g}m"}
    return replace(finding, text=f"In the last {span(seconds)}: {finding.text}", where=where)


def why_missing(why: str, requests: int) -> Missing:
    return Missing(why, requests, f"Not listed: {count(requests, 'request')}, {_MISSING[why]}.")


def of_instance(instance: Instance) -> Iterator[Finding]:
    if frozen := [worker for worker in instance.workers if worker.state == "frozen"]:
        pids = ", ".join(str(worker.pid) for worker in frozen)
        yield Finding(
            level="bad",
            text=f"{f'Worker {pids} has' if len(frozen) == 1 else f'Workers {pids} have'} been frozen for"
            f" {duration(max(worker.silent_ms for worker in frozen))}, with"
            f" {count(sum(worker.requests for worker in frozen), 'request')} that cannot be listed.",
            advice="The fault is in this proxy, and not in the model server. Check its host for CPU"
            " throttling, swapping or a stopped process. A worker that stays frozen is replaced.",
        )
    if instance.stopping:
        yield Finding(
            level="warning", text="This proxy is stopping, and waits for its running requests to end."
        )
    elif all(worker.state == "starting" for worker in instance.workers):
        yield Finding(
            level="bad",
            text="No worker is running.",
            advice="If this lasts, read the proxy's standard error.",
        )
    if instance.reload_failed:
        yield Finding(
            level="warning",
            text="The last reload was refused, and the earlier settings still apply.",
            advice="The proxy's standard error names the cause. Fix that, and send SIGHUP again.",
        )
    if instance.notice_error:
        yield Finding(
            level="warning",
            text=f"The last notice may not have reached `--notify-url`: {instance.notice_error}.",
            advice="Check that the URL is still valid, and that this host can reach it.",
        )


def of_paths(paths: Iterable[Path]) -> Iterator[Finding]:
    for path in paths:
        if path.buffered or not path.up:
            state = (
                "is buffering answers between this proxy and the clients"
                if path.buffered
                else "does not let the canary through"
            )
            yield Finding(
                level="bad",
                text=f"{quoted(path.url)} {state}: {path.text}.",
                advice=path.fix and as_sentence(path.fix),
            )


def explain_missing(instance: Instance) -> list[str]:
    """Return where a request may be, if it is not in this proxy's memory."""
    places = []
    if any(worker.state == "frozen" for worker in instance.workers):
        places.append("It may be running on a worker that is frozen, and cannot answer.")
    places.append(
        "It may have gone through another replica. Each replica knows only its own requests, and this one is"
        f" {quoted(instance.host)}. An exemplar's `instance` or `pod` label names the replica to ask."
    )
    places.append(
        f"It may have been dropped to make room for newer requests, or be older than this process, which"
        f" started {span(instance.uptime_seconds)} ago."
    )
    if instance.log:
        log = "FILE" if instance.log == "-" else instance.log
        places.append(f"To search the whole log, or a rotated one, run `tokengap show ID --log {log}`.")
    else:
        places.append("This proxy keeps no log. With `--log FILE`, it would find older requests too.")
    return places
