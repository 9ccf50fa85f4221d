"""Play requests through a batching engine with the fitted costs, and see how they would be served.

It follows vLLM's scheduler: each step gives every running stream a token, and reads as much of the waiting
prompts as fits, in order of arrival. Steps without a prompt are taken many at a time.
"""

import math
from collections import Counter
from collections.abc import Sequence
from heapq import heappop, heappush
from statistics import median
from typing import NamedTuple

from tokengap.engine.work import Work
from tokengap.model.budgets import PACE_TOKENS, Budgets
from tokengap.model.engine import Costs
from tokengap.model.terms import Result


class Scheduler(NamedTuple):
    costs: Costs
    prompt_tokens: float  # the most in one step
    delay: float = 0.0  # added to each first token, outside the steps
    streams: float = math.inf  # these two are the most that it admits
    context: float = math.inf


class Replayed(NamedTuple):
    results: Counter[Result]
    tpot: float  # the median
    longest_gap: float

    @property
    def goodput(self) -> float:
        return self.results[Result.GOOD] / self.results.total()


def replay(scheduler: Scheduler, requests: Sequence[tuple[float, Work]], budgets: Budgets) -> Replayed:
    """`requests` have their times of arrival, in order."""
    (step_cost, stream_cost, context_cost, prefill_cost), most_tokens, delay, most_streams, most_context = (
        scheduler
    )
    running: list[tuple[int, int, int, float]] = []  # its last step, its index, its first step and time
    results, paces = Counter[Result](), []
    now = context = longest = read = 0.0  # `read` is how much of the next prompt has been read
    step = last_stall = waiting = 0
    while running or waiting < len(requests):
        seconds = step_cost + stream_cost * len(running) + context_cost * context
        room, decoding, next_at = most_tokens, bool(running), math.inf
        admitted: list[int] = []
        while room and waiting < len(requests):
            at, work = requests[waiting]
            size = work.mean_context
            if at > now:
                next_at = at
                break
            if (running or admitted) and (
                len(running) + len(admitted) >= most_streams or context + size > most_context
            ):
                break
            taken = min(room, work.prompt - read)
            room, read = room - taken, read + taken
            if read >= work.prompt - 1e-6:
                admitted.append(waiting)
                waiting, read, context = waiting + 1, 0.0, context + size
        if room < most_tokens or admitted:
            seconds += prefill_cost * (most_tokens - room)
            now, step = now + seconds, step + 1
        elif running:
            steps = max(1, math.ceil(min(running[0][0] - step, (next_at - now) / seconds)))
            now, step = now + steps * seconds, step + steps
        else:
            now = next_at
        if decoding:
            longest = max(longest, seconds)
            last_stall = step if seconds > budgets.max_gap_budget else last_stall
        for index in admitted:
            heappush(running, (step + max(0, round(requests[index][1].tokens) - 1), index, step, now))
        while running and running[0][0] <= step:
            _, index, first_step, first_at = heappop(running)
            at, work = requests[index]
            context -= work.mean_context
            pace = (now - first_at) / (step - first_step) if step > first_step else 0.0
            paces += [pace] * (pace > 0)
            if work.first is None:  # a whole answer has no budget
                results[Result.GOOD] += 1
            elif last_stall > first_step:
                results[Result.STALLED] += 1
            elif first_at - at + delay > budgets.ttft_p99_budget:
                results[Result.SLOW_START] += 1
            elif pace > budgets.tpot and work.tokens >= PACE_TOKENS:
                results[Result.SLOW] += 1
            else:
                results[Result.GOOD] += 1
    return Replayed(results, median(paces or [0.0]), longest)
