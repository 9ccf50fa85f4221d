"""What `top` draws: the page's front view, fitted to a terminal."""

from msgspec.structs import replace
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokengap.admin.day import RECENT_SECONDS
from tokengap.judge.figures import most_harmed_first
from tokengap.model.record import Record
from tokengap.model.summary import Percentile, Period, Summary
from tokengap.model.terms import REASONS, Cause, Result, Verdict
from tokengap.model.units import count, duration, percent, span
from tokengap.tools.terminal import engines, parts
from tokengap.tools.terminal.output import safe
from tokengap.tools.terminal.parts import WIDE_COLUMNS
from tokengap.tools.terminal.replicas import Replica
from tokengap.tools.terminal.snapshot import Snapshot

SILENT_ROWS = 5
MODEL_ROWS = 8
TAG_ROWS = 5
PERIOD_ROWS = 10
ENGINE_ROWS = 5
_TTFT_PARTS: dict[str, str] = {"server": "unexplained in the server", "hold": "in this proxy"}


def _title(snapshot: Snapshot) -> Text:
    summary, now = snapshot.summary, snapshot.summary.now
    where = f"{summary.instance.host} -> {summary.instance.upstream}"
    running = now.active_requests if now.model_active_requests is None else now.model_active_requests
    waiting = now.waiting_requests if now.model_waiting_requests is None else now.model_waiting_requests
    if snapshot.replicas:
        where = f"{sum(not each.error for each in snapshot.replicas)} of {len(snapshot.replicas)} replicas"
    return Text.assemble(
        ("tokengap ", "bold"),
        f"last {span(min(summary.window_seconds, summary.covered_seconds))}. Now: ",
        f"{running:,} running, {waiting:,} waiting, ",
        (f"{now.stalled_streams:,} in a stall", "red" if now.stalled_streams else ""),
        (safe(f"  {where}"), "dim"),
        no_wrap=True,
        overflow="ellipsis",
    )


def _goodput(summary: Summary) -> Text:
    goodput = summary.goodput
    harms = {"denied": goodput.shut_out, "hanging now": goodput.hanging, "timed out": goodput.timed_out}
    harms |= {result: many for result, many in summary.results.items() if result is not Result.GOOD}
    rest = ", ".join(f"{many:,} {harm}" for harm, many in harms.items() if many)
    about = f" of {count(goodput.callers, 'request')} (objective {percent(goodput.objective)})"
    if goodput.shut_out:
        return Text.assemble(("Served well: ", "bold"), ("no, there is an outage", "bold red"), f"; {rest}")
    return Text.assemble(("Served well: ", "bold"), parts.served_well(goodput), about, rest and f"; {rest}")


def _periods(summary: Summary, most: int, *, with_advice: bool) -> Group | None:
    """In a short window the findings say it all, so there it only points to earlier periods."""
    if summary.window_seconds <= RECENT_SECONDS:
        earlier = (
            f"Earlier in the last 24 h: {count(summary.earlier_periods, 'bad period')}. See `--window 24h`."
        )
        return Group(parts.prose(earlier, "yellow")) if summary.earlier_periods else None
    worst = sorted(summary.periods, key=lambda each: -(each.callers or 0))[:most]
    shown = [
        replace(each, advice=f"{each.advice} {_way_in(each)}" if with_advice else _way_in(each))
        for each in summary.periods
        if each in worst
    ]
    title = (
        f"BAD PERIODS: the {most} worst of {len(summary.periods)}"
        if summary.periods[most:]
        else "BAD PERIODS"
    )
    lines: list[RenderableType] = [Text(title, "dim"), parts.findings(shown)] if shown else []
    return Group(*lines, parts.prose(summary.reach.text if summary.reach else "", "dim"))


def _way_in(period: Period) -> str:
    harmed = " --result harmed" * ("result" in period.where)
    return f"To list its requests, add `--since {period.since} --until {period.until}{harmed}`."


def _replicas(replicas: list[Replica]) -> Table:
    made = parts.table(
        "REPLICAS", "HOST", "SERVED WELL", "JUDGED", "HARMED", "OF ALL HARM", right=range(2, 6)
    )
    for each in replicas:
        if each.instance and each.goodput:
            figures = f"{each.goodput.callers:,}", f"{each.harmed:,}", percent(each.harm_share or 0)
            made.add_row(
                safe(each.admin),
                parts.name(each.instance.host, 30),
                parts.served_well(each.goodput),
                *figures,
            )
        else:
            made.add_row(safe(each.admin), Text("no answer", "bold red"))
    return made


def _estimate(figure: Percentile) -> Text:
    shown = (">" if figure.beyond_buckets else "") + duration(figure.value_ms)
    return Text(shown, "bold red" if figure.met is False else "")


def _label(budget: str) -> str:
    figure, _, percentile = budget.partition("_")
    return f"{figure.upper()} {percentile}"


