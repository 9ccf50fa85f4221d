"""Copies of the totals, taken every few seconds. The difference of two is what happened between them."""

from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import sub
from typing import NamedTuple

from tokengap.dialects.base import UNMEASURED_REASONS
from tokengap.export.totals import Totals
from tokengap.model.metrics import OUTCOMES, Tally
from tokengap.timing.stalls import CAUSES, VERDICTS

STEP_SECONDS = 5
MAX_WINDOW_SECONDS = 15 * 60
MAX_STEPS = 60  # in one answer

Row = Sequence[float]  # flat, so that a quarter of an hour of 32 models stays under 5 MB
Counts = dict[str, Row]  # the same, by name


class _Copy(NamedTuple):
    number: int
    at: float
    rows: dict[str, Row]  # by model; "" is all of them


class Step(NamedTuple):
    began_at: float
    ended_at: float
    counts: Counts


class Window(NamedTuple):
    whole: Step
    steps: list[Step]
    models: dict[str, Counts]


def _read(tally: Tally) -> Counts:
    def buckets(name: str) -> Row:
        found = tally.histograms.get((name, ""))
        return found.counts if found else [0] * (len(tally.edges[name]) + 1)

    def counters(name: str, values: Iterable[str]) -> Row:
        return [tally.counters.get((name, value), 0) for value in values]

    stalls = [tally.histograms.get(("stall_seconds", cause)) for cause in CAUSES]
    return {
        "ttft": buckets("ttft_seconds"),
        "tbt": buckets("tbt_seconds"),
        "stall_seconds": [each.sum if each else 0.0 for each in stalls],
        "stalls": [sum(each.counts) if each else 0 for each in stalls],
        "verdicts": counters("streams_total", VERDICTS),
        "outcomes": counters("requests_total", OUTCOMES),
        "unmeasured": counters("unmeasured_streams_total", UNMEASURED_REASONS),
    }


class History:
    def __init__(self, totals: Totals, now: float) -> None:
        self.started_at = now
        self.edges = {"ttft": totals.edges["ttft_seconds"], "tbt": totals.edges["tbt_seconds"]}
        self._totals = totals
        self._parts: dict[str, slice] = {}
        width = 0
        for name, values in _read(Tally(totals.edges)).items():
            self._parts[name] = slice(width, width := width + len(values))
        self._zeros: Row = [0.0] * width
        self._copies = deque([_Copy(0, now, {})], maxlen=MAX_WINDOW_SECONDS // STEP_SECONDS + 4)

    def _copy(self, now: float) -> _Copy:
        flat: defaultdict[str, list[Row]] = defaultdict(list)
        for (model, _), tally in self._totals.tallies.items():
            if tally.histograms or tally.counters:
                row = [value for values in _read(tally).values() for value in values]
                flat[model].append(row)
                flat[""].append(row)
        last, rows = self._copies[-1], dict[str, Row]()
        for model, of_model in flat.items():
            summed = array("d", map(sum, zip(*of_model, strict=True)))
            rows[model] = last.rows[model] if summed == last.rows.get(model) else summed
        return _Copy(last.number + 1, now, rows)

    def take(self, now: float) -> None:
        """Call every STEP_SECONDS."""
        self._copies.append(self._copy(now))

    def _between(self, old: _Copy, new: _Copy, model: str) -> Step:
        row = list(map(sub, new.rows.get(model, self._zeros), old.rows.get(model, self._zeros)))
        return Step(old.at, new.at, {name: row[part] for name, part in self._parts.items()})

    def window(self, now: float, seconds: float, model: str = "") -> Window:
        """From the last copy that is at least `seconds` old, up to this moment."""
        stride = step_seconds(seconds) // STEP_SECONDS
        copies = [copy for copy in self._copies if copy.number % stride == 0]
        older = sum(copy.at <= now - seconds for copy in copies)
        copies = [*copies[max(0, older - 1) :], self._copy(now)]
        first, last = copies[0], copies[-1]
        models = {name: self._between(first, last, name).counts for name in last.rows if name}
        return Window(
            self._between(first, last, model),
            [self._between(old, new, model) for old, new in pairwise(copies)],
            {name: counts for name, counts in models.items() if any(map(any, counts.values()))},
        )


def step_seconds(window_seconds: float) -> int:
    return STEP_SECONDS * int(-(-window_seconds // (STEP_SECONDS * MAX_STEPS)))
