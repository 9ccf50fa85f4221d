"""Send a canary's paced answer. It stands in for an exchange, but has no upstream and is not measured."""

from collections.abc import Callable
from time import monotonic

from tokengap.canary import formats
from tokengap.core.kernel import Ancillary
from tokengap.http import bodies, failures, headers, heads
from tokengap.http.failures import Failure
from tokengap.model.canary import (
    ANSWER_AFTER_SECONDS,
    CADENCE_SECONDS,
    CHUNKS,
    EVENT_BYTES,
    FIRST_EVENT_BYTES,
    mark,
)
from tokengap.relay.shared import Connection
from tokengap.relay.states import Afterwards

HeadersFor = Callable[[heads.Request, formats.Format], heads.Fields]


class CanaryAnswer:
    """One canary's answer. It is small enough to be queued whole for a client that does not read."""

    def __init__(self, client: Connection, request: heads.Request, headers_for: HeadersFor) -> None:
        self._client, self._request, self._headers_for = client, request, headers_for
        self._body = bodies.of_request(request)
        self._format = formats.of_path(request.path)
        self._keep_alive = False
        self._began_at = 0.0
        self._sent = 0

    def start(self, data: bytes) -> bytes:
        if headers.expects_continue(self._request):
            self._client.wire.write(headers.CONTINUE)
        return self._read(data)

    def on_client_data(self, data: bytes, _: Ancillary) -> bytes:
        return data if self._body.done else self._read(data)

    def _read(self, data: bytes) -> bytes:
        _, used = self._body.decode(data)
        if self._body.error:
            self.fail(failures.bad_request(self._body.error))
        elif self._body.done:
            self._client.alarm.set(ANSWER_AFTER_SECONDS, self._begin)
        else:
            settings = self._client.shared.settings
            failure = failures.timeout(settings, "client_timeout")
            self._client.alarm.set(settings.client_timeout, lambda: self.fail(failure))
        return data[used:]

    def _begin(self) -> None:
        request, shared = self._request, self._client.shared
        self._keep_alive = request.keep_alive and request.http11 and not shared.leaving
        added = headers.own_fields(None, request, chunked=request.http11, keep_alive=self._keep_alive)
        if shared.settings.unbuffer:
            added.append(headers.UNBUFFERED)
        fields = self._headers_for(request, self._format)
        self._began_at = monotonic()
        self._client.wire.write(headers.own_head(200, fields, added))
        if request.method == b"HEAD":
            self._end()
        else:
            self._send_chunk(self._format.opening, FIRST_EVENT_BYTES)

    def _send_chunk(self, opening: bytes = b"", size: int = EVENT_BYTES) -> None:
        template, stand_in = self._format.chunk, formats.TEXT.encode()
        # The filler is part of the text, so that a gateway which rebuilds events keeps it.
        text = mark(monotonic() - self._began_at).ljust(size - len(template) + len(stand_in), ".")
        self._write(opening + template.replace(stand_in, text.encode()))
        self._sent += 1
        if self._sent < CHUNKS:
            self._client.alarm.set(
                self._began_at + self._sent * CADENCE_SECONDS - monotonic(), self._send_chunk
            )
            return
        self._write(self._format.ending)
        if self._request.http11:
            self._client.wire.write(bodies.last_chunk())
        self._end()

    def _write(self, events: bytes) -> None:
        if events:
            self._client.wire.write(bodies.chunk(events) if self._request.http11 else events)

    def _end(self) -> None:
        self._client.exchange_ended(Afterwards.KEEP if self._keep_alive else Afterwards.CLOSE)

    def on_client_drain(self) -> None:
        """The pace does not depend on the client."""

    def on_client_end(self, _: Exception | None) -> None:
        self._client.exchange_ended(Afterwards.DROP)

    def fail(self, failure: Failure) -> None:
        if not self._began_at:
            self._client.wire.write(failure.response(None, self._request))
        self._client.exchange_ended(Afterwards.CLOSE)
