"""These are the messages that the supervisor and a worker send each other."""

from dataclasses import dataclass, field
from typing import Literal

from tokengap.config.settings import Settings
from tokengap.model.engine import Key
from tokengap.model.histogram import Histogram
from tokengap.model.metrics import Target
from tokengap.model.record import Record, Value
from tokengap.model.traffic import Traffic
from tokengap.timing.samples import Silence
from tokengap.timing.timeline import TimelineRows

MAX_SILENCES = 64  # kept of each stream
MAX_VISITS_PER_SECOND = 1500  # of one worker
STALE_SECONDS = 60.0  # without Progress from a running worker, a request has lost its record


@dataclass
class Start:
    settings: Settings
    listener_fd: int
    counts_fd: int
    slot: int


@dataclass
class Order:
    """On "serve" a worker begins to accept, and on "leave" it asks clients to reconnect.

    On "drain" it finishes its connections and exits. On "retire" it does the same, while another worker
    serves the port. On "stop" it cuts its connections and exits.
    """

    what: Literal["serve", "leave", "drain", "retire", "stop"]


@dataclass(frozen=True)
class Query:
    """It asks for the running request with this id, or for those of this model whose ids hold `search`."""

    number: int = 0
    id: str | None = None
    search: str = ""
    model: str = ""
    first: frozenset[str] = frozenset()  # the ids of those that come before all others
    limit: int = 50


class Finished(Value, array_like=True):
    """It has a record, and what else the exporters need. In an Answer, the request is still running."""

    record: Record
    target: Target
    started: float  # Unix time
    received_at: float  # on the monotonic clock, which all processes share
    timeline: TimelineRows | None = None
    trace_context: dict[str, str] | None = None  # the client's traceparent and tracestate

    @property
    def ended(self) -> float:
        return self.started + self.record.duration_ms / 1000

    @property
    def size(self) -> int:
        """Estimate the bytes that it takes in memory."""
        lists = 400 * len(self.record.stalls or ()) + 100 * len(self.record.gap_buckets_ms or ())
        return 2500 + lists + 20 * len(self.timeline or ())


class Progress(Value, kw_only=True, array_like=True):
    """It says how far a request for output has got, as of `seen_at`. A worker sends one at each visit."""

    id: str
    target: Target
    tags: dict[str, str] = {}
    served_by: str | None = None
    upstream_address: str | None = None
    body_bytes: int = 0
    stream: bool = False  # it is one, or asked for one
    flowing: bool = False  # it counts among the active streams
    waiting: bool = False  # for its first chunk
    ended: bool = False
    received_at: float
    seen_at: float
    first_at: float | None = None  # the arrival of its first output
    last_at: float | None = None  # and of its latest
    quiet_since: float | None = None  # since when its client has been waiting, if it is
    excused: bool = False  # that wait is the client's own, or the stream accounts for it
    silences: list[Silence] = []  # those over the stall threshold, since its last Progress

    @property
    def engine(self) -> Key:
        return Key.of(self.target.model, self.tags, self.served_by, self.upstream_address)

    def may_be_on(self, engine: Key) -> bool:
        """Before its response, no tag from that names its replica."""
        own = self.engine
        unnamed = not own.tagged and (engine.tagged or not own.replica)
        return own == engine or (unnamed and engine.model in (None, own.model))


@dataclass
class Report:
    """It has what is new since the last report. It is also the heartbeat."""

    loop_lag: Histogram
    traffic: dict[Target, Traffic] = field(default_factory=dict)
    finished: list[Finished] = field(default_factory=list)
    dropped_records: int = 0
    warnings: set[str] = field(default_factory=set)
    progress: dict[str, Progress] = field(default_factory=dict)  # the latest, by id
    cpu_seconds: float = 0.0
    build: dict[str, str] = field(default_factory=dict)  # labels of build_info that only a worker knows

    def note(self, progress: Progress) -> None:
        if earlier := self.progress.get(progress.id):
            progress.silences = (earlier.silences + progress.silences)[-MAX_SILENCES:]
        self.progress[progress.id] = progress


@dataclass
class Answer:
    number: int
    running: list[Finished]


@dataclass
class Retiring:
    """This worker alone was sent SIGTERM, and would like to be replaced."""
