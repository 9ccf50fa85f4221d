"""How much of a silence the prompts can explain. The fit and the reasons share this one rule."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from msgspec import Struct

SLACK_SECONDS = 0.05  # the streams of one step do not arrive at quite the same time
MOST, LITTLE = 0.6, 0.4  # shares of a silence that prompts explain; between them, nothing is concluded
FIT_MARGIN = 1.15  # a prompt may take so much longer than the fit says
MAX_SUSPECTS = 128  # prompts to consider for one silence, in the order of their first tokens


class Prompt(Struct, order=True, gc=False):
    first: float  # when it got its first token
    received: float
    tokens: float
    id: str


class Blame(NamedTuple):
    share: float  # the part of the silence that the prompts together can explain
    id: str | None  # the request that explains the most


def cost_by_waits(prompts: Sequence[Prompt]) -> float:
    """Return the seconds that a token costs at most. No prompt's prefill took longer than it waited."""
    longest = sorted(prompts, key=lambda each: -each.tokens)[: max(3, len(prompts) // 8)]
    costs = sorted((each.first - each.received) / each.tokens for each in longest if each.tokens)
    return median(costs[: (len(costs) + 1) // 2]) if costs else 0.0


def blame(
    prompts: Iterable[Prompt], began: float, ended: float, step: float, token_cost: float, gaps: int = 1
) -> Blame:
    """Say how much of a silence these prompts explain, and which prompt explains the most.

    The silence is one gap, or several similar gaps in a row. `step` is a gap's length without prefill.
    A prompt counts if it was waiting when a gap began, and explains at most the time that its size costs. If
    its first token came later, it may have been read in chunks. If that came much later, it was only queued.
    """
    parts, gap, slack = [], (ended - began) / gaps, max(SLACK_SECONDS, step)
    for each in prompts:
        if each.received < ended - gap + slack and each.first > began + gap - slack:
            cost, after = min(token_cost * each.tokens, each.first - each.received), each.first - ended
            if (part := min(cost, 2 * cost + step - after)) > 0:
                parts.append((part, each.tokens, each.id))
    to_explain = gaps * max(gap - step, gap / 2)
    return Blame(sum(part for part, *_ in parts) / to_explain, max(parts)[2]) if parts else Blame(0.0, None)
