"""Why a model stalled one stream, from what its other streams did meanwhile. Times are passed in.

A silence is judged a little after it ends, when every worker has said how its streams fared. Where the
neighbours disagree, or a request whose first token cannot be seen may be to blame, it gets no reason.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tokengap.ipc.messages import MAX_SILENCES, STALE_SECONDS, Finished, Progress, Silence
from tokengap.model.record import Stall
from tokengap.model.terms import Cause, Reason

PATIENCE_SECONDS = 1.5  # a busy worker visits each stream every second, and then reports
MAX_PAUSE_SECONDS = 30.0  # for which a run of silences is followed to its end
SLACK_SECONDS = 0.1  # a step or two of an engine
MAX_WITNESSES = 32
MAX_VERDICTS = 256  # kept of each stream
MAX_ENDED = 4096  # kept of each model
# A neighbour's gap of nearly the same length may fall just under the threshold, and look like flow.
CLEARLY_A_STALL = 1.5


class _Verdict(NamedTuple):
    silence: Silence
    reason: Reason
    blocked_by: str | None = None


class _Request:
    __slots__ = ("last", "silences", "threshold", "unjudged", "verdicts")

    def __init__(self, progress: Progress, threshold: float) -> None:
        self.last, self.threshold = progress, threshold
        self.silences: list[Silence] = []
        self.unjudged: list[Silence] = []
        self.verdicts: list[_Verdict] = []

    def silent_share(self, of: Silence) -> float | None:
        """How much of that time it was silent too. None if it cannot bear witness."""
        seen = self.last
        if seen.first_at is None or seen.last_at is None or seen.first_at > of.began_at + SLACK_SECONDS / 10:
            return None
        own = self.silences
        if seen.quiet_since is not None:
            own = [*own, Silence(seen.last_at, seen.seen_at, not seen.excused)]
        known_until = min(of.ended_at, seen.seen_at if seen.quiet_since is not None else seen.last_at)
        known = known_until - of.began_at
        shared = [
            (each, seconds) for each in own if (seconds := _overlap(each, of.began_at, known_until)) > 0
        ]
        too_short = known < min(0.9 * of.seconds, CLEARLY_A_STALL * self.threshold)
        if too_short or not all(each.upstreams for each, _ in shared):
            return None
        return sum(seconds for _, seconds in shared) / known


class _Model:
    def __init__(self) -> None:
        self.running: dict[str, _Request] = {}  # the oldest first
        self.ended: deque[_Request] = deque(maxlen=MAX_ENDED)
        self.began: deque[Progress] = deque(maxlen=MAX_ENDED)  # as each got its first token

    def since(self, time: float) -> Iterator[_Request]:
        yield from self.running.values()
        for request in reversed(self.ended):
            if request.last.seen_at < time - PATIENCE_SECONDS:
                return
            yield request


def _overlap(silence: Silence, began_at: float, ended_at: float) -> float:
    return min(silence.ended_at, ended_at) - max(silence.began_at, began_at)


class Neighbours:
    def __init__(self) -> None:
        self._models: defaultdict[str, _Model] = defaultdict(_Model)
        self._requests: dict[str, _Request] = {}  # until their records are complete
        self._unjudged: dict[str, _Request] = {}
        self._swept_at = 0.0

    def note(self, progress: Progress, stall_threshold: float) -> None:
        request, model = self._requests.get(progress.id), self._models[progress.model]
        if progress.first_at is not None and not (request and request.last.first_at is not None):
            model.began.append(progress)
        if request is None:
            request = self._requests[progress.id] = _Request(progress, stall_threshold)
        elif request.last.model != progress.model:  # only the answer named it
            self._models[request.last.model].running.pop(progress.id, None)
        request.last = model.running.setdefault(progress.id, request).last = progress
        if progress.silences:
            request.silences = (request.silences + progress.silences)[-MAX_SILENCES:]
            request.unjudged += [silence for silence in progress.silences if silence.upstreams]
            self._unjudged[progress.id] = request
        if progress.ended:
            model.ended.append(model.running.pop(progress.id))

    def forget(self, id: str) -> None:
        """Its record is complete, or was lost."""
        self._unjudged.pop(id, None)
        if (request := self._requests.pop(id, None)) and (model := self._models.get(request.last.model)):
            model.running.pop(id, None)

    def is_undecided(self, id: str) -> bool:
        return id in self._unjudged

    def advance(self, now: float, *, all_heard: bool = False) -> None:
        """`all_heard`: no request is running, so there is nothing to wait for."""
        for id, request in list(self._unjudged.items()):
            while request.unjudged and self._judge_next(request, math.inf if all_heard else now):
                pass
            if not request.unjudged:
                del self._unjudged[id]
        if now > self._swept_at + STALE_SECONDS / 4:
            self._swept_at = now
            self._sweep(now - STALE_SECONDS)

    def _sweep(self, before: float) -> None:
        for id in [id for id, request in self._requests.items() if request.last.seen_at < before]:
            self.forget(id)
        for name, model in list(self._models.items()):
            while model.ended and model.ended[0].last.seen_at < before:
                model.ended.popleft()
            if not (model.running or model.ended):
                del self._models[name]

    def _judge_next(self, request: _Request, now: float) -> bool:
        """Whether it was time to."""
        silence = request.unjudged[0]
        pause = _pause(request, silence)
        if now <= min(pause.ended_at, silence.ended_at + MAX_PAUSE_SECONDS) + PATIENCE_SECONDS:
            return False
        if verdict := self._judge(request, request.unjudged.pop(0), pause):
            request.verdicts.append(verdict)
        if len(request.verdicts) > MAX_VERDICTS:
            request.verdicts.remove(min(request.verdicts, key=lambda each: each.silence.seconds))
        return True

    def _judge(self, request: _Request, silence: Silence, pause: Silence) -> _Verdict | None:
        own, model = request.last, self._models[request.last.model]
        others = (
            o for o in model.since(silence.began_at) if o is not request and o.last.replica == own.replica
        )
        shares = list(
            islice((s for o in others if (s := o.silent_share(silence)) is not None), MAX_WITNESSES)
        )
        stalled, flowed = sum(share > 0.7 for share in shares), sum(share < 0.3 for share in shares)
        if flowed > stalled:
            clear = silence.seconds > CLEARLY_A_STALL * request.threshold
            return _Verdict(silence, Reason.ALONE) if clear else None
        if stalled < 0.75 * len(shares):
            return None
        if blocker := _blocker(model, own, silence, pause, only_newcomers=not shares):
            return _Verdict(silence, Reason.PREFILL, blocker.id)
        unseen = any(_may_be_unseen_cause(other.last, pause) for other in model.since(silence.began_at))
        return _Verdict(silence, Reason.ENGINE) if shares and not unseen else None

    def explain(self, finished: Finished) -> None:
        """Give the record's stalls the reasons that have been found so far."""
        record, request = finished.record, self._requests.get(finished.record.id)
        if not (request and request.verdicts and record.stalls):
            return
        spent, unlisted = dict(record.stall_reason_ms or {}), list(request.verdicts)
        for stall in record.stalls:
            verdict = next(
                (each for each in unlisted if _is_of(stall, each.silence, finished.received_at)), None
            )
            if verdict:
                unlisted.remove(verdict)
            if verdict and _gives_way(stall, verdict.reason):
                if stall.reason:
                    spent[stall.reason] = spent.get(stall.reason, 0) - stall.gap_ms
                stall.reason, stall.blocked_by = verdict.reason, verdict.blocked_by
                spent[verdict.reason] = spent.get(verdict.reason, 0) + stall.gap_ms
        if (record.stall_count or 0) > len(record.stalls) and {*(record.stall_ms or ())} == {Cause.MODEL}:
            for silence, reason, _ in unlisted:
                spent[reason] = spent.get(reason, 0) + silence.seconds * 1000
        record.stall_reason_ms = {
            reason: round(total, 3) for reason, total in spent.items() if total > 1
        } or None


