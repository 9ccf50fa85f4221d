"""What `show` draws: the page's view of one request, in a terminal."""

from collections import Counter
from itertools import pairwise
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokengap.model.units import count, duration, percent
from tokengap.tools.terminal import parts
from tokengap.tools.terminal.output import VERDICT_STYLES, safe
from tokengap.tools.terminal.parts import Record

MAX_COLUMNS = 120
_LABEL_COLUMNS = 10
_STATISTICS = ("mean", "p50", "p95", "p99", "max")
_SPREADS = {"gap_ms": "gap, as sent", "model_gap_ms": "gap, as produced", "hold_ms": "held in this proxy"}


def _lanes(record: Record, columns: int, *, ascii_only: bool) -> Group:
    """A mark's height is the chunks in its column. A stall is spelt with its cause's initial."""
    marks = ".:|#" if ascii_only else "▂▃▄▅▆▇█"
    end = max(record["duration_ms"], 0.001)

    def column(at_ms: float) -> int:
        return max(0, min(columns - 1, int(at_ms / end * columns)))

    timeline = record["timeline"]
    lanes = {lane: Counter[int]() for lane in ("produced", "arrived", "sent")}
    for row, (before, chunk) in enumerate(pairwise([0, *timeline["chunk"]])):
        for label, lane in lanes.items():
            lane[column(timeline[f"{label}_ms"][row])] += chunk - before  # a thinned row stands for several
    most = max(max(lane.values()) for lane in lanes.values())
    lines = []
    for label, lane in lanes.items():
        cells = (marks[(lane[x] * len(marks) - 1) // most] if lane[x] else " " for x in range(columns))
        lines.append(Text.assemble((label.ljust(_LABEL_COLUMNS), "dim"), "".join(cells)))
    spans = [(s["at_ms"], s["gap_ms"], s["cause"]) for s in record["stalls"]]
    if spans:
        causes = [""] * columns
        for at_ms, gap_ms, cause in spans:
            first = column(at_ms)
            for x in range(first + 1, max(first + 2, column(at_ms + gap_ms))):
                causes[min(x, columns - 1)] = cause
        letters = ((safe(cause[:1]) or " ", VERDICT_STYLES.get(cause, "")) for cause in causes)
        lines.append(Text.assemble(("stalls".ljust(_LABEL_COLUMNS), "dim"), *letters))
    half = "0".ljust(columns // 2 - 3) + duration(end / 2)
    lines.append(Text(" " * _LABEL_COLUMNS + half + duration(end).rjust(columns - len(half)), "dim"))
    basis = "the server's clock" if record["basis"] == "server_clock" else "inference"
    lines.append(Text(f"{' ' * _LABEL_COLUMNS}Height is chunks per column; produced is by {basis}.", "dim"))
    return Group(*lines)


def _stalls(record: Record, notes: list[str]) -> RenderableType:
    made = parts.table("STALLS", "AT", "CHUNK", "GAP", "MODEL'S", "EVIDENCE", right=(1, 2, 3, 4))
    made.columns[-1].no_wrap = False
    for stall, note in zip(record["stalls"], notes, strict=True):
        made.add_row(
            parts.cause(stall["cause"]),
            duration(stall["at_ms"]),
            f"{stall['chunk']:,}",
            Text(duration(stall["gap_ms"]), "bold"),
            duration(stall["model_ms"]),
            safe(note),
        )
    if shorter := record["stall_count"] - len(notes):
        return Group(made, Text(f"and {count(shorter, 'shorter stall')}", "dim"))
    return made


def _spreads(record: Record) -> Table:
    made = parts.table("PER CHUNK", *map(str.upper, _STATISTICS), right=range(1, 6))
    for key, label in _SPREADS.items():
        if key in record:
            made.add_row(label, *(duration(record[key].get(statistic)) for statistic in _STATISTICS))
    return made


def _facts(record: Record) -> Table:
    times = {"ttft_ms": "to the first token", "tpot_ms": "per token", "duration_ms": "in all"}
    sizes = {"chunks": "chunk", "input_tokens": "input token", "output_tokens": "output token"}
    call = f"{record.get('method', '')} {record.get('path', '')}".strip()
    facts = {
        "model": record["model"],
        "call": call + (f" -> {record['status']}" if "status" in record else ""),
        "started": f"{record['time']}, with {count(record['concurrency'], 'request')} running",
        "time": ", ".join(f"{duration(record[key])} {what}" for key, what in times.items() if key in record),
        "size": ", ".join(count(record[key], noun) for key, noun in sizes.items() if record.get(key)),
        "fluidity": percent(record["fluidity"], 1) if "fluidity" in record else None,
        "request id": record.get("request_id"),
        "trace id": record.get("trace_id"),
    }
    return parts.hanging(
        *((Text(label, "dim"), Text(safe(value))) for label, value in facts.items() if value)
    )


def stream_view(out: Console, record: dict[str, Any]) -> Group:
    """`record` has its `explanation`."""
    told = record["explanation"]
    title = Text.assemble((safe(told["headline"]), "bold"), "  ", (safe(record["id"]), "dim"), "  ")
    blocks: list[RenderableType] = [Group(title + parts.verdict(record), parts.prose(told["what"]))]
    if told["advice"]:
        blocks.append(parts.hanging(*((Text("Try", "bold"), parts.prose(each)) for each in told["advice"])))
    if "timeline" in record:
        columns = max(20, min(out.width, MAX_COLUMNS) - _LABEL_COLUMNS)
        blocks.append(_lanes(record, columns, ascii_only=out.options.ascii_only))
    if record.get("stalls"):
        blocks.append(_stalls(record, told["stalls"]))
    if "hold_ms" in record:
        blocks.append(_spreads(record))
    blocks.append(_facts(record))
    return Group(*[part for block in blocks for part in ("", block)][1:])
