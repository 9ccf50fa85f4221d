"""Find the stretches of time for which a log has no records, although its traffic makes some likely.

The proxy may have been down then. Or no client sent a request, and the log cannot tell which.
"""

import math
from collections.abc import Iterator, Sequence

from tokengap.model.budgets import FEW_CALLERS
from tokengap.model.record import Record
from tokengap.model.units import iso_time
from tokengap.tools.report.document import NoRecords

LEAST_SECONDS = 5.0
NEIGHBOURS = 20  # so many requests on each side of a stretch give the usual rate
MAX_SPANS = 10_000
MAX_STRETCHES = 100
UNLIKELY = 4.0  # chance makes a stretch in one of e**4 logs, which is about 2%

_Span = tuple[float, float, int]  # from when, until when, and how many requests ran in it


class Coverage:
    """The times in which some request was running. Records may come in any order."""

    def __init__(self) -> None:
        self._spans: list[_Span] = []
        self._shortest = LEAST_SECONDS  # a shorter stretch between two spans is closed

    def add(self, record: Record) -> None:
        started = record.started
        self._spans.append((started, started + record.duration_ms / 1000, 1))
        if len(self._spans) >= 2 * MAX_SPANS:
            self._join()
            while len(self._spans) > MAX_SPANS:
                self._shortest *= 2
                self._join()

    def _join(self) -> None:
        joined: list[_Span] = []
        for start, end, requests in sorted(self._spans):
            if joined and start - joined[-1][1] < self._shortest:
                start, earlier_end, earlier_requests = joined.pop()
                end, requests = max(end, earlier_end), requests + earlier_requests
            joined.append((start, end, requests))
        self._spans = joined

    def stretches(self, since: float, until: float) -> list[NoRecords]:
        """Return the longest stretches first. Each is cut to the given period."""
        self._join()
        cut = ((max(start, since), min(end, until)) for start, end in self._unlikely())
        longest = sorted(cut, key=lambda each: each[0] - each[1])[:MAX_STRETCHES]
        return [
            NoRecords(since=iso_time(start), until=iso_time(end), seconds=round(end - start, 3))
            for start, end in longest
            if end - start >= LEAST_SECONDS
        ]

    def _unlikely(self) -> Iterator[tuple[float, float]]:
        """The quieter side gives the rate, so that the start of a quiet night is no stretch."""
        spans = self._spans
        enough = UNLIKELY + math.log(sum(requests for _, _, requests in spans) or 1)
        for at in range(1, len(spans)):
            start, end = spans[at - 1][1], spans[at][0]
            before, after = spans[max(0, at - NEIGHBOURS) : at][::-1], spans[at : at + NEIGHBOURS]
            if min(_rate(before, start), _rate(after, end)) * (end - start) >= enough:
                yield start, end


def _rate(spans: Sequence[_Span], edge: float) -> float:
    """Return the requests a second next to the edge of a stretch. The nearest span comes first."""
    requests, seconds = 0, 1.0
    for start, end, own in spans:
        requests, seconds = requests + own, max(seconds, edge - start, end - edge)
        if requests >= NEIGHBOURS:
            break
    return requests / seconds if requests >= FEW_CALLERS else 0.0
