"""The timing of one whole stream: all its choices, its stalls and its verdict."""

import math
from collections import deque
from collections.abc import Callable, Container

from tokengap.dialects.base import MAX_CHOICES
from tokengap.model.record import Record, Statistics
from tokengap.model.terms import Basis, Cause, Verdict
from tokengap.model.units import ms
from tokengap.timing import figures
from tokengap.timing.gap_summary import Spread
from tokengap.timing.moments import Chunk
from tokengap.timing.stalls import CAUSES, Stall
from tokengap.timing.timeline import Timeline
from tokengap.timing.track import Samples, Silence, Thresholds, Track

LONGEST_STALLS = 20


class StreamTiming:
    def __init__(self, received_at: float, requested_at: float, thresholds: Thresholds) -> None:
        self.tracks: dict[int, Track] = {}
        self.timeline = Timeline()  # of the choice that began first
        self.last_sent_at: float | None = None  # of any chunk, settled or not
        self.first_arrived_at: float | None = None
        self.last_arrived_at: float | None = None
        self.loads: deque[tuple[float, int]] = deque(maxlen=1)
        self._silences: list[Silence] = []
        self.first: tuple[float, float] | None = None  # TTFT, upstream TTFT
        self.count_waiting: Callable[[float, float], int] | None = None
        self._received_at = received_at
        self._requested_at = requested_at
        self._thresholds = thresholds
        self._gaps, self._model_gaps, self._holds = Spread(), Spread(), Spread()
        self._stalls: list[Stall] = []
        self._stall_count = 0
        self._stall_seconds = dict.fromkeys(CAUSES, 0.0)

    def add(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            (arrived_at, _, delay), output = chunk
            if self.last_arrived_at is None:
                self.first_arrived_at = arrived_at
            elif arrived_at - self.last_arrived_at > self._thresholds.stall and delay is None:
                self._silences.append(Silence(self.last_arrived_at, arrived_at))
            self.last_arrived_at, choice = arrived_at, output.choice
            track = self.tracks.get(choice)
            if track is None:
                if len(self.tracks) == MAX_CHOICES:
                    continue
                track = Track(choice, self._received_at, self._requested_at, self._thresholds)
                self.tracks[choice] = track
            track.placer.pending.append(chunk)
        if chunks:
            self.last_sent_at = chunks[-1][0][1]

    def settle(self, now: float) -> Samples:
        samples = Samples()
        samples.silences, self._silences = self._silences, []
        for position, track in enumerate(self.tracks.values()):
            known_stalls = len(samples.stalls)
            rows = track.settle(now, samples)
            self._keep_stalls(samples.stalls[known_stalls:])
            if position == 0 and rows:
                self.timeline.add(rows, (stall.chunk for stall in self._stalls))
                if self.first is None:
                    ttft = track.first_sent_at - self._received_at
                    self.first = samples.first = (ttft, max(0.0, track.first_arrived_at - self._requested_at))
        self._gaps.add(samples.tbt)
        self._model_gaps.add(samples.model_gap)
        self._holds.add(samples.hold)
        return samples

    def finish(self, cut_at: float | None, finished: Container[int]) -> Samples:
        samples = self.settle(math.inf)
        known_stalls = len(samples.stalls)
        for track in self.tracks.values():
            if cut_at is not None and (track.cut_in_gap or track.choice not in finished):
                track.cut(cut_at, samples)
        self._keep_stalls(samples.stalls[known_stalls:])
        return samples

    def _keep_stalls(self, stalls: list[Stall]) -> None:
        if not stalls:
            return
        for stall in stalls:
            self._stall_seconds[stall.cause] += stall.seconds
            if stall.cause == "model" and self.count_waiting:
                stall.waiting_requests = self.count_waiting(stall.began_at, stall.began_at + stall.seconds)
        self._stall_count += len(stalls)
        self._stalls = sorted(self._stalls + stalls, key=lambda stall: -stall.seconds)[:LONGEST_STALLS]

    def _verdict(self) -> str:
        if self._stall_count:
            return max(CAUSES, key=self._stall_seconds.__getitem__)  # the first of equals, which is `model`
        track = next(iter(self.tracks.values()))
        opening = track.placer.opening
        if opening and opening.dense and opening.wait_seconds > self._thresholds.stall:
            quick_model = track.placer.clocked_chunks and self._model_gaps.sum <= self._thresholds.stall
            if opening.chunks > track.chunks / 2 and not quick_model:
                return "proxy" if opening.unread_seconds > self._thresholds.stall else "upstream_buffer"
        return "smooth"

    def fill(self, record: Record) -> None:
        tracks = [track for track in self.tracks.values() if track.chunks]
        record.chunks = self._holds.count
        if self.first is None:
            return
        record.ttft_ms, record.upstream_ttft_ms = map(ms, self.first)
        if len(tracks) > 1:
            record.choices = len(tracks)
        if record.output_tokens and self._gaps.count:
            per_token = figures.tpot(0.0, self._gaps.sum / len(tracks), record.output_tokens / len(tracks))
            if per_token is not None:
                record.tpot_ms = ms(per_token)
        met = sum(track.fluidity.met for track in tracks if track.fluidity)
        missed = sum(track.fluidity.missed for track in tracks if track.fluidity)
        record.fluidity = round(met / (met + missed), 4)

        longest = max(self._gaps.max, *(track.open_gap for track in tracks))
        if self._gaps.count:
            record.gap_ms = Statistics(**self._gaps.summary_ms() | {"max": ms(longest)})
            record.model_gap_ms = Statistics(**self._model_gaps.summary_ms())
            record.gap_buckets_ms = self._gaps.buckets_ms()
        elif longest:
            record.gap_ms = Statistics(max=ms(longest))
        record.hold_ms = Statistics(**self._holds.summary_ms())

        clocked = sum(track.placer.clocked_chunks for track in tracks)
        stalls = sorted(self._stalls, key=lambda stall: stall.began_at)
        record.verdict = Verdict(self._verdict())
        record.basis = Basis.SERVER_CLOCK if 2 * clocked >= self._holds.count else Basis.INFERRED
        record.stall_count = self._stall_count
        record.stall_ms = {
            Cause(cause): ms(seconds) for cause, seconds in self._stall_seconds.items() if seconds
        }
        record.stalls = [stall.recorded(self._received_at) for stall in stalls]
