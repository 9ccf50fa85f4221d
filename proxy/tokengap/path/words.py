"""The code that judges a path chooses from these sentences."""

import re
from contextlib import suppress

import orjson

from tokengap.model.canary import CHUNKS, HEADER
from tokengap.model.terms import Reason
from tokengap.path.recording import Recording
from tokengap.wording import buffers

# Why a run proves nothing. What follows a semicolon is advice for a user of the probe.
TOO_LARGE = "its answer decompresses to over {mebibytes} MiB; ask for less with --tokens or --body"
UNREADABLE = "its stream cannot be read ({reason})"
SENT_AN_ERROR = "the server sent an error after {chunks}"
CUT = "{failure} after {chunks}"
NOT_A_STREAM = "its answer is not a stream; check the URL and --api, and that this hop allows streaming"
KEPT_FROM_RUNNING = "the probe itself did not get enough CPU; try from a machine that is less busy"
TIMED_OUT = "only {chunks} came in the time allowed; try a longer --timeout"
NO_OUTPUT = "its stream had no generated output; check --model and --body"
TOO_SHORT = "the answer ({chunks}) was too short or too quick to judge; ask for more with --tokens or --body"
_CHECK_TOKEN = (
    f"check that the URL leads to a tokengap with this --canary-token, and that {HEADER} is passed on"
)
NO_CANARY = f"the answer is not a tokengap's canary; {_CHECK_TOKEN}"
PART_OF_A_CANARY = f"only {{chunks}} of the canary's {CHUNKS} chunks came"
_REDIRECT = "redirects are not followed, so give the final URL"
_STATUS_HINTS = {
    (301, 302, 303, 307, 308): _REDIRECT,
    (400, 422): "check --model, --api and --body, and http:// against https://",
    (401, 403): "give a key that it accepts, with --api-key-env or --header",
    (404, 405): "check the URL, --api and --model",
    (429,): "it is limiting requests, so try again later",
    (502, 503, 504): "it, or the server behind it, is down or overloaded",
}

SHAPES = {
    Reason.MERGED: "many tokens came in one event",
    Reason.WHOLE: "the whole answer came at once",
    Reason.SIZE: "bursts of {size} bytes",
    Reason.TIMER: "a burst every {period}",
    None: "chunks came in bursts",
}
MERGED_INTO = "{before} chunks were merged into {after}"
HIDDEN_BUFFER_FIX = "probe the hops between the model and the proxy, to see which one buffers"
PROXY_FIX = (
    "tokengap itself was short of CPU; check tokengap_loop_lag_seconds, and raise its CPU limit or --workers"
)

CANARY_CLEAR = "not buffered, held for up to {held}"
CANARY_UNSURE = "unsure: held for up to {held}, but only in {share}"
CANARY_UNSURE_FIX = (
    "one replica of the ingress may buffer; try `tokengap probe URL --canary-token TOKEN --runs 10`"
)


def refusal(recording: Recording) -> str:
    """Only the error's code is quoted. Its message can repeat the key or the prompt."""
    code = ""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        error = orjson.loads(recording.body)["error"]
        words = (str(error.get(name)) for name in ("code", "type"))
        code = next((f" ({w})" for w in words if re.fullmatch(r"[a-z]{1,14}(_[a-z]{1,14}){1,4}", w)), "")
    hint = next((f"; {hint}" for statuses, hint in _STATUS_HINTS.items() if recording.status in statuses), "")
    return f"it answered {recording.status}{code}{hint}"


def canary_buffered_fix(shape: Reason | None, product: str | None, fix: str, recording: Recording) -> str:
    """A canary never reaches the model server, so the fix leaves out the server's own buffers."""
    if shape is Reason.MERGED:
        return buffers.GATEWAY.hint
    if not product:
        return f"{fix}. {buffers.usual_fixes(shape, buffers.IN_FRONT).removesuffix('.')}"
    if product == buffers.NGINX.product and recording.header(HEADER) == "unseen":
        return f"{fix}. Until a real stream passes, it is unknown whether the server sends X-Accel-Buffering"
    return fix


def canary_down_fix(recording: Recording) -> str:
    if recording.status is None:
        return (
            "check that this host can reach the URL; for a private certificate authority, set SSL_CERT_FILE"
        )
    if recording.status in (401, 403):
        return f"if the ingress wants a key, give one with --canary-header; otherwise {_CHECK_TOKEN}"
    if 300 <= recording.status < 400:
        return _REDIRECT
    if recording.status >= 500 or recording.header(HEADER):
        return "look at the ingress's log, and at its route to tokengap"
    return _CHECK_TOKEN
