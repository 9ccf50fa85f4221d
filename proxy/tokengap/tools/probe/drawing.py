"""Draw the probe's answer for a person: each run's arrivals on one time axis, and then the conclusion."""

import math
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from tokengap.model.record import Record
from tokengap.model.terms import Cause, Verdict
from tokengap.model.units import duration
from tokengap.path.hop import HopState
from tokengap.tools.probe.locate import ProbeHop
from tokengap.tools.probe.notes import SIDE_WORDS, ProbeResult, grounds
from tokengap.tools.probe.sides import ProbeRun, Sides
from tokengap.tools.terminal.output import VERDICT_STYLES, safe

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", ".:-=+*#@"
_LABEL_COLUMNS, _FIGURE_COLUMNS = 13, 27
_STATES = {
    HopState.CLEAR: ("not buffered", "green"),
    HopState.BUFFERED: ("buffered", VERDICT_STYLES[Verdict.UPSTREAM_BUFFER]),
    HopState.UNKNOWN: ("could not tell", "red"),
}


class _Axis:
    def __init__(self, console: Console, runs: list[ProbeRun]) -> None:
        self._console = console
        self._columns = max(10, min(console.width, 140) - _LABEL_COLUMNS - _FIGURE_COLUMNS)
        self._end_ms = max((run.timeline.sent_ms[-1] for run in runs), default=0.0) or 1.0
        self._bars = _ASCII_BARS if console.options.ascii_only else _BARS
        self._most = max([2 * len(_BARS), *(max(self._cells(run.timeline.sent_ms).values()) for run in runs)])

    def _cells(self, times_ms: Sequence[float]) -> Counter[int]:
        return Counter(min(self._columns - 1, int(at / self._end_ms * self._columns)) for at in times_ms)

    def row(self, label: str, times_ms: Sequence[float], style: str, record: Record, held: str) -> None:
        """A bar's height grows with the square root of its chunks, so small bursts stay visible."""
        strip, top = [" "] * self._columns, len(self._bars) - 1
        for column, chunks in self._cells(times_ms).items():
            strip[column] = self._bars[min(top, int(top * math.sqrt((chunks - 1) / (self._most - 1))))]
        figures = _figures(record.chunks, duration(record.max_gap_ms or None), held)
        line = Text.assemble(f"  {label}".ljust(_LABEL_COLUMNS), ("".join(strip), style), figures)
        self._console.print(line, no_wrap=True)

    def caption(self, text: str, indent: int = _LABEL_COLUMNS) -> None:
        self._console.print(Padding(Text(text, "dim"), (0, 0, 0, indent), expand=False))

    def footer(self) -> None:
        ends = "0" + duration(self._end_ms).rjust(self._columns - 1)
        self.caption(ends + _figures("chunks", "max gap", "held"))


def _figures(chunks: object, gap: str, held: str) -> str:
    return f"{chunks:>8}{gap:>10}{held:>9}".rstrip()


def draw(
    console: Console, model: str | None, hops: list[ProbeHop], conclusion: ProbeResult, notes: list[str]
) -> None:
    drawn = [run for hop in hops for run in hop.runs if run.seen]
    axis = _Axis(console, drawn)
    if drawn:
        of = f" from {safe(model)}" if model else ""
        console.print(f"When chunks arrived{of}. A taller bar means more chunks at once.\n", style="dim")
    for hop in hops:
        console.print(
            Text.assemble((f"hop {hop.number}", "bold"), f"  {safe(hop.url)}  ", _STATES[hop.state])
        )
        for number, run in enumerate(hop.runs, 1):
            _draw_run(axis, f"run {number}", run)
        if compared := [(f"run {number}", run.sides) for number, run in enumerate(hop.runs, 1) if run.sides]:
            _draw_sides(axis, *compared[-1])
    if drawn:
        axis.footer()
    console.print()
    summary = Text(conclusion.summary, "bold " + _STATES[conclusion.state][1])
    for sentence in (summary, *grounds(hops, conclusion), *notes):
        console.print(sentence, soft_wrap=not console.is_terminal)  # in a pipe, one line each, for grep


def _draw_run(axis: _Axis, name: str, run: ProbeRun) -> None:
    if hold := run.longest_hold:
        stalled = Verdict.MODEL if Cause.MODEL in (run.record.stall_ms or ()) else Verdict.SMOOTH
        style = VERDICT_STYLES[Verdict.UPSTREAM_BUFFER if run.hold else stalled]
        held = duration(hold.longest_ms if hold.held or hold.basis == "measured" else None)
        axis.row(name, run.timeline.sent_ms, style, run.record, held)
        if run.problem:
            axis.caption(run.problem)
    else:
        axis.caption(f"{name}: {run.problem}", indent=2)


def _draw_sides(axis: _Axis, name: str, sides: Sides) -> None:
    axis.row("proxy sent", sides.timeline.sent_ms, "cyan", sides.record, "")
    held = [f"{duration(hold.longest_ms)} {SIDE_WORDS[side]}" for side, hold in sides.holds.items()]
    axis.caption(f"{name} is request {safe(sides.record.id)}, held for up to {', '.join(held)}")
