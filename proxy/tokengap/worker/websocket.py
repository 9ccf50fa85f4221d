"""Give each response on a WebSocket a record of its own: OpenAI's Realtime API, and Responses.

Each is observed as if it had been a request with a stream of JSON lines for an answer, so it is timed,
judged and counted like any other. The relay's calls only take notes. The work is done in `step`.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import parse_qs

from tokengap.dialects import abridged, registry
from tokengap.dialects.base import Event, Unmeasurable, count, nested, safe_name
from tokengap.dialects.errors import status_of
from tokengap.dialects.responses import ENDINGS
from tokengap.dialects.websocket import MessageReader, Signal
from tokengap.http.failures import WEBSOCKET_CUT
from tokengap.http.heads import Request, Response
from tokengap.model.terms import Api, Outcome, Unmeasured
from tokengap.relay.observing import BaseObservation
from tokengap.timing.moments import Stamp

MAX_TURNS = 64  # open at once on one connection
MAX_BACKLOG_BYTES = 8 << 20
_PIECES_PER_STEP = 16
_QUERY_BYTES = 2048
# These show that an error is about another of the client's events. Old errors have only a message.
_OTHER_SUBJECTS = {
    "code": re.compile(r"^(input_audio|output_audio|item_|response_cancel|cannot_update)"),
    "param": re.compile(r"^(session|item|previous_item_id|audio|content_index)"),
    "message": re.compile(r"audio buffer|already shorter|cancellation failed", re.IGNORECASE),
}


def opens_conversation(request: Request) -> bool:
    return request.wants_websocket and registry.api_of_path(request.path) in (Api.RESPONSES, Api.REALTIME)


def model_in_query(request: Request) -> str | None:
    """The Realtime API names the model in the query. Azure calls it a deployment."""
    query = parse_qs(request.target.partition(b"?")[2][:_QUERY_BYTES].decode(errors="replace"))
    return safe_name((query.get("model") or query.get("deployment") or [""])[0])


def _is_about_another_event(error: object) -> bool:
    return any(words.search(safe_name(nested(error, key)) or "") for key, words in _OTHER_SUBJECTS.items())


def _as_line(message: bytes) -> bytes:
    return message.replace(b"\r", b" ").replace(b"\n", b" ") + b"\n"


@dataclass(eq=False)
class Turn:
    observation: BaseObservation
    lane: str | None = None  # Responses runs the requests of one `stream_id` in order
    event_id: str | None = None  # of the client's request, which an error of the Realtime API quotes
    begun: bool = False
    response_id: str | None = None


class Conversation:
    """`begin(event, size, at)` starts an observation. `visit_soon(at_once)` asks for `step` to be called."""

    def __init__(
        self,
        upgrade: Response,
        begin: Callable[[Event, int, float], BaseObservation],
        visit_soon: Callable[[bool], None],
    ) -> None:
        self.unmeasured: Unmeasured | None = None
        self._begin, self._visit_soon = begin, visit_soon
        self._headers = upgrade.values | {b"content-type": b"application/x-ndjson", b"x-tokengap-id": b""}
        self._client, self._upstream = MessageReader(), MessageReader()
        self._backlog: deque[tuple[MessageReader, bytes, Stamp]] = deque()
        self._backlog_bytes = 0
        self._reading: Iterator[None] = iter(())
        self._turns: list[Turn] = []  # the open ones, oldest first
        self._model: str | None = None  # the session's
        self._spoke_at: float | None = None  # the end of speech that nothing has answered yet
        self._last_ended: str | None = None
        self._ending: tuple[Outcome, Stamp, str | None] | None = None  # it follows the backlog
        self._closing = False  # a Close frame has been read

    @property
    def held_bytes(self) -> int:
        return self._backlog_bytes + len(self._client.message) + len(self._upstream.message)

    def from_client(self, data: bytes, stamp: Stamp) -> None:
        """The stamp's delay says for how long the client had taken nothing of ours."""
        self._note(self._client, data, stamp)

    def from_upstream(self, data: bytes, stamp: Stamp) -> None:
        self._note(self._upstream, data, stamp)

    def close(self, outcome: Outcome, stamp: Stamp, error: str | None) -> None:
        """The responses that are open end in this way. The stamp is as in `from_client`."""
        self._ending = self._ending or (outcome, stamp, error)
        self._visit_soon(False)

    def _note(self, side: MessageReader, data: bytes, stamp: Stamp) -> None:
        if not (self.unmeasured or self._ending or self._backlog_bytes > MAX_BACKLOG_BYTES):
            self._backlog.append((side, data, stamp))
            self._backlog_bytes += len(data)
            self._visit_soon(self._backlog_bytes > abridged.END_BYTES)

    def step(self) -> bool:
        """Read a bounded amount of the backlog, and say whether there is more."""
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            self.give_up(Unmeasured.OVERLOAD, self._backlog[-1][2][1])
        for _ in range(_PIECES_PER_STEP):
            if next(self._reading, True):
                if not self._backlog:
                    if self._ending:
                        self._end_all(*self._ending)
                    return False
                self._reading = self._read(*self._backlog.popleft())
        return True

    def give_up(self, reason: Unmeasured, at: float) -> None:
        """A WebSocket has no mark at which reading could start again."""
        self.unmeasured, self._reading, self._backlog_bytes = reason, iter(()), 0
        self._backlog.clear()
        self._client, self._upstream = MessageReader(), MessageReader()
        for turn in self._turns:
            self._respond(turn)
            turn.observation.give_up(reason)
        self._end_all(Outcome.OK, (at, at, None), None)

    def _read(self, side: MessageReader, data: bytes, stamp: Stamp) -> Iterator[None]:
        try:
            for message in side.feed(data):
                if message is Signal.BUSY or self._closing:
                    yield
                elif message is Signal.CLOSE:  # whoever sends the first; the server ends TCP either way
                    self._close(side is self._client, stamp)
                elif isinstance(event := abridged.parse(message), dict):
                    if side is self._client:
                        self._from_client(event, side.size, stamp[0])
                    else:
                        self._from_upstream(event, message, stamp)
            self._backlog_bytes -= len(data)
        except Unmeasurable as error:
            self.give_up(error.reason, stamp[1])

    def _from_client(self, event: Event, size: int, at: float) -> None:
        if event.get("type") == "response.create":
            turn = self._open(event, size, at)
            turn.lane, turn.event_id = safe_name(event.get("stream_id")), safe_name(event.get("event_id"))

    def _from_upstream(self, event: Event, message: bytes, stamp: Stamp) -> None:
        name = safe_name(event.get("type")) or ""
        if name == "error":
            self._refuse(event, message, stamp)
        elif name.startswith("session."):
            self._model = safe_name(nested(event, "session", "model")) or self._model
        elif name.startswith("input_audio_buffer.") and not name.endswith("committed"):
            self._spoke_at = stamp[0] if name.endswith("speech_stopped") else None
        elif name.startswith("response.") and (turn := self._turn_of(name, event, stamp[0])):
            turn.observation.see([(_as_line(message), stamp)])
            if name in ENDINGS:
                interrupted = name == "response.done" and nested(event, "response", "status") == "cancelled"
                self._end(turn, Outcome.CLIENT_ABORT if interrupted else Outcome.OK, stamp)

    def _turn_of(self, name: str, event: Event, at: float) -> Turn | None:
        """Realtime's events name their response. Those of Responses name only their lane."""
        response_id = safe_name(event.get("response_id") or nested(event, "response", "id"))
        if name.startswith("response.steer") or (response_id and response_id == self._last_ended):
            return None
        lane, created = safe_name(event.get("stream_id")), name == "response.created"
        turns = [turn for turn in self._turns if turn.lane == lane]
        for turn in turns:
            if turn.begun and (turn.response_id == response_id or not (response_id or created)):
                return turn
        waiting = next((turn for turn in turns if not turn.begun), None)
        if waiting is None:
            if not created:
                return None
            # The server began it: after the user's speech, or to go on from a steered response.
            waiting = self._open({"model": nested(event, "response", "model")}, 0, self._spoke_at or at)
        waiting.lane, waiting.response_id = lane, response_id
        self._respond(waiting)
        return waiting

    def _refuse(self, event: Event, message: bytes, stamp: Stamp) -> None:
        """An error need not be about a response: any event of the client's can cause one."""
        lane, cause = safe_name(event.get("stream_id")), safe_name(nested(event, "error", "event_id"))
        turns = [turn for turn in self._turns if turn.lane == lane and cause in (None, turn.event_id)]
        if "event_id" in event:  # Realtime, where a response that has begun always has its `response.done`
            if cause is None and _is_about_another_event(event.get("error")):
                return
            # A mistake in a request that has an `event_id` would have quoted it.
            mistake = cause is None and status_of(event) not in (429, 500, None)
            turns = [turn for turn in turns if not (turn.begun or (mistake and turn.event_id))]
        if not turns:
            return
        turn, status = turns[0], count(event.get("status")) or 0
        if turn.begun:
            turn.observation.see([(_as_line(message), stamp)])
        else:
            self._respond(turn, status if 400 <= status < 600 else status_of(event) or 500)
        self._end(turn, Outcome.OK, stamp)

    def _open(self, event: Event, size: int, at: float) -> Turn:
        if len(self._turns) == MAX_TURNS:
            raise Unmeasurable(Unmeasured.OVERLOAD)
        self._spoke_at = None
        model = safe_name(event.get("model")) or self._model
        self._turns.append(Turn(self._begin(event | {"model": model}, size, at)))
        return self._turns[-1]

    def _respond(self, turn: Turn, status: int = 200) -> None:
        if not turn.begun:
            turn.begun = True
            turn.observation.respond(Response(values=self._headers, status=status), has_body=True)

    def _end(self, turn: Turn, outcome: Outcome, stamp: Stamp, error: str | None = None) -> None:
        self._turns.remove(turn)
        self._last_ended = turn.response_id or self._last_ended
        _, at, delay = stamp
        turn.observation.end(outcome, at, error, delay.blocked_seconds if delay else 0.0)

    def _close(self, by_client: bool, stamp: Stamp) -> None:
        self._closing = True
        if by_client:
            self._end_all(Outcome.CLIENT_ABORT, stamp, None)
        else:
            self._end_all(Outcome.UPSTREAM_CUT, stamp, WEBSOCKET_CUT)

    def _end_all(self, outcome: Outcome, stamp: Stamp, error: str | None) -> None:
        while self._turns:
            self._end(self._turns[0], outcome, stamp, error)
