"""From all the hops to one answer: the first that buffers, none, or why that cannot be told."""

from collections import Counter
from dataclasses import dataclass

from tokengap.model.units import duration
from tokengap.tools.probe import sides, signature
from tokengap.tools.probe.hop import BUFFERED, CLEAR, UNKNOWN, Hop
from tokengap.tools.probe.run import Run
from tokengap.tools.probe.signature import Signature

EXIT_CODES = {"no_buffering": 0, "buffering": 1, "unknown": 2}
_PROXY_FIX = (
    "tokengap itself was short of CPU; check tokengap_loop_lag_seconds, and raise its CPU limit or --workers"
)
_MERGING_FIX = "look there for something that merges or withholds events, such as a gateway's content filter"


@dataclass(frozen=True)
class Finding:
    hop: int
    clear_hop: int | None  # the last before it that did not buffer
    side: str | None  # of the proxy
    place: str
    held_ms: float
    measured: bool
    basis: str
    signature: Signature

    @property
    def sentence(self) -> str:
        found = self.signature
        parts = [found.words, f"held up to {duration(self.held_ms)}", found.like and f"like {found.like}"]
        return f"buffered {self.place}: {', '.join(part for part in parts if part)}; {found.fix}"


@dataclass(frozen=True)
class Judgement:
    result: str
    summary: str
    states: dict[int, str]  # by hop
    finding: Finding | None = None

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.result]


def judge(hops: list[Hop]) -> Judgement:
    states, finding, inner = {}, None, None
    for hop in hops:
        state = hop.state
        if state == BUFFERED:
            finding = finding or _from_holds(hop, inner)
        elif state == CLEAR and (merging := _from_stalls(hop, inner)):
            state, finding = BUFFERED, finding or merging
        elif state == CLEAR:
            inner = hop
        states[hop.number] = state
    if finding:
        return Judgement("buffering", finding.sentence, states, finding)
    if unknown := next((hop for hop in hops if states[hop.number] == UNKNOWN), None):
        return Judgement("unknown", f"could not tell: hop {unknown.number}: {unknown.reason}", states)
    return Judgement("no_buffering", f"no buffering between the model and hop {len(hops)}", states)


def _from_holds(hop: Hop, inner: Hop | None) -> Finding:
    held = [run for run in hop.held if run.hold and run.hold.throughout] or hop.held
    side = Counter(next(iter(run.held_sides), None) for run in held).most_common(1)[0][0]
    runs = [run for run in held if next(iter(run.held_sides), None) == side]
    holds = [run.hold for run in runs if run.hold]
    measured = all(hold.measured for hold in holds)
    if side == sides.INSIDE:
        found = Signature(signature.UNEVEN, "", _PROXY_FIX)
    elif all(_second_buffer(run) for run in runs):
        # The outer buffer has reshaped the bursts, so they say nothing of this one.
        found = Signature(signature.UNEVEN, "", "probe the hops before the proxy to see which one it is")
    else:
        found = signature.identify(runs, inner.usable[0] if inner else None)
    if side in (sides.INSIDE, sides.AFTER):
        basis = "against the proxy's timeline of the same request, chunk by chunk"
    else:
        basis = "against the server's clock" if measured else "from the shape of arrivals"
    basis += f", in {len(hop.held)} of {len(hop.usable)} runs"
    longest = max(hold.longest_ms for hold in holds)
    return Finding(
        hop.number,
        inner.number if inner else None,
        side,
        _place(hop, inner, side),
        longest,
        measured,
        basis,
        found,
    )


def _second_buffer(run: Run) -> bool:
    after = run.sides and run.sides.holds.get(sides.AFTER)
    return bool(after and after.throughout and run.held_sides[0] != sides.AFTER)


def _from_stalls(hop: Hop, inner: Hop | None) -> Finding | None:
    """A hop that merges what it held into one event sends no burst, and alone would pass for a slow model."""
    runs = hop.usable
    if not all(run.mostly_stalled and run.fields["basis"] == "inferred" for run in runs):
        return None
    if all(run.sides for run in runs):
        side, where = sides.AFTER, "the proxy"
        nearer = [run.sides.record for run in runs if run.sides]
    elif inner and len(runs) >= 2:
        side, where = None, f"hop {inner.number}"
        nearer = [run.fields for run in inner.usable]
    else:
        return None
    # Twice the usual gap and more chunks, or a model near the threshold would be taken for a buffer.
    gap = min(run.fields["gap_ms"].get("p50", 0.0) for run in runs)
    chunks = max(run.fields["chunks"] for run in runs)
    if not all(
        2 * each.get("gap_ms", {}).get("p50", gap) < gap and each["chunks"] > 1.5 * chunks for each in nearer
    ):
        return None
    found = Signature(
        signature.UNEVEN, f"{nearer[0]['chunks']} chunks were merged into {chunks}", _MERGING_FIX
    )
    basis = f"from stalls that {where} does not show, in {len(runs)} of {len(runs)} runs"
    longest = max(run.longest_gap_ms for run in runs)
    return Finding(
        hop.number,
        inner.number if inner else None,
        side,
        _place(hop, inner, side),
        longest,
        False,
        basis,
        found,
    )


def _place(hop: Hop, inner: Hop | None, side: str | None) -> str:
    here = f"hop {hop.number}"
    past_proxy = inner is not None and any(run.through_proxy for run in inner.runs)
    if side == sides.INSIDE:
        return f"in the proxy, on the way to {here}"
    if side == sides.BEFORE and past_proxy:
        return f"before the proxy, but only for requests that enter at {here}"
    if inner:
        return f"between hop {inner.number} and {here}" + (f", {sides.WORDS[side]}" if side else "")
    if side:
        return f"between the proxy and {here}" if side == sides.AFTER else "between the model and the proxy"
    return f"at or before {here}"
