"""What is kept of one request. Its JSON is a line of the log, which docs/log.md describes.

A value that does not exist is None here and absent there, because a zero would pass for a fast answer.
"""

from datetime import datetime

from msgspec import Struct

from tokengap.model.terms import (
    Api,
    Basis,
    Cause,
    Kind,
    Outcome,
    Reason,
    Result,
    TtftPart,
    Unmeasured,
    Verdict,
)

LOG_VERSION = 1

Buckets = list[tuple[float, int]]  # each occupied bucket's upper edge in milliseconds, and its count


class Value(Struct, omit_defaults=True, gc=False):
    """The base of all that is written as JSON. None of it may refer to itself."""


class Statistics(Value, kw_only=True):
    """In milliseconds. A stream that was cut in its first gap has only `max`."""

    mean: float | None = None
    p50: float | None = None
    p95: float | None = None
    p99: float | None = None
    max: float


class Stall(Value, kw_only=True):
    at_ms: float
    chunk: int  # the one before it, counted from 1
    gap_ms: float
    model_ms: float
    buffering_ms: float
    cause: Cause
    reason: Reason | None = None
    blocked_by: str | None = None  # the id of the request whose prefill it waited for
    accounted: bool = False  # the stream said what it was waiting for: a hosted tool, or hidden reasoning
    unsure: bool = False  # the evidence leans to `cause`, but does not settle it
    burst_chunks: int | None = None  # how many came together after it
    burst_tokens: int | None = None  # how many those held, where that is more
    open: bool = False  # the stream was cut in it
    closing: bool = False  # the closing event ended it, and no output
    chars: int | None = None  # of output before it
    choice: int = 0
    kind_before: Kind | None = None
    kind_after: Kind | None = None
    waiting_requests: int | None = None


class Timeline(Value, kw_only=True):
    """Columns of equal length, with times since the request."""

    chunk: list[int]
    produced_ms: list[float]
    arrived_ms: list[float]
    sent_ms: list[float]
    chars: list[int] | None = None  # of output so far; a gateway that cuts chunks anew leaves these alone


class Record(Value, kw_only=True):
    v: int
    id: str
    request_id: str | None = None
    trace_id: str | None = None
    upstream_id: str | None = None
    upstream_tap_id: str | None = None
    connection_id: str | None = None  # the id of the WebSocket that carried it
    time: str
    method: str | None = None
    path: str | None = None
    status: int | None = None
    outcome: Outcome | None = None  # None while it runs
    result: Result | None = None
    error: str | None = None
    model: str
    api: Api
    tags: dict[str, str] | None = None
    concurrency: int
    duration_ms: float
    stream: bool
    stream_asked: bool = False  # it asked for a stream, and none began
    upload_ms: float | None = None  # if it ended without output, after a slow upload
    unmeasured: Unmeasured | None = None

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    finish_reason: str | None = None

    chunks: int | None = None
    choices: int | None = None
    sentences: bool = False  # its API sends many tokens in each chunk by design
    ttft_ms: float | None = None
    upstream_ttft_ms: float | None = None
    ttft_parts_ms: dict[TtftPart, float] | None = None
    accounted_ms: float | None = None  # of the wait before any output, as for a stall
    tpot_ms: float | None = None
    fluidity: float | None = None
    gap_ms: Statistics | None = None
    model_gap_ms: Statistics | None = None
    gap_buckets_ms: Buckets | None = None
    gap_buckets_by_load_ms: dict[int, Buckets] | None = None  # by concurrency, if that doubled or halved
    hold_ms: Statistics | None = None
    verdict: Verdict | None = None
    basis: Basis | None = None
    buffer_reason: Reason | None = None  # the shape of the buffer before this proxy, if there was one
    buffer_held_ms: float | None = None  # the longest that it held any output
    stall_count: int | None = None
    stall_ms: dict[Cause, float] | None = None
    stall_reason_ms: dict[Reason, float] | None = None
    stalls: list[Stall] | None = None  # the longest, in order of time
    timeline: Timeline | None = None

    live: bool = False
    waiting: bool | None = None  # for its first chunk
    silent_ms: float | None = None
    overdue: bool = False  # silent past its model's stall threshold, or waiting past its TTFT budget
    silent_for: str | None = None  # the client, a tool or reasoning, if that explains it

    @property
    def started(self) -> float:
        """Unix time."""
        return datetime.fromisoformat(self.time).timestamp()

    @property
    def ended(self) -> float:
        return self.started + self.duration_ms / 1000

    @property
    def max_gap_ms(self) -> float:
        return self.gap_ms.max if self.gap_ms else 0.0

    @property
    def ids(self) -> list[str]:
        """All that it can be looked up by."""
        ids = (
            self.id,
            self.request_id,
            self.trace_id,
            self.upstream_id,
            self.upstream_tap_id,
            self.connection_id,
        )
        return [each for each in ids if each]
