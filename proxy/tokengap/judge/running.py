"""Judge a running request by the progress that its worker last reported. Times are passed in."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from tokengap.ipc.messages import Progress
from tokengap.judge.past import Past
from tokengap.judge.results import hang_of
from tokengap.model.budgets import FEW_CALLERS, HUNG_SECONDS, HUNG_SHARE, Budgets
from tokengap.model.judgement import ON_FROZEN_WORKER, Harm, Judgement

# An unstreamed call is overdue after FAR_LONGER times its model's p99, but not before these times.
FAR_LONGER = 3
CALL_SECONDS = 10.0
UNSURE_CALL_SECONDS = 60.0  # if only a few wait, or only streams show how long an answer takes
LONG_CALL_SECONDS = 300.0  # if nothing shows that, or later calls are answered


class Running(NamedTuple):
    progress: Progress
    judgement: Judgement
    stalled_seconds: float  # the age of the stall that it is in, or zero
    frozen: bool  # its worker is frozen, and cannot list it


def judge_running(progress: Progress, budgets: Budgets, now: float, frozen_since: float | None) -> Running:
    """Judge a running request.

    Its silence counts only until the worker's last visit, because a chunk may have come since. If the worker
    is frozen, the silence counts until now.
    """
    since, waiting = progress.quiet_since, progress.first_at is None
    if frozen_since and not waiting:
        since = min(since or now, frozen_since)
    harm, silent, stalled = None, 0.0, 0.0
    if since and progress.stream:
        silent = (now if frozen_since else progress.seen_at) - since
        if progress.flowing and (frozen_since or (silent > budgets.stall_threshold and not waiting)):
            stalled = now - since
        harm = None if progress.excused else hang_of(waiting, silent * 1000, budgets)
        if harm and frozen_since and not hang_of(waiting, (frozen_since - since) * 1000, budgets):
            harm = ON_FROZEN_WORKER
    judgement = Judgement(
        harm=harm, api=progress.target.api, live=True, hung=bool(harm) and silent > HUNG_SECONDS
    )
    return Running(progress, judgement, stalled, bool(frozen_since))


def with_hung_calls(running: list[Running], pasts: Mapping[str, Past]) -> list[Running]:
    """Mark the unstreamed calls that hang.

    They have no budget, so they hang if many wait far longer than usual.
    """
    calls = defaultdict[str, list[Progress]](list)
    for progress, *_ in running:
        if not progress.stream:
            calls[progress.target.model].append(progress)
    hung = {id for model, own in calls.items() for id in _hung(own, pasts.get(model) or Past())}
    return [
        each._replace(judgement=replace(each.judgement, harm=Harm(when="whole"), hung=True))
        if each.progress.id in hung
        else each
        for each in running
    ]


def _hung(calls: list[Progress], past: Past) -> list[str]:
    like_them, streams = (past.longest_usual_seconds(stream) for stream in (False, True))

    def limit(call: Progress) -> float:
        if past.last_answered_call > call.received_at:  # the model works, so this may be a rare long answer
            return max(LONG_CALL_SECONDS, FAR_LONGER * past.longest_call.seconds)
        if like_them:
            return max(
                CALL_SECONDS if len(calls) >= FEW_CALLERS else UNSURE_CALL_SECONDS, FAR_LONGER * like_them
            )
        return max(UNSURE_CALL_SECONDS, FAR_LONGER * streams) if streams else LONG_CALL_SECONDS

    overdue = [call.id for call in calls if call.seen_at - call.received_at > limit(call)]
    all_of_a_few = len(overdue) == len(calls) > 1 and past.last_answered_call < min(
        c.received_at for c in calls
    )
    return overdue if all_of_a_few or len(overdue) >= max(FEW_CALLERS, HUNG_SHARE * len(calls)) else []