def _may_be_unseen_cause(other: Progress, pause: Silence) -> bool:
    """It came as the pause began, and its first token did not show when the pause was over."""
    came_then = other.first_at is None and abs(other.received_at - pause.began_at) < SLACK_SECONDS
    waits_on = other.stream and not other.ended and other.seen_at > pause.ended_at + SLACK_SECONDS
    return came_then and not waits_on


def _gives_way(stall: Stall, reason: Reason) -> bool:
    """That a tool call came next explains less than that every stream paused."""
    open_to_it = stall.cause is Cause.MODEL and not (stall.accounted or stall.unsure)
    return open_to_it and (stall.reason is None or reason is not Reason.ALONE)


def _is_of(stall: Stall, silence: Silence, received_at: float) -> bool:
    began_at, seconds = received_at + stall.at_ms / 1000, stall.gap_ms / 1000
    return _overlap(silence, began_at, began_at + seconds) > seconds / 2


def _pause(request: _Request, silence: Silence) -> Silence:
    """With the silences straight before and after it: a chunked prefill lets single tokens by."""
    began_at, ended_at, seen = silence.began_at, silence.ended_at, request.last
    own = [each for each in request.silences if each.upstreams]
    if seen.last_at and seen.quiet_since is not None and seen.seen_at - seen.last_at > request.threshold:
        own.append(Silence(seen.last_at, seen.seen_at))
    for each in own:
        if abs(each.began_at - ended_at) < SLACK_SECONDS / 10:
            ended_at = each.ended_at
    for each in reversed(own):
        if abs(each.ended_at - began_at) < SLACK_SECONDS / 10:
            began_at = each.began_at
    return Silence(began_at, ended_at)


def _blocker(
    model: _Model, own: Progress, silence: Silence, pause: Silence, *, only_newcomers: bool
) -> Progress | None:
    """Of those who waited as the silence began and were answered as the streams resumed, the largest."""
    found = []
    for other in reversed(model.began):
        first_at = other.first_at or 0.0
        if other.seen_at < silence.ended_at - SLACK_SECONDS - PATIENCE_SECONDS:
            break
        waited = other.received_at < silence.began_at + SLACK_SECONDS
        new = other.received_at > pause.began_at - SLACK_SECONDS
        answered = silence.ended_at - SLACK_SECONDS / 2 < first_at < pause.ended_at + 1.5 * SLACK_SECONDS
        if (
            waited
            and answered
            and other.id != own.id
            and other.replica == own.replica
            and (new or not only_newcomers)
        ):
            found.append(other)
    return max(found, key=lambda other: (other.body_bytes, -other.received_at), default=None)