def _budgets_and_stalls(summary: Summary, width: int) -> RenderableType:
    budgets = parts.table("BUDGETS", "VALUE", "LIMIT", "SAMPLES", right=(1, 2, 3))
    for key, figure in summary.budgets.items():
        label = Text(_label(key)) + Text(" OVER" * (figure.met is False), "bold red")
        limit = "by model" if figure.by_model else duration(figure.budget_ms)
        budgets.add_row(label, _estimate(figure), limit, f"{figure.samples:,}")
    stalls = parts.table(
        "STALLS", "TIME", "COUNT", *["STREAMS SLOWED"] * (width >= WIDE_COLUMNS), right=(1, 2, 3)
    )
    for cause in Cause:
        streams = [f"{summary.verdicts[Verdict(cause)]:,}"] * (width >= WIDE_COLUMNS)
        spent = duration(summary.stall_ms[cause] or None)
        stalls.add_row(parts.cause(cause), spent, f"{summary.stalls[cause]:,}", *streams)
    if width < 80:
        return parts.spaced(budgets, stalls)
    both = Table.grid(padding=(0, 3))
    both.add_row(budgets, stalls)
    return both


def _explanations(summary: Summary) -> Table | None:
    reasons = {f"{cause}: {r}": summary.stall_reason_ms[r] for cause in REASONS for r in REASONS[cause]}
    waits = {_TTFT_PARTS.get(part, part): ms for part, ms in summary.ttft_parts_ms.items()}
    lines = [
        ("REASONS", ", ".join(f"{name} {duration(ms)}" for name, ms in reasons.items() if ms)),
        ("MEAN TTFT", parts.shares(waits, summary.budgets["ttft_p50"].samples or 1)),
        *(("CANARY", f"{path.url}: {path.text}") for path in summary.paths),
    ]
    rows = [(Text(label, "dim"), parts.prose(line)) for label, line in lines if line]
    return parts.hanging(*rows) if rows else None


def _models(summary: Summary, width: int) -> Table | None:
    keys = list(summary.budgets)[0 if width >= WIDE_COLUMNS else 1 :: 1 if width >= WIDE_COLUMNS else 2]
    models = most_harmed_first(row for each in summary.models for row in each.pooled or [each])
    names, denied = [each.model or "" for each in models], any(each.goodput.denied for each in models)
    counts = ["JUDGED", *["DENIED"] * denied]
    made = parts.table("MODELS", "SERVED WELL", *counts, "STALL TIME", *map(_label, keys), right=range(1, 9))
    for each in models[:MODEL_ROWS]:
        made.add_row(
            parts.name(each.model or "", 24 - 8 * denied, names),
            parts.served_well(each.goodput),
            f"{each.goodput.callers:,}",
            *[f"{each.goodput.denied:,}"] * denied,
            duration(sum(each.stall_ms.values()) or None),
            *(_estimate(each.budgets[key]) for key in keys),
        )
    if rest := models[MODEL_ROWS:]:
        made.add_row(Text(f"and {len(rest)} more: --model", "dim"))
    return made if models[1:] else None


def _tags(summary: Summary) -> Table | None:
    denied = any(each.denied for each in summary.tags)
    made = parts.table("TAGS", "SERVED WELL", "JUDGED", "HARMED", *["DENIED"] * denied, right=range(1, 5))
    names = [f"{each.tag}={each.value}" for each in summary.tags]
    for name, each in zip(names, summary.tags[:TAG_ROWS], strict=False):
        shut_out = each.shut_out or not each.callers
        made.add_row(
            parts.name(name, 40, names),
            Text("denied", "bold red") if shut_out else percent(each.callers - each.harmed, each.callers),
            f"{each.callers:,}",
            f"{each.harmed:,}",
            *[f"{each.denied:,}"] * denied,
        )
    if rest := summary.tags[TAG_ROWS:]:
        made.add_row(Text(f"and {len(rest)} more: --json", "dim"))
    return made if summary.tags else None


def _silent(live: list[Record], most: int) -> Table | None:
    made = parts.table("SILENT NOW", "MODEL", "")
    for record in [record for record in live if record.overdue][:most]:
        made.add_row(safe(record.id), parts.name(record.model, 28), parts.state(record))
    return made if made.rows else None


def _missing(snapshot: Snapshot) -> Group | None:
    """Running requests have no list here."""
    notes = [parts.prose(each.text, "dim") for each in snapshot.missing if each.why != "over_limit"]
    return Group(*notes) if notes else None


def overview(out: Console, snapshot: Snapshot, height: int | None) -> Group:
    """With a `height`, the least telling parts and then rows are left out until it fits."""
    summary, width, roomy = snapshot.summary, out.width, height is None or height >= 44
    findings = parts.findings(summary.findings[: None if roomy else 3], with_advice=roomy)
    blocks: list[RenderableType | None] = [
        Group(_title(snapshot), _goodput(summary), findings),
        _periods(summary, PERIOD_ROWS if roomy else 2, with_advice=height is None),
        _replicas(snapshot.replicas) if snapshot.replicas else None,
        _silent(snapshot.live, SILENT_ROWS if roomy else 2),
        _models(summary, width),
        engines.room(summary.engines, ENGINE_ROWS),
        _budgets_and_stalls(summary, width),
        _explanations(summary),
        _tags(summary),
        _missing(snapshot),
    ]
    worst, recent = snapshot.worst, snapshot.recent
    if height is not None:
        while (rows := height - len(out.render_lines(parts.spaced(*blocks))) - 4) < 2 and blocks[2:]:
            blocks.pop()
        worst = worst[: max(1, rows - min(len(recent), rows // 2))]
        recent = recent[: max(1, rows - len(worst))]
    return parts.spaced(
        *blocks,
        parts.requests("WORST", worst, summary.unix_time, width),
        parts.requests("RECENT", recent, summary.unix_time, width),
    )
