"""What a record tells of a request that did not finish: who ended it, and after how long a silence."""

from tokengap.model.judgement import Side, TimeoutSign
from tokengap.model.record import Record, Stall
from tokengap.model.terms import Api, Cause, Outcome

CLOSING_MS = 1500
EARLY_MS = 500  # nginx moves a timer only by 300 ms or more, and so can end a silence that much early
_TIMEOUT_STATUSES = (408, 502, 503, 504, 524)  # 524 is Cloudflare's
_CLIENT_ABORT, _CUT, _ERROR = Outcome.CLIENT_ABORT, Outcome.UPSTREAM_CUT, Outcome.UPSTREAM_ERROR


def asks_for_output(record: Record) -> bool:
    """Say whether the request asked for generated output. A health check or a list of models does not."""
    if record.chunks or record.stream_asked:
        return True
    return record.api is not Api.OTHER and (record.stream or record.method in ("POST", None))


def side_of(record: Record) -> Side | None:
    """Return who ended a request for output, if a timeout there could have done it."""
    outcome, status = record.outcome, record.status or 0
    side: Side
    if outcome is _CLIENT_ABORT and status < 300:
        side = "client"
    elif outcome is _CUT or status in _TIMEOUT_STATUSES or (outcome is _ERROR and status < 300):
        side = "upstream"
    else:
        return None
    ours = side == "upstream" and outcome not in (_CUT, _ERROR, Outcome.OK)
    return side if asks_for_output(record) and not (ours or record.error_status) else None


def open_stall(record: Record) -> Stall | None:
    return record.stalls[-1] if record.stalls and record.stalls[-1].open else None


def silence_ms(record: Record) -> float:
    """Return how long upstream had sent no output, when the request ended."""
    if not record.chunks:
        return record.duration_ms
    stall = open_stall(record)
    return stall.gap_ms if stall and stall.cause is not Cause.CLIENT else 0.0


def closing_silence(record: Record) -> Stall | None:
    """Return the short silence before upstream cut a stream, which need not be the model's.

    A hop may stop relaying, and close the connection later. Envoy waits a second for that.
    """
    stall = open_stall(record) if record.outcome is _CUT else None
    return stall if stall and stall.cause is Cause.MODEL and stall.gap_ms <= CLOSING_MS else None


def only_closed(record: Record) -> bool:
    """Say whether the stream's only stall is the time that a timeout took to close the stream."""
    return bool(record.timeout_ms and record.stall_count == 1 and closing_silence(record))


def timeout_sign(record: Record) -> TimeoutSign:
    """Say what the timeout that ended this request can have counted."""
    if not record.chunks:
        return "age" if record.unmeasured else "start"
    timeout_ms = record.timeout_ms or 0
    if closing_silence(record) or silence_ms(record) < timeout_ms - EARLY_MS:
        return "age"
    return "silence" if record.duration_ms > timeout_ms + EARLY_MS else "either"
