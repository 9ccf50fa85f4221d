"""The proxy at this moment, as the supervisor knows it. /metrics and the API both read this."""

from dataclasses import dataclass, field

from tokengap.model.metrics import Pair
from tokengap.model.summary import Instance, Path, Traffic


@dataclass(slots=True)
class Streams:
    """Those running under one pair of labels."""

    active: int = 0
    stalled: int = 0
    longest_stall_seconds: float = 0.0
    now: Traffic = field(default_factory=Traffic)  # with `hanging`, `hung` and `running`


@dataclass
class Status:
    instance: Instance
    streams: dict[Pair, Streams]
    paths: list[Path]
    build: dict[str, str]
    active_requests: int
    waiting_requests: int
    ready_workers: int
    worker_restarts: int
    worker_cpu_seconds: float
    dropped_records: int
    dropped_spans: int
