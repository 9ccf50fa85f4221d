"""What is known about one request, from its head to its record.

The relay calls the methods up to `end`, and they only take notes. The work is done in `visit`.
"""

import math
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from random import getrandbits
from time import monotonic, time
from typing import TYPE_CHECKING, Any, cast

import msgspec

from tokengap.dialects import registry
from tokengap.http.heads import Request, Response
from tokengap.ipc.messages import Finished
from tokengap.model.metrics import Pair
from tokengap.model.record import Record
from tokengap.model.terms import Outcome
from tokengap.model.units import ms
from tokengap.relay.observing import Tap
from tokengap.timing.meter import Meter
from tokengap.timing.moments import Stamp
from tokengap.timing.track import Samples
from tokengap.worker import samples as tallying
from tokengap.worker.request import RequestFacts

if TYPE_CHECKING:
    from tokengap.worker.observer import Observer

RECORD_VERSION = 1
HURRY_BYTES = 64 << 10
MAX_BACKLOG_BYTES = 8 << 20


class Observation:
    def __init__(self, observer: "Observer", request: Request, received_at: float, concurrency: int) -> None:
        self.id = f"{getrandbits(64):016x}"
        self.request = RequestFacts(request)
        self.concurrency = concurrency
        self.received_at = self.requested_at = received_at
        self.uploaded_at: float | None = None
        self.connect_began_at: float | None = None
        self.connected_at: float | None = None
        self.status: int | None = None
        self.unsent_since: float | None = None  # the arrival of the oldest read that the client has not taken
        self.ended_by_close = False
        self.ended_at: float | None = None
        self.recorded = False
        self.collect: Callable[[], None] = lambda: None  # asks the relay for reads that it has only noted
        self.hurried = False
        self.held_bytes = 0
        self._observer = observer
        self._started = time() - (monotonic() - received_at)
        self._meter: Meter | None = None
        self._hurry_bytes: float = 0  # every read is looked at soon until the first chunk is found
        self.waiting = True
        self._names: Pair | None = None
        self._outcome = "ok"
        self._error: str | None = None

    @property
    def stream(self) -> bool:
        return self._meter is not None and self._meter.reader.stream

    def see_request_body(self, payload: bytes) -> None:
        self.request.see_body(payload)

    def upgraded(self, response: Response) -> Tap | None:
        return None

    def respond(self, response: Response, *, has_body: bool) -> bool:
        """Returns whether the response is known to be a stream."""
        self.status = response.status
        if has_body and 200 <= response.status < 300:
            self._meter = Meter(
                self.request.path,
                response.text(b"content-type"),
                response.text(b"content-encoding"),
                received_at=self.received_at,
                requested_at=self.requested_at,
                thresholds=self._observer.thresholds,
            )
            self._meter.timing.count_waiting = self._observer.most_waiting
        if not self.stream:
            self._stop_waiting()
        return self.stream

    def see(self, reads: list[tuple[bytes, Stamp]]) -> None:
        meter = self._meter
        if meter is not None and not meter.unmeasured:
            meter.backlog += reads
            meter.backlog_bytes += sum([len(payload) for payload, _ in reads])
            if meter.backlog_bytes > self._hurry_bytes:
                if meter.backlog_bytes > MAX_BACKLOG_BYTES:
                    meter.give_up("overload")
                self._observer.hurry(self, at_once=meter.backlog_bytes > HURRY_BYTES)

    def end(self, outcome: str, at: float, error: str | None) -> None:
        self.ended_at, self._outcome, self._error = at, outcome, error
        self._stop_waiting()
        self._observer.ended(self)

    def _stop_waiting(self) -> None:
        self._hurry_bytes = HURRY_BYTES
        if self.waiting:
            self.waiting = False
            self._observer.stopped_waiting()

    def visit(self, now: float, looked_at: float) -> Iterator[None]:
        """Do a bounded amount of measuring. It yields wherever the relay may take a turn."""
        meter, ended_at = self._meter, self.ended_at
        if self._names is None:
            self.request.model()  # frees the piece of the body that it holds
        more = False
        if meter is not None:
            self.collect()
            seen_until = min(looked_at, self.unsent_since or math.inf)
            yield
            more = meter.step()
            self._observer.account(self, meter)
            yield
        if ended_at is not None and not more:
            yield from self._finish(ended_at)
        elif meter is not None and meter.reader.stream:
            self._tally(meter.settle(seen_until))
            last_sent_at = meter.timing.last_sent_at
            if self.waiting and (last_sent_at is not None or meter.unmeasured):
                self._stop_waiting()
            if not more:
                self._show(meter, now)
        if more:
            self._observer.hurry(self, at_once=False)

    def _show(self, meter: Meter, now: float) -> None:
        """Keep this stream's part in the gauges up to date."""
        if not self.waiting:
            self._fix_names()
        elif self.request.model() is None or meter.reader.api == "other":
            return  # its labels may yet come from the response
        silent_since = self.silent_since()
        stalled = silent_since is not None and now - silent_since > self._observer.thresholds.stall
        self._observer.gauges.show(self.id, self._labels(), silent_since if stalled else None)

    def silent_since(self) -> float | None:
        """The start of the open gap, if there is one."""
        meter = self._meter
        if meter is None or meter.unmeasured or (meter.answered and self.unsent_since is None):
            return None
        return meter.timing.last_sent_at

    def _current_names(self) -> Pair:
        if self._names:
            return self._names
        reader = self._meter.reader if self._meter else None
        model = self.request.model() or (reader and reader.dialect.model) or "unknown"
        return model, reader.api if reader else registry.api_of_path(self.request.path)

    def _fix_names(self) -> None:
        """From the first sample on, a request's labels never change."""
        if self._names is None:
            self._names = self._current_names()
            self.request.stop_looking()

    def _labels(self) -> Pair:
        succeeded = self.status is not None and 200 <= self.status < 300
        return self._observer.labels.choose(self._current_names(), succeeded)

    def _exemplar(self) -> dict[str, str]:
        trace_id = self.request.trace_id
        return {"id": self.id, "trace_id": trace_id} if trace_id else {"id": self.id}

    def _tally(self, samples: Samples) -> None:
        if samples.hold or samples.stalls:
            self._fix_names()
            tallying.add_samples(self._observer.tally(self._labels()), samples, self._exemplar())

    def _finish(self, ended_at: float) -> Iterator[None]:
        self.recorded = True
        meter, outcome = self._meter, self._outcome
        if meter:
            self._tally(meter.finish(ended_at, complete=outcome == "ok", by_close=self.ended_by_close))
            outcome, why = meter.judge(Outcome(outcome))
            self._error = why or self._error
            yield
        elif outcome == "ok" and (self.status or 0) >= 500:
            outcome = "upstream_error"
        self._fix_names()
        record = self._record(outcome, ended_at)
        yield
        tallying.add_record(self._observer.tally(self._labels()), record, self._exemplar())
        timeline = meter.timing.timeline if meter and record.get("chunks") else None
        self._meter = None
        self._observer.record(self, Finished(record, self._started, timeline, self.request.trace_context))

    def _record(self, outcome: str | None, until: float) -> dict[str, Any]:
        model, api = self._current_names()
        started = datetime.fromtimestamp(self._started, UTC).isoformat(timespec="milliseconds")
        record = {
            "v": RECORD_VERSION,
            "id": self.id,
            "time": started.replace("+00:00", "Z"),
            **self.request.fields(),
            "status": self.status,
            "outcome": outcome,
            "error": self._error,
            "model": model,
            "api": api,
            "concurrency": self.concurrency,
            "duration_ms": ms(until - self.received_at),
        }
        typed = Record(**record, stream=False)
        if self._meter:
            self._meter.fill(typed)
        else:
            typed.chunks = 0
        return cast(dict[str, Any], msgspec.to_builtins(typed, str_keys=True))

    def matches(self, wanted: str) -> bool:
        """Whether `wanted` is part of this request's id, request id or trace id."""
        return any(wanted in each for each in (self.id, self.request.request_id, self.request.trace_id))

    def quiet_since(self) -> float:
        """When the client last got a chunk or, before the first, when it asked."""
        return self.received_at if self.waiting else self.silent_since() or math.inf

    def live(self, now: float, *, with_timeline: bool) -> Finished:
        """The record so far, which has no outcome."""
        if self._meter:  # or the silence would be as old as the last visit
            self.collect()
            self._meter.step()
        record = self._record(None, now) | {"live": True, "waiting": self.waiting}
        if (since := self.quiet_since()) < math.inf:
            record["silent_ms"] = ms(max(0.0, now - since))
        timeline = self._meter.timing.timeline if with_timeline and self._meter else None
        return Finished(record, self._started, timeline or None, {})

    def abandon(self) -> None:
        """Measuring raised. Go on without it, so that the request still gets its record."""
        if self._meter and not self._meter.unmeasured:
            self._meter.give_up("internal")
        else:
            self._meter = None
        self.request.stop_looking()
