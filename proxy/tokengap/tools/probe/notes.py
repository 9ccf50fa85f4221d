"""What else a person should know beside the answer: model stalls, doubts, and what to probe next."""

from collections.abc import Iterator
from itertools import pairwise

from tokengap.model.units import duration
from tokengap.tools.probe import sides
from tokengap.tools.probe.hop import BUFFERED, CLEAR, UNKNOWN, Hop
from tokengap.tools.probe.judge import Finding, Judgement


def notes(hops: list[Hop], judgement: Judgement, *, admin: bool) -> list[str]:
    found = list(_model_stalls(hops, judgement))
    if judgement.finding:
        found += _next_steps(hops, judgement, judgement.finding, admin)
    for hop in hops:
        found += _doubts(hop, judgement)
    if admin and any(hop.usable for hop in hops):
        found += _proxy_doubts(hops)
    return found


def _model_stalls(hops: list[Hop], judgement: Judgement) -> Iterator[str]:
    """Behind a buffer only the server's clock, or the proxy's view, can show that the model stalled."""
    stalls: dict[int, list[float]] = {}
    measured = True
    for hop in hops:
        for run in hop.usable:
            view = run.sides.record if run.sides else run.fields
            clocked = view["basis"] == "server_clock"
            plain = sides.BEFORE not in run.held_sides if run.sides else judgement.states[hop.number] == CLEAR
            if clocked:  # it shows stalls inside a burst too
                rows = view["timeline"] if run.sides else run.timeline
                made = pairwise(zip(rows["chunk"], rows["produced_ms"], strict=True))
                found = [b - a for (one, a), (other, b) in made if other == one + 1 and b - a > run.stall_ms]
            else:
                own = (stall for stall in view["stalls"] if stall["cause"] == "model")
                found = [stall["model_ms"] for stall in own if plain and not stall.get("open")]
            if found:
                stalls.setdefault(hop.number, []).extend(found)
                measured &= clocked
    if not stalls:
        return
    gaps = [gap for each in stalls.values() for gap in each]
    count = (
        f"once, for {duration(gaps[0])}"
        if len(gaps) == 1
        else f"{len(gaps)} times, for up to {duration(max(gaps))}"
    )
    nearest = next(hop.number for hop in hops if hop.usable)
    if measured or nearest in stalls:
        yield f"The model stalled {count} ({'measured' if measured else 'inferred'}). That is not buffering."
    else:
        yield (
            f"The stream stalled {count}, with no burst after. That is how a model stalls,"
            f" but hop {nearest} did not show it; try --runs 10."
        )


def _next_steps(hops: list[Hop], judgement: Judgement, finding: Finding, admin: bool) -> Iterator[str]:
    hop, later = hops[finding.hop - 1], hops[finding.hop :]
    if finding.clear_hop is None and finding.side in (None, sides.BEFORE):
        doubt = "" if finding.measured else " A server that emits its tokens in batches looks the same."
        yield f"To narrow it down, put a URL nearer the model first.{doubt}"
    if not admin and any(run.through_proxy for run in hop.runs):
        inner = hops[finding.clear_hop - 1].runs if finding.clear_hop else []
        if not any(run.through_proxy for run in inner):
            yield f"Hop {hop.number} goes through tokengap: add --admin to see which side of it buffers."
    if clear := next((each for each in later if judgement.states[each.number] == CLEAR), None):
        yield (
            f"Hop {clear.number} does not buffer, though it is listed after hop {hop.number}."
            " Either the URLs are not in order from the model outwards, or it changes the request."
        )
    elif any(judgement.states[each.number] == BUFFERED for each in later):
        yield "Later hops pass on these bursts, which can hide a second buffer: probe again after the fix."
    if finding.side != sides.AFTER:
        for each in (hop, *later):
            after = [
                run.sides.holds[sides.AFTER]
                for run in each.runs
                if run.sides and sides.AFTER in run.held_sides
            ]
            if 2 * len(after) > len(each.usable):
                longest = duration(max(hold.longest_ms for hold in after))
                yield f"Chunks were also held up to {longest} after the proxy, at hop {each.number}."
                break


def _doubts(hop: Hop, judgement: Judgement) -> Iterator[str]:
    state, name = judgement.states[hop.number], f"Hop {hop.number}"
    if state == UNKNOWN:
        if judgement.finding:
            yield f"{name} could not be judged: {hop.reason}."
        return
    if state == CLEAR and hop.held:
        longest = duration(max(run.hold.longest_ms for run in hop.held if run.hold))
        yield (
            f"{name} held some chunks, up to {longest}, in {len(hop.held)} of {len(hop.usable)} runs."
            " A buffer holds them in every run; a lost packet or a busy machine does this."
        )
    if any(run.recording.stopped for run in hop.usable):
        yield f"{name} was still streaming at --timeout, and is judged on what had come by then."


def _proxy_doubts(hops: list[Hop]) -> Iterator[str]:
    if not any(run.through_proxy for hop in hops for run in hop.runs):
        yield "No request went through the proxy at --admin, so nothing was measured against it."
    for hop in hops:
        seen = [run.sides for run in hop.runs if run.sides]
        transits = [each.transit_ms for each in seen if each.transit_ms is not None]
        if not seen and any(run.through_proxy for run in hop.usable):
            yield f"Hop {hop.number} goes through a tokengap other than the one at --admin."
        elif seen and not transits:
            yield f"Hop {hop.number} merges or splits the proxy's chunks, so they cannot be paired."
        elif transits and min(transits) > hop.runs[0].stall_ms:
            yield (
                f"Every chunk took {duration(min(transits))} or more between the proxy and hop {hop.number},"
                " counting the request's way in. That is distance or a constant delay, and makes no gaps."
            )
