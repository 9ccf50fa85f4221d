"""List how a request can fail here: whose fault it is, and what the client and the record are told.

A message never quotes a request, a response or a credential.
"""

from dataclasses import dataclass

import orjson

from tokengap.config.settings import SETTINGS, Settings
from tokengap.http import headers
from tokengap.http.heads import OtherProtocol, Request
from tokengap.model.terms import Outcome, SetupFault
from tokengap.model.units import duration


@dataclass
class Failure(Exception):
    outcome: Outcome
    status: int
    code: str
    message: str
    setup_fault: SetupFault | None = None
    upstream_address: str | None = None  # if a connection was made, and then could not be used

    def response(self, id: str | None, request: Request) -> bytes:
        """Return a whole response, in the form that OpenAI's SDKs read."""
        error = {"message": f"tokengap: {self.message}", "type": "tokengap_error", "param": None}
        body = orjson.dumps({"error": error | {"code": self.code}})
        fields = [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body))]
        if self.status == 503:
            fields.append((b"Retry-After", b"1"))
        head = headers.own_head(self.status, fields, headers.own_fields(id, request, keep_alive=False))
        return head if request.method == b"HEAD" else head + body


WEBSOCKET_CUT = "upstream closed the WebSocket before the answer's end"
SHUTDOWN = Failure(Outcome.SHUTDOWN, 503, "shutdown", "the proxy is shutting down")
OWN_FAULT = Failure(
    Outcome.PROXY_ERROR, 500, "proxy_error", "the proxy had an internal error (see its stderr)"
)

_TIMEOUTS = {  # by setting: the outcome, the status, and what happened
    "head_timeout": (Outcome.CLIENT_TIMEOUT, 408, "the request's headers did not arrive within"),
    "client_timeout": (Outcome.CLIENT_TIMEOUT, 408, "the client made no progress for"),
    "connect_timeout": (Outcome.UPSTREAM_UNREACHABLE, 504, "no connection to upstream within"),
    "first_byte_timeout": (Outcome.UPSTREAM_TIMEOUT, 504, "upstream sent no answer for"),
    "silence_timeout": (Outcome.UPSTREAM_TIMEOUT, 504, "upstream was silent for"),
}


def limit(settings: Settings, name: str) -> str:
    return f"{duration(getattr(settings, name) * 1000)} ({SETTINGS[name].flag})"


def timeout(settings: Settings, name: str) -> Failure:
    outcome, status, happened = _TIMEOUTS[name]
    return Failure(outcome, status, name, f"{happened} {limit(settings, name)}")


def bad_request(message: str, status: int = 400) -> Failure:
    return Failure(Outcome.REJECTED, status, "bad_request", message)


def other_protocol(error: OtherProtocol) -> Failure:
    return Failure(Outcome.REJECTED, error.status, "bad_request", str(error), error.protocol)


def certificate_refused(settings: Settings) -> Failure:
    message = "upstream wants a client certificate; give --upstream-cert and --upstream-key"
    if settings.upstream_cert:
        message = "upstream did not accept the client certificate in --upstream-cert"
    return Failure(Outcome.UPSTREAM_UNREACHABLE, 502, "upstream_tls", message, SetupFault.CLIENT_CERTIFICATE)


def bad_response(cause: str) -> Failure:
    return Failure(
        Outcome.UPSTREAM_ERROR, 502, "bad_response", f"upstream's response cannot be read: {cause}"
    )


def upstream_cut(message: str) -> Failure:
    return Failure(Outcome.UPSTREAM_CUT, 502, "upstream_cut", message)


def unreachable(code: str, message: str, status: int = 502) -> Failure:
    return Failure(Outcome.UPSTREAM_UNREACHABLE, status, code, message)


def no_room(code: str, message: str) -> Failure:
    return Failure(Outcome.REJECTED, 503, code, message)


def out_of_descriptors() -> Failure:
    return no_room("out_of_descriptors", "the proxy is out of file descriptors (ulimit -n)")


def is_ours(error: Exception | None) -> bool:
    """Say whether the error that ended a wire came from our own code."""
    return not (error is None or isinstance(error, OSError))
