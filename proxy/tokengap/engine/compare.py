"""Is one engine slower than another, or than it was? Compare them for the same work."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from operator import attrgetter
from statistics import fmean, median

from msgspec.structs import replace

from tokengap.engine.work import MIN_STEPS, Work, gaps_between, quantile
from tokengap.model.engine import Band, Costs, Difference, Engine, Mix, Obstacle, Profile, Speed

NOTABLE = 0.1  # a smaller change is the same speed
WORTH_A_FINDING = 0.2
NOISE = 0.02  # two runs of one engine differ by this share
UNLIKE_TOKENS = 0.08  # replaces NOISE if only one side has its tokens estimated from bytes
FEW_STREAMS = 10
BANDS_PER_DOUBLING = 3
ALIKE = 1.3  # loads or prompt lengths within this factor count as similar
PREFILL_CHANGE = 0.3  # prefill that is this much slower counts, even if the time per token is the same
MAX_TWINS = 6  # an engine is compared with at most this many other replicas


def plain_profile(works: Sequence[Work]) -> Profile | None:
    """Summarise an engine's speed by prompt length, without a fit."""
    timed = [w for w in works if w.tokens > MIN_STEPS and (w.steps or w.obstacle is Obstacle.SEVERAL_TOKENS)]
    paces = [(each, (each.last - each.began) / (each.tokens - 1)) for each in timed if each.last > each.began]
    if len(paces) < FEW_STREAMS:
        return None
    bands = defaultdict[int, list[tuple[float, float]]](list)
    for work, pace in paces:
        bands[int(BANDS_PER_DOUBLING * math.log2(1 + work.prompt))].append((pace, work.wait))
    low, high = (quantile((pace for _, pace in paces), share) for share in (0.16, 0.84))
    gaps = gaps_between(works)
    return Profile(
        bands={at: Band(len(own), *map(median, zip(*own, strict=True))) for at, own in sorted(bands.items())},
        spread=math.log(high / low) / 2,
        prompt=median(each.prompt for each in timed),
        answer=fmean(each.tokens for each in timed),
        rate=len(gaps) / (sum(gaps) or 1),
        until=max(each.last for each in timed),
    )


def difference(before: Sequence[Profile], after: Sequence[Profile]) -> Difference:
    """Compare the speeds of two sides. Each side has one profile for each replica, and these are averaged."""
    if not (before and after):
        return Difference(
            verdict="unknown", unknown="one side has too few streams with a measured time per token"
        )
    load, prompt, answer = (
        _ratio(*(fmean(map(attrgetter(name), side)) for side in (before, after)))
        for name in ("rate", "prompt", "answer")
    )
    waits, _ = _by_band(before, after, lambda band: band.wait)
    found = Difference(
        verdict="unknown",
        ttft_change=_change(waits),
        prompt_change=_change(prompt),
        load_change=_change(load),
    )
    if all(each.fits for each in (*before, *after)):
        return _by_costs(found, before, after)
    pace, streams = _by_band(before, after, lambda band: band.pace)
    if not pace:
        return replace(
            found, unknown="the engine's costs are unknown, and too few prompts have similar lengths"
        )
    margin = math.exp(NOISE + 3.5 * max(each.spread for each in (*before, *after)) / math.sqrt(streams))
    found = _with_verdict(replace(found, basis="prompt_length"), pace, pace / margin, pace * margin)
    # Without a fit, more load looks like a slower engine, and less load hides one.
    tokens = [(load or 1) * (length or 1) for length in (prompt, answer)]
    rose, fell = max(tokens) > ALIKE, min(tokens) < 1 / ALIKE
    doubtful = {"slower": rose, "faster": fell, "same": fell, "unknown": False}[found.verdict]
    if doubtful and not all(each.steady for each in (*before, *after)):
        return replace(
            found, verdict="unknown", unknown="the engine's costs are unknown, and the load differs"
        )
    return found


