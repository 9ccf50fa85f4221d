"""The words for a timeout: what it measured, where it is set, and which products have it by default."""

from collections.abc import Collection

from tokengap.model.judgement import Side, TimeoutSign
from tokengap.wording.default_timeouts import DEFAULTS, DefaultTimeout

NAMED = 3
_TOLERANCE = 0.03
_COUNTS = {
    "age": {"age"},
    "silence": {"silence"},
    "either": {"age", "silence"},
    "start": {"age", "silence", "head"},
}
_PLACES = {
    "client": "in the client's SDK, and in each hop between the client and this proxy",
    "upstream": "in each hop between this proxy and the model server, and in the server",
}


def length(seconds: float) -> str:
    return f"{seconds:g} s"


def says(side: Side, seconds: float, signs: Collection[TimeoutSign]) -> str:
    """Return words that follow "20 of 40 requests", with verbs in braces."""
    where = "on the client's side of this proxy" if side == "client" else "upstream of this proxy"
    silence = "silence" in signs and "age" not in signs
    when = f"after {length(seconds)} of silence" if silence else f"{length(seconds)} after the request began"
    early = ", before any output" if set(signs) == {"start"} else ""
    return f"{{were}} cut off by a timeout {where}, {when}{early}"


def _suspects(side: Side, seconds: float, signs: Collection[TimeoutSign]) -> list[DefaultTimeout]:
    """Return the default timeouts of this length that could have ended all of these requests."""
    return [
        each
        for each in DEFAULTS
        if abs(each.seconds - seconds) <= _TOLERANCE * seconds
        and all(each.counts in _COUNTS[sign] for sign in signs)
        and (side == "client" or not each.in_sdk)
    ][:NAMED]


def advice(side: Side, seconds: float, signs: Collection[TimeoutSign]) -> str:
    look = f"Look for a timeout of {length(seconds)} {_PLACES[side]}"
    if not (suspects := _suspects(side, seconds, signs)):
        return f"{look}. Raise that timeout above the time that the longest answers take."
    fixes = " ".join(f"For {each.name}, {each.fix}." for each in suspects)
    return f"{look}. It may be a default of that length. {fixes}"
