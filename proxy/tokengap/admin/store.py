"""Finished requests, kept for the API within a fixed amount of memory.

Each kind of request has its own ring, so that a flood of health checks or of 502s evicts no stalled stream.
Beside the rings, the worst streams of each verdict stay for a day, and so do examples of what went wrong.
"""

import heapq
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Mapping

from msgspec.structs import replace

from tokengap.ipc.messages import Finished
from tokengap.judge.results import badness, came_at_once, judge
from tokengap.model.budgets import Budgets
from tokengap.model.judgement import Judged
from tokengap.model.metrics import Target
from tokengap.model.record import Record
from tokengap.model.terms import Outcome, Result, Verdict

RING_BYTES = {"stalled": 12 << 20, "smooth": 10 << 20, "failed": 3 << 20, "other": 1 << 20}
EXAMPLE_BYTES = 4 << 20
WORST_COUNT = 40  # for each verdict, and again for the slowest first tokens
WORST_SECONDS = 24 * 3600
_SWEEP_SECONDS = 60


def _gap_ms(record: Record) -> float:
    """Return the longest that a stalled or buffered stream kept its reader waiting."""
    if record.verdict in (None, Verdict.SMOOTH):
        return 0.0
    return record.ttft_ms or 0.0 if came_at_once(record) or not record.stall_count else record.max_gap_ms


RANKS: dict[str, Callable[[Record], float]] = {
    "gap": _gap_ms,
    "ttft": lambda record: record.ttft_ms or 0.0,
    "harm": badness,
}


class Kept(Finished, kw_only=True):
    judged: Judged


def kept_of(record: Record, budgets: Budgets) -> Kept:
    """Judge a record from the log. Its timeline stays in the log."""
    record = replace(record, timeline=None)
    judgement = judge(record, budgets)
    record.result = judgement.result
    target = Target(record.model, record.api, record.succeeded)
    tags = tuple(map("=".join, (record.tags or {}).items()))
    return Kept(record, target, record.started, 0.0, judged=Judged(judgement, record.model, tags, record))


class _Ring:
    def __init__(self, max_bytes: int) -> None:
        self.by_id: OrderedDict[str, Kept] = OrderedDict()
        self._room = max_bytes

    def add(self, kept: Kept) -> None:
        self.by_id[kept.record.id] = kept
        self._room -= kept.size
        while self._room < 0 and self.by_id:
            self._room += self.by_id.popitem(last=False)[1].size

    def add_earlier(self, kept: Kept) -> None:
        """It is older than all others, so it only takes room that is free."""
        if kept.size <= self._room and kept.record.id not in self.by_id:
            self.add(kept)
            self.by_id.move_to_end(kept.record.id, last=False)


class _Examples:
    """It keeps one request a minute of each kind of trouble, so that a bad period has some to show."""

    def __init__(self) -> None:
        self.by_id: dict[str, Kept] = {}
        self._kinds: dict[Hashable, dict[int, Kept]] = {}  # each by the minute in which it began
        self._room = EXAMPLE_BYTES

    def offer(self, kept: Kept) -> None:
        record, minute = kept.record, int(kept.started // 60)
        own = self._kinds.setdefault((kept.judged.model, record.result, record.outcome, record.status), {})
        if minute in own:
            return
        own[minute] = self.by_id[record.id] = kept = replace(kept, timeline=None)
        self._room -= kept.size
        while self._room < 0:  # the commonest kind makes room, so that it does not crowd out a rare one
            kind = max(self._kinds, key=lambda kind: len(self._kinds[kind]))
            self._drop(kind, min(self._kinds[kind]))

    def _drop(self, kind: Hashable, minute: int) -> None:
        kept = self._kinds[kind].pop(minute)
        self.by_id.pop(kept.record.id, None)
        self._room += kept.size
        if not self._kinds[kind]:
            del self._kinds[kind]

    def forget(self, before: float) -> None:
        for kind, minute in [
            (kind, at) for kind, own in self._kinds.items() for at in own if 60 * at < before
        ]:
            self._drop(kind, minute)


class _Worst:
    def __init__(self) -> None:
        self.by_id: dict[str, Kept] = {}
        self._heap: list[tuple[float, str]] = []  # the mildest first

    def offer(self, rank: float, kept: Kept) -> None:
        id = kept.record.id
        self.by_id[id] = kept
        if len(self._heap) < WORST_COUNT:
            heapq.heappush(self._heap, (rank, id))
        else:
            self.by_id.pop(heapq.heappushpop(self._heap, (rank, id))[1], None)

    def forget(self, before: float) -> None:
        self.by_id = {id: each for id, each in self.by_id.items() if each.ended >= before}
        self._heap = sorted(entry for entry in self._heap if entry[1] in self.by_id)


class Store:
    def __init__(self) -> None:
        self._rings = {kind: _Ring(max_bytes) for kind, max_bytes in RING_BYTES.items()}
        self._worst: defaultdict[str, _Worst] = defaultdict(_Worst)
        self._examples = _Examples()
        self._sweep_at = 0.0

    def add(self, kept: Kept) -> None:
        if kept.started > self._sweep_at:
            self._sweep_at = kept.started + _SWEEP_SECONDS
            self._examples.forget(before=kept.started - WORST_SECONDS)
            for worst in self._worst.values():
                worst.forget(before=kept.started - WORST_SECONDS)
        self._sort(kept).add(kept)

    def add_earlier(self, kept: Kept) -> None:
        self._sort(kept).add_earlier(kept)

    def _sort(self, kept: Kept) -> _Ring:
        """Offer it to the shelves that keep a few for a day, and return its ring."""
        record = kept.record
        if record.ttft_ms is not None:
            self._worst["ttft"].offer(record.ttft_ms, kept)
        failed = record.outcome is not Outcome.OK or record.result not in (None, Result.GOOD)
        if failed or kept.judged.judgement.client_error:
            self._examples.offer(kept)
        if gap_ms := _gap_ms(record):
            self._worst[str(record.verdict)].offer(gap_ms, kept)
            return self._rings["stalled"]
        return self._rings["failed" if failed else "smooth" if record.stream else "other"]

    def _shelves(self) -> list[Mapping[str, Kept]]:
        """The examples come last, since they have no timeline."""
        rings, worst = self._rings.values(), self._worst.values()
        return [*(each.by_id for each in rings), *(each.by_id for each in worst), self._examples.by_id]

    def get(self, id: str) -> Kept | None:
        return next((shelf[id] for shelf in self._shelves() if id in shelf), None)

    def all(self) -> list[Kept]:
        """Return each request once, in no order."""
        return list({id: each for shelf in self._shelves()[::-1] for id, each in shelf.items()}.values())
