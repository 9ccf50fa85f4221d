"""The proxy at this moment, as the supervisor knows it. /metrics and the API both read this."""

from collections.abc import Callable
from dataclasses import dataclass

from tokengap.judge.running import Running
from tokengap.model.engine import Engine
from tokengap.model.summary import Instance, Path


@dataclass
class Status:
    instance: Instance
    running: list[Running]
    paths: list[Path]
    build: dict[str, str]
    active_requests: int
    waiting_requests: int
    ready_workers: int
    worker_restarts: int
    worker_cpu_seconds: float
    dropped_records: int
    dropped_spans: int
    engines: Callable[[float], list[Engine]]  # the engines that had a request in this many seconds
