"""One choice's chunks, turned into gaps and stalls."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from tokengap.model.terms import Kind
from tokengap.timing.bursts import TOGETHER_SECONDS, Placer
from tokengap.timing.figures import Fluidity
from tokengap.timing.moments import Placed
from tokengap.timing.stalls import Shares, Stall, share_out


@dataclass(frozen=True)
class Thresholds:
    stall: float = 0.15
    ttft_deadline: float = 2.0
    gap_deadline: float = 0.15


class Silence(NamedTuple):
    """No output arrived, on any choice, for longer than the stall threshold."""

    began_at: float
    ended_at: float


@dataclass(slots=True)
class Samples:
    """What has been settled since the last look, in seconds."""

    tbt: list[float] = field(default_factory=list)
    upstream_gap: list[float] = field(default_factory=list)
    model_gap: list[float] = field(default_factory=list)
    buffering_gap: list[float] = field(default_factory=list)
    hold: list[float] = field(default_factory=list)
    stalls: list[Stall] = field(default_factory=list)
    silences: list[Silence] = field(default_factory=list)
    first: tuple[float, float] | None = None  # TTFT and upstream TTFT, given once


class Track:
    def __init__(self, choice: int, received_at: float, requested_at: float, thresholds: Thresholds) -> None:
        self.choice = choice
        self.placer = Placer(requested_at, thresholds.stall)
        self.chunks = 0
        self.first_arrived_at = self.first_sent_at = self.sent_at = math.nan
        self.fluidity: Fluidity | None = None
        self.cut_in_gap = False  # whether the gap that the stream was cut in has been counted
        self.open_gap = 0.0
        self._received_at = received_at
        self._thresholds = thresholds
        self._arrived_at = self._client_hold = 0.0
        self._kind = Kind.TEXT

    def settle(self, now: float, samples: Samples) -> list[float]:
        """Add to `samples`, and return rows for the timeline."""
        placed = self.placer.settle(now)
        rows: list[float] = []
        known_gaps = len(samples.tbt)
        threshold, received_at = self._thresholds.stall, self._received_at
        chunks, last_arrived_at, last_sent_at = self.chunks, self._arrived_at, self.sent_at
        for position, (((arrived_at, sent_at, delay), output), produced_at, model_gap) in enumerate(placed):
            kind = output.kind
            client_hold = blocked = 0.0
            if delay is not None:
                if delay.unread_since is not None:  # the kernel kept only the time of the last arrival
                    arrived_at = min(arrived_at, max(produced_at, delay.unread_since, last_arrived_at))
                blocked = delay.blocked_seconds
                client_hold = sent_at - arrived_at if delay.paused else blocked
                if delay.undelivered and (self.cut_in_gap or not chunks):
                    self.cut_in_gap = True
                    continue
            hold = sent_at - arrived_at
            if chunks:
                tbt, upstream_gap, by_model = sent_at - last_sent_at, arrived_at - last_arrived_at, model_gap
                if tbt > threshold:
                    together = _arrived_together(placed, position)
                    # Behind a buffer, a model stall can lie between two chunks that then come together.
                    longest = max(later[2] for later in placed[position : position + together])
                    by_model = longest if longest > threshold else model_gap
                    client = client_hold - self._client_hold
                    proxy = tbt - upstream_gap - client
                    shares = share_out(tbt, by_model, upstream_gap - by_model, proxy, client, blocked)
                    stall = Stall(last_sent_at, tbt, shares, self.choice, chunks)
                    if not (delay and delay.undelivered):
                        stall.burst_chunks = together
                        stall.kinds = None if kind == self._kind else (self._kind, kind)
                    samples.stalls.append(stall)
                if delay is not None and delay.undelivered:
                    self.cut_in_gap, self.open_gap = True, tbt
                    continue
                samples.tbt.append(tbt)
                samples.upstream_gap.append(upstream_gap)
                samples.model_gap.append(model_gap)
                samples.buffering_gap.append(tbt - by_model if tbt > by_model else 0.0)
            else:
                self._begin(arrived_at, sent_at)
            chunks += 1
            samples.hold.append(hold)
            rows += (chunks, sent_at - received_at, hold, arrived_at - produced_at)
            last_arrived_at, last_sent_at = arrived_at, sent_at
            self._client_hold, self._kind = client_hold, kind
        self.chunks, self._arrived_at, self.sent_at = chunks, last_arrived_at, last_sent_at
        if self.fluidity:
            self.fluidity.add(samples.tbt[known_gaps:])
        return rows

    def _begin(self, arrived_at: float, sent_at: float) -> None:
        self.first_arrived_at, self.first_sent_at = arrived_at, sent_at
        limits = self._thresholds
        self.fluidity = Fluidity(sent_at - self._received_at, limits.ttft_deadline, limits.gap_deadline)

    def cut(self, at: float, samples: Samples) -> None:
        """The stream was cut while this choice still had output to come. Call after the last `settle`."""
        if self.fluidity is None:
            return
        if not self.cut_in_gap:
            self.open_gap = gap = max(0.0, at - self.sent_at)
            if gap > self._thresholds.stall:
                # No chunk came to tell. A buffer that held the last burst gets as much again.
                held = min(gap, self.placer.last_held_seconds)
                shares = Shares(gap - held, held, 0.0, 0.0)
                samples.stalls.append(Stall(self.sent_at, gap, shares, self.choice, self.chunks))
        self.fluidity.add_open(self.open_gap)


def _arrived_together(placed: list[Placed], start: int) -> int:
    end = start + 1
    while end < len(placed) and placed[end][0][0][0] - placed[end - 1][0][0][0] <= TOGETHER_SECONDS:
        end += 1
    return end - start
