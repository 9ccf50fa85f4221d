"""The engines in a terminal: how much room each has left, where its time goes, and its pace against load."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokengap.judge.load import NEARLY_FULL, fullness
from tokengap.model.engine import Engine
from tokengap.model.units import duration, percent, rate
from tokengap.tools.terminal import parts
from tokengap.tools.terminal.output import safe
from tokengap.wording.engines import LIMITS, UNSEEN_LIMIT

NAMED = 3  # of the engines that are unknown for one reason
BAR_COLUMNS = 16


def label(engine: Engine) -> str:
    return f"{engine.model} on {engine.replica}" if engine.replica else engine.model


def _table(engines: Sequence[Engine]) -> Table:
    made = parts.table(
        "ENGINES", "REQ/S", "CAPACITY", "USED", "TIME BUSY", "IF IT GETS MORE", right=range(1, 5)
    )
    made.columns[0].no_wrap, made.columns[0].overflow = False, "fold"  # names may differ only at their end
    made.columns[-1].no_wrap = False
    for each in engines:
        (low, high), full = each.capacity_range or (0, 0), fullness(each)
        capacity = each.capacity_per_second
        made.add_row(
            Text(safe(label(each))),
            rate(each.requests_per_second or 0),
            f"{rate(capacity)} ({rate(low)}-{rate(high)})" if capacity else "none",
            Text(f"{full:.0%}" if capacity else "-", "red" if full > 1 else "yellow" * (full >= NEARLY_FULL)),
            percent(each.utilization or 0),
            LIMITS[each.limited_by] if each.limited_by else "",
        )
    return made


def _unknown(engines: Sequence[Engine]) -> Iterator[Text]:
    for why in dict.fromkeys(each.unknown for each in engines if each.unknown):
        names = [label(each) for each in engines if each.unknown == why]
        rest = f" and {len(names) - NAMED} more" * (len(names) > NAMED)
        yield Text(safe(f"The capacity of {', '.join(names[:NAMED])}{rest} is unknown. {why}"), "dim")


def room(engines: Sequence[Engine], most: int | None = None) -> Group | None:
    """List the engines in their given order, which has the fullest first."""
    known = [each for each in engines if not each.unknown]
    shown: list[RenderableType] = []
    if known:
        shown.append(_table(known[:most]))
        shown += [Text(f"and {len(known) - most} more: --json", "dim")] if most and known[most:] else []
        shown.append(Text(safe(f"Time per token of {label(known[0])}: {pace_parts(known[0])}")))
    if any(not each.admission for each in known):
        shown.append(Text(UNSEEN_LIMIT, "dim"))
    return Group(*shown, *_unknown(engines)) if engines else None


def pace_parts(engine: Engine) -> str:
    names = {"context": "running streams", "prefill": "others' prefill"}
    return parts.shares({names.get(name, name): ms for name, ms in (engine.pace_parts_ms or {}).items()})


def curve(engine: Engine) -> Table:
    """Each row is a predicted rate. The log's average and the capacity are marked on the nearest rows."""

    def bar(share: float, style: str) -> Text:
        return Text("#" * round(BAR_COLUMNS * min(1.0, share)), style)

    points, marks = engine.predicted, [""] * len(engine.predicted)
    for name, at in (("average", engine.requests_per_second), ("capacity", engine.capacity_per_second)):
        if at:
            distances = [abs(each.requests_per_second - at) for each in points]
            marks[distances.index(min(distances))] += f"< {name} {rate(at)} "
    slowest = max(each.tpot_p50_ms for each in points) or 1
    made = parts.table("req/s", "goodput", "", "TPOT p50", "", "", right=(0, 1, 3))
    for each, mark in zip(points, marks, strict=True):
        made.add_row(
            rate(each.requests_per_second),
            percent(each.goodput),
            bar(each.goodput, "green" if each.goodput >= (engine.objective or 0) else "red"),
            duration(each.tpot_p50_ms),
            bar(each.tpot_p50_ms / slowest, "blue"),
            Text(mark.strip(), "bold"),
        )
    return made


def basis(engine: Engine) -> Text:
    """Say what the prediction is based on."""
    limit = LIMITS[engine.limited_by or "slow"]
    beyond = f"Beyond the capacity, {limit}." if engine.capacity_per_second else f"At any load, {limit}."
    estimated = " Tokens were estimated from bytes and chunks." * engine.tokens_estimated
    return Text(
        f"{beyond} A step takes {duration(engine.step_ms)}, plus {duration(engine.context_ms_per_1k_tokens)}"
        f" per 1,000 tokens of context and {duration(engine.prefill_ms_per_1k_tokens)} per 1,000 of prompt."
        f" These costs fit {engine.samples:,} streams with a median error of {percent(engine.error or 0)}."
        f"{estimated}"
    )
