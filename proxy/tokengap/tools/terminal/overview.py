"""What `top` draws: the page's front view, fitted to a terminal."""

from datetime import datetime
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokengap.model.units import count, duration, percent, span
from tokengap.timing.stalls import CAUSES
from tokengap.tools.terminal import parts
from tokengap.tools.terminal.output import VERDICT_STYLES, safe
from tokengap.tools.terminal.parts import Record

Summary = dict[str, Any]

SILENT_ROWS = 5
MODEL_ROWS = 8
WIDE_COLUMNS = 108
_MARKS = {"bad": ("!!", "red"), "warning": ("!", "yellow"), "good": ("ok", "green"), "idle": ("-", "dim")}


def _title(summary: Summary) -> Text:
    instance, now = summary["instance"], summary["now"]
    return Text.assemble(
        ("tokengap ", "bold"),
        f"last {span(min(summary['window_seconds'], summary['covered_seconds']))}: ",
        f"{now['active_requests']:,} running, {now['waiting_requests']:,} waiting, ",
        (f"{now['stalled_streams']:,} stalled", "red" if now["stalled_streams"] else ""),
        (safe(f"  {instance['host']} -> {instance['upstream']}"), "dim"),
        no_wrap=True,
        overflow="ellipsis",
    )


def _findings(summary: Summary, *, with_advice: bool) -> Table:
    rows = []
    for position, finding in enumerate(summary["findings"]):
        text = parts.prose(finding["text"], "" if position else "bold")
        if with_advice and "advice" in finding:
            text = Text.assemble(text, " ", parts.prose(finding["advice"], "dim"))
        rows.append((Text(*_MARKS[finding["level"]]), text))
    return parts.hanging(*rows)


def _estimate(figure: dict[str, Any]) -> Text:
    shown = (">" if figure.get("beyond_buckets") else "") + duration(figure.get("value_ms"))
    return Text(shown, "bold red" if figure.get("met") is False else "")


def _label(budget: str) -> str:
    figure, _, percentile = budget.partition("_")
    return f"{figure.upper()} {percentile}"


def _budgets_and_stalls(summary: Summary, width: int) -> RenderableType:
    budgets = parts.table("BUDGETS", "VALUE", "LIMIT", "", right=(1, 2))
    for key, figure in summary["budgets"].items():
        state = {True: Text("ok", "green"), False: Text("OVER", "bold red"), None: Text()}[figure.get("met")]
        budgets.add_row(_label(key), _estimate(figure), duration(figure["budget_ms"]), state)
    stalls = parts.table("STALLS", "TIME", "COUNT", "STREAMS", right=(1, 2, 3))
    total = sum(summary["stall_ms"].values())
    for cause in CAUSES:
        spent = summary["stall_ms"][cause]
        cells = [
            duration(spent or None),
            f"{summary['stalls'][cause]:,}",
            f"{summary['verdicts'][cause]:,}",
        ]
        bar = [Text("━" * round(20 * spent / total), VERDICT_STYLES[cause])] if total else []
        stalls.add_row(parts.cause(cause), *cells, *(bar if width >= WIDE_COLUMNS else []))
    if width < 80:
        return Group(budgets, "", stalls)
    both = Table.grid(padding=(0, 3))
    both.add_row(budgets, stalls)
    return both


def _models(summary: Summary, width: int) -> Table:
    keys = list(summary["budgets"])[:: 1 if width >= WIDE_COLUMNS else -2]
    made = parts.table("MODELS", "STREAMS", "SMOOTH", "STALL TIME", *map(_label, keys), right=range(1, 8))
    models = sorted(summary["models"], key=lambda each: -sum(each["stall_ms"].values()))
    for each in models[:MODEL_ROWS]:
        streams = sum(each["verdicts"].values())
        made.add_row(
            parts.name(each["model"], 24),
            f"{streams:,}",
            percent(each["verdicts"]["smooth"], streams) if streams else "-",
            duration(sum(each["stall_ms"].values()) or None),
            *(_estimate(each["budgets"][key]) for key in keys),
        )
    if models[MODEL_ROWS:]:
        made.add_row(Text(f"and {count(len(models) - MODEL_ROWS, 'other')}", "dim"))
    return made


def _silent(summary: Summary, live: list[Record], most: int) -> Table | None:
    limits = (summary["instance"]["stall_threshold_ms"], summary["budgets"]["ttft_p50"]["budget_ms"])
    silent = [record for record in live if record.get("silent_ms", 0) > limits[record["waiting"]]]
    made = parts.table("SILENT NOW", "FOR", "MODEL", "", right=(1,))
    for record in sorted(silent, key=lambda record: record["waiting"])[:most]:
        made.add_row(
            safe(record["id"]),
            Text(duration(record["silent_ms"]), "" if record["waiting"] else "bold red"),
            parts.name(record["model"], 28),
            Text("no first token yet" if record["waiting"] else "mid-stream", "dim"),
        )
    return made if silent else None


def requests(title: str, records: list[Record], unix_time: float, width: int) -> RenderableType:
    if not records:
        return Text(f"{title}: none", "dim")
    wide = width >= WIDE_COLUMNS
    headings = [title, "AGO", "MODEL", "VERDICT", "TTFT", "MAX GAP"] + ["CHUNKS", "TOTAL"] * wide
    made = parts.table(*headings, right=(1, 4, 5, 6, 7))
    verdicts = [parts.verdict(record) for record in records]
    # The model's name gives way, so that ids and figures are never cut.
    room = max(5, min(40, width - 50 - 18 * wide - max(map(len, verdicts))))
    for record, verdict in zip(records, verdicts, strict=True):
        ended = datetime.fromisoformat(record["time"]).timestamp() + record["duration_ms"] / 1000
        made.add_row(
            safe(record["id"]),
            Text(span(unix_time - ended), "dim"),
            parts.name(record["model"], room),
            verdict,
            duration(record.get("ttft_ms")),
            Text(duration(record.get("gap_ms", {}).get("max")), "bold" if record.get("stall_count") else ""),
            *[f"{record.get('chunks', 0):,}", duration(record["duration_ms"])] * wide,
        )
    return made


def overview(out: Console, summary: Summary, streams: dict[str, list[Record]], height: int | None) -> Group:
    """With a `height`, advice and then rows are left out until it fits."""
    width, roomy = out.width, height is None or height >= 36
    blocks: list[RenderableType] = [
        Group(_title(summary), _findings(summary, with_advice=roomy)),
        _budgets_and_stalls(summary, width),
    ]
    if roomy and len(summary["models"]) > 1:
        blocks.append(_models(summary, width))
    if silent := _silent(summary, streams["live"], SILENT_ROWS if roomy else 2):
        blocks.append(silent)
    worst, recent = streams["worst"], streams["recent"]
    if height is not None:
        rows = height - sum(len(out.render_lines(block)) + 1 for block in blocks) - 3
        worst = worst[: max(1, rows - min(len(recent), rows // 2))]
        recent = recent[: max(1, rows - len(worst))]
    blocks += [
        requests("WORST", worst, summary["unix_time"], width),
        requests("RECENT", recent, summary["unix_time"], width),
    ]
    return Group(*[part for block in blocks for part in ("", block)][1:])
