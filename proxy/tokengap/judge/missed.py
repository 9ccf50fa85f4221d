"""The budget that some models missed, and whether it can be trusted to fit them."""

from typing import NamedTuple

from tokengap.model.budgets import Budgets, Limit
from tokengap.model.judgement import Harm
from tokengap.model.terms import Cause, Reason, Result, TtftPart
from tokengap.model.traffic import Models

_NATURAL = (None, Reason.TOOL, Reason.REASONING)  # reasons for a stall that a healthy model can have


class Missed(NamedTuple):
    """A budget that some models missed."""

    limit: Limit
    least: float  # the smallest and the largest of their budgets, in seconds
    most: float
    default: bool  # nobody set any of them
    never_met: list[str]  # the models for which it is a default that may not fit
    untried: bool  # it is a default, and no stream of theirs has ended yet
    changed: bool  # some of the requests were judged by earlier budgets

    @property
    def default_seconds(self) -> float:
        return self.limit.seconds(Budgets())


def missed_by(limit: Limit, harm: Harm, models: Models, names: list[str]) -> Missed:
    """Describe the missed budget.

    A default may not fit a model that is slow by nature, but a buffer or a hang is a fault by any budget.
    """
    seconds = [limit.seconds(models[name].budgets) for name in names]
    default = [name for name in names if limit.is_default(models[name].budgets)]
    own = harm.result is not Result.BUFFERED and harm.cause in (None, Cause.MODEL) and harm.reason in _NATURAL
    own = (
        own and harm.when != "midway" and harm.part not in (TtftPart.UPLOAD, TtftPart.CONNECT, TtftPart.HOLD)
    )
    never_met = [name for name in default if own and limit.name in models[name].habits.never_met]
    untried = default == names and not any(models[name].habits.streams for name in names)
    changed = any(models[name].budgets_changed for name in names)
    return Missed(limit, min(seconds), max(seconds), default == names, never_met, untried, changed)
