"""The probe's answer for a person: each run's arrivals on one time axis, and then the finding."""

import math
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from tokengap.model.units import duration
from tokengap.tools.probe import sides
from tokengap.tools.probe.hop import BUFFERED, CLEAR, UNKNOWN, Hop
from tokengap.tools.probe.judge import Judgement
from tokengap.tools.probe.run import Run
from tokengap.tools.terminal.output import VERDICT_STYLES, safe

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", ".:-=+*#@"
_LABEL_COLUMNS, _FIGURE_COLUMNS = 13, 27
_HELD_STYLE = VERDICT_STYLES["upstream_buffer"]
_STATES = {
    CLEAR: ("not buffered", "green"),
    BUFFERED: ("buffered", _HELD_STYLE),
    UNKNOWN: ("could not tell", "red"),
}
_RESULT_STYLES = {"no_buffering": "green", "buffering": _HELD_STYLE, "unknown": "red"}


class _Axis:
    def __init__(self, console: Console, runs: list[Run]) -> None:
        self.columns = max(10, min(console.width, 140) - _LABEL_COLUMNS - _FIGURE_COLUMNS)
        self.end_ms = max((run.timeline["sent_ms"][-1] for run in runs), default=0.0) or 1.0
        self._bars = _ASCII_BARS if console.options.ascii_only else _BARS
        self._most = max(
            [2 * len(_BARS), *(max(self._cells(run.timeline["sent_ms"]).values()) for run in runs)]
        )

    def _cells(self, times_ms: Sequence[float]) -> Counter[int]:
        return Counter(min(self.columns - 1, int(at / self.end_ms * self.columns)) for at in times_ms)

    def strip(self, times_ms: Sequence[float]) -> str:
        """A bar's height grows with the root of its chunks, so that bursts show beside a whole answer."""
        cells, top = self._cells(times_ms), len(self._bars) - 1
        heights = (
            min(top, int(top * math.sqrt(max(0, cells[x] - 1) / (self._most - 1))))
            for x in range(self.columns)
        )
        return "".join(self._bars[height] if cells[x] else " " for x, height in enumerate(heights))

    def scale(self) -> Text:
        ends = "0" + duration(self.end_ms).rjust(self.columns - 1)
        return Text(" " * _LABEL_COLUMNS + ends + _figures("chunks", "max gap", "held"), "dim")


def _figures(chunks: object, gap: str, held: str) -> str:
    return f"{chunks:>8}{gap:>10}{held:>9}"


def draw(
    console: Console, model: str | None, hops: list[Hop], judgement: Judgement, notes: list[str]
) -> None:
    drawn = [run for hop in hops for run in hop.runs if run.timeline]
    axis = _Axis(console, drawn)
    if drawn:
        of = f" from {safe(model)}" if model else ""
        console.print(f"When chunks arrived{of}. A taller bar is more chunks at once.\n", style="dim")
    for hop in hops:
        words, style = _STATES[judgement.states[hop.number]]
        console.print(Text.assemble((f"hop {hop.number}", "bold"), f"  {safe(hop.url)}  ", (words, style)))
        for number, run in enumerate(hop.runs, 1):
            _draw_run(console, axis, number, run)
        if compared := [run for run in hop.runs if run.sides]:
            _draw_sides(console, axis, hop.runs.index(compared[-1]) + 1, compared[-1])
    if drawn:
        console.print(axis.scale(), no_wrap=True)
    console.print()
    _say(console, judgement.summary, "bold " + _RESULT_STYLES[judgement.result])
    if finding := judgement.finding:
        _say(console, f"{'Measured' if finding.measured else 'Inferred'} {finding.basis}.")
        if finding.signature.evidence:
            _say(console, f"Evidence: {'; '.join(finding.signature.evidence)}.")
    elif judgement.result == "no_buffering":
        _say(console, _clear_basis(hops[-1]))
    for note in notes:
        _say(console, note)


def _clear_basis(hop: Hop) -> str:
    if all(run.fields["basis"] == "server_clock" for run in hop.usable):
        return "Measured against the server's clock."
    if all(run.sides and run.sides.after_ms for run in hop.usable):
        return "Measured after the proxy; before it, inferred from the shape of arrivals."
    return "Inferred from the shape of arrivals."


def _say(console: Console, sentence: str, style: str = "") -> None:
    """In a pipe each sentence stays on one line, for grep."""
    console.print(Text(sentence, style), soft_wrap=not console.is_terminal)


def _row(console: Console, label: str, strip: str, style: str, figures: str) -> None:
    console.print(Text.assemble(f"  {label}".ljust(_LABEL_COLUMNS), (strip, style), figures), no_wrap=True)


def _draw_run(console: Console, axis: _Axis, number: int, run: Run) -> None:
    if run.seen:
        stalled = "model" in run.fields["stall_ms"]
        style = _HELD_STYLE if run.hold else VERDICT_STYLES["model" if stalled else "smooth"]
        hold = run.longest_hold or run.seen
        held = duration(hold.longest_ms) if hold.held or hold.measured else "-"
        figures = _figures(run.fields["chunks"], duration(run.longest_gap_ms or None), held)
        _row(console, f"run {number}", axis.strip(run.timeline["sent_ms"]), style, figures)
    if run.problem:
        text = Text(run.problem if run.seen else f"run {number}: {run.problem}", "dim")
        console.print(Padding(text, (0, 0, 0, _LABEL_COLUMNS if run.seen else 2), expand=False))


def _draw_sides(console: Console, axis: _Axis, number: int, run: Run) -> None:
    assert run.sides
    record = run.sides.record
    figures = _figures(record["chunks"], duration(record.get("gap_ms", {}).get("max") or None), "")
    _row(console, "proxy sent", axis.strip(record["timeline"]["sent_ms"]), "cyan", figures.rstrip())
    held = [f"{duration(hold.longest_ms)} {sides.WORDS[side]}" for side, hold in run.sides.holds.items()]
    text = Text(f"run {number} is {safe(record['id'])}, held up to {', '.join(held)}", "dim")
    console.print(Padding(text, (0, 0, 0, _LABEL_COLUMNS), expand=False))
