"""Keep what is known about one request, from its headers to its record.

The relay's calls only take notes here. The work is done later, in `measuring.visit`.
"""

from functools import partial
from time import monotonic, time
from typing import Protocol

from tokengap.config.settings import Settings
from tokengap.dialects import bedrock
from tokengap.dialects.base import Event
from tokengap.http.heads import Request, Response
from tokengap.ipc.messages import Finished, Report
from tokengap.model.budgets import Budgets
from tokengap.model.metrics import Target
from tokengap.model.terms import UNKNOWN_MODEL, Cause, Outcome, Unmeasured
from tokengap.relay.observing import BaseObservation
from tokengap.timing.meter import Meter
from tokengap.timing.moments import Delay, Read, Stamp
from tokengap.timing.rows import Notes
from tokengap.timing.samples import Silence, Thresholds
from tokengap.worker.request import RequestFacts, printable_id
from tokengap.worker.tags import read_tags
from tokengap.worker.tally import Tally
from tokengap.worker.websocket import MAX_BACKLOG_BYTES, Conversation, model_in_query, opens_conversation

URGENT_BACKLOG_BYTES = 64 << 10


class Owner(Protocol):
    """This is what an observation and its visits need of the worker's `Observer`."""

    settings: Settings
    report: Report
    load: int  # requests running on all workers
    behind: bool  # First chunks have been waiting for their visits since before the last tick.

    def begin_within(self, connection: "Observation", request: Request, at: float) -> "Observation": ...
    def stopped_waiting(self) -> None: ...
    def most_waiting(self, start: float, end: float) -> int: ...
    def visit_soon(self, observation: "Observation", at_once: bool = False) -> None: ...
    def note_held_bytes(self, observation: "Observation", held: int) -> None: ...
    def ended(self, observation: "Observation") -> None: ...
    def tally(self, target: Target) -> Tally: ...
    def record(self, observation: "Observation", finished: Finished) -> None: ...


