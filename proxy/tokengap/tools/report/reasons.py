"""Correct the reasons in logs of 0.2.0, which blamed a stall on any request that was waiting."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice

from tokengap.engine.checks import fit_engine
from tokengap.engine.prefill import FIT_MARGIN, LITTLE, MOST
from tokengap.engine.samples import Surroundings
from tokengap.engine.work import Sizes, Work, key_of, took_work, work_of
from tokengap.judge.reasons import give_reason, gives_way, reason_totals
from tokengap.model.engine import Key
from tokengap.model.record import Record
from tokengap.model.terms import Cause, Reason

BLOCK = 2000  # records, whose neighbours are looked for in the blocks before and after
SAMPLES = 400
FITTED_EVERY = 10  # blocks

_Fits = dict[Key, tuple[float, float] | None]  # the costs of a prompt's token and of a step


class _Block:
    def __init__(self, records: Iterable[Record], sizes: Sizes) -> None:
        self.records, self._sizes = list(islice(records, BLOCK)), sizes

    @cached_property
    def works(self) -> defaultdict[Key, list[Work]]:
        works = defaultdict[Key, list[Work]](list)
        for record in filter(took_work, self.records):
            works[key_of(record)].append(work_of(record, record.started, self._sizes))
        return works

    def correct(self, before: "_Block", after: "_Block", fits: _Fits) -> None:
        stalled = defaultdict[Key, list[Record]](list)
        for record in self.records:
            if record.stalls and not record.instance:
                stalled[key_of(record)].append(record)
        for key, records in stalled.items():
            if key in fits and not fits[key]:
                continue
            around = Surroundings(works := [*before.works[key], *self.works[key], *after.works[key]])
            if key not in fits:
                some = sorted(works, key=lambda each: each.began)[:: 1 + len(works) // SAMPLES]
                fitted = fit_engine(some, around)
                fits[key] = fitted.profile.prefill_and_step if fitted.scheduler and fitted.profile else None
            if fit := fits[key]:
                for record in records:
                    _correct_stalls(record, around, fit[1], FIT_MARGIN * fit[0])


def with_reasons(records: Iterable[Record]) -> Iterator[Record]:
    """Yield the records in the same order. Those with `instance` are of a later version, and stay as is."""
    rest = iter(records)
    for record in rest:
        if record.instance:
            yield record
        else:
            yield from _corrected(chain([record], rest))


def _corrected(records: Iterator[Record]) -> Iterator[Record]:
    sizes, fits, number = Sizes(), _Fits(), 0
    before, block = _Block((), sizes), _Block(records, sizes)
    while block.records:
        block.correct(before, after := _Block(records, sizes), fits)
        yield from block.records
        before, block, number = block, after, number + 1
        if number % FITTED_EVERY == 0:
            fits.clear()


def _correct_stalls(record: Record, around: Surroundings, step: float, token_cost: float) -> None:
    spent, started = defaultdict(float, record.stall_reason_ms or {}), record.started
    for stall in record.stalls or ():
        if stall.reason in (None, Reason.PREFILL) and gives_way(record, stall, Reason.PREFILL):
            share, id = around.blame(started + stall.at_ms / 1000, stall.gap_ms / 1000, step, token_cost)
            if share >= MOST:
                give_reason(stall, Reason.PREFILL, id, spent)
            elif stall.reason:  # that reason did show that the other streams paused too
                give_reason(stall, Reason.ENGINE if share < LITTLE else None, None, spent)
    spent[Reason.PREFILL] = min(spent[Reason.PREFILL], (record.stall_ms or {}).get(Cause.MODEL, 0.0))
    record.stall_reason_ms = reason_totals(spent)
