"""What is concluded about one request. `judge/results.py` decides it, and everything else only reads it."""

from typing import Literal

from msgspec import Struct

from tokengap.model.budgets import DENIED_STATUSES
from tokengap.model.circumstance import Circumstance
from tokengap.model.record import Record, Value
from tokengap.model.terms import (
    Api,
    Cause,
    Outcome,
    Reason,
    Result,
    SetupFault,
    TtftPart,
    Unmeasured,
    Verdict,
)

WORKER_DIED = "worker"
DENIED, CLIENT_ERROR = "denied", "client_error"  # as harms: 401 to 404, and any 4xx but 429

Side = Literal["client", "upstream"]
# What a timeout counted: a request's age, or a silence in its answer. They are alike if it fell silent early,
# and the same at the start, before any output.
TimeoutSign = Literal["age", "silence", "either", "start"]


class Timeout(Struct, frozen=True, cache_hash=True, gc=False):
    """Many unfinished requests ended after this long. `judge/timeouts.py` finds that."""

    side: Side
    seconds: float

    def __str__(self) -> str:
        return f"timeout/{self.side}/{self.seconds:g}s"


class Harm(Struct, frozen=True, cache_hash=True, omit_defaults=True, gc=False):
    """Why a request was not served well. Its text, such as `stalled/model/prefill`, is public."""

    result: Result | None = None  # none while the request still hangs, and for a timeout
    failure: str | None = None  # an outcome, a fault of the set-up, or WORKER_DIED
    when: Literal["start", "midway", "whole"] | None = None  # "whole" is a call that is not streamed
    cause: Cause | None = None
    reason: Reason | None = None
    part: TtftPart | None = None
    timeout: Timeout | None = None

    @classmethod
    def of_stall(cls, cause: Cause, reason: Reason | None = None) -> "Harm":
        return cls(Result.STALLED, cause=cause, reason=reason)

    @property
    def kind(self) -> "Harm":
        """The harms of one kind share a finding. They differ only in their reason or their part."""
        return Harm(self.result, self.failure, self.when, self.cause, timeout=self.timeout)

    @property
    def hanging(self) -> bool:
        return not (self.result or self.timeout)

    def __str__(self) -> str:
        if self.timeout:
            return str(self.timeout)
        details = filter(None, (self.failure, self.when, self.cause, self.reason, self.part))
        return "/".join((self.result or "hanging", *details))


# The request hangs only since its worker froze, which says nothing about the model server.
ON_FROZEN_WORKER = Harm(cause=Cause.PROXY)


class Judgement(Struct, frozen=True, cache_hash=True, omit_defaults=True, gc=False):
    """Requests are counted by this. Each field has few values, so that many requests share a judgement."""

    result: Result | None = None
    harm: Harm | None = None
    asked: bool = False  # it asked for generated output, and it has ended
    other_call: bool = False  # to a model, for no generated output: embeddings and the like
    api: Api | None = None
    outcome: Outcome | None = None
    status: int | None = None
    setup_fault: SetupFault | None = None
    verdict: Verdict | None = None
    unmeasured: Unmeasured | None = None
    causes: tuple[Cause, ...] = ()  # of its stalls
    sentences: bool = False
    late_at: int = 0  # the highest percentile whose budget its first token missed
    late_by: Harm | None = None  # what made that token late, whether or not the request was harmed
    circumstance: Circumstance | None = None
    client_error: int | None = None  # its 4xx other than 429, also if that was told inside a 200
    live: bool = False
    hung: bool = False  # it has been hanging for so long that this is an outage, whatever the goodput
    # The timeout that ended it; `harm` differs only if another harm came first.
    timeout: Timeout | None = None
    timeout_sign: TimeoutSign | None = None
    timed_out_again: bool = False  # it was a retry

    @property
    def is_caller(self) -> bool:
        """Say whether it counts in goodput."""
        return bool(self.result or self.harm)

    @property
    def answered(self) -> bool:
        return self.outcome is Outcome.OK and self.result not in (None, Result.REFUSED, Result.EMPTY)

    @property
    def served_well(self) -> bool:
        return self.result is Result.GOOD and not self.harm

    @property
    def denial(self) -> str | None:
        """This is the kind of its 4xx, as the filter `harm` has it."""
        return DENIED if self.denied else f"{CLIENT_ERROR}/{self.client_error}" if self.client_error else None

    def got(self, denial: str) -> bool:
        return bool(self.client_error) and denial in (CLIENT_ERROR, self.denial)

    @property
    def denied(self) -> bool:
        return self.asked and not self.result and self.status in DENIED_STATUSES


class Judged(Value):
    """This is a request as it is counted and listed. A name that there was no room for has become `other`."""

    judgement: Judgement
    model: str
    tags: tuple[str, ...] = ()  # each as NAME=VALUE
    record: Record | None = None  # None in counts, and for a request that was lost with its worker
    counted_at: float | None = None
