"""Choose and order the requests that /api/streams lists."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tokengap.admin.store import badness_ms, ended
from tokengap.ipc.messages import Finished
from tokengap.model.metrics import OUTCOMES

Record = dict[str, Any]

FAILURES = tuple(outcome for outcome in OUTCOMES if outcome.startswith("upstream_") or outcome == "rejected")
OUTCOME_FILTERS = (*OUTCOMES, "failed")
RANKS: dict[str, Callable[[Record], float]] = {
    "gap": badness_ms,
    "ttft": lambda record: record.get("ttft_ms", 0.0),
}


@dataclass(frozen=True)
class Filter:
    """An empty value lets everything through."""

    q: str = ""
    model: str = ""
    api: str = ""
    verdict: str = ""
    outcome: str = ""

    def passes(self, record: Record) -> bool:
        q, get = self.q, record.get
        if q and not (q in record["id"] or q in get("request_id", "") or q in get("trace_id", "")):
            return False
        outcome = "failed" if self.outcome == "failed" and get("outcome") in FAILURES else get("outcome")
        return (
            self.model in ("", record["model"])
            and self.api in ("", record["api"])
            and self.verdict in ("", get("verdict"))
            and self.outcome in ("", outcome)
        )


def recent(kept: Iterable[Finished], limit: int) -> list[Record]:
    return [each.record for each in heapq.nlargest(limit, kept, key=ended)]


def worst(kept: Iterable[Finished], limit: int, rank: str) -> list[Record]:
    return heapq.nlargest(limit, filter(RANKS[rank], (each.record for each in kept)), key=RANKS[rank])
