"""Carry a request's head and body to upstream, no faster than upstream takes them."""

from time import monotonic

from tokengap.core.wire import Wire
from tokengap.http import bodies
from tokengap.http.heads import Request
from tokengap.relay.observing import BaseObservation

EARLY_BYTES = 256 << 10  # taken from the client while the connection to upstream is being made


class Upload:
    def __init__(self, request: Request, head: bytes, client: Wire, observation: BaseObservation) -> None:
        self.body = bodies.of_request(request)
        self.head = head
        self.began_at = self.moved_at = monotonic()
        self.waits_for_upstream = False
        self._client = client
        self._observation = observation
        self._upstream: Wire | None = None
        self._early = bytearray(head)

    def attach(self, upstream: Wire) -> None:
        """This is called a second time only for a request without a body, which is sent again."""
        self._upstream = upstream
        upstream.on_drain = self._resume
        early, self._early = bytes(self._early) or self.head, bytearray()
        if upstream.write(early):
            self._resume()

    def feed(self, data: bytes) -> bytes:
        """Return the bytes beyond the body, which begin the next request."""
        if self.body.done or not data:
            return data
        self.moved_at = monotonic()
        payload, used = self.body.decode(data)
        out = payload
        if isinstance(self.body, bodies.Chunked):
            # The body is framed anew, so that upstream cannot read the body's end differently from us.
            out = bodies.chunk(payload) + (bodies.last_chunk(self.body.trailers) if self.body.done else b"")
        if self._upstream is None:
            self._early += out
            blocked = len(self._early) > EARLY_BYTES
        else:
            blocked = not (self._upstream.broken or self._upstream.write(out))
        if blocked and not self.body.done:
            self.waits_for_upstream = True
            self._client.pause()
        self._observation.see_request_body(payload)
        return data[used:]

    def _resume(self) -> None:
        self.moved_at = monotonic()
        if self.waits_for_upstream:
            self.waits_for_upstream = False
            self._client.resume()
