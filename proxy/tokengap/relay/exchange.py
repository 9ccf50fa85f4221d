"""One request and its response, from the parsed head to the one ending that all of them share."""

import asyncio
import math
from time import monotonic
from typing import TYPE_CHECKING, Literal

from tokengap.core import kernel
from tokengap.core.kernel import Ancillary
from tokengap.core.wire import Wire
from tokengap.http import bodies, headers, heads
from tokengap.model.units import duration
from tokengap.relay.outflow import Outflow
from tokengap.relay.tunnel import Tunnel
from tokengap.relay.upload import Upload
from tokengap.relay.upstream import Unreachable

if TYPE_CHECKING:
    from tokengap.relay.client import Client

Afterwards = Literal["keep", "close", "cut", "drop"]  # what becomes of the client's connection

_SAFE_TO_REPEAT = (b"GET", b"HEAD", b"OPTIONS")
_UPLOAD_CHECK_SECONDS = 0.25
_TIMEOUTS = {  # by setting: the outcome, the status, and what happened
    "client_timeout": ("client_timeout", 408, "the client made no progress"),
    "first_byte_timeout": ("upstream_timeout", 504, "upstream sent no answer"),
    "silence_timeout": ("upstream_timeout", 504, "upstream was silent"),
}


class Exchange:
    def __init__(self, client: "Client", request: heads.Request, received_at: float) -> None:
        self._client = client
        self._server = server = client.server
        self._request = request
        self._observation = server.observer.begin(request, received_at)
        self._upload: Upload | None = None
        self._upstream: Wire | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._may_repeat = False
        self._response_head = heads.HeadBuffer()
        self._response: heads.Response | None = None
        self._outflow: Outflow | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._keep_alive = False
        self._fault: tuple[str, str] | None = (
            None  # upstream's, kept until the client has all that came before
        )
        self._ended = False

    def start(self, data: bytes) -> bytes:
        """Returns the bytes beyond this request."""
        server, request, settings = self._server, self._request, self._server.settings
        if 0 < settings.max_requests < self._observation.concurrency:
            message = f"over {settings.max_requests} requests at once (--max-requests)"
            self.fail("rejected", 503, "too_many_requests", message)
            return b""
        head = headers.for_upstream(request, settings, self._client.peer)
        self._upload = Upload(request, head, self._client.wire, self._observation.request)
        rest = self.on_client_data(data)
        if self._ended:
            return b""
        if request.http11 and not self._upload.body.done and headers.expects_continue(request):
            self._client.wire.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._observation.requested_at = monotonic()
        if upstream := server.pool.take():
            self._may_repeat = request.method in _SAFE_TO_REPEAT and not (
                request.chunked or request.content_length
            )
            self._attach(upstream)
        else:
            self._connecting = server.loop.create_task(self._connect())
        self._check_again(math.inf)
        return rest

    async def _connect(self) -> None:
        try:
            upstream = await self._server.pool.connect()
        except Unreachable as error:
            self._connecting = None
            self.fail(
                "rejected" if error.status == 503 else "upstream_unreachable",
                error.status,
                error.code,
                str(error),
            )
        else:
            self._connecting = None
            self._attach(upstream)

    def _attach(self, upstream: Wire) -> None:
        assert self._upload
        self._upstream = upstream
        upstream.on_data, upstream.on_end = self._on_head_data, self._on_upstream_end
        self._upload.attach(upstream)

    def on_client_data(self, data: bytes) -> bytes:
        assert self._upload
        rest = self._upload.feed(data)
        if self._upload.body.error:
            self.fail("rejected", 400, "bad_request", self._upload.body.error)
            return b""
        return rest

    def on_client_drain(self) -> None:
        if self._outflow:
            self._outflow.on_drain()
        elif self._upstream:
            self._upstream.resume()

    def _on_head_data(self, data: bytes, ancillary: Ancillary) -> None:
        assert self._upstream
        self._may_repeat = False
        while data:
            self._response_head.data += data
            try:
                if not (found := self._response_head.take()):
                    return
                response, data = heads.parse_response(found[0]), found[1]
                if response.status == 101 and not self._request.wants_websocket:
                    raise heads.BadMessage("it switches protocols unasked")
            except heads.BadMessage as error:
                self.fail(
                    "upstream_error", 502, "bad_response", f"upstream's response cannot be read: {error}"
                )
                return
            if response.status >= 200:
                self._respond(response, data, ancillary)
                return
            if response.status == 101:
                self._upgrade(response, data)
                return
            informs = response.status != 100 and self._request.http11
            if informs and not self._client.wire.write(headers.for_client(response, [])):
                self._upstream.pause()

    def _respond(self, response: heads.Response, data: bytes, ancillary: Ancillary) -> None:
        assert self._upstream and self._upload
        request, server, wire, observation = self._request, self._server, self._client.wire, self._observation
        self._response = response
        body = bodies.of_response(response, request.method)
        sized = isinstance(body, bodies.Sized)
        chunked = request.http11 and not sized
        framed = sized or chunked
        self._keep_alive = request.keep_alive and framed and self._upload.body.done and not server.leaving

        stream = observation.respond(response, has_body=not body.done)
        added = headers.own_fields(observation.id, request, chunked=chunked, keep_alive=self._keep_alive)
        if stream and server.settings.unbuffer:
            added.append((b"X-Accel-Buffering", b"no"))
        wire.limit_unsent(stream)
        outflow = self._outflow = Outflow(
            self._upstream, wire, body, observation, server.watch, server.queue_total, chunked=chunked
        )
        outflow.on_body_end, outflow.on_flushed = self._on_body_end, self._end_if_flushed
        self._upstream.on_data = outflow.on_data
        self._upstream.resume()
        outflow.start(headers.for_client(response, added), data, ancillary)

    def _upgrade(self, response: heads.Response, data: bytes) -> None:
        assert self._upstream
        self._response, wire = response, self._client.wire
        self._observation.respond(response, has_body=False)
        added = headers.own_fields(self._observation.id, self._request)
        added += [(b"Connection", b"Upgrade"), (b"Upgrade", response.values.get(b"upgrade", b"websocket"))]
        tunnel = Tunnel(wire, self._upstream, lambda: self._end("ok", "close"))
        tunnel.forward(self._upstream, wire, headers.for_client(response, added) + data)
        tunnel.forward(wire, self._upstream, self._client.take_unread())

    def _on_body_end(self) -> None:
        assert self._outflow and self._upstream and self._upload and self._response
        upstream, error = self._upstream, self._outflow.body.error
        settled = (
            self._upload.body.done and upstream.unsent is None and not (upstream.broken or upstream.ended)
        )
        if not error and settled and self._response.keep_alive and not self._outflow.surplus:
            self._upstream = None
            self._server.pool.give_back(upstream, streamed=self._observation.stream)
        self._leave_upstream(("upstream_cut", error) if error else None)

    def _on_upstream_end(self, error: Exception | None) -> None:
        assert self._upstream
        if self._may_repeat:  # an idle connection was closed just as we used it
            self._may_repeat = False
            self._upstream.close()
            self._upstream = None
            self._connecting = self._server.loop.create_task(self._connect())
        elif not self._outflow:
            self.fail("upstream_cut", 502, "upstream_cut", "upstream closed the connection without an answer")
        elif error is None and type(self._outflow.body) is bodies.Body:
            self._observation.ended_by_close = True
            self._leave_upstream(None)
        else:
            self._leave_upstream(("upstream_cut", "upstream closed the connection before the body's end"))

    def _leave_upstream(self, fault: tuple[str, str] | None) -> None:
        assert self._outflow
        if self._upstream:
            self._upstream.close()
        self._upstream, self._fault = None, fault
        self._outflow.upstream_left(complete=fault is None)
        self._end_if_flushed()

    def _end_if_flushed(self) -> None:
        assert self._outflow and self._response
        if self._upstream or self._outflow.queue:
            return
        if self._fault:
            self._end(self._fault[0], self._cut(), self._fault[1])
        else:
            self._end("ok", "keep" if self._keep_alive else "close")

    def _cut(self) -> Afterwards:
        """A close shows a framed body to be incomplete. For any other, only a reset can."""
        sized = self._outflow and isinstance(self._outflow.body, bodies.Sized)
        return "close" if self._request.http11 or sized else "cut"

    def _deadline(self) -> tuple[float, str]:
        assert self._upload
        settings, upload, outflow = self._server.settings, self._upload, self._outflow
        if self._client.wire.unsent is not None:
            since, name = self._client.wire.progress_at, "client_timeout"
        elif self._response and not outflow:
            return math.inf, ""  # a WebSocket may be quiet for as long as it likes
        elif outflow and outflow.read_at:
            since, name = outflow.read_at, "silence_timeout"
        else:
            sending = not (upload.body.done or upload.waits_for_upstream)
            since, name = upload.moved_at, "client_timeout" if sending else "first_byte_timeout"
        return since + getattr(settings, name), name

    def _check_again(self, seconds: float) -> None:
        """No deadline can be set nearer than the shortest timeout, so reads need not touch the timer."""
        assert self._upload
        longest = min(
            self._server.shortest_timeout, math.inf if self._upload.body.done else _UPLOAD_CHECK_SECONDS
        )
        self._timer = self._server.loop.call_later(min(seconds, longest), self._check_timeouts)

    def _check_timeouts(self) -> None:
        assert self._upload
        if self._upload.waits_for_upstream and kernel.peer_has_left(self._client.wire.sock):
            self.on_client_lost()  # we are not reading from it, so nothing else would tell
        if self._upstream and self._deadline()[0] <= monotonic():
            self._upstream.poll()  # if this process was frozen, the silence was ours
        if self._ended:
            return
        (deadline, name), now = self._deadline(), monotonic()
        if deadline > now:
            self._check_again(deadline - now + 0.002)
            return
        outcome, status, happened = _TIMEOUTS[name]
        limit = duration(getattr(self._server.settings, name) * 1000)
        self.fail(outcome, status, name, f"{happened} for {limit} (--{name.replace('_', '-')})")

    def fail(self, outcome: str, status: int, code: str, message: str) -> None:
        """Answer with an error of our own or, if the response has begun, cut it."""
        if self._ended:
            return
        wire = self._client.wire
        if self._response or wire.unsent is not None:
            self._end(outcome, self._cut() if wire.unsent is None else "drop", message)
        else:
            self._observation.status = status
            wire.write(headers.own_error(self._observation.id, self._request, status, code, message))
            self._end(outcome, "close", message)

    def on_client_lost(self) -> None:
        self._end("client_abort", "drop")

    def _end(self, outcome: str, afterwards: Afterwards, error: str | None = None) -> None:
        if self._ended:
            return
        self._ended = True
        if self._timer:
            self._timer.cancel()
        if self._connecting:
            self._connecting.cancel()
        if self._outflow:
            self._outflow.abandon()
        if self._upstream:
            self._upstream.close()
        self._upstream = self._upload = self._outflow = self._timer = self._connecting = None
        self._observation.end(outcome, monotonic(), error)
        self._client.exchange_ended(afterwards)
