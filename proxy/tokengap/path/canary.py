"""Judge canaries. Every chunk says when it was written, so every hold is measured."""

from bisect import bisect_left
from itertools import accumulate, islice

from tokengap.model.canary import CHUNKS, MARK
from tokengap.model.record import Timeline
from tokengap.model.summary import Path
from tokengap.model.terms import Basis, Reason
from tokengap.model.units import duration, ms
from tokengap.path import words
from tokengap.path.hop import Hop, HopState
from tokengap.path.recording import Recording
from tokengap.path.run import Run
from tokengap.path.run import measure as measure_answer
from tokengap.path.signature import identify
from tokengap.timing.clocks import clock_offset
from tokengap.timing.held import hold_of_delays

MAX_BYTES = 512 << 10  # of an answer, compressed or not; a canary's is under a tenth of that


def body(model: str | None) -> dict[str, object]:
    """Return a canary's body.

    It asks for nothing, in case it reaches a real model. The model's name is for gateways that route by it.
    """
    return {"model": model or "tokengap-canary", "messages": [], "max_tokens": 1, "stream": True}


def measure(recording: Recording, stall_seconds: float) -> Run:
    """Measure a canary. This runs on the supervisor's loop, so any other answer is not parsed."""
    if not recording.accepted:
        return measure_answer(recording, stall_seconds)
    if recording.is_larger_than(MAX_BYTES) or not (marks := _marks(recording)):
        return Run(recording, ms(stall_seconds), flaw=words.NO_CANARY)
    if len(marks) < CHUNKS:
        return Run(recording, ms(stall_seconds), flaw=words.PART_OF_A_CANARY.format(chunks=len(marks)))
    run, offset = measure_answer(recording, stall_seconds), clock_offset(marks)
    due, read = [ms(written + offset) for written, _ in marks], [ms(at) for _, at in marks]
    run.timeline = Timeline(chunk=list(range(1, CHUNKS + 1)), produced_ms=due, arrived_ms=read, sent_ms=read)
    run.seen = hold_of_delays(list(map(recording.delay_ms, due, read)), run.stall_ms)
    run.record.basis, run.record.stalls = Basis.SERVER_CLOCK, []
    run.record.buffer_reason = Reason.MERGED if 1 < (run.record.chunks or 0) < CHUNKS / 2 else None
    unread = sum(recording.unread_since(at) is not None for _, at in marks)
    run.flaw = words.KEPT_FROM_RUNNING if 2 * unread > CHUNKS else None
    return run


def _marks(recording: Recording) -> list[tuple[float, float]]:
    """Find when each chunk was written, by the clock of the proxy that answered, and when it was read."""
    decoded = list(recording.decoded())
    times, pieces = [at for at, _ in decoded], [piece for _, piece in decoded]
    ends = list(accumulate(map(len, pieces)))
    marks = islice(MARK.finditer(b"".join(pieces)), CHUNKS)  # some APIs repeat the whole text at the end
    return [(float(mark[1]), times[bisect_left(ends, mark.end())]) for mark in marks]


def path_of(hop: Hop[Run], last: Path | None, unix_time: float) -> Path | None:
    """Say what one round through a URL shows. If it shows nothing, the `last` result stands."""

    def path(text: str, fix: str | None, hold_ms: float | None = None, *, buffered: bool = False) -> Path:
        up = hold_ms is not None
        return Path(
            url=hop.url, up=up, buffered=buffered, unix_time=unix_time, hold_ms=hold_ms, text=text, fix=fix
        )

    latest = hop.runs[-1]
    if hop.state is HopState.BUFFERED:
        found = identify(hop.clearest_runs, None)
        held = max(run.hold.longest_ms for run in hop.clearest_runs if run.hold)
        fix = words.canary_buffered_fix(found.shape, found.product, found.fix, latest.recording)
        return path(found.describe(held), fix, held, buffered=True)
    if hop.state is HopState.CLEAR:
        held = min(run.seen.longest_ms for run in hop.usable if run.seen)
        return path(words.CANARY_CLEAR.format(held=duration(held)), None, held)
    if hop.holds:
        held = max(hold.longest_ms for hold in hop.holds)
        text = words.CANARY_UNSURE.format(held=duration(held), share=hop.share)
        return path(text, words.CANARY_UNSURE_FIX, held, buffered=bool(last and last.buffered))
    if any(run.flaw == words.KEPT_FROM_RUNNING for run in hop.runs):
        return last
    # What follows the semicolon speaks of the probe's options.
    return path((latest.flaw or "").partition("; ")[0], words.canary_down_fix(latest.recording))
