"""The content of a report. `--json` prints it, and the text and the HTML page are drawn from it."""

from typing import Any, Literal

from msgspec import Struct, field

from tokengap.model.engine import Engine, ModelDifference
from tokengap.model.record import Record, Value
from tokengap.model.summary import Diagnosis, Goodput, Level, Period
from tokengap.model.terms import Cause, Reason, Result, Verdict

Mark = Literal["fail", "unknown", "pass"]


class Remark(Struct, frozen=True):
    """A sentence, and how bad its news is. `Backticks` mark names."""

    level: Level
    text: str


class Condition(Value, kw_only=True):
    requests: int
    p50: float
    max: float


class Band(Struct, kw_only=True, frozen=True):
    of: str
    least: int = field(name="from")
    most: int = field(name="to")


class Figure(Value, kw_only=True):
    band: Band | None = None
    unit: str
    per: str
    weighted_by: str
    measured: str
    samples: int
    requests: int
    mean: float | None = None
    p50: float
    p95: float | None = None
    p99: float | None = None
    max: float | None = None
    p5: float | None = None  # p5, p1 and min are for a figure whose low values are bad
    p1: float | None = None
    min: float | None = None
    output_tokens: Condition | None = None
    chunks: Condition | None = None
    concurrency: Condition | None = None


class Budget(Value, kw_only=True):
    figure: str
    statistic: str
    budget_ms: float
    by_model: bool = False  # as in `Percentile`
    samples: int
    value_ms: float | None = None
    result: Mark
    reason: str | None = None  # why it is unknown


class StallTime(Value, kw_only=True):
    total_ms: float
    share: float
    streams: int


class EstimatedAnswer(Value, kw_only=True):
    ttft_ms: float
    tpot_ms: float
    response_ms: float
    tokens_per_second: float


class Estimate(Value, kw_only=True):
    tokens: int
    p50: EstimatedAnswer | None = None
    p99: EstimatedAnswer | None = None
    extrapolated: bool | None = None
    reason: str | None = None  # why there is none


class Slice(Value, kw_only=True):
    """The requests that began in one step of time, or those with one value of a field."""

    name: str  # the step's start, or the value
    requests: int
    goodput: Goodput
    results: dict[Result, int]  # here and below, only what occurred
    harm: str | None = None  # the commonest
    denied: int = 0
    stall_ms: dict[Cause, float]
    stall_reason_ms: dict[Reason, float]
    ttft_ms: dict[str, float]  # samples, p50 and p99
    tbt_ms: dict[str, float]
    concurrency: int  # the highest


class Group(Value, kw_only=True):
    """The requests of one model, or of all models."""

    goodput: Goodput
    results: dict[Result, int]
    budgets: list[Budget]
    requests: int
    streams: int
    stalled_streams: int
    unmeasured_streams: int
    sentence_streams: int
    ended_waiting: int
    outcomes: dict[str, int]
    verdicts: dict[Verdict, int]
    figures: dict[str, Figure]
    stalls: dict[Cause, StallTime]
    tbt_by_concurrency: list[Figure]
    tbt_by_output_length: list[Figure]
    ttft_by_input_length: list[Figure]
    steps: list[Slice]  # only those with a request
    estimate: Estimate | None = None


class WorstStream(Value, kw_only=True):
    max_gap_ms: float
    id: str
    upstream_id: str | None = None
    time: str
    model: str
    verdict: str


class Change(Value, kw_only=True):
    figure: str
    statistic: str
    unit: str
    before: float | None = None
    after: float | None = None
    change: float | None = None


class Medians(Value, kw_only=True):
    before: float
    after: float
    alike: bool


class Changes(Value, kw_only=True):
    streams: dict[str, int]  # before and after
    median_conditions: dict[str, Medians]
    changes: list[Change]


class Comparison(Value, kw_only=True):
    all: Changes
    models: dict[str, Changes]
    only_before: list[str]
    only_after: list[str]
    engines: list[ModelDifference]


class Split(Value, kw_only=True):
    name: str
    values: list[Slice]  # the most harmed first


class Listing(Value, kw_only=True):
    matched: int
    requests: list[Record]  # the worst first


class NoRecords(Value, kw_only=True):
    """A stretch of time in which no logged request was running."""

    since: str
    until: str
    seconds: float


class Document(Value, kw_only=True):
    result: Mark
    diagnosis: Diagnosis
    engines: list[Engine]
    periods: list[Period]
    logs: list[dict[str, Any]]
    no_records: list[NoRecords] = []  # the longest first
    chosen: list[str] = []  # the options that chose the requests
    left_out: int
    first_request: str | None = None
    last_request: str | None = None
    other_requests: int
    rejudged: int = 0  # requests whose result here is not the one in the log
    step_seconds: int
    all: Group
    models: dict[str, Group]  # the busiest first
    worst_streams: list[WorstStream]
    by: Split | None = None
    listing: Listing | None = field(default=None, name="list")
    baseline: "Document | None" = None
    comparison: Comparison | None = None
