"""What the admin API answers. The JSON of `Summary` is /api/summary."""

from typing import Any, Literal

from msgspec import field

from tokengap.model.budgets import Budgets
from tokengap.model.engine import Engine
from tokengap.model.histogram import Histogram
from tokengap.model.judgement import Judgement
from tokengap.model.record import Record, Value
from tokengap.model.terms import Cause, Result
from tokengap.model.traffic import Habits, ShutOut, Tables

Level = Literal["bad", "warning", "good", "idle"]
# Why a proxy knows nothing from before some time.
Origin = Literal["no_log", "not_a_file", "unreadable", "reading", "log_start", "time_limit", "memory", "day"]


class Goodput(Value, kw_only=True):
    objective: float
    callers: int  # with a result, timed out, or hanging now
    good: int  # and not timed out
    hanging: int
    timed_out: int = 0
    shut_out: int = 0  # got the 4xx of an outage; they are no callers, but the objective is not met
    denied: int = 0  # got 401 to 404, or the 4xx of an outage
    share: float | None = None
    met: bool | None = None


class Percentile(Value, kw_only=True):
    budget_ms: float
    by_model: bool = False  # the models have several budgets, of which this is the largest
    samples: int
    value_ms: float | None = None
    beyond_buckets: bool = False  # so the value is only a floor
    over: int | None = None
    met: bool | None = None


class Figures(Tables, kw_only=True):
    """This is traffic against its budgets: of one model, or of all. The tables have every key."""

    model: str | None = None
    goodput: Goodput
    budgets: dict[str, Percentile]
    max_gap_budget_ms: float
    pooled: list["Figures"] = []  # in the row `other` of a running proxy, the models that it stands for


class TagValue(Value, kw_only=True):
    tag: str
    value: str
    callers: int
    harmed: int
    shut_out: int = 0
    denied: int = 0  # as in `Goodput`


class Finding(Value, kw_only=True):
    """In `text` and `advice`, `backticks` mark names and what to type. A name is any client's text."""

    level: Level
    text: str
    advice: str | None = None
    callers: int | None = None  # whom it harms
    model: str | None = None
    where: dict[str, str] = {}  # the parameters of /api/streams that list the requests behind it
    requests: list[str] = []  # ids of those that caused it


class Blocker(Value, kw_only=True):
    """This is a request that others stalled behind. The rest is known if its own record came by."""

    id: str
    callers: int | None = None
    upstream_id: str | None = None
    input_tokens: int | None = None
    tags: dict[str, str] | None = None

    @classmethod
    def of(cls, record: Record, callers: int | None = None) -> "Blocker":
        return cls(
            id=record.id,
            callers=callers,
            upstream_id=record.upstream_id,
            input_tokens=record.input_tokens,
            tags=record.tags,
        )


class Period(Finding, kw_only=True):
    """This is a finding about the requests that began from `since` and before `until`."""

    since: str
    until: str
    share: float
    models: list[str]
    blockers: list[Blocker] = []


class Diagnosis(Figures, kw_only=True):
    """This is all that follows from traffic alone, so that a log gives it as a running proxy does."""

    findings: list[Finding]  # never empty; the first is the headline
    models: list[Figures]  # the most harmed first
    tags: list[TagValue]  # likewise


class Worker(Value, kw_only=True):
    pid: int
    state: Literal["starting", "running", "retiring", "frozen"]
    silent_ms: float
    requests: int


class Instance(Value, kw_only=True):
    host: str
    version: str
    upstream: str
    uptime_seconds: float
    stall_threshold_ms: float
    log: str | None
    stopping: bool
    reload_failed: bool = False
    notice_error: str | None = None  # why the last notice has not reached --notify-url
    workers: list[Worker]


class Now(Value, kw_only=True):
    active_requests: int  # these two are the whole proxy's, whatever model was chosen
    waiting_requests: int
    model_active_requests: int | None = None  # and these are the chosen model's
    model_waiting_requests: int | None = None
    active_streams: int
    stalled_streams: int
    longest_stall_ms: float | None = None


class Path(Value, kw_only=True):
    """This is what the latest canaries found on the way through one public URL."""

    url: str
    up: bool
    buffered: bool
    unix_time: float
    hold_ms: float | None = None
    text: str  # what was seen, or why nothing was
    fix: str | None = None


class Step(Value, kw_only=True):
    age_seconds: float
    results: dict[Result, int]
    goodput: Goodput | None = None
    stall_ms: dict[Cause, float]
    ttft_p50_ms: float | None = None
    ttft_p99_ms: float | None = None
    tbt_p50_ms: float | None = None
    tbt_p99_ms: float | None = None


class SharedTraffic(Value):
    """JSON has only text for keys, so `pairs` has the tables of a model's `Traffic` as lists."""

    traffic: dict[str, Any]
    budgets: Budgets
    pairs: tuple[
        list[tuple[Judgement, int]],
        list[tuple[tuple[str, Judgement], int]],
        list[tuple[tuple[str, str], int | float]],
        list[tuple[tuple[str, str], Histogram]],
    ]
    served: bool = False
    shut_out: dict[str, ShutOut] = {}
    habits: Habits = Habits()
    budgets_changed: bool = False


class Reach(Value, kw_only=True):
    """This says how far back a proxy can see, and why it sees no further."""

    seconds: float
    why: Origin
    text: str


class Summary(Diagnosis, kw_only=True):
    unix_time: float
    instance: Instance
    now: Now
    paths: list[Path]
    window_seconds: float
    covered_seconds: float
    step_seconds: int
    steps: list[Step]
    # An older proxy has none. With a plain `[]` or `list`, an empty one would be left out of the JSON.
    engines: list[Engine] = field(default_factory=lambda: [])
    periods: list[Period] = field(default_factory=lambda: [])  # the bad ones that reach into the window
    earlier_periods: int = 0  # those of the last day that ended before it
    reach: Reach | None = None
    traffic: dict[str, SharedTraffic] | None = None  # on request, for adding replicas up


class Missing(Value):
    """This is requests that the figures count, and that a list cannot give."""

    why: str
    requests: int
    text: str


class Lists(Value, kw_only=True):
    """This is the answer of /api/streams."""

    live: list[Record]
    recent: list[Record]
    worst: list[Record]
    matched: int  # ended requests that pass the filters, however many are listed
    ranked: int | None = None  # those of them that `worst` could list
    log_searched_in_part: bool = False  # so older requests may match the search too
    missing: list[Missing] = []
    models: list[str] = []  # the commonest in memory, whatever the filters


class Explanation(Value, kw_only=True):
    level: Level = "idle"
    headline: str
    what: str
    advice: list[str]
    stalls: list[str]  # a note for each of the record's


class Explained(Record, kw_only=True):
    """This is the answer of /api/streams/ID."""

    stall_threshold_ms: float | None = None  # its model's
    explanation: Explanation | None = None
