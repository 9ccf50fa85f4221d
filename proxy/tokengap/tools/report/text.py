"""A report for people to read. It shows what the data holds, and works out no figure of its own."""

from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from tokengap.model.units import duration
from tokengap.tools.report.measures import MEANINGS
from tokengap.tools.terminal.output import VERDICT_STYLES, safe

Data = dict[str, Any]
Parts = Iterator[RenderableType]

ALL = "all models"
_RESULT_STYLES = {"pass": "green", "fail": "bold red", "unknown": "yellow"}
_UNITS = {"output_tokens": "tokens", "input_tokens": "tokens", "chunks": "chunks", "concurrency": "at once"}
_BREAKDOWNS = {
    "tbt_by_concurrency": "TBT against concurrency (per chunk, weighted by gap)",
    "tbt_by_output_length": "TBT against output length (per chunk, weighted by gap)",
    "ttft_by_input_length": "TTFT against input length (per request, weighted by request)",
}
_STATISTICS = ("p50", "p95", "p99", "max")


def _heading(text: str) -> Text:
    return Text("\n" + text, "bold")


def _table(names: Iterable[str], rows: Iterable[Iterable[str | Text]], left: int = 1) -> Table:
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 1))
    for position, name in enumerate(names):
        table.add_column(name, justify="left" if position < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _brief(number: int) -> str:
    """Millions of gaps must still fit 80 columns."""
    if number < 10_000:
        return f"{number:,}"
    return f"{number / 1e3:.0f}k" if number < 999_500 else f"{number / 1e6:.1f}M"


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _value(value: float | None, unit: str) -> str:
    return f"{value:.3f}" if unit == "ratio" and value is not None else duration(value)


def _named(data: Data) -> list[tuple[str, Data]]:
    """The whole, and then each model if there are several."""
    models = [(safe(model), group) for model, group in data["models"].items()]
    return models if len(models) == 1 else [(ALL, data["all"]), *models]


def _conditions(figure: Data) -> list[str]:
    tokens, chunks, load = (figure.get(name) for name in ("output_tokens", "chunks", "concurrency"))
    if tokens and (not chunks or tokens["requests"] >= chunks["requests"]):
        output = f"{tokens['p50']:.0f} tok"
    else:
        output = f"{chunks['p50']:.0f} ch" if chunks else "-"
    return [output, f"{load['p50']:.0f}" if load else "-"]


def _logs(report: Data, label: str = "") -> Parts:
    for log in report["logs"]:
        yield Text(f"{label}{safe(log['name'])}: {_count(log['records'], 'record')}")
        for skipped in log["skipped"]:
            count, numbers = skipped["count"], skipped["first_lines"]
            where = ", ".join(map(str, numbers)) + (", ..." if count > len(numbers) else "")
            noun = "line" if count == 1 else "lines"
            yield Text(f"  skipped {count:,} {noun} ({skipped['reason']}): {noun} {where}", "yellow")
        if "damage" in log:
            yield Text(f"  stopped after line {log['lines']}: {log['damage']}", "yellow")


def _overview(report: Data) -> Parts:
    yield from _logs(report)
    whole = report["all"]
    if whole["requests"]:
        period = f"{report['first_request']} to {report['last_request']}"
        yield Text(f"{_count(whole['requests'], 'request')} to models, {period}")
        yield Text(f"Outcomes: {_listed(whole['outcomes'])}")
    if whole["verdicts"]:
        yield Text(f"Verdicts of {_count(whole['streams'], 'stream')}: {_listed(whole['verdicts'])}")
    for count, noun, why in (
        (report["left_out"], "request", "outside --model, --since or --until"),
        (report["other_requests"], "request", "not for generation, such as health checks and embeddings"),
        (whole["unmeasured_streams"], "stream", "relayed but not understood, so with no TTFT or gaps"),
        (whole["ended_waiting"], "request", "given up before any output, which TTFT cannot count"),
    ):
        if count:
            yield Text(f"Left out: {_count(count, noun)} {why}")


def _budget(row: Data) -> Text:
    if "value_ms" not in row:
        return Text("no samples", "dim")
    word = {"pass": "pass", "fail": "FAIL", "unknown": "close"}[row["result"]]
    return Text(f"{duration(row['value_ms'])} {word}", _RESULT_STYLES[row["result"]])


def _budgets(report: Data) -> Parts:
    result, whole = report["result"], report["all"]
    yield Text.assemble(_heading("Budgets: "), (result.upper(), _RESULT_STYLES[result]))
    names = [f"{row['figure'].upper()} {row['statistic']}" for row in whole["budgets"]]
    limits = ["budget", *(duration(row["budget_ms"]) for row in whole["budgets"])]
    groups = [(name, g["budgets"]) for name, g in _named(report) if g["streams"] or g is whole]
    cells: list[list[str | Text]] = [[name, *map(_budget, rows)] for name, rows in groups]
    yield _table(["", *names], [limits, *cells])
    if any(row["result"] == "unknown" and "value_ms" in row for _, rows in groups for row in rows):
        yield Text("close: the log rounds gaps up to two digits, and the budget is within that rounding.")
    if buffered := whole["verdicts"].get("upstream_buffer"):
        note = "came through a buffer. That makes most gaps zero and flatters TBT: see max gap."
        yield Text(f"{_count(buffered, 'stream')} {note}", "yellow")


def _figure_rows(figures: Data, statistics: tuple[str, ...]) -> Iterator[list[str]]:
    yield ["", "per", "weight", "n", *statistics, "output", "load"]
    for key, figure in figures.items():
        meaning = (MEANINGS[key].title, figure["per"], figure["weighted_by"])
        values = (_value(figure[statistic], figure["unit"]) for statistic in statistics)
        yield [*meaning, _brief(figure["samples"]), *values, *_conditions(figure)]


def _figures(name: str, group: Data) -> Parts:
    failed = group["requests"] - group["outcomes"].get("ok", 0)
    yield _heading(f"Figures for {name}: {_count(group['requests'], 'request')}, {failed:,} not ok")
    times = {key: figure for key, figure in group["figures"].items() if key != "fluidity"}
    names, *rows = _figure_rows(times, _STATISTICS)
    table = _table(names, rows, left=3)
    if fluidity := group["figures"].get("fluidity"):  # low is bad, so it has statistics of its own
        names, row = _figure_rows({"fluidity": fluidity}, ("p50", "p5", "p1", "min"))
        table.add_row(*(name if name.startswith(("p5", "p1", "min")) else "" for name in names), style="dim")
        table.add_row(*row)
    if table.row_count:
        yield table


def _stalls(report: Data) -> Parts:
    whole = report["all"]
    if not whole["streams"]:
        return
    yield _heading(
        f"Stall time by cause: {whole['stalled_streams']:,} of {whole['streams']:,} streams stalled"
    )
    rows: list[list[str | Text]] = [
        [
            name,
            Text(cause, VERDICT_STYLES[cause]),
            duration(s["total_ms"]),
            f"{s['share']:.0%}",
            f"{s['streams']:,}",
        ]
        for name, group in _named(report)
        for cause, s in group["stalls"].items()
    ]
    if rows:
        yield _table(["", "cause", "total", "share", "streams"], rows, left=2)
    if worst := report["worst_streams"]:
        yield _heading("Worst streams")
        texts = ("id", "time", "model", "verdict")
        cells = [[*(safe(stream[key]) for key in texts), duration(stream["max_gap_ms"])] for stream in worst]
        yield _table([*texts, "max gap"], cells, left=4)


def _band(band: Data | None) -> str:
    if band is None:
        return "not reported"
    span = f"{band['from']}" if band["from"] == band["to"] else f"{band['from']}-{band['to']}"
    return f"{span} {_UNITS[band['of']]}"


def _breakdowns(report: Data) -> Parts:
    name = _named(report)[0][0]
    for key, title in _BREAKDOWNS.items():
        rows = [
            [
                _band(row.get("band")),
                f"{row['requests']:,}",
                _brief(row["samples"]),
                *(duration(row[statistic]) for statistic in _STATISTICS),
                *_conditions(row),
            ]
            for row in report["all"][key]
        ]
        if rows:
            yield _heading(f"{title}, {name}")
            yield _table(["", "streams", "n", *_STATISTICS, "output", "load"], rows)


def _estimates(report: Data) -> Parts:
    if "estimate" not in report["all"]:
        return
    yield _heading(
        f"Estimate for {_count(report['all']['estimate']['tokens'], 'token')}: TTFT + TPOT x (tokens - 1)"
    )
    rows, notes, extrapolated = [], [], []
    for name, group in _named(report):
        estimate = group["estimate"]
        for statistic in ("p50", "p99"):
            if at := estimate.get(statistic):
                times = [duration(at[key]) for key in ("ttft_ms", "tpot_ms", "response_ms")]
                rows.append([name, statistic, *times, f"{at['tokens_per_second']:.1f}"])
        if "reason" in estimate and (group["streams"] or not report["all"]["streams"]):
            notes.append(f"{name}: {estimate['reason']}")
        elif estimate.get("extrapolated"):
            extrapolated.append(name)
    if extrapolated:
        notes.append(
            f"No answer this long was measured for {', '.join(extrapolated)}; TPOT may be higher there."
        )
    if rows:
        yield _table(["", "both at", "TTFT", "TPOT", "response time", "tokens/s"], rows, left=2)
    yield from map(Text, notes)


def _change(row: Data) -> list[str | Text]:
    figure = row["figure"]
    title = (
        MEANINGS[figure].title if figure in MEANINGS else figure.replace("_stall", " stall").replace("_", " ")
    )
    change = Text("-")
    if "change" in row:
        worse = (row["change"] > 0) != (figure == "fluidity")
        change = Text(
            f"{row['change']:+.1%}", "" if abs(row["change"]) < 0.05 else "red" if worse else "green"
        )
    return [
        title,
        row["statistic"],
        *(_value(row.get(side), row["unit"]) for side in ("before", "after")),
        change,
    ]


def _comparison(report: Data) -> Parts:
    if not (comparison := report.get("comparison")):
        return
    yield Text()
    yield from _logs(report["baseline"], "Baseline ")
    unshared = [(side, comparison[f"only_{side}"]) for side in ("before", "after")]
    groups = _named(comparison)
    if len(groups) == 1 and comparison["models"] and any(models for _, models in unshared):
        groups.insert(0, (ALL, comparison["all"]))
    for name, group in groups:
        if not group["changes"]:
            continue
        streams = group["streams"]
        yield _heading(f"Before and after for {name}: {streams['before']:,} and {streams['after']:,} streams")
        yield _table(["", "", "before", "after", "change"], map(_change, group["changes"]), left=2)
        for condition, seen in group["median_conditions"].items():
            what = condition.replace("_", " ")
            line = f"Median {what}: {seen['before']:.0f} before, {seen['after']:.0f} after"
            yield (
                Text(line, "dim")
                if seen["alike"]
                else Text(f"{line}; this alone can move the figures", "yellow")
            )
    for side, models in unshared:
        if models:
            yield Text(f"Only {side}: {safe(', '.join(models))}")


def _legend(report: Data) -> Parts:
    if not (figures := report["all"]["figures"]):
        return
    yield _heading("Measured at the proxy, so a buffer after it does not show")
    rows = [(MEANINGS[key].title, MEANINGS[key].measured) for key in figures]
    rows.append(("output", "median length of those answers, in tokens (tok) or else chunks (ch)"))
    rows.append(("load", "median number of requests running as those began"))
    table = _table(["", ""], rows, left=2)
    table.show_header = False
    yield table


def render(report: Data) -> Parts:
    yield from _overview(report)
    yield from _budgets(report)
    for name, group in _named(report):
        if group["requests"]:
            yield from _figures(name, group)
    for section in (_stalls, _breakdowns, _estimates, _comparison, _legend):
        yield from section(report)
