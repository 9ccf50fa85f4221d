"""What an engine's scheduler allows, as its longest gaps and its first tokens show."""

from collections.abc import Sequence
from statistics import median

from tokengap.engine.replay import Scheduler
from tokengap.engine.samples import Sample, Surroundings
from tokengap.engine.work import quantile
from tokengap.model.engine import Costs

USUAL_PROMPT_TOKENS = 8192  # in one step of vLLM or SGLang on a large GPU
FEW = 5  # fewer streams than this cannot show a limit
CLEARLY = 1.4  # sizes that differ by this factor are clearly different
QUEUED_SECONDS = 0.3
QUEUED_SHARE = 0.05
NEAR_THE_TOP = 0.75  # a full engine stays above this share of its highest load


def prompt_limit(samples: Sequence[Sample], costs: Costs) -> float | None:
    """Return the most prompt tokens in a step, if larger prompts did not make the gaps longer."""
    seen = [(each.largest_prompt, _longest_step(each, costs)) for each in samples if not each.paused]
    split = [read for size, read in seen if size > CLEARLY * read and costs.prefill * size > costs.step]
    if len(split) < FEW or (limit := median(split)) < 1:
        return None
    larger = [read for size, read in seen if size > CLEARLY * limit]
    kept_to_it = sum(limit / CLEARLY < read < limit * CLEARLY for read in larger)
    return limit if kept_to_it >= max(FEW, 0.8 * len(larger)) else None


def _longest_step(sample: Sample, costs: Costs) -> float:
    """Return the prompt tokens that the stream's longest gap had time for."""
    return (sample.work.longest_gap - costs.decoding(sample.mix)) / costs.prefill if costs.prefill else 0.0


def scheduler_of(samples: Sequence[Sample], around: Surroundings, costs: Costs) -> Scheduler | None:
    """Return the engine's limits, or None if many first tokens are late and no limit explains that."""
    longest = [_longest_step(each, costs) for each in samples if not each.paused]
    tokens = prompt_limit(samples, costs) or max(USUAL_PROMPT_TOKENS, quantile(longest or [0], 0.9))
    waits = [(each, *_explain_wait(each, around, costs, tokens)) for each in samples]
    least = quantile((rest for *_, rest in waits), 0.02)
    prompt, queued = [], []
    for each, explained, rest in waits:
        work = each.work
        if rest - least < max(QUEUED_SECONDS, explained / 2):
            prompt.append(rest)
        elif around.endings(work.received + work.usual_gap, work.received + work.wait / 2):  # the engine ran
            queued.append(work.began)
    scheduler = Scheduler(costs, tokens, max(0.0, median(prompt)))
    if len(queued) < max(2 * FEW, QUEUED_SHARE * len(samples)):
        return scheduler
    streams, context = ([level.at(at) for at in queued] for level in (around.streams, around.context))
    all_streams, all_context = (
        [level.at(e.work.began) for e in samples] for level in (around.streams, around.context)
    )
    exact = quantile(streams, 0.25) >= 0.95 * max(all_streams) - 1
    # Calls that are not streamed blur both levels, so the steadier of the two is the limit.
    by_streams, by_context = (
        quantile(own, 0.25) / (quantile(every, 0.95) or 1)
        for own, every in ((streams, all_streams), (context, all_context))
    )
    if exact or by_streams >= max(NEAR_THE_TOP, by_context):
        return scheduler._replace(streams=quantile(streams, 0.5))
    if by_context >= NEAR_THE_TOP:
        return scheduler._replace(context=quantile(context, 0.75))
    return scheduler if len(queued) < len(samples) / 4 else None


def _explain_wait(sample: Sample, around: Surroundings, costs: Costs, limit: float) -> tuple[float, float]:
    """Return the part of its wait in which the engine was reading prompts, and the rest."""
    work = sample.work
    tokens = around.read_in_wait(work, costs)
    explained = costs.prefill * tokens + (1.5 + tokens // limit) * costs.decoding(sample.mix)
    return explained, work.wait - explained
