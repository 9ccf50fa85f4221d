"""Find the first hop that buffers."""

from collections import Counter
from dataclasses import dataclass

from tokengap.model.terms import Reason
from tokengap.path import words
from tokengap.path.hop import Hop, HopState
from tokengap.path.signature import Signature, identify
from tokengap.timing.held import Evidence
from tokengap.tools.probe.sides import ProbeRun, Side
from tokengap.wording import buffers


@dataclass(kw_only=True)
class ProbeHop(Hop[ProbeRun]):
    number: int
    api: str


@dataclass(frozen=True)
class FoundBuffer:
    hop: ProbeHop
    inner: ProbeHop | None  # the nearest hop on the model's side that did not buffer
    side: Side | None
    held_ms: float
    basis: Evidence
    signature: Signature


def first_buffer(hops: list[ProbeHop]) -> FoundBuffer | None:
    """Return the first buffer. Each hop's runs are also compared with those of the last clear hop."""
    found: FoundBuffer | None = None
    inner: ProbeHop | None = None
    for hop in hops:
        if hop.state is not HopState.BUFFERED:
            # One run can be slow by chance.
            nearer = inner.usable if inner and len(hop.usable) > 1 else []
            for run in hop.usable:
                run.compare_with([each.record for each in nearer])
        if hop.state is HopState.BUFFERED:
            found = found or _buffer_at(hop, inner)
        elif hop.state is HopState.CLEAR:
            inner = hop
    return found


def _buffer_at(hop: ProbeHop, inner: ProbeHop | None) -> FoundBuffer:
    side = Counter(run.side for run in hop.clearest_runs).most_common(1)[0][0]
    runs = [run for run in hop.clearest_runs if run.side is side]
    afters = [run.held_sides.get(Side.AFTER) for run in runs]
    if runs[0].merged_from:
        bursts = words.MERGED_INTO.format(before=runs[0].merged_from, after=runs[0].record.chunks)
        signature = Signature(Reason.MERGED, bursts, buffers.GATEWAY.hint)
    elif side is Side.INSIDE:
        signature = Signature(fix=words.PROXY_FIX)
    elif side is Side.BEFORE and all(after and after.throughout for after in afters):
        # A second buffer has reshaped the bursts, so they say nothing of this one.
        signature = Signature(fix=words.HIDDEN_BUFFER_FIX)
    else:
        signature = identify(runs, inner.usable[0].recording if inner else None)
    holds = [hold for run in runs if (hold := run.hold)]
    basis: Evidence = "measured" if all(hold.basis == "measured" for hold in holds) else "inferred"
    return FoundBuffer(hop, inner, side, max(hold.longest_ms for hold in holds), basis, signature)
