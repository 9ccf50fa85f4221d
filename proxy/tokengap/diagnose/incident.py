"""When did it go wrong, for whom, and behind which requests? Records may come in any order.

Callers are counted in ticks of time, by when they asked. Bad times are sought for each model and kind of
harm, and each is put before the one judge.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import asdict

from tokengap.diagnose.advice import quoted
from tokengap.diagnose.blockers import Blocker, Blockers
from tokengap.diagnose.diagnosis import diagnose
from tokengap.diagnose.findings import kind_of
from tokengap.diagnose.selection import HARMED
from tokengap.diagnose.stretches import Stretch, bad_runs, joined
from tokengap.diagnose.traffic import MAX_TAG_VALUES
from tokengap.model.budgets import DENIED_SHARE, DENIED_STATUSES, FEW_CALLERS, Budgets
from tokengap.model.record import Record
from tokengap.model.summary import Finding, ModelTraffic, Traffic
from tokengap.model.terms import Result
from tokengap.model.units import count, iso_time, percent

MAX_COUNTS = 200_000  # past these the ticks get longer
_ROUND_SECONDS = (1, 5, 10, 30, 60, 120, 600, 1200, 3600, 7200, 21600, 43200, 86400)  # each divides the next
_DENIED, _MIXED = "denied", "mixed"  # kinds, beside those of the harms

Fate = str | int  # `good`, a harm, or the status of a request without a result
Table = dict[tuple[int, Fate], int]  # callers, by the start of their tick and their fate
_GOOD = Result.GOOD


def longer_step(seconds: int) -> int:
    """The next round length of time, which is a multiple of this one."""
    return next((each for each in _ROUND_SECONDS if each > seconds), 2 * seconds)


class Period(Finding, kw_only=True):
    """A finding about the requests that began from `since` and before `until`."""

    since: str
    until: str
    share: float
    models: list[str]
    blockers: list[Blocker] = []


class _Spell(NamedTuple):
    """One model's bad time, by one kind of harm."""

    model: str
    kind: str
    whole: Stretch
    worst: Stretch


def _coarsen(table: Table, tick: int) -> int:
    """Returns its new size."""
    shorter = list(table.items())
    table.clear()
    for (at, fate), callers in shorter:
        table[at - at % tick, fate] = table.get((at - at % tick, fate), 0) + callers
    return len(table)


def _is_of(fate: Fate, kind: str) -> bool:
    if isinstance(fate, int):
        return kind == _DENIED and fate in DENIED_STATUSES
    return fate != Result.GOOD and kind in (_MIXED, kind_of(fate))


