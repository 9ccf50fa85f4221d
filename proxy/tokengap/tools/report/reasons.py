"""Correct the reasons in logs of 0.2.0, which blamed whichever request was waiting."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from tokengap.engine.learn import fit_engine
from tokengap.engine.prefill import FIT_MARGIN, LITTLE, MOST
from tokengap.engine.samples import Surroundings
from tokengap.engine.work import Sizes, Work, key_of, took_work, work_of
from tokengap.judge.reasons import give_reason, gives_way, reason_totals
from tokengap.model.engine import Key
from tokengap.model.record import Record
from tokengap.model.terms import Cause, Reason

BLOCK = 2000  # records, whose neighbours are looked for in the blocks before and after


def with_reasons(records: Iterable[Record]) -> Iterator[Record]:
    """The order stays. Later versions write `instance`, and their reasons stand."""
    rest = iter(records)
    before: list[Record] = []
    block = list(islice(rest, BLOCK))
    while block:
        after = list(islice(rest, BLOCK))
        if stalled := [each for each in block if each.stalls and not each.instance]:
            _correct(stalled, chain(before, block, after))
        yield from block
        before, block = block, after


def _correct(stalled: list[Record], neighbours: Iterable[Record]) -> None:
    works, sizes = defaultdict[Key, list[Work]](list), Sizes()
    for record in filter(took_work, neighbours):
        works[key_of(record)].append(work_of(record, record.started, sizes))
    by_engine = defaultdict[Key, list[Record]](list)
    for record in stalled:
        by_engine[key_of(record)].append(record)
    for key, records in by_engine.items():
        around = Surroundings(own := sorted(works[key], key=lambda each: each.began))
        if profile := (fitted := fit_engine(own, around)).scheduler and fitted.profile:
            step, cost = (
                profile.fits[0].pace(profile.mix._replace(prompt=0)),
                FIT_MARGIN * profile.fits[0].prefill,
            )
            for record in records:
                _correct_stalls(record, around, step, cost)


def _correct_stalls(record: Record, around: Surroundings, step: float, token_cost: float) -> None:
    spent, started = defaultdict(float, record.stall_reason_ms or {}), record.started
    for stall in record.stalls or ():
        if stall.reason in (None, Reason.PREFILL) and gives_way(record, stall, Reason.PREFILL):
            share, id = around.blame(started + stall.at_ms / 1000, stall.gap_ms / 1000, step, token_cost)
            if share >= MOST:
                give_reason(stall, Reason.PREFILL, id, spent)
            elif stall.reason and share < LITTLE:  # that reason did show that the other streams paused too
                give_reason(stall, Reason.ENGINE, None, spent)
    spent[Reason.PREFILL] = min(spent[Reason.PREFILL], (record.stall_ms or {}).get(Cause.MODEL, 0.0))
    record.stall_reason_ms = reason_totals(spent)
