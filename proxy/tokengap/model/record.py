"""What is kept of one request. Its JSON is a line of the log, which docs/log.md describes.

A value that does not exist is None here and absent there, because a zero would pass for a fast answer.
"""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from tokengap.model.finishes import Finish, finish_of
from tokengap.model.terms import (
    Api,
    Basis,
    Cause,
    Kind,
    Outcome,
    Reason,
    Result,
    SetupFault,
    TtftPart,
    Unmeasured,
    Verdict,
)

LOG_VERSION = 1

# The limits apply when a record is read. They keep out NaN, infinity and what no view could draw.
Number = Annotated[float, Meta(gt=-1e12, lt=1e12)]
Integer = Annotated[int, Meta(gt=-(10**12), lt=10**12)]
Buckets = list[tuple[Number, Integer]]  # each occupied bucket's upper edge in milliseconds, and its count


class Value(Struct, omit_defaults=True, gc=False):
    """This is the base of all that is written as JSON. None of it may refer to itself."""


class Statistics(Value, kw_only=True):
    """All are in milliseconds. A stream that was cut in its first gap has only `max`."""

    mean: Number | None = None
    p50: Number | None = None
    p95: Number | None = None
    p99: Number | None = None
    max: Number


class Stall(Value, kw_only=True):
    at_ms: Number
    chunk: Integer  # the chunk before the stall, counted from 1
    gap_ms: Number
    model_ms: Number
    buffering_ms: Number
    cause: Cause
    reason: Reason | None = None
    blocked_by: str | None = None  # the id of the request whose prefill or set-up it waited for
    accounted: bool = False  # the stream said what it was waiting for: a hosted tool, or hidden reasoning
    unsure: bool = False  # the evidence leans to `cause`, but does not settle it
    burst_chunks: Integer | None = None  # how many came together after it
    burst_tokens: Integer | None = None  # the tokens in those chunks, if that is more
    open: bool = False  # the stream was cut in it
    closing: bool = False  # the stream's closing event ended the stall, with no more output
    chars: Integer | None = None  # characters of output before the stall
    choice: Integer = 0
    kind_before: Kind | None = None
    kind_after: Kind | None = None
    waiting_requests: Integer | None = None


class Unread(Value, kw_only=True):
    """This proxy was not reading from upstream. For these chunks, only the time of sending is known."""

    at_ms: Number
    length_ms: Number
    first_chunk: Integer
    last_chunk: Integer


class Timeline(Value, kw_only=True):
    """The columns have equal length, and their times count from the request."""

    chunk: list[Integer]
    produced_ms: list[Number]
    arrived_ms: list[Number]
    sent_ms: list[Number]
    chars: list[Integer] | None = None  # characters so far; merging chunks does not change them

    def __post_init__(self) -> None:
        columns = (self.produced_ms, self.arrived_ms, self.sent_ms, self.chars or self.chunk)
        if any(len(column) != len(self.chunk) for column in columns):
            raise ValueError("the columns differ in length")


class Record(Value, kw_only=True):
    v: Integer
    id: str
    request_id: str | None = None
    trace_id: str | None = None
    upstream_id: str | None = None
    upstream_tap_id: str | None = None
    connection_id: str | None = None  # the id of the WebSocket that carried it
    instance: str | None = None
    upstream_address: str | None = None
    served_by: str | None = None  # the values of the tags from its response, unless one is named `replica`
    time: str
    method: str | None = None
    path: str | None = None
    status: Integer | None = None
    outcome: Outcome | None = None  # None while it runs
    result: Result | None = None
    error: str | None = None
    error_status: Integer | None = None  # the 4xx that an error inside a successful response stands for
    timeout_ms: Number | None = None  # the timeout that ended it, once other requests have shown one
    setup_fault: SetupFault | None = None
    model: str
    api: Api
    tags: dict[str, str] | None = None
    concurrency: Integer
    duration_ms: Number
    request_bytes: Integer | None = None
    retry: Integer | None = None  # the attempts before this one, where an SDK tells
    stream: bool
    stream_asked: bool = False  # it asked for a stream, and none began
    upload_ms: Number | None = None  # if it ended without output, after a slow upload
    unmeasured: Unmeasured | None = None

    input_tokens: Integer | None = None
    output_tokens: Integer | None = None
    cached_tokens: Integer | None = None
    reasoning_tokens: Integer | None = None
    finish_reason: str | None = None
    empty: bool = False  # a finished answer had no output, or ran to its limit in white space

    chunks: Integer | None = None
    choices: Integer | None = None
    sentences: bool = False  # its API sends many tokens in each chunk by design
    ttft_ms: Number | None = None
    upstream_ttft_ms: Number | None = None
    first_answer_ms: Number | None = None  # to the first output that is not reasoning, if that came later
    ttft_parts_ms: dict[TtftPart, Number] | None = None
    accounted_ms: Number | None = None  # the part of the first wait that a hosted tool or reasoning explains
    tpot_ms: Number | None = None
    fluidity: Number | None = None
    gap_ms: Statistics | None = None
    model_gap_ms: Statistics | None = None
    gap_buckets_ms: Buckets | None = None
    gap_buckets_by_load_ms: dict[Integer, Buckets] | None = None  # by concurrency, if that doubled or halved
    hold_ms: Statistics | None = None
    verdict: Verdict | None = None
    basis: Basis | None = None
    buffer_reason: Reason | None = None  # the shape of the upstream buffer, if there was one
    buffer_held_ms: Number | None = None  # the longest that it held any output
    stall_count: Integer | None = None
    stall_ms: dict[Cause, Number] | None = None
    stall_reason_ms: dict[Reason, Number] | None = None
    stalls: list[Stall] | None = None  # the longest, in order of time
    unread_chunks: Integer | None = None  # those read late; 0 if chunks only waited for the client
    unread: list[Unread] | None = None  # for the choice that the timeline shows
    timeline: Timeline | None = None

    live: bool = False
    waiting: bool | None = None  # it has no first chunk yet
    silent_ms: Number | None = None
    overdue: bool = False  # silent past its model's stall threshold, or waiting past its TTFT budget
    silent_for: str | None = None  # the client, a tool or reasoning, if that explains it

    @property
    def started(self) -> float:
        """Return when the request began, as Unix time."""
        return datetime.fromisoformat(self.time).timestamp()

    @property
    def succeeded(self) -> bool:
        """Upstream answered with a 2xx."""
        return 200 <= (self.status or 0) < 300

    @property
    def ended(self) -> float:
        return self.started + self.duration_ms / 1000

    @property
    def finish(self) -> Finish | None:
        return finish_of(self.finish_reason) if self.finish_reason else None

    @property
    def meant_as_stream(self) -> bool:
        """It is a stream, or it asked for one that never began."""
        return self.stream or self.stream_asked

    @property
    def real_status(self) -> int:
        """An error inside the answer overrides the HTTP status. This is 0 if there is neither."""
        return self.error_status or self.status or 0

    @property
    def max_gap_ms(self) -> float:
        return self.gap_ms.max if self.gap_ms else 0.0

    @property
    def ids(self) -> list[str]:
        """Return every id that the request can be looked up by."""
        ids = (
            self.id,
            self.request_id,
            self.trace_id,
            self.upstream_id,
            self.upstream_tap_id,
            self.connection_id,
        )
        return [each for each in ids if each]
