"""How much of a silence the prompts can explain. The fit and the reasons share this one rule."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from msgspec import Struct

SLACK_SECONDS = 0.05  # the streams of one step do not arrive at quite the same time
MOST, LITTLE = 0.6, 0.4  # of a silence. Between the two, nothing is concluded.
FIT_MARGIN = 1.15  # a prompt may take so much longer than the fit says
MAX_SUSPECTS = 128  # of one silence, by their first tokens


class Prompt(Struct, order=True, gc=False):
    first: float  # when it got its first token
    received: float
    tokens: float
    id: str


class Blame(NamedTuple):
    share: float  # of the silence, which the prompts together can explain
    id: str | None  # of the one with the largest part


def cost_by_waits(prompts: Sequence[Prompt]) -> float:
    """Return the seconds that a token costs at most. No prompt's prefill took longer than it waited."""
    longest = sorted(prompts, key=lambda each: -each.tokens)[: max(3, len(prompts) // 8)]
    costs = sorted((each.first - each.received) / each.tokens for each in longest if each.tokens)
    return median(costs[: (len(costs) + 1) // 2]) if costs else 0.0


def blame(
    prompts: Iterable[Prompt], began: float, ended: float, step: float, token_cost: float, gaps: int = 1
) -> Blame:
    """The silence is one gap, or several like ones in a row. `step` is a gap's length without prefill.

    A prompt has a part if it was waiting as a gap began, and no more than its size costs. One that was
    answered later may have been read in chunks, but one that was answered much later was only queued.
    """
    parts, gap, slack = [], (ended - began) / gaps, max(SLACK_SECONDS, step)
    for each in prompts:
        if each.received < ended - gap + slack and each.first > began + gap - slack:
            cost, after = min(token_cost * each.tokens, each.first - each.received), each.first - ended
            if (part := min(cost, 2 * cost + step - after)) > 0:
                parts.append((part, each.tokens, each.id))
    to_explain = gaps * max(gap - step, gap / 2)
    return Blame(sum(part for part, *_ in parts) / to_explain, max(parts)[2]) if parts else Blame(0.0, None)
