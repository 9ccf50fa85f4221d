"""Put the probe's result into sentences: the answer, its evidence, model stalls, doubts and next steps."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tokengap.model.terms import Basis, Cause, Reason
from tokengap.model.units import duration
from tokengap.path.hop import HopState
from tokengap.tools.probe.locate import FoundBuffer, ProbeHop, first_buffer
from tokengap.tools.probe.sides import ProbeRun, Side
from tokengap.wording import buffers

SIDE_WORDS = {
    Side.BEFORE: "on the model's side of the proxy",
    Side.INSIDE: "in the proxy",
    Side.AFTER: "on the client's side of the proxy",
}
NEARER_URL = "add a URL nearer the model as the first argument"
SETTLE = f"to find out, {NEARER_URL}, or check the server for `--stream-interval` or speculative decoding"


class ProbeResult(NamedTuple):
    state: HopState
    summary: str
    buffer: FoundBuffer | None = None


def conclude(hops: list[ProbeHop]) -> ProbeResult:
    if found := first_buffer(hops):
        seen = found.signature.describe(found.held_ms)
        return ProbeResult(
            HopState.BUFFERED, f"buffered {_place(found)}: {seen}; {found.signature.fix}", found
        )
    if unknown := next((hop for hop in hops if hop.state is HopState.UNKNOWN), None):
        return ProbeResult(HopState.UNKNOWN, f"could not tell: hop {unknown.number}: {why_unknown(unknown)}")
    return ProbeResult(HopState.CLEAR, f"no buffering between the model and hop {len(hops)}")


def _place(found: FoundBuffer) -> str:
    here, inner, side = f"hop {found.hop.number}", found.inner, found.side
    if side is Side.INSIDE:
        return f"in the proxy, on the way to {here}"
    if side is Side.BEFORE and inner and any(run.through_proxy for run in inner.runs):
        return f"between the model and the proxy, but only for requests that enter at {here}"
    if inner:
        return f"between hop {inner.number} and {here}" + (f", {SIDE_WORDS[side]}" if side else "")
    if side:
        return f"between the proxy and {here}" if side is Side.AFTER else "between the model and the proxy"
    return f"at {here}, or between it and the model"


def why_unknown(hop: ProbeHop) -> str | None:
    if hop.state is not HopState.UNKNOWN:
        return None
    if hop.unsure:
        return f"either the model or a buffer caused its stalls; {SETTLE}"
    if hop.holds:
        return f"chunks were held in {hop.share}, which could be chance; try --runs 10"
    return Counter(run.problem for run in hop.runs).most_common(1)[0][0]


def grounds(hops: list[ProbeHop], conclusion: ProbeResult) -> Iterator[str]:
    runs = hops[-1].usable
    if found := conclusion.buffer:
        if any(run.merged_from for run in found.hop.runs):
            how = "Inferred from stalls that were not seen nearer the model"
        elif found.side in (Side.INSIDE, Side.AFTER):
            how = "Measured against the proxy's timeline of the same request, chunk by chunk"
        elif found.basis == "measured":
            how = "Measured against the server's clock"
        else:
            how = "Inferred from the times at which chunks arrived"
        yield f"{how}, in {found.hop.share}."
        if found.signature.evidence:
            yield f"Evidence: {'; '.join(found.signature.evidence)}."
    elif conclusion.state is HopState.CLEAR:
        if all(run.record.basis is Basis.SERVER_CLOCK for run in runs):
            yield "Measured against the server's clock."
        elif all(run.sides and run.sides.after_ms for run in runs):
            yield "Measured on the client's side of the proxy, and inferred on the model's side."
        else:
            yield "Inferred from the times at which chunks arrived."


def notes(hops: list[ProbeHop], conclusion: ProbeResult, *, admin: bool) -> Iterator[str]:
    yield from _model_stalls(hops)
    if conclusion.buffer:
        yield from _next_steps(hops, conclusion.buffer, admin)
    for hop in hops:
        if hop.state is not HopState.UNKNOWN:
            yield from _doubts(hop, admin)
        elif conclusion.buffer:
            yield f"Hop {hop.number} could not be judged: {why_unknown(hop)}."
    runs = [run for hop in hops for run in hop.usable]
    if admin and runs and not any(run.through_proxy for run in runs):
        yield "No request went through the proxy at --admin, so nothing was measured against it."
    if any(run.record.sentences for run in runs):
        yield "This API sends whole sentences by design. That is not buffering."


def _model_gaps(run: ProbeRun, hop: ProbeHop) -> Iterator[tuple[float, bool]]:
    """Give each stall, and whether it was measured. Behind a buffer only a clock or the proxy shows one."""
    record, rows = (run.sides.record, run.sides.timeline) if run.sides else (run.record, run.timeline)
    if record.basis is Basis.SERVER_CLOCK:  # it shows stalls inside a burst too
        made = pairwise(zip(rows.chunk, rows.produced_ms, strict=True))
        if record.buffer_reason is not Reason.MERGED:
            yield from ((b - a, True) for (n, a), (m, b) in made if m == n + 1 and b - a > run.stall_ms)
    elif Side.BEFORE not in run.held_sides if run.sides else hop.state is HopState.CLEAR:
        own = (stall for stall in record.stalls or () if stall.cause is Cause.MODEL)
        yield from ((stall.model_ms, False) for stall in own if not (stall.open or record.sentences))


def _model_stalls(hops: list[ProbeHop]) -> Iterator[str]:
    stalls = [(hop, *stall) for hop in hops for run in hop.usable for stall in _model_gaps(run, hop)]
    if not stalls:
        return
    longest, measured = duration(max(gap for _, gap, _ in stalls)), all(clock for _, _, clock in stalls)
    count = f"once, for {longest}" if len(stalls) == 1 else f"{len(stalls)} times, for up to {longest}"
    nearest = next(hop for hop in hops if hop.usable)
    if any(stall.unsure for hop, _, _ in stalls for run in hop.usable for stall in run.record.stalls or ()):
        yield f"The stream stalled {count}. Either the model or a buffer caused that; {SETTLE}."
    elif measured or any(hop is nearest for hop, _, _ in stalls):
        yield f"The model stalled {count} ({'measured' if measured else 'inferred'}). That is not buffering."
    else:
        yield (
            f"The stream stalled {count}, with no burst after. That looks like a model stall,"
            f" but hop {nearest.number} did not show it; try --runs 10."
        )


def _next_steps(hops: list[ProbeHop], found: FoundBuffer, admin: bool) -> Iterator[str]:
    hop, inner, signature = found.hop, found.inner, found.signature
    later = hops[hop.number :]
    unplaced = not inner and found.side in (None, Side.BEFORE)
    maybe_server = unplaced and found.basis != "measured" and signature.shape is not Reason.MERGED
    if signature.suspects and not maybe_server:
        yield f"The response does not show which product buffers. {buffers.usual_fixes(signature.suspects)}"
    if unplaced:
        doubt = " A model server that sends its tokens in batches looks the same." * maybe_server
        yield f"To narrow it down, {NEARER_URL}.{doubt}"
    if not admin and hop.runs[0].through_proxy and not (inner and inner.runs[0].through_proxy):
        yield f"Hop {hop.number} goes through tokengap: add --admin to see which side of the proxy buffers."
    if clear := next((each for each in later if each.state is HopState.CLEAR), None):
        yield (
            f"Hop {clear.number} does not buffer, though it is listed after hop {hop.number}."
            f" Either the URLs are not in order from the model outwards, or hop {clear.number} changes the"
            " request."
        )
    elif any(each.state is HopState.BUFFERED for each in later):
        yield "These bursts can hide a second buffer in a later hop. Probe again after the fix."
    for each in (hop, *later) if found.side is not Side.AFTER else ():
        after = [hold.longest_ms for run in each.runs if (hold := run.held_sides.get(Side.AFTER))]
        if 2 * len(after) > len(each.usable):
            held = f"held for up to {duration(max(after))}"
            yield f"Chunks were also {held} between the proxy and hop {each.number}."
            break


def _doubts(hop: ProbeHop, admin: bool) -> Iterator[str]:
    name = f"Hop {hop.number}"
    if hop.state is HopState.CLEAR and hop.holds:
        yield (
            f"{name} held some chunks for up to {duration(max(hold.longest_ms for hold in hop.holds))}, in"
            f" {hop.share}. A buffer would do so in every run, so this is likely a lost packet or a busy"
            " machine."
        )
    if any(run.recording.stopped for run in hop.usable):
        yield f"{name} was still streaming at --timeout, and is judged on what had come by then."
    compared = [run.sides for run in hop.runs if run.sides]
    transits = [sides.transit_ms for sides in compared if sides.transit_ms is not None]
    if admin and not compared and any(run.through_proxy for run in hop.usable):
        yield f"{name} goes through a tokengap other than the one at --admin."
    elif compared and not transits:
        yield f"{name} merges or splits the proxy's chunks, so their times cannot be compared."
    elif transits and min(transits) > hop.runs[0].stall_ms:
        yield (
            f"Every chunk took {duration(min(transits))} or more between the proxy and hop {hop.number},"
            " including the time to send the request. A constant delay like this, as from distance, causes"
            " no gaps."
        )
