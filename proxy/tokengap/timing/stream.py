"""Time one whole stream with all its choices."""

import math
from bisect import bisect_right
from collections.abc import Callable, Container
from itertools import groupby
from operator import attrgetter

from tokengap.dialects.base import MAX_CHOICES, REASONING, Mark, Output, Sign
from tokengap.model.record import Record, Statistics
from tokengap.model.terms import Basis, Reason, TtftPart, Verdict
from tokengap.model.units import ms
from tokengap.timing import bulk
from tokengap.timing.blank import BlankEnd
from tokengap.timing.choice import ChoiceTiming
from tokengap.timing.distribution import Distributions
from tokengap.timing.held import TOGETHER_SECONDS, holds_many_tokens, opening_hold
from tokengap.timing.moments import Chunk, Stamp
from tokengap.timing.rows import ROW, Run
from tokengap.timing.samples import Samples, Silence, Thresholds
from tokengap.timing.shapes import Releases
from tokengap.timing.stalls import StallTotals
from tokengap.timing.timeline import TimelineRows
from tokengap.timing.tpot import tpot
from tokengap.timing.verdict import fill_verdict
from tokengap.timing.waits import Waits

_NO_OUTPUT = Output(-1, REASONING)
_ARRIVED_AT, _CHOICE = attrgetter("arrived_at"), attrgetter("output.choice")


