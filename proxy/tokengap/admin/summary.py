"""/api/summary: the last minutes against the budgets, and the state of the proxy now."""

import math
import socket
from bisect import bisect_right
from collections.abc import Sequence
from time import time
from typing import Any

from tokengap import __version__
from tokengap.admin.history import Counts, History, Row, step_seconds
from tokengap.config.settings import Settings
from tokengap.diagnose.findings import findings
from tokengap.dialects.base import UNMEASURED_REASONS
from tokengap.model.histogram import nearest_rank
from tokengap.model.metrics import OUTCOMES
from tokengap.model.units import ms
from tokengap.supervisor.fleet import SILENT_SECONDS, Fleet, WorkerProcess
from tokengap.timing.stalls import CAUSES, VERDICTS

BUDGETS = (("ttft", 50), ("ttft", 99), ("tbt", 50), ("tbt", 99))


def against_budget(edges: Sequence[float], counts: Row, percent: int, budget: float) -> dict[str, Any]:
    """The value is interpolated within its bucket. `met` is exact, since every budget is an edge."""
    samples = int(sum(counts))
    figure: dict[str, Any] = {"budget_ms": ms(budget), "samples": samples}
    if not samples:
        return figure
    rank, below, bucket = nearest_rank(percent, samples), 0.0, 0
    while below + counts[bucket] < rank:
        below += counts[bucket]
        bucket += 1
    low = edges[bucket - 1] if bucket else 0.0
    if bucket == len(edges):
        figure |= {"value_ms": ms(low), "beyond_buckets": True}
    else:
        figure["value_ms"] = ms(low + (edges[bucket] - low) * (rank - below - 0.5) / counts[bucket])
    over = int(sum(counts[bisect_right(edges, budget) :]))
    return figure | {"over": over, "met": samples - over >= rank}


def _budgets(settings: Settings, history: History, counts: Counts) -> dict[str, dict[str, Any]]:
    return {
        f"{name}_p{percent}": against_budget(
            history.edges[name], counts[name], percent, getattr(settings, f"{name}_p{percent}_budget")
        )
        for name, percent in BUDGETS
    }


def _stall_ms(counts: Counts) -> dict[str, float]:
    return dict(zip(CAUSES, map(ms, counts["stall_seconds"]), strict=True))


def _figures(settings: Settings, history: History, counts: Counts) -> dict[str, Any]:
    named = {"stalls": CAUSES, "verdicts": VERDICTS, "outcomes": OUTCOMES, "unmeasured": UNMEASURED_REASONS}
    return {"budgets": _budgets(settings, history, counts), "stall_ms": _stall_ms(counts)} | {
        name: dict(zip(keys, map(int, counts[name]), strict=True)) for name, keys in named.items()
    }


def _worker(fleet: Fleet, worker: WorkerProcess) -> dict[str, Any]:
    silent = worker.silent_seconds()
    if worker.heard_at is None:
        state = "starting"
    elif silent > SILENT_SECONDS:
        state = "frozen"
    else:
        state = "retiring" if worker.retiring else "running"
    requests = fleet.board.active[worker.slot]
    return {"pid": worker.process.pid, "state": state, "silent_ms": ms(silent), "requests": requests}


def instance(settings: Settings, fleet: Fleet, history: History, now: float) -> dict[str, Any]:
    return {
        "host": socket.gethostname(),
        "version": __version__,
        "upstream": str(settings.upstream),
        "uptime_seconds": round(now - history.started_at, 3),
        "stall_threshold_ms": ms(settings.stall_threshold),
        "log": settings.log,
        "stopping": fleet.stopping,
        "workers": [_worker(fleet, worker) for worker in fleet.workers],
    }


def _now(fleet: Fleet, model: str, now: float) -> dict[str, Any]:
    gauges = [gauge for (name, _), gauge in fleet.gauges() if model in ("", name)]
    since = min((gauge.silent_since for gauge in gauges), default=math.inf)
    return {
        "active_requests": sum(fleet.board.active),
        "waiting_requests": sum(fleet.board.waiting),
        "active_streams": sum(gauge.active for gauge in gauges),
        "stalled_streams": sum(gauge.stalled for gauge in gauges),
    } | ({"longest_stall_ms": ms(now - since)} if since < math.inf else {})


def summarise(
    settings: Settings, fleet: Fleet, history: History, now: float, seconds: float, model: str
) -> dict[str, Any]:
    whole, steps, models = history.window(now, seconds, model)
    summary = {
        "unix_time": round(time(), 3),
        "instance": instance(settings, fleet, history, now),
        "now": _now(fleet, model, now),
        **({"model": model} if model else {}),
        "window_seconds": seconds,
        "covered_seconds": round(now - whole.began_at, 3),
        **_figures(settings, history, whole.counts),
        "models": [{"model": name} | _figures(settings, history, models[name]) for name in sorted(models)],
        "step_seconds": step_seconds(seconds),
        "steps": [
            {"age_seconds": round(now - step.began_at, 3), "stall_ms": _stall_ms(step.counts)}
            | {
                f"{name}_ms": figure["value_ms"]
                for name, figure in _budgets(settings, history, step.counts).items()
                if figure["samples"]
            }
            for step in steps
        ],
    }
    return {"findings": findings(summary)} | summary