class Observation(BaseObservation):
    def __init__(self, owner: Owner, request: Request, received_at: float, concurrency: int) -> None:
        super().__init__(received_at, concurrency)
        self.owner = owner
        self.request = RequestFacts(request)
        self.started = time() - (monotonic() - received_at)  # Unix time
        self.tags: dict[str, str] = {}
        self.served_by: str | None = None
        self.upstream_tap_id: str | None = None
        self.bodiless = False  # the response's headers say so
        self.fixed_target: Target | None = None
        self.meter: Meter | None = None
        self.connection: Observation | None = None  # the WebSocket that carries it
        self.conversation: Conversation | None = None  # if it is a WebSocket itself
        self.upgrade = request if opens_conversation(request) else None
        self.waiting = True  # for its first chunk
        self.ended_at: float | None = None
        self.outcome = Outcome.OK
        self.error: str | None = None
        self.blocked_seconds = 0.0
        # Its visits keep these.
        self.visit_queued = self.progress_reported = self.stalled = self.recorded = False
        self.held_bytes = 0
        self.unreported_silences: list[Silence] = []
        if self.upgrade:  # A client that is refused the connection gets no output.
            self.request.peek.assume(model_in_query(request), stream=True)
        self._tag(request)

    @property
    def stream(self) -> bool:
        return self.meter is not None and self.meter.reader.stream

    def see_request_body(self, payload: bytes) -> None:
        self.request.body_bytes += len(payload)
        self.request.peek.feed(payload)

    def upgraded(self, response: Response) -> bool:
        if request := self.upgrade:
            self.request.peek.assume(self.request.peek.model, stream=False)
            begin = partial(self._begin_turn, request)
            self.conversation = Conversation(response, begin, partial(self.owner.visit_soon, self))
        return self.conversation is not None

    def _begin_turn(self, request: Request, event: Event, body_bytes: int, at: float) -> "Observation":
        turn = self.owner.begin_within(self, request, at)
        turn.upstream_address = self.upstream_address
        turn.request.peek.assume(model_in_query(request) or event["model"], stream=True, event=event)
        turn.request.body_bytes, turn.request.retry = body_bytes, None  # the handshake's is not this one's
        return turn

    def respond(self, response: Response, *, has_body: bool) -> bool:
        self.status, self.upstream_tap_id = response.status, printable_id(response, b"x-tokengap-id")
        self.bodiless = not has_body
        self._tag(response)
        if has_body and 200 <= response.status < 300:
            self.meter = Meter(
                self.request.path,
                response.text(b"content-type"),
                response.text(b"content-encoding"),
                received_at=self.received_at,
                requested_at=self.requested_at,
                connected_at=self.connected_at,
                uploaded_at=self.uploaded_at,
                thresholds=self._thresholds(),
                load=self.concurrency,
                count_waiting=self.owner.most_waiting,
                final_thresholds=self._thresholds if self.owner.settings.models else None,
            )
            reader = self.meter.reader
            reader.head_counts = bedrock.counts_in(response.values)
            if reader.stream and reader.expects_chunks:
                return True
            if not reader.stream and response.content_length is None and self.request.peek.asks_for_stream:
                return True  # it is mislabelled
        self.stop_waiting()
        return self.stream

    def _thresholds(self) -> Thresholds:
        budgets = self.budgets()
        return Thresholds(budgets.stall_threshold, budgets.ttft_p99_budget, budgets.tbt_p99_budget)

    def _tag(self, head: Request | Response) -> None:
        if (settings := self.owner.settings).tag:
            own = (tag for tag in settings.tag if tag.from_response == isinstance(head, Response))
            self.tags |= (found := read_tags(head, own, settings.tag_key or ""))
            if isinstance(head, Response) and "replica" not in self.tags:
                self.served_by = "/".join(found.values()) or None

    def see(self, reads: list[Read] | Notes) -> None:
        meter = self.meter
        if meter is not None and not meter.unmeasured:
            meter.add(reads)
            # To relay it in Python would put the worker further behind. If it has had no output yet, its
            # first chunk is then noticed only at a regular visit, though with its true times.
            if self.visit_queued and self.owner.behind:
                self.may_go_to_core = self.stream
            # Until the first chunk is found, every read is looked at soon.
            if meter.backlog_bytes > (0 if self.waiting else URGENT_BACKLOG_BYTES):
                if meter.backlog_bytes > MAX_BACKLOG_BYTES:
                    meter.shed_backlog()
                self.owner.visit_soon(self, at_once=meter.backlog_bytes > URGENT_BACKLOG_BYTES)
        elif self.conversation:
            for data, stamp in reads:
                self.conversation.from_upstream(data, stamp)

    def see_client(self, data: bytes, arrived_at: float) -> None:
        if self.conversation:
            self.conversation.from_client(data, self._client_stamp(arrived_at))

    def see_close(self, outcome: Outcome, error: str | None) -> None:
        if self.conversation:
            self.conversation.close(outcome, self._client_stamp(monotonic()), error)

    def _client_stamp(self, at: float) -> Stamp:
        return at, at, None if self.unsent_since is None else Delay(max(0.0, at - self.unsent_since))

    def give_up(self, reason: Unmeasured) -> None:
        if self.meter:
            self.meter.give_up(reason)
        if self.conversation:
            self.conversation.give_up(reason, monotonic())

    def end(self, outcome: Outcome, at: float, error: str | None, blocked_seconds: float = 0.0) -> None:
        self.ended_at, self.outcome, self.error, self.blocked_seconds = at, outcome, error, blocked_seconds
        self.stop_waiting()
        self.owner.ended(self)

    def stop_waiting(self) -> None:
        if self.waiting:
            self.waiting = False
            self.owner.stopped_waiting()

    @property
    def exemplar(self) -> dict[str, str]:
        trace_id = self.request.trace_id
        return {"id": self.id, "trace_id": trace_id} if trace_id else {"id": self.id}

    @property
    def blocked_since(self) -> float | None:
        return (self.connection or self).unsent_since

    def quiet_since(self) -> float | None:
        """Return since when the client has been waiting for a chunk, if it is."""
        meter = self.meter
        if self.waiting:
            return self.uploaded_at or self.received_at
        if meter is None or meter.unmeasured or (meter.answered and self.blocked_since is None):
            return None
        return meter.last_sent_at

    def excuse(self) -> str | None:
        """Return what explains the silence: a client that is not reading, or what the stream has said."""
        if self.blocked_since is not None:
            return Cause.CLIENT
        return self.meter.waiting_for if self.meter else None

    def target(self) -> Target:
        """Return its model and its API, as far as they are known."""
        if self.fixed_target:
            return self.fixed_target
        reader = self.meter.reader if self.meter else None
        model = self.request.peek.model or (reader and reader.dialect.model) or UNKNOWN_MODEL
        return Target(model, reader.api if reader else self.request.peek.api, 200 <= (self.status or 0) < 300)

    def fix_target(self) -> Target:
        """From the first sample on, a request's labels never change."""
        if self.fixed_target is None:
            self.fixed_target = self.target()
            self.request.peek.close()
        return self.fixed_target

    def budgets(self) -> Budgets:
        settings = self.owner.settings
        return settings.budgets_of(self.target().model) if settings.models else settings