def _by_costs(found: Difference, before: Sequence[Profile], after: Sequence[Profile]) -> Difference:
    """Compare the fitted costs on a load halfway between the two sides, so neither fit is stretched far."""
    old, new = (map(fmean, zip(*(each.mix for each in side), strict=True)) for side in (before, after))
    mix = Mix(*(math.sqrt(one * other) for one, other in zip(old, new, strict=True)))
    counted_alike = len({each.counted for each in (*before, *after)}) == 1

    def ratio(seconds: Callable[[Costs], float]) -> tuple[float, float, float]:
        """Return the ratio of after to before, and its range over the halves of the samples."""
        was, now = (
            [fmean(map(seconds, fits)) for fits in zip(*(e.fits for e in side), strict=False)]
            for side in (before, after)
        )
        ratios = [_ratio(earlier, later) or 1.0 for earlier, later in product(was, now)]
        margin = NOISE if counted_alike else UNLIKE_TOKENS
        return ratios[0], min(ratios) - margin, max(ratios) + margin

    at_equal_work = _with_verdict(replace(found, basis="equal_work"), *ratio(lambda costs: costs.pace(mix)))
    if not (counted_alike and 1 / ALIKE < 1 + (found.prompt_change or 0) < ALIKE):
        step, *_ = ratio(attrgetter("step"))
        if at_equal_work.verdict in ("slower", "faster") and abs(step - 1) < NOTABLE / 2:
            why = "only the speed of prefill changed, and the prompts changed too; a prefix cache can do that"
            return replace(at_equal_work, verdict="unknown", unknown=why)
        return at_equal_work
    prefill = _with_verdict(replace(found, basis="prefill"), *ratio(attrgetter("prefill")))
    if (
        at_equal_work.verdict == "same"
        and (found.ttft_change or 0) > NOTABLE
        and is_slower(prefill, PREFILL_CHANGE)
    ):
        return prefill
    return at_equal_work


def _by_band(
    before: Sequence[Profile], after: Sequence[Profile], figure: Callable[[Band], float]
) -> tuple[float | None, float]:
    """Return the ratio of a figure at equal prompt lengths, and how many streams of each side it uses."""
    ratios, weights = [], []
    for old, new in product(before, after):
        for at in old.bands.keys() & new.bands.keys():
            if ratio := _ratio(figure(old.bands[at]), figure(new.bands[at])):
                ratios.append(math.log(ratio))
                weights.append(min(old.bands[at].streams, new.bands[at].streams))
    streams = sum(weights) / min(len(before), len(after))
    return math.exp(fmean(ratios, weights)) if streams >= FEW_STREAMS else None, streams


def _ratio(before: float, after: float) -> float | None:
    return after / before if before > 0 and after > 0 else None


def _change(ratio: float | None) -> float | None:
    return None if ratio is None else round(ratio - 1, 3)


def _with_verdict(found: Difference, ratio: float, low: float, high: float) -> Difference:
    verdict: Speed = "unknown"
    if ratio >= 1 + NOTABLE and low > 1:
        verdict = "slower"
    elif ratio <= 1 / (1 + NOTABLE) and high < 1:
        verdict = "faster"
    elif low > 1 / (1 + 2 * NOTABLE) and high < 1 + 2 * NOTABLE:
        verdict = "same"
    why = "the time per token varies too much to tell" if verdict == "unknown" else None
    ends = round(low - 1, 3), round(high - 1, 3)
    return replace(found, verdict=verdict, change=_change(ratio), change_range=ends, unknown=why)


def is_slower(found: Difference, by: float = WORTH_A_FINDING) -> bool:
    """Say whether the engine is slower by at least `by`, and chance does not explain that."""
    sure = found.verdict != "unknown" and found.change_range is not None and found.change_range[0] > 0
    return sure and (found.change or 0) >= by


def with_twins(engines: Iterable[Engine]) -> list[Engine]:
    """Mark each engine that is slower than at least half of the others that serve its model."""
    engines, marked = list(engines), []
    for own in engines:
        twins = [e.profile for e in engines if e is not own and e.profile and e.model == own.model]
        found = [difference([twin], [own.profile]) for twin in twins[:MAX_TWINS] if own.profile]
        slower = sorted(filter(is_slower, found), key=lambda each: each.change or 0)
        named = slower and 2 * len(slower) >= len(found)
        marked.append(replace(own, than_twins=slower[len(slower) // 2] if named else None))
    return marked
