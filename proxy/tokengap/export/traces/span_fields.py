"""Work out what a request's span says, from its record alone. Nothing here needs the OpenTelemetry SDK.

The `gen_ai.*` names follow the GenAI conventions' client inference span. What those have no name for is
`tokengap.` and then the name it has in the log.
"""

import math
from dataclasses import dataclass
from typing import Any

import msgspec

from tokengap.config.settings import Settings
from tokengap.config.values import Upstream
from tokengap.export.traces.providers import operation_and_provider
from tokengap.ipc.messages import Finished
from tokengap.model.record import Record, Stall
from tokengap.model.terms import UNKNOWN_MODEL, Api, Outcome

MAX_CHUNKS = 128

# Listed by name, so that a field added to the log does not leave the machine unnoticed.
_OWN = (
    *("id", "request_id", "api", "outcome", "concurrency", "chunks", "choices", "unmeasured"),
    *("verdict", "basis", "stall_count", "ttft_ms", "upstream_ttft_ms", "tpot_ms", "fluidity"),
    *("result", "buffer_reason", "buffer_held_ms", "upstream_id", "upstream_tap_id", "finish_reason"),
    *("cached_tokens", "reasoning_tokens", "upstream_address", "setup_fault", "accounted_ms"),
    *("empty", "error_status", "timeout_ms", "request_bytes", "retry", "first_answer_ms"),
)
_OWN_TABLES = ("gap_ms", "model_gap_ms", "hold_ms", "stall_ms", "stall_reason_ms", "ttft_parts_ms", "tags")
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY")


@dataclass
class SpanFields:
    name: str
    start_ns: int
    end_ns: int
    attributes: dict[str, Any]
    stalls: list[tuple[int, dict[str, Any]]]  # when each began, and its attributes
    error: str | None


def describe(finished: Finished, settings: Settings) -> SpanFields:
    record = finished.record
    logged = msgspec.to_builtins(record, str_keys=True)
    start_ns = round(finished.started * 1e9)
    attributes = _own(logged) | _http(record, settings.upstream)
    gen_ai = _gen_ai(record, settings.upstream)
    if gen_ai and finished.trace_context and not settings.span_tokens:
        # Phoenix adds up the tokens of every LLM span, and the client's own span already has them.
        attributes["openinference.span.kind"] = "CHAIN"
    if finished.timeline:
        timeline = _thinned(msgspec.to_builtins(finished.timeline.columns()), record.stalls or [])
        attributes |= {f"tokengap.timeline.{name}": column for name, column in timeline.items()}
        if gen_ai:
            gen_ai["gen_ai.response.time_to_first_chunk"] = round(timeline["arrived_ms"][0] / 1000, 6)
    if error_type := _error_type(record):
        attributes["error.type"] = error_type
    name = " ".join(filter(None, map(gen_ai.get, ("gen_ai.operation.name", "gen_ai.request.model"))))
    return SpanFields(
        name=name or (record.method if record.method in _METHODS else "HTTP"),
        start_ns=start_ns,
        end_ns=start_ns + round(record.duration_ms * 1e6),
        attributes={key: value for key, value in (attributes | gen_ai).items() if value is not None},
        stalls=[
            (start_ns + round(stall["at_ms"] * 1e6), {f"tokengap.stall.{k}": v for k, v in stall.items()})
            for stall in logged.get("stalls", ())
        ],
        error=error_type and (record.error or error_type),
    )


def _own(logged: dict[str, Any]) -> dict[str, Any]:
    attributes = {f"tokengap.{name}": logged[name] for name in _OWN if name in logged}
    for table in _OWN_TABLES:
        attributes |= {f"tokengap.{table}.{name}": value for name, value in logged.get(table, {}).items()}
    return attributes


def _http(record: Record, upstream: Upstream) -> dict[str, Any]:
    address = upstream.address
    return {
        "http.request.method": record.method if record.method in (*_METHODS, None) else "_OTHER",
        "url.path": record.path,
        "http.response.status_code": record.status,
        "server.address": address.socket_path or address.host,
        "server.port": None if address.socket_path else address.port,
    }


def _gen_ai(record: Record, upstream: Upstream) -> dict[str, Any]:
    """The result is empty for a request that asks no model for anything, such as a health check."""
    stream = record.meant_as_stream
    operation, provider = operation_and_provider(record, upstream.address.host)
    if not (operation and (record.method == "POST" or stream)):
        return {}
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": provider,
        "gen_ai.output.type": "speech" if record.api is Api.SPEECH else None,
        "gen_ai.request.model": None if record.model == UNKNOWN_MODEL else record.model,
        "gen_ai.request.stream": stream or None,
        "gen_ai.request.choice.count": record.choices,
        "gen_ai.usage.input_tokens": record.input_tokens,
        "gen_ai.usage.output_tokens": record.output_tokens,
    }


def _error_type(record: Record) -> str | None:
    """Return the span's error type. In the HTTP conventions, a client that disconnects is not an error."""
    status = record.real_status
    if record.outcome in (Outcome.OK, Outcome.UPSTREAM_ERROR) and status >= 400:
        return str(status)
    if record.outcome is Outcome.CLIENT_ABORT and record.timeout_ms:
        return "timeout"
    return None if record.outcome in (Outcome.OK, Outcome.CLIENT_ABORT) else str(record.outcome)


def _thinned(timeline: dict[str, list[Any]], stalls: list[Stall]) -> dict[str, list[Any]]:
    """Keep evenly spaced rows, with the first, the last, and those on both sides of each stall."""
    chunks = timeline["chunk"]
    if len(chunks) <= MAX_CHUNKS:
        return timeline
    keep = {chunks[-1], *(stall.chunk + side for stall in stalls for side in (0, 1))}
    stride = math.ceil(len(chunks) / (MAX_CHUNKS - len(keep)))
    rows = [row for row, chunk in enumerate(chunks) if row % stride == 0 or chunk in keep]
    return {name: [column[row] for row in rows] for name, column in timeline.items()}