class Course:
    """What became of each model's callers over time, in bounded memory."""

    def __init__(self) -> None:
        self._tick = 1
        self._fates: defaultdict[str, Table] = defaultdict(dict)  # by model
        self._tags: defaultdict[tuple[str, str], Table] = defaultdict(
            dict
        )  # the harmed, by model and NAME=VALUE
        self._followed: set[tuple[str, str]] = set()
        self._size = 0
        self.blockers = Blockers()

    def add(self, model: str, record: Record, at: int, harm_or_result: str | None) -> None:
        """A request for output that began at this Unix time, with what `traffic.add` made of it."""
        tick, fates = at - at % self._tick, self._fates[model]
        key = tick, harm_or_result or record.status or 0
        fates[key] = callers = fates.get(key, 0) + 1
        self._size += callers == 1
        if harm_or_result and harm_or_result is not _GOOD:
            self._add_harmed(model, record, at, harm_or_result)
        if self._size > MAX_COUNTS:
            self._tick = longer_step(self._tick)
            self._size = sum(
                _coarsen(table, self._tick) for table in (*self._fates.values(), *self._tags.values())
            )

    def _add_harmed(self, model: str, record: Record, at: int, harm: str) -> None:
        if harm.endswith("model/prefill"):
            self.blockers.blame(model, at, record)
        for tag, value in (record.tags or {}).items():
            if len(self._followed) < MAX_TAG_VALUES:
                self._followed.add((tag, value))
            if (tag, value) in self._followed:
                table, key = self._tags[model, f"{tag}={value}"], (at - at % self._tick, harm)
                table[key] = callers = table.get(key, 0) + 1
                self._size += callers == 1

    def periods(self, models: Mapping[str, ModelTraffic]) -> list[Period]:
        """In order of time. Models that suffered alike share one. `models` has their whole traffic."""
        spells = [spell for model in self._fates for spell in self._spells(model, models[model].budgets)]
        together: list[list[_Spell]] = []
        for spell in sorted(spells, key=lambda each: (-each.whole.harmed, each)):
            for group in together:
                alike = group[0].kind == spell.kind and all(each.model != spell.model for each in group)
                if alike and group[0].whole.overlap(spell.whole) >= 0.5:
                    group.append(spell)
                    break
            else:
                together.append([spell])
        days = {at // 86400 for fates in self._fates.values() for at, _ in fates}
        found = filter(None, (self._period(group, models, dated=len(days) > 1) for group in together))
        return sorted(found, key=lambda each: (each.since, -(each.callers or 0)))

    def _spells(self, model: str, budgets: Budgets) -> list[_Spell]:
        kinds = {kind_of(fate) for _, fate in self._fates[model] if isinstance(fate, str)} - {Result.GOOD}
        allowed = min(max(1 - budgets.good_objective, 1e-4), 0.99)
        spells = [spell for kind in sorted(kinds) for spell in self._spells_of(model, kind, allowed)]
        if len(kinds) > 1:  # harms may miss the objective together, though none does alone
            mixed = self._spells_of(model, _MIXED, allowed)
            spells += [each for each in mixed if not any(each.whole.overlap(s.whole) for s in spells)]
        return spells + self._spells_of(model, _DENIED, DENIED_SHARE / 2)

    def _spells_of(self, model: str, kind: str, allowed: float) -> list[_Spell]:
        stretches = self._stretches(model, kind)
        return [
            _Spell(model, kind, whole, max(run, key=lambda part: (part.harmed >= FEW_CALLERS, part.share)))
            for run in (bad_runs(stretches, allowed) if stretches else ())
            if (whole := joined(run)).harmed >= FEW_CALLERS and whole.share > allowed
        ]

    def _stretches(self, model: str, kind: str) -> list[Stretch]:
        """Each tick with such harm, and as one stretch all that lies between two of them."""
        fates = self._fates[model]
        of_kind = {fate for fate in {fate for _, fate in fates} if _is_of(fate, kind)}
        callers, harmed = Counter[int](), Counter[int]()
        for (at, fate), number in fates.items() if of_kind else ():
            if kind == _DENIED or isinstance(fate, str):
                callers[at] += number
            if fate in of_kind:
                harmed[at] += number
        stretches = []
        for bad, group in groupby(sorted(callers), key=harmed.__contains__):
            ticks = [Stretch(at, at + self._tick, harmed[at], callers[at]) for at in group]
            stretches += ticks if bad else [joined(ticks)]
        return stretches

    def _traffic(self, spell: _Spell, whole: ModelTraffic) -> ModelTraffic:
        """Harms of other kinds count as good here, as they have periods of their own."""
        results, harms, denied = Counter[Result](), Counter[str](), Counter[int]()
        for (at, fate), callers in self._fates[spell.model].items():
            if spell.whole.holds(at) and _is_of(fate, spell.kind):
                if isinstance(fate, int):
                    denied[fate] += callers
                else:
                    harms[fate] += callers
                    results[Result(fate.partition("/")[0])] += callers
        results[Result.GOOD] = spell.whole.callers - spell.whole.harmed
        traffic = Traffic(results=results, harms=harms, denied=denied, asked=spell.whole.callers)
        return ModelTraffic(
            traffic=traffic, budgets=whole.budgets, served=whole.served or bool(whole.traffic.results)
        )

    def _period(self, spells: list[_Spell], models: Mapping[str, ModelTraffic], dated: bool) -> Period | None:
        finding = diagnose(
            {spell.model: self._traffic(spell, models[spell.model]) for spell in spells}
        ).findings[0]
        if finding.level != "bad":
            return None
        first, whole = spells[0], joined([spell.whole for spell in spells])
        share = percent(whole.harmed, whole.callers)
        if finding.callers == whole.harmed:
            what = finding.text.replace(f"{whole.harmed:,} of ", f"{share} of the ", 1)
        else:
            what = f"{share} of {count(whole.callers, 'caller')} were harmed in several ways. {finding.text}"
            finding.where = {"result": HARMED} | ({"model": first.model} if len(spells) == 1 else {})
        sentences = [f"From {self._when(whole, dated)}, {what}"]
        if len(spells) == 1 and first.worst.share >= 2 * whole.share:
            at_worst = percent(first.worst.harmed, first.worst.callers)
            sentences.append(f"At its worst, from {self._when(first.worst, dated)}, it was {at_worst}.")
        sentences += self._who(spells, [models[spell.model].traffic for spell in spells])
        spans = {spell.model: spell.whole for spell in spells if _is_of("stalled/model", spell.kind)}
        if blockers := self.blockers.worst(lambda model, at: model in spans and spans[model].holds(at)):
            which = "This request" if len(blockers) == 1 else f"These {len(blockers)} requests"
            sentences.append(f"{which} held up {sum(each.callers or 0 for each in blockers):,} of them.")
        fields = {
            "text": " ".join(sentences),
            "callers": whole.harmed,
            "requests": [each.id for each in blockers],
        }
        return Period(
            **asdict(finding) | fields,
            since=iso_time(whole.start),
            until=iso_time(whole.end),
            share=round(whole.share, 4),
            models=[spell.model for spell in spells],
            blockers=blockers,
        )

    def _who(self, spells: list[_Spell], traffic: list[Traffic]) -> Iterator[str]:
        """A tag's value that most of the harmed had, and that is not merely common."""
        harmed = Counter[str]()
        for spell in spells:
            for (model, tag), table in self._tags.items():
                if model == spell.model:
                    harmed[tag] += sum(
                        callers
                        for (at, fate), callers in table.items()
                        if spell.whole.holds(at) and _is_of(fate, spell.kind)
                    )
        everyone, all_harmed = (
            sum(sum(each.results.values()) for each in traffic),
            sum(s.whole.harmed for s in spells),
        )
        for tag, callers in sorted(harmed.items()):
            usual = sum(each.tag_answers.get(tag, 0) for each in traffic) / max(1, everyone)
            if callers >= FEW_CALLERS and callers / all_harmed >= max(0.75, 1.5 * usual):
                had = f"{percent(callers, all_harmed)} of them had {quoted(tag)}"
                yield f"{had}, against {percent(usual)} of callers overall."

    def _when(self, stretch: Stretch, dated: bool) -> str:
        """To the minute if it is long."""
        unit = 60 if stretch.end - stretch.start >= 600 or self._tick >= 60 else 1
        start, end = iso_time(stretch.start), iso_time(stretch.end + -stretch.end % unit)
        clock = slice(len("2026-12-25T"), -len(":00Z" if unit == 60 else "Z"))
        day = f"{start[:10]} " if dated else ""
        return f"{day}{start[clock]} to {f'{end[:10]} ' if end[:10] != start[:10] else ''}{end[clock]} UTC"
