"""Find why a model stalled a stream, from what the engine's other streams did meanwhile. Times are passed in.

A pause is judged a little after it ends, when every worker has reported on its streams. It is compared with
up to 16 other streams. If they paused too, `halts.py` finds the reason. If they disagree, it gets no reason.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import islice

from msgspec import Struct

from tokengap.engine.prefill import Prompt
from tokengap.engine.work import uncached_tokens
from tokengap.ipc.messages import MAX_VISITS_PER_SECOND, STALE_SECONDS, Finished, Progress
from tokengap.judge.endings import closing_silence
from tokengap.judge.halts import Halt, Halts, Prices, Stop
from tokengap.model.engine import Key
from tokengap.model.record import Record, Stall
from tokengap.model.terms import Cause, Reason
from tokengap.timing.samples import Silence

PATIENCE_SECONDS = 1.5  # a busy worker visits each stream every second, and then reports
MAX_PATIENCE_SECONDS = 5.0  # with thousands of streams, or for a long prompt to be answered
JUDGING_SECONDS = 0.1
TOUCHING_SECONDS = 0.01
MAX_COMPARED = 16
MAX_LOOKED_AT = 512
MAX_PAUSES = 128  # kept for each stream
MAX_ENDED = 4096  # kept for each engine
# A neighbour's gap of nearly the same length may fall just under the threshold, and look like flow.
CLEARLY_A_STALL = 1.5
PACE_SILENCES = 3  # this many similar silences in a row are a slow pace, which only prefill explains
MAX_RUN_SECONDS = 3.0
FIRST_GAPS, FEW_FIRST_GAPS, NEARLY_ALL = 20, 4, 0.8


class _Pause(Struct, gc=False):
    """One silence. If every gap is a stall, several silences are joined, which costs less to judge."""

    began_at: float
    ended_at: float
    upstreams: bool = True
    silences: int = 1
    in_a_row: int = 1  # how many similar silences came in a row, including this one
    alone: bool = False
    halt: Halt | None = None
    only_stream: bool = False  # no other stream ran, so nothing shows that the whole engine paused

    @property
    def seconds(self) -> float:
        return self.ended_at - self.began_at

    @property
    def gap(self) -> float:
        return self.seconds / self.silences

    def overlap(self, began_at: float, ended_at: float) -> float:
        return max(0.0, min(self.ended_at, ended_at) - max(self.began_at, began_at))

    def goes_on_as(self, silence: Silence) -> bool:
        gap = (self.ended_at - self.began_at) / self.silences
        return (
            -TOUCHING_SECONDS < silence.began_at - self.ended_at < TOUCHING_SECONDS
            and gap / 2 < silence.ended_at - silence.began_at < gap * 2
            and self.upstreams
            and silence.upstreams
        )


class _Request:
    __slots__ = ("engine", "first_gap", "flowed", "last", "pauses", "prompt", "threshold", "unjudged")

    def __init__(self, progress: Progress, threshold: float, engine: "_Engine", prompt: Prompt) -> None:
        self.last, self.threshold, self.engine, self.prompt = progress, threshold, engine, prompt
        self.pauses: list[_Pause] = []
        self.unjudged: list[_Pause] = []
        self.first_gap: _Pause | None = None  # set only if the first gap was a stall
        self.flowed = False  # it has had a second token

    def add(self, silences: list[Silence]) -> None:
        last = self.pauses[-1] if self.pauses else None
        for silence in silences:
            before = last if last and last.goes_on_as(silence) else None
            is_pace = before and before.in_a_row >= PACE_SILENCES and self.unjudged
            if before and is_pace and before.ended_at - before.began_at < MAX_RUN_SECONDS:
                before.ended_at, before.silences = silence.ended_at, before.silences + 1
            else:
                last = self._add_pause(silence, before)

    def _add_pause(self, silence: Silence, before: _Pause | None) -> _Pause:
        pause = _Pause(silence.began_at, silence.ended_at, silence.upstreams)
        self.pauses.append(pause)
        self.unjudged += [pause] * pause.upstreams
        if before:
            for each in self.pauses[-min(PACE_SILENCES, in_a_row := before.in_a_row + 1) :]:
                each.in_a_row = in_a_row
        if pause.upstreams and pause.began_at < self.prompt.first + TOUCHING_SECONDS:
            self.first_gap = pause
        if len(self.pauses) > MAX_PAUSES:
            self.pauses.remove(min(self.pauses[: MAX_PAUSES // 2], key=lambda each: each.gap))
        return pause

    def flowed_after(self, pause: _Pause) -> float:
        """Return a time by which the stream flowed again, or infinity if that has not been seen yet."""
        end = pause.ended_at
        for later in self.unjudged:
            end = later.ended_at if abs(later.began_at - end) < TOUCHING_SECONDS else end
        flowed_at = end + CLEARLY_A_STALL * self.threshold
        return flowed_at if (self.last.last_at or 0) > flowed_at else math.inf

    def silent_share(self, during: _Pause) -> float | None:
        """Return the share of that pause in which this stream was silent too, or None if it is not known."""
        seen = self.last
        if (
            seen.first_at is None
            or seen.last_at is None
            or seen.first_at > during.began_at + TOUCHING_SECONDS
        ):
            return None
        still_silent = _Pause(
            seen.last_at, seen.seen_at if seen.quiet_since else seen.last_at, not seen.excused
        )
        known = min(during.ended_at, still_silent.ended_at) - during.began_at
        if known < min(0.9 * during.seconds, CLEARLY_A_STALL * self.threshold):
            return None
        silent, too_early = 0.0, during.began_at - STALE_SECONDS / 20  # pauses are only roughly in order
        for own in (still_silent, *reversed(self.pauses)):
            if own.ended_at < too_early:
                break
            if own.began_at < during.ended_at and own.ended_at > during.began_at:
                shared = own.overlap(during.began_at, during.ended_at)
                if shared and not own.upstreams:
                    return None
                silent += shared
        return silent / known


class _Engine:
    def __init__(self, key: Key) -> None:
        self.key, self.halts = key, Halts()
        self.running: dict[str, _Request] = {}  # in the order in which they were last heard of
        self.ended: deque[_Request] = deque(maxlen=MAX_ENDED)
        self.started: deque[_Request] = deque(maxlen=FIRST_GAPS)  # the latest to get a second token

    def is_shared(self, request: _Request, pause: _Pause) -> bool:
        """Say whether the other streams paused too, if there are any, and note on the pause what they did."""
        enough = MAX_COMPARED if pause.silences == 1 else PACE_SILENCES
        shares = list(islice(self._compared_shares(request, pause), enough))
        stalled, flowed = sum(share > 0.7 for share in shares), sum(share < 0.3 for share in shares)
        pause.alone = flowed > stalled and pause.gap > CLEARLY_A_STALL * request.threshold
        pause.only_stream = not shares
        return stalled >= 0.75 * len(shares)

    def _compared_shares(self, request: _Request, pause: _Pause) -> Iterator[float]:
        for others in (self.running.values(), self.ended):
            for other in islice(reversed(others), MAX_LOOKED_AT):
                if other is not request and (share := other.silent_share(pause)) is not None:
                    yield share

    def reason(self, request: _Request, pause: _Pause) -> tuple[Reason | None, str | None]:
        """Return the reason for a pause, and the id of the request that caused it."""
        reason, blocked_by = self._of_neighbours(pause)
        if pause is request.first_gap and self._starts_badly(request):
            began = [each.prompt.first for each in self.started if self._starts_badly(each)]
            # One pause can hit many streams that began together, so it takes several moments.
            moments = {round(at / (2 * pause.gap)) for at in began}
            if len(began) >= max(FEW_FIRST_GAPS, NEARLY_ALL * len(self.started)) and len(moments) > 1:
                return Reason.FIRST_GAP, None
        return reason, blocked_by

    def _starts_badly(self, request: _Request) -> bool:
        pause = request.first_gap
        return bool(pause and pause.in_a_row == 1 and self._of_neighbours(pause)[0] is not Reason.PREFILL)

    def _of_neighbours(self, pause: _Pause) -> tuple[Reason | None, str | None]:
        if not pause.halt:
            return Reason.ALONE if pause.alone else None, None
        halt = self.halts.decided(pause.halt)
        is_pace = pause.in_a_row >= PACE_SILENCES and halt.reason is not Reason.PREFILL
        if is_pace or (pause.only_stream and halt.reason is Reason.ENGINE):
            return None, None
        return halt.reason, halt.blocked_by


class Neighbours:
    def __init__(self, prices: Callable[[Key], Prices] = lambda key: Prices()) -> None:
        self._prices = prices
        self._engines: dict[Key, _Engine] = {}
        self._waiting: dict[str, Progress] = {}  # without a first token, so their engine may not be known
        self._requests: dict[str, _Request] = {}  # with a first token, until their records are complete
        self._unjudged: dict[str, _Request] = {}
        self._judged_at = self._swept_at = 0.0

    def note(self, progress: Progress, stall_threshold: float) -> None:
        id = progress.id
        if progress.first_at is None:
            self._waiting[id] = progress
            return
        request = self._requests.get(id) or self._begin(progress, progress.first_at, stall_threshold)
        request.last, engine = progress, request.engine
        if progress.silences:
            self._unjudged[id] = request
            request.add(progress.silences)
        if not request.flowed and (progress.last_at or 0) > progress.first_at + TOUCHING_SECONDS:
            request.flowed = True
            engine.started.append(request)
        engine.running.pop(id, None)
        if progress.ended:
            engine.ended.append(request)
        else:
            engine.running[id] = request

    def _begin(self, progress: Progress, first_at: float, stall_threshold: float) -> _Request:
        id, key = progress.id, progress.engine
        self._waiting.pop(id, None)
        engine = self._engines.get(key) or self._engines.setdefault(key, _Engine(key))
        tokens = progress.body_bytes * self._prices(key).tokens_per_byte
        engine.halts.answered(prompt := Prompt(first_at, progress.received_at, tokens, id))
        request = self._requests[id] = _Request(progress, stall_threshold, engine, prompt)
        return request

    def note_usage(self, record: Record) -> None:
        if (request := self._requests.get(record.id)) and (tokens := uncached_tokens(record)):
            request.engine.halts.correct(request.prompt, tokens)

    def forget(self, id: str) -> None:
        """Forget a request whose record is complete, or was lost."""
        self._unjudged.pop(id, None)
        if request := self._requests.pop(id, None):
            request.engine.running.pop(id, None)

    def is_undecided(self, id: str) -> bool:
        """Say whether a request's stalls may still get another reason.

        A request that came as a pause began may still report a large prompt, so this waits a while for it.
        """
        if id in self._unjudged:
            return True
        if not (request := self._requests.get(id)):
            return False
        since = self._judged_at - MAX_PATIENCE_SECONDS
        halts = (each.halt for each in request.pauses if each.halt and each.ended_at > since)
        return any(each.id in request.engine.running for halt in halts for each in halt.newcomers)

    def advance(self, now: float, *, all_heard: bool = False) -> None:
        """Judge the pauses that are old enough. With `all_heard` nothing is running, so judge them all."""
        if all_heard or now > self._judged_at + JUDGING_SECONDS:
            self._judged_at = now
            visits = max(1.0, len(self._requests) / MAX_VISITS_PER_SECOND)
            patience = min(MAX_PATIENCE_SECONDS, PATIENCE_SECONDS - 1 + visits)
            until, running = math.inf if all_heard else now - patience, self._unjudged.items()
            for id, request in [
                (id, r) for id, r in running if not r.unjudged or r.unjudged[0].ended_at < until
            ]:
                pauses = request.unjudged
                while pauses and pauses[0].ended_at < until:
                    can_wait = not all_heard and pauses[0].ended_at > now - MAX_PATIENCE_SECONDS
                    if not self._judge(request, pauses[0], now, can_wait=can_wait):
                        break
                    del pauses[0]
                if not pauses:
                    del self._unjudged[id]
        if now > self._swept_at + STALE_SECONDS / 4:
            self._swept_at = now
            self._sweep(now - STALE_SECONDS)

    def _judge(self, request: _Request, pause: _Pause, now: float, *, can_wait: bool) -> bool:
        """Judge a pause. Return False if it is too early for that."""
        engine = request.engine
        if not engine.is_shared(request, pause):
            return True
        latest = islice(reversed(self._waiting.values()), MAX_LOOKED_AT)
        waiting = (each for each in latest if each.may_be_on(engine.key))
        step = (prices := self._prices(engine.key)).step or request.threshold / CLEARLY_A_STALL
        stop = Stop(pause.began_at, pause.ended_at, pause.silences, step, request.flowed_after(pause))
        pause.halt = engine.halts.find(stop, prices, waiting, now, can_wait=can_wait)
        return pause.halt is not None

    def _sweep(self, before: float) -> None:
        for id in [id for id, request in self._requests.items() if request.last.seen_at < before]:
            self.forget(id)
        self._waiting = {id: each for id, each in self._waiting.items() if each.seen_at > before}
        for key, engine in list(self._engines.items()):
            while engine.ended and engine.ended[0].last.seen_at < before:
                engine.ended.popleft()
            if not (engine.running or engine.ended):
                del self._engines[key]

    def explain(self, finished: Finished) -> bool:
        """Give the record's stalls the reasons that have been found so far, and say if there were any."""
        record, request = finished.record, self._requests.get(finished.record.id)
        if not (request and record.stalls):
            return False
        judged = (each for each in request.pauses if not any(each is other for other in request.unjudged))
        found = ((each, *request.engine.reason(request, each)) for each in judged)
        if not (explained := [(pause, reason, blocked_by) for pause, reason, blocked_by in found if reason]):
            return False
        spent = defaultdict(float, record.stall_reason_ms or {})
        unlisted_ms = [pause.seconds * 1000 for pause, *_ in explained]
        for stall in record.stalls:
            began_at, seconds = finished.received_at + stall.at_ms / 1000, stall.gap_ms / 1000
            for number, (pause, reason, blocked_by) in enumerate(explained):
                if pause.overlap(began_at, began_at + seconds) > seconds / 2:
                    unlisted_ms[number] -= stall.gap_ms
                    if gives_way(record, stall, reason):
                        give_reason(stall, reason, blocked_by, spent)
        if (record.stall_count or 0) > len(record.stalls) and {*(record.stall_ms or ())} == {Cause.MODEL}:
            for (_, reason, _), left_ms in zip(explained, unlisted_ms, strict=True):
                spent[reason] += max(0.0, left_ms)
        record.stall_reason_ms = reason_totals(spent)
        return True


def gives_way(record: Record, stall: Stall, reason: Reason) -> bool:
    """Say whether `reason` should replace the stall's own.

    A pause of every stream is a better explanation than a tool call that came next.
    """
    open_to_it = stall.cause is Cause.MODEL and not (stall.accounted or stall.unsure)
    weaker = stall.reason and reason in (Reason.ALONE, Reason.FIRST_GAP)
    return open_to_it and not weaker and stall is not closing_silence(record)


def give_reason(
    stall: Stall, reason: Reason | None, blocked_by: str | None, spent: defaultdict[Reason, float]
) -> None:
    if stall.reason:
        spent[stall.reason] -= stall.gap_ms
    if reason:
        spent[reason] += stall.gap_ms
    stall.reason, stall.blocked_by = reason, blocked_by


def reason_totals(spent: dict[Reason, float]) -> dict[Reason, float] | None:
    return {reason: round(total, 3) for reason, total in spent.items() if total > 1} or None
