"""Relay one request and its response, from the parsed head to the one ending that all of them share.

states.py has the states that it goes through.
"""

import asyncio
import logging
import math
from time import monotonic

from tokengap.core import kernel
from tokengap.core.faults import log_fault
from tokengap.core.kernel import Ancillary
from tokengap.core.wire import Wire
from tokengap.http import bodies, failures, headers, heads
from tokengap.http.failures import Failure
from tokengap.model.terms import Outcome
from tokengap.relay import refusals
from tokengap.relay.outflow import Outflow
from tokengap.relay.shared import Connection
from tokengap.relay.states import NEXT, Afterwards, State
from tokengap.relay.tunnel import HALF_CLOSED_SECONDS, Tunnel
from tokengap.relay.upload import Upload
from tokengap.upstream.dialling import Link
from tokengap.upstream.sockets import Endpoint

_SAFE_TO_REPEAT = (b"GET", b"HEAD", b"OPTIONS")
_UPLOAD_CHECK_SECONDS = 0.25
_CHECK_TIMES = 100  # in the time between two checks of one stream
_REFUSAL_SECONDS = 0.5  # a server refuses a client certificate within a round trip
_VANISHED = "vanished: its host no longer answers"

logger = logging.getLogger("tokengap")


class Exchange:
    _upload: Upload  # once it has left NEW
    _link: Link  # from WAITING on; by FLUSHING it is closed or back in the pool
    _upstream: Wire  # the link's
    _connecting: asyncio.Task[None]  # in CONNECTING
    _outflow: Outflow  # from RESPONDING or TUNNELLING on
    _tunnel: Tunnel  # in TUNNELLING
    _reusable: bool  # from RESPONDING on: upstream has not said that it will close
    _keep_alive: bool  # from RESPONDING on: we have not told the client that we will close
    _cut: Failure | None  # in FLUSHING: upstream's fault, kept until the client has all that came before

    def __init__(self, client: Connection, request: heads.Request, received_at: float) -> None:
        self._state = State.NEW
        self._client = client
        self._shared = client.shared
        self._request = request
        self._observation = client.shared.observe(request, received_at)
        self._response_head = heads.HeadBuffer()
        self._may_repeat = False
        self._refusal: str | None = None  # why upstream refused the request, if we know

    def _enter(self, state: State) -> None:
        if state not in NEXT[self._state]:
            raise RuntimeError(f"an exchange cannot go from {self._state} to {state}")
        self._state = state

    def start(self, data: bytes) -> bytes:
        client, request, settings = self._client, self._request, self._shared.settings
        if 0 < settings.max_requests < self._observation.concurrency:
            message = f"over {settings.max_requests} requests at once (--max-requests)"
            self.fail(failures.no_room("too_many_requests", message))
            return b""
        head = headers.for_upstream(request, settings, client.peer)
        upload = self._upload = Upload(request, head, client.wire, self._observation)
        rest = upload.feed(data)
        if upload.body.error:
            self.fail(failures.bad_request(upload.body.error))
            return b""
        if not upload.body.done and headers.expects_continue(request):
            client.wire.write(headers.CONTINUE)
        self._observation.requested_at = monotonic()
        endpoint = self._shared.pool.next_endpoint()
        if link := self._shared.pool.take(endpoint):
            self._may_repeat = request.method in _SAFE_TO_REPEAT and not request.has_body
            self._attach(link)
        elif link := self._shared.pool.connect_at_once(endpoint):
            self._observation.connected_at = link.made_at
            self._attach(link)
        else:
            self._begin_connecting(endpoint)
        self._check_again(math.inf)
        return rest

    def _begin_connecting(self, endpoint: Endpoint | None) -> None:
        self._enter(State.CONNECTING)
        self._connecting = asyncio.create_task(self._connect(endpoint))

    async def _connect(self, endpoint: Endpoint | None) -> None:
        try:
            link = await self._shared.pool.connect(endpoint)
            self._observation.connected_at = link.made_at
            self._attach(link)
        except Failure as failure:
            self._observation.upstream_address = failure.upstream_address
            self.fail(failure)
        except Exception as error:
            log_fault(error)
            self.fail(failures.OWN_FAULT)

    def _attach(self, link: Link) -> None:
        self._enter(State.WAITING)
        self._link, self._observation.upstream_address = link, link.address
        upstream = self._upstream = link.wire
        upstream.on_data, upstream.on_end = self._on_head_data, self._on_upstream_end
        self._upload.attach(upstream)

    def on_client_data(self, data: bytes, ancillary: Ancillary) -> bytes:
        body = self._upload.body
        if body.done:
            return data
        rest = self._upload.feed(data)
        if body.error:
            self.fail(failures.bad_request(body.error))
        elif body.done:
            now = monotonic()  # the request's start bounds a stamp that a step of the wall clock has moved
            self._observation.uploaded_at = max(kernel.arrived_at(ancillary, now), self._upload.began_at)
        return rest

    def on_client_drain(self) -> None:
        if self._state is State.WAITING:  # it has taken an interim response
            self._upstream.resume()
        elif self._state in (State.RESPONDING, State.FLUSHING):
            self._outflow.on_drain()

    def on_client_end(self, error: Exception | None) -> None:
        if failures.is_ours(error):
            self.fail(failures.OWN_FAULT)
        elif isinstance(error, TimeoutError):
            self._end(Outcome.CLIENT_TIMEOUT, Afterwards.DROP, f"the client {_VANISHED}")
        else:
            self._end(Outcome.CLIENT_ABORT, Afterwards.DROP)

    def _on_head_data(self, data: bytes, ancillary: Ancillary) -> None:
        self._may_repeat = False
        while data:
            try:
                if not (found := self._response_head.feed(data)):
                    return
                response, data = heads.parse_response(found[0]), found[1]
                if response.status == 101 and not self._request.wants_websocket:
                    raise heads.BadMessage("it switches protocols, but the request did not ask for that")
            except heads.BadMessage as error:
                self.fail(failures.bad_response(str(error)))
                return
            if response.status >= 200:
                self._respond(response, data, ancillary)
                return
            if response.status == 101:
                self._upgrade(response, data, ancillary)
                return
            informs = response.status != 100 and self._request.http11
            if informs and not self._client.wire.write(headers.for_client(response, [])):
                self._upstream.pause()

    def _respond(self, response: heads.Response, data: bytes, ancillary: Ancillary) -> None:
        request, shared, wire, observation = self._request, self._shared, self._client.wire, self._observation
        body = bodies.of_response(response, request.method)
        sized = isinstance(body, bodies.Sized)
        chunked = request.http11 and not sized
        framed = sized or chunked
        self._keep_alive = request.keep_alive and framed and self._upload.body.done and not shared.leaving
        self._reusable = response.keep_alive

        if response.status in refusals.STATUSES and (
            found := refusals.recognise(request, response, data, self._upstream.tls, shared.settings)
        ):
            observation.setup_fault, self._refusal = found
            logger.warning("%s", self._refusal)
        stream = observation.respond(response, has_body=not body.done)
        added = headers.own_fields(observation.id, request, chunked=chunked, keep_alive=self._keep_alive)
        if stream:
            shared.responder.note_stream(request, response)
            if shared.settings.unbuffer:
                added.append(headers.UNBUFFERED)
        head = headers.for_client(response, added)
        wire.limit_unsent(stream)
        outflow = self._make_outflow(body, chunked=chunked)
        self._enter(State.RESPONDING)
        outflow.on_body_end, outflow.on_flushed = self._on_body_end, self._end_if_flushed
        self._upstream.on_data = outflow.on_data
        self._upstream.resume()
        outflow.start(head, data, ancillary)

    def _make_outflow(self, body: bodies.Body, *, chunked: bool) -> Outflow:
        core, total = self._shared.core, self._shared.queue_total
        self._outflow = Outflow(
            self._upstream, self._client.wire, body, self._observation, core, total, chunked=chunked
        )
        return self._outflow

    def _upgrade(self, response: heads.Response, data: bytes, ancillary: Ancillary) -> None:
        observation, wire = self._observation, self._client.wire
        observation.respond(response, has_body=False)
        added = headers.own_fields(observation.id, self._request)
        added += [(b"Connection", b"Upgrade"), (b"Upgrade", response.values.get(b"upgrade", b"websocket"))]
        wire.limit_unsent(observation.upgraded(response))
        outflow = self._make_outflow(bodies.Body(), chunked=False)
        self._tunnel = Tunnel(wire, self._upstream, outflow, observation, self._on_tunnel_end)
        self._enter(State.TUNNELLING)
        self._check_again(math.inf)
        if early := self._client.take_unread():
            self._tunnel.from_client(early, [])
        if self._state is State.TUNNELLING:
            outflow.start(headers.for_client(response, added), data, ancillary)

    def _on_tunnel_end(self, source: Wire, error: Exception | None) -> None:
        if not (failures.is_ours(error) or isinstance(error, TimeoutError)):
            self._observation.see_close(Outcome.CLIENT_ABORT, None)  # upstream's end has been seen already
            self._end(Outcome.OK, Afterwards.CLOSE if source is self._upstream else Afterwards.DROP)
        elif source is self._upstream:
            self._on_upstream_end(error)
        else:
            self.on_client_end(error)

    def _on_body_end(self) -> None:
        upstream, error = self._upstream, self._outflow.body.error
        settled = (
            self._upload.body.done and upstream.unsent is None and not (upstream.broken or upstream.ended)
        )
        reuse = self._reusable and settled and not (error or self._outflow.surplus)
        self._leave_upstream(failures.upstream_cut(error) if error else None, reuse=reuse)

    def _on_upstream_end(self, error: Exception | None) -> None:
        what = _VANISHED if isinstance(error, TimeoutError) else "closed the connection"
        if failures.is_ours(error):
            self.fail(failures.OWN_FAULT)
        elif self._may_repeat:  # an idle connection was closed just as we used it
            self._may_repeat = False
            self._upstream.close()
            self._begin_connecting(self._link.endpoint)
        elif self._was_certificate_refused():
            self.fail(failures.certificate_refused(self._shared.settings))
        elif self._state is not State.RESPONDING:
            when = " without an answer" if self._state is State.WAITING else ""
            self.fail(failures.upstream_cut(f"upstream {what}{when}"))
        elif error is None and type(self._outflow.body) is bodies.Body:
            self._leave_upstream(None)
        else:
            self._leave_upstream(failures.upstream_cut(f"upstream {what} before the body's end"))

    def _was_certificate_refused(self) -> bool:
        """Say whether upstream refused our certificate.

        Then the connection ends with a TLS alert, or at once and with no sign of acceptance.
        """
        tls, made_at = self._upstream.tls, self._observation.connected_at
        if not (self._state is State.WAITING and tls and tls.certificate_asked and made_at):
            return False
        return not tls.accepted and (tls.error is not None or monotonic() - made_at < _REFUSAL_SECONDS)

    def _leave_upstream(self, cut: Failure | None, *, reuse: bool = False) -> None:
        self._outflow.upstream_left(complete=cut is None)
        self._enter(State.FLUSHING)
        self._cut = cut
        if reuse:
            self._shared.pool.give_back(self._link, streamed=self._observation.stream)
        else:
            self._upstream.close()
        self._end_if_flushed()

    def _end_if_flushed(self) -> None:
        if self._state is not State.FLUSHING or self._outflow.queue:
            return
        if self._cut:
            self.fail(self._cut)
        else:
            self._end(Outcome.OK, Afterwards.KEEP if self._keep_alive else Afterwards.CLOSE, self._refusal)

    def _deadline(self) -> tuple[float, str | None]:
        """Return the next deadline and its setting's name. A half-closed WebSocket's has no setting."""
        upload, wire = self._upload, self._client.wire
        name: str | None
        if wire.unsent is not None:
            since, name = wire.progress_at, "client_timeout"
        elif self._state is State.TUNNELLING:
            since, name = self._tunnel.waiting_since()
        elif self._state in (State.RESPONDING, State.FLUSHING) and (read_at := self._outflow.read_at):
            since, name = read_at, "silence_timeout"
        else:
            sending = not (upload.body.done or upload.waits_for_upstream)
            since, name = upload.moved_at, "client_timeout" if sending else "first_byte_timeout"
        return since + (getattr(self._shared.settings, name) if name else HALF_CLOSED_SECONDS), name

    def _check_again(self, seconds: float) -> None:
        """No deadline can be set nearer than the shortest timeout, so reads need not touch the alarm."""
        settings = self._shared.settings
        usual = _UPLOAD_CHECK_SECONDS
        if self._upload.body.done:  # The checks of many streams then coincide, which costs less.
            usual = 2 * kernel.PROBE_SECONDS
            usual -= monotonic() % (usual / _CHECK_TIMES)
        if self._state is State.TUNNELLING:
            usual = HALF_CLOSED_SECONDS
        soonest = min(
            seconds, usual, settings.client_timeout, settings.first_byte_timeout, settings.silence_timeout
        )
        self._client.alarm.set(soonest, self._check)

    def _check(self) -> None:
        client, now = self._client.wire.sock, monotonic()
        attached = self._state in (State.WAITING, State.RESPONDING, State.TUNNELLING)
        if self._upload.waits_for_upstream and kernel.peer_has_left(client):
            self.on_client_end(None)  # we are not reading from it, so nothing else would tell
        elif kernel.peer_has_vanished(client):
            self.on_client_end(TimeoutError())
        elif attached and kernel.peer_has_vanished(self._upstream.sock):
            self._on_upstream_end(TimeoutError())
        elif attached and self._deadline()[0] <= now:
            self._upstream.poll()  # if this process was frozen, the silence was ours
            if self._state is State.RESPONDING:
                self._outflow.collect()
        if self._state is State.ENDED:
            return
        deadline, name = self._deadline()
        if deadline > now:
            self._check_again(deadline - now)
        elif name:
            self.fail(failures.timeout(self._shared.settings, name))
        else:
            self._end(Outcome.OK, Afterwards.CLOSE)

    def fail(self, failure: Failure) -> None:
        """Answer with an error of our own or, if the response has begun, cut it."""
        state, wire, request = self._state, self._client.wire, self._request
        if state is State.ENDED:
            return
        self._observation.setup_fault = failure.setup_fault or self._observation.setup_fault
        afterwards = Afterwards.CLOSE
        if wire.unsent is not None:
            afterwards = Afterwards.DROP
        elif state in (State.NEW, State.CONNECTING, State.WAITING):
            self._observation.status = failure.status
            wire.write(failure.response(self._observation.id, request))
        elif not (request.http11 or isinstance(self._outflow.body, bodies.Sized)):
            afterwards = Afterwards.RESET  # a close shows only a framed body to be incomplete
        self._end(failure.outcome, afterwards, failure.message)

    def _end(self, outcome: Outcome, afterwards: Afterwards, error: str | None = None) -> None:
        state = self._state
        if state is State.ENDED:
            return
        self._enter(State.ENDED)
        try:
            if state is State.TUNNELLING:
                self._observation.see_close(outcome, error)
            if state in (State.RESPONDING, State.FLUSHING, State.TUNNELLING):
                self._outflow.abandon()
        finally:  # whatever went wrong, the sockets are let go and there is a record
            if state is State.CONNECTING:
                self._connecting.cancel()
            elif state not in (State.NEW, State.FLUSHING):
                self._upstream.close()
            self._client.exchange_ended(afterwards)
            self._observation.end(outcome, monotonic(), error)