class StreamTiming:
    def __init__(
        self,
        received_at: float,
        requested_at: float,
        thresholds: Thresholds,
        count_waiting: Callable[[float, float], int] | None,
        load: int,
    ) -> None:
        self.choices: dict[int, ChoiceTiming] = {}
        self.timeline = TimelineRows()  # of the choice that began first
        self.waits = Waits()
        self.blank_end = BlankEnd()
        self.first: Chunk | None = None  # once it is settled
        self.first_arrived_at: float | None = None  # these three do not wait for that
        self.last_arrived_at: float | None = None
        self.last_sent_at: float | None = None
        self.received_at = received_at
        self.requested_at = requested_at
        self.thresholds = thresholds
        self._count_waiting = count_waiting
        self._distributions: Distributions | None = None  # like `choices`, it waits until there is a need
        self._wait_after_only_chunk = 0.0
        self._stalls: StallTotals | None = None
        self._samples = Samples()
        self._added: list[Chunk | Run] = []
        self._last_output = _NO_OUTPUT
        self._sentences = False
        self._load = self._first_load = load
        self._load_changes: list[tuple[float, int]] = []
        self._closings: list[tuple[Stamp, int | None]] = []
        self._accounted_before_output = 0.0
        self._first_answer: Stamp | None = None  # of the first chunk that is not reasoning

    def add(self, chunks: list[tuple[Stamp, Output]], sentences: bool) -> None:
        """A chunk that is like the one before, and states no clock or count, is packed into a run."""
        added, threshold, rows, like = self._added, self.thresholds.stall, list[bytes](), self._last_output
        last_at = math.inf if self.last_arrived_at is None else self.last_arrived_at
        may_pack = len(chunks) > 1 and not (sentences or self.waits.any_after(self.last_arrived_at or 0.0))
        for (arrived_at, sent_at, delay), output in chunks:
            if (gap := arrived_at - last_at) > threshold and (delay is None or delay.unread_since is None):
                self._samples.silences.append(Silence(last_at, arrived_at))
            last_at, is_alike = arrived_at, output.kind is like.kind and output.choice == like.choice
            is_plain = delay is None and output.clock is None and output.tokens is None and output.chars
            if may_pack and is_alike and is_plain and gap > TOGETHER_SECONDS:
                rows.append(ROW.pack(arrived_at, sent_at, gap, gap, 0.0, output.chars, output.text_bytes, 0))
                continue
            if rows:
                added.append(Run(b"".join(rows), like))
                rows.clear()
            added.append(Chunk(arrived_at, sent_at, delay, like := output))
            if self._first_answer is None and output.kind is not REASONING:
                self._first_answer = arrived_at, sent_at, delay
        if rows:
            added.append(Run(b"".join(rows), like))
        self._last_output = like
        if self.first_arrived_at is None:
            self.first_arrived_at, self._sentences = self._added[0].arrived_at, sentences
            _, self._accounted_before_output = self.waits.between(self.received_at, self.first_arrived_at)
        self.last_arrived_at, self.last_sent_at = last_at, sent_at
        self.blank_end.add(chunks)

    def add_run(self, run: Run, longest_silence: float, blanks: int) -> None:
        """It follows a chunk like its own. `blanks` counts the chunks at its end that are blank."""
        last_at, threshold = self.last_arrived_at or 0.0, self.thresholds.stall
        if longest_silence > threshold:
            add = self._samples.silences.append
            for arrived_at, _, silence, _, _, _, _, _ in ROW.iter_unpack(run.rows):
                if silence > threshold:
                    add(Silence(last_at, arrived_at))
                last_at = arrived_at
        self._added.append(run)
        self.last_arrived_at, self.last_sent_at, _ = run.last_stamp
        self.blank_end.add_run(run, blanks)

    def mark(self, stamp: Stamp, mark: Mark) -> None:
        arrived_at, _, _ = stamp
        self.waits.note(mark.sign, arrived_at)
        if mark.sign is Sign.CLOSED:
            self._closings.append((stamp, mark.choice))
            del self._closings[: -2 * MAX_CHOICES]

    def note_load(self, load: int, at: float) -> None:
        """Gaps that end after `at` are filed under this load."""
        if load.bit_length() != self._load.bit_length():
            self._load = load
            self._load_changes.append((at, load))

    def settle(self, now: float) -> Samples:
        while self._load_changes and self._load_changes[0][0] <= now:
            changed_at, load = self._load_changes.pop(0)
            self._settle_until(changed_at, self._take_until(changed_at))
            self._distributions = self._distributions or Distributions(self._first_load)
            self._distributions.change_load(load)
        added, self._added = self._added, []
        self._settle_until(now, added)
        samples, self._samples = self._samples, Samples()
        return samples

    def _take_until(self, at: float) -> list[Chunk | Run]:
        count = bisect_right(self._added, at, key=_ARRIVED_AT)
        taken, self._added = self._added[:count], self._added[count:]
        if taken and isinstance(run := taken[-1], Run) and run.last_arrived_at > at:
            taken[-1], later = run.split(sum(row[0] <= at for row in ROW.iter_unpack(run.rows)))
            self._added.insert(0, later)
        return taken

    def _settle_until(self, now: float, added: list[Chunk | Run]) -> None:
        self._add_to_choices(added)
        samples, is_first = self._samples, True
        known_bytes, known_stalls, timeline_is_full = len(samples.table), len(samples.stalls), False
        known_plain_bytes = len(samples.plain_stalls)
        for choice in self.choices.values():
            if (rows := choice.settle(now, samples)) and is_first:
                timeline_is_full = self.timeline.add(rows)
                if self.first is None and choice.first:
                    self.first, samples.first = choice.first, self._ttfts(choice.first)
            is_first = False
        if len(samples.stalls) > known_stalls:
            self._count_stalls(samples, known_stalls)
        if plain_stalls := samples.plain_stalls[known_plain_bytes:]:
            self._stall_totals().add_plain(plain_stalls)
        if timeline_is_full:
            self.timeline.thin(stall.chunk for stall in (self._stalls.worst() if self._stalls else ()))
        if table := samples.table[known_bytes:]:
            self._distributions = self._distributions or Distributions(self._first_load)
            self._distributions.add(table)

    def _ttfts(self, first: Chunk) -> tuple[float, float]:
        return first.sent_at - self.received_at, max(0.0, first.arrived_at - self.requested_at)

    def _add_to_choices(self, chunks: list[Chunk | Run]) -> None:
        for index, own in groupby(chunks, _CHOICE):
            if index not in self.choices and len(self.choices) < MAX_CHOICES:
                self.choices[index] = ChoiceTiming(
                    self.received_at, self.requested_at, self.thresholds, self.waits, self._sentences
                )
            if len(self.choices) == 1:
                self.choices[index].queue.incoming += own
            elif index in self.choices:  # Their stalls are compared, and so cannot stay packed.
                for each in own:
                    self.choices[index].queue.incoming += each.chunks() if isinstance(each, Run) else [each]

    def finish(self, cut: Stamp | None, finished: Container[int]) -> Samples:
        """`cut` is when the choices that had not `finished` were cut off, if they were."""
        if not (self.choices or cut) and len(self._added) == 1 and (samples := self._finish_only_chunk()):
            return samples
        samples = self.settle(math.inf)
        known_stalls = len(samples.stalls)
        for index, choice in self.choices.items():
            if cut and index not in finished:
                choice.end(cut, samples, closing=False)
            elif choice.last and (stamp := self._closing_of(index, choice.last)):
                choice.end(stamp, samples, closing=True)
        if len(samples.stalls) > known_stalls:
            self._count_stalls(samples, known_stalls)
        return samples

    def _finish_only_chunk(self) -> Samples | None:
        """One token that came in time has no gaps, and nothing to judge. So it needs no `ChoiceTiming`."""
        [chunk], limits = self._added, self.thresholds
        if not isinstance(chunk, Chunk) or chunk.delay or self._sentences or holds_many_tokens(chunk):
            return None
        closing, ttfts = self._closing_of(chunk.output.choice, chunk), self._ttfts(chunk)
        wait = max(0.0, closing[1] - chunk.sent_at) if closing else 0.0
        if ttfts[0] > limits.ttft_deadline or wait > min(limits.stall, limits.gap_deadline):
            return None
        row = ROW.pack(chunk.arrived_at, chunk.sent_at, 0.0, 0.0, 0.0, chunk.output.chars, 0, 0)
        table, timeline, _, _ = bulk.steps.gaps(row, self.received_at, 0.0, 0.0, 0, 0)
        self.timeline.add(timeline)
        self.first, self._wait_after_only_chunk, self._added = chunk, wait, []
        return Samples(table, first=ttfts)

    def _closing_of(self, index: int, last: Chunk) -> Stamp | None:
        """The end of the whole answer closes only the choice that was still running."""
        for stamp, closed in self._closings:
            arrived_at, _, _ = stamp
            if arrived_at >= last.arrived_at:
                ran_last = len(self.choices) <= 1 or last.sent_at == self.last_sent_at
                if closed == index or (closed is None and ran_last):
                    return stamp
        return None

    def _count_stalls(self, samples: Samples, known: int) -> None:
        samples.stalls[known:] = self._stall_totals().add(samples.stalls[known:], len(self.choices))

    def _stall_totals(self) -> StallTotals:
        if self._stalls is None:
            self._stalls = StallTotals(self._count_waiting, next(iter(self.choices)))
        return self._stalls

    def fill(self, record: Record, releases: Releases) -> None:
        """The record's token counts, duration and parts of TTFT must be set."""
        record.chunks = self._distributions.holds.count if self._distributions else 0
        accounted = self._accounted_before_output
        if self.first_arrived_at is None:
            _, accounted = self.waits.between(self.received_at, self.received_at + record.duration_ms / 1000)
        record.accounted_ms = ms(accounted) or None
        if self.first is None:
            return
        record.ttft_ms, record.upstream_ttft_ms = map(ms, self._ttfts(self.first))
        if self._first_answer:
            _, sent_at, delay = self._first_answer
            if sent_at > self.first.sent_at and not (delay and delay.undelivered):
                record.first_answer_ms = ms(sent_at - self.received_at)
        record.verdict, record.stall_count, record.stall_ms, record.stalls = Verdict.SMOOTH, 0, {}, []
        if not (self.choices and self._distributions):
            self._fill_only_chunk(record, self.first)
            return
        choices = [choice for choice in self.choices.values() if choice.chunks]
        record.choices = len(choices) if len(choices) > 1 else None
        record.sentences = self._sentences
        _fill_gaps(record, choices, self._distributions)
        if unread := [choice.unread.count for choice in choices if choice.unread]:
            record.unread_chunks = sum(unread)
            record.unread = (choices[0].unread and choices[0].unread.listed(self.received_at)) or None
        unexplained, first = (record.ttft_parts_ms or {})[TtftPart.SERVER] / 1000, choices[0]
        opening = opening_hold(self.first, first.chunks, first.chars, unexplained, self.thresholds.stall)
        if opening or self._stalls:
            fill_verdict(record, self._stall_totals(), opening, releases)
            self._stall_totals().fill(record, self.received_at)
        if record.output_tokens and record.buffer_reason is not Reason.WHOLE:
            waited = self._stalls.accounted_seconds if self._stalls else 0.0
            per_token = tpot(choices, record.output_tokens, record.reasoning_tokens or 0, waited)
            record.tpot_ms = None if per_token is None else ms(per_token)

    def _fill_only_chunk(self, record: Record, chunk: Chunk) -> None:
        hold, wait = ms(chunk.sent_at - chunk.arrived_at), ms(self._wait_after_only_chunk)
        record.chunks, record.fluidity, record.basis = 1, 1.0, Basis.INFERRED
        record.gap_ms = Statistics(max=wait) if wait else None
        record.hold_ms = Statistics(mean=hold, p50=hold, p95=hold, p99=hold, max=hold)


def _fill_gaps(record: Record, choices: list[ChoiceTiming], found: Distributions) -> None:
    met = sum(choice.fluidity.met for choice in choices)
    record.fluidity = round(met / (met + sum(choice.fluidity.missed for choice in choices)), 4)
    longest = ms(max(found.gaps.max, *(choice.final_gap for choice in choices)))
    if found.gaps.count:
        record.gap_ms, record.gap_buckets_ms = found.gaps.statistics_and_buckets()
        record.gap_ms.max = longest
        record.model_gap_ms = found.model_gaps.statistics() if found.model_gaps.count else None
        record.gap_buckets_by_load_ms = found.buckets_by_load_ms()
    elif longest:
        record.gap_ms = Statistics(max=longest)
    record.hold_ms = found.holds.statistics()
    clocked = sum(choice.queue.clocked_chunks for choice in choices)
    record.basis = Basis.SERVER_CLOCK if 2 * clocked >= found.holds.count else Basis.INFERRED
