"""Suggest budgets that each model's usual traffic meets, as a config file with the evidence in comments."""

import glob
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from textwrap import wrap
from typing import Any

from tokengap.judge.figures import goodput
from tokengap.judge.results import judge, pace_ms
from tokengap.model.budgets import LIMIT, LIMITS, Budgets, Limit
from tokengap.model.histogram import Histogram, round_edges
from tokengap.model.record import Record
from tokengap.model.terms import UNKNOWN_MODEL
from tokengap.model.traffic import Traffic
from tokengap.model.units import count, duration, percent, span
from tokengap.tools.report.sums import OTHER_MODELS, BudgetsOf
from tokengap.tools.report.usual import RandomPart, is_sound, longest_gap_ms, ttft_ms, usual

HEADROOM, THIN_HEADROOM = 1.5, 2.0
ENOUGH_STREAMS, ENOUGH_SECONDS = 200, 3600
_ROUND = [n * 10.0**power for power in range(-2, 6) for n in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)]
_HEAD = """\
# Budgets that this log's usual traffic meets, with headroom. They say what each model does, and not what
# its users need, so read them first. Put them in the file of `tokengap serve --config`, and send SIGHUP.
"""


def suggest(sample: RandomPart, budgets_of: BudgetsOf) -> str:
    models = sorted(sample.models, key=lambda name: (-len(sample.models[name]) / sample.shares[name], name))
    sections = [_section(name, sample, budgets_of(name)) for name in models]
    return "\n".join([_HEAD, *(sections or [_comment("Nothing is suggested: no request asked for output.")])])


def _section(name: str, sample: RandomPart, today: Budgets) -> str:
    records, share = sample.models[name], sample.shares[name]
    kept = usual(records)
    if name in (OTHER_MODELS, UNKNOWN_MODEL) or not kept:
        no_stream = "it has no measured stream that ended well without a buffer"
        why = "this name stands for several models" if kept else no_stream
        return _comment(f"Nothing is suggested for {_quoted(name)}: {why}.")
    seconds = max(each.ended for each in kept) - min(each.started for each in kept)
    headroom = THIN_HEADROOM if (thin := len(kept) < ENOUGH_STREAMS) else HEADROOM
    seen = {limit: value for limit in LIMITS if (value := _usual_ms(limit, kept))}
    chosen: dict[str, Any] = {
        limit.setting: _budget(limit, headroom * value / 1000, thin) for limit, value in seen.items()
    }
    sound = list(filter(is_sound, records))
    lines = [
        _line(limit, chosen[limit.setting], value, _usual_ms(limit, sound)) for limit, value in seen.items()
    ]
    # A section with the exact name replaces a glob's section, so it must repeat what the glob had set.
    others = {name: getattr(today, name) for name in sorted(today.chosen.difference(chosen))}
    if chosen.get("tbt_p50_budget", 0) > today.stall_threshold:  # or its usual gaps would be stalls
        others["stall_threshold"] = chosen["tbt_p50_budget"]
    lines += (
        f"{name} = {each if name == 'good_objective' else _typed(each)}" for name, each in others.items()
    )

    budgets = replace(today, **chosen)
    evidence = [
        f"From {count(len(kept), 'usual stream')} in {span(seconds)}",
        f", in a random {percent(share)} of the log." if share < 1 else ".",
        f" Left out: {len(records) - len(sound):,} that failed, were buffered or were not streamed,",
        f" and {len(sound) - len(kept):,} that were far slower than the model usually is.",
        f" Goodput would have been {_goodput(records, budgets)} over the whole log",
        f" and {_goodput(kept, budgets)} for the usual streams; by today's budgets it is",
        f" {_goodput(records, today)}.",
        *_doubts(len(kept), seconds, headroom),
    ]
    heading = f"[models.{_quoted(glob.escape(name))}]"  # a section's name is a glob
    return _comment("".join(evidence)) + "\n".join([heading, *lines, ""])


def _line(limit: Limit, budget: float, usual_ms: float, with_slower_ms: float | None) -> str:
    line = f"{limit.setting} = {_typed(budget)}  # usual p{limit.percent or 99}: {duration(usual_ms)}"
    if with_slower_ms and with_slower_ms > budget * 1000:
        looser = _typed(_budget(limit, HEADROOM * with_slower_ms / 1000, thin=True))
        line += f"; use {looser} if the slower streams were healthy too"
    return line


def _doubts(streams: int, seconds: float, headroom: float) -> Iterator[str]:
    if streams < ENOUGH_STREAMS:
        yield f" There are too few streams: a p99 needs {ENOUGH_STREAMS} streams or more."
    if seconds < ENOUGH_SECONDS:
        yield " The log is short, so run this again on a log that has the busiest hour."
    yield f" The headroom is at least {headroom:g} times."


def _usual_ms(limit: Limit, records: list[Record]) -> float | None:
    """Return the percentile that the budget is for, or p99 of the streams for one that applies to each."""
    samples = Histogram(round_edges(2))
    if limit.figure == "tbt":
        gaps = Counter[float]()
        for record in records:
            gaps.update({} if record.sentences else dict(record.gap_buckets_ms or ()))
        samples.counts, samples.max = dict(gaps), max(gaps, default=0.0)
    else:
        figure = {"ttft": ttft_ms, "tpot": pace_ms, "max_gap": longest_gap_ms}[limit.figure]
        samples.add_all([value for record in records if (value := figure(record))])
    return samples.percentile(limit.percent or 99) if samples.counts else None


def _budget(limit: Limit, seconds: float, thin: bool) -> float:
    """A fast model gets no budget so tight that it would alert on delays that no user notices."""
    least = limit.seconds(Budgets()) / (1 if thin or limit in (LIMIT["max_gap"], LIMIT["tbt_p99"]) else 2)
    return round(next((each for each in _ROUND if each >= max(seconds, least) - 1e-9), seconds), 3)


def _goodput(records: list[Record], budgets: Budgets) -> str:
    served = goodput(Traffic(Counter(judge(record, budgets) for record in records)), budgets.good_objective)
    return percent(served.good, served.callers) if served.callers else "unknown"


def _typed(seconds: float) -> str:
    return f'"{seconds:g}s"' if seconds >= 1 else f'"{seconds * 1000:g}ms"'


def _quoted(name: str) -> str:
    """Return it as a string of TOML, which is safe in a comment and on a terminal too."""
    plain = (each if each.isprintable() and each not in '"\\' else f"\\U{ord(each):08X}" for each in name)
    return f'"{"".join(plain)}"'


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in wrap(text, 108))
