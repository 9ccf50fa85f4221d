"""The one aggregate. Workers report it, and /metrics, the page, `top`, `report` and bad periods read it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_type_hints

from tokengap.model.budgets import Budgets
from tokengap.model.finishes import Finish
from tokengap.model.histogram import Histogram, add_up
from tokengap.model.judgement import Judgement
from tokengap.model.record import Value
from tokengap.model.terms import Cause, Outcome, Reason, Result, TtftPart, Unmeasured, Verdict

MAX_BLOCKERS = 200
EVERYONE = ""  # in place of a tag

Key = tuple[str, Hashable]  # a name, and the value of its label or ""
Each = TypeVar("Each")


class Tables(Value, kw_only=True):
    """The tables in every view's JSON. A new one needs only a field here.

    Each names its source, a field of `Judgement` or `Record`. A value is counted, and a table is added up.
    """

    results: Annotated[dict[Result, int], "result"]
    verdicts: Annotated[dict[Verdict, int], "verdict"]
    outcomes: Annotated[dict[Outcome, int], "outcome"]
    finish_reasons: Annotated[dict[Finish, int], "finish"] = {}  # 0.2.0 sends none
    unmeasured: Annotated[dict[Unmeasured, int], "unmeasured"]
    stall_reason_ms: Annotated[dict[Reason, float], "stall_reason_ms"]
    ttft_parts_ms: Annotated[dict[TtftPart, float], "ttft_parts_ms"]
    # Workers count each stall as it ends, so these two do not wait for a record.
    stall_ms: Annotated[dict[Cause, float], None]
    stalls: Annotated[dict[Cause, int], None]


_HINTS = {name: get_args(hint) for name, hint in get_type_hints(Tables, include_extras=True).items()}
TABLE_KEYS = {name: tuple(get_args(table)[0]) for name, (table, _) in _HINTS.items()}
_COUNTED = {name: source for name, (_, source) in _HINTS.items() if source in Judgement.__struct_fields__}
SUMMED = {name: source for name, (_, source) in _HINTS.items() if source and name not in _COUNTED}


class Traffic(Value):
    """This is some requests, added up. Any two merge: over time, models, workers and replicas."""

    requests: dict[Judgement, int] = {}
    tagged: dict[tuple[str, Judgement], int] = {}  # the same again, under each NAME=VALUE that they had
    blockers: dict[str, int] = {}  # by a request's id, how many requests its prefill harmed
    sums: dict[Key, float] = {}
    histograms: dict[Key, Histogram] = {}

    @classmethod
    def sum(cls, parts: Iterable["Traffic"]) -> "Traffic":
        total = cls()
        for part in parts:
            total.merge(part)
        return total

    def merge(self, other: "Traffic") -> None:
        add_up(self.requests, other.requests)
        add_up(self.tagged, other.tagged)
        add_up(self.sums, other.sums)
        if other.blockers:
            self.blame(other.blockers)
        for key, histogram in other.histograms.items():
            if key in self.histograms:
                self.histograms[key].merge(histogram)
            else:
                self.histograms[key] = histogram.copy()

    def count(self, judgement: Judgement, tags: Iterable[str] = ()) -> None:
        self.requests[judgement] = self.requests.get(judgement, 0) + 1
        if tags:
            self.count_tags(judgement, tags)

    def uncount(self, judgement: Judgement, tags: Iterable[str] = ()) -> None:
        counted: list[tuple[dict[Any, int], Hashable]] = [(self.requests, judgement)]
        for table, key in counted + [(self.tagged, (tag, judgement)) for tag in tags]:
            if (left := table.pop(key) - 1) > 0:
                table[key] = left

    def count_tags(self, judgement: Judgement, tags: Iterable[str]) -> None:
        for tag in tags:
            self.tagged[tag, judgement] = self.tagged.get((tag, judgement), 0) + 1

    def blame(self, blockers: dict[str, int]) -> None:
        add_up(self.blockers, blockers)
        if len(self.blockers) > 2 * MAX_BLOCKERS:
            self.blockers = dict(Counter(self.blockers).most_common(MAX_BLOCKERS))

    def add(self, name: str, label: Hashable, amount: float = 1) -> None:
        self.sums[name, label] = self.sums.get((name, label), 0) + amount

    def histogram(self, key: Key, edges: tuple[float, ...], exact: int = 0) -> Histogram:
        if (found := self.histograms.get(key)) is None:
            found = self.histograms[key] = Histogram(edges, exact)
        return found

    def figure(self, name: str) -> Histogram | None:
        """Return the samples that the budgets of this figure apply to, in seconds, if there are any."""
        found = self.histograms.get((f"{name}_seconds", ""))
        return found if found and found.counts else None

    def number(self, test: Callable[[Judgement], object]) -> int:
        return sum(requests for judgement, requests in self.requests.items() if test(judgement))

    def by(self, value_of: Callable[[Judgement], Each | None]) -> Counter[Each]:
        """Return the requests counted by a value. Those for which it is None are left out."""
        counts = Counter[Each]()
        for judgement, requests in self.requests.items():
            if (value := value_of(judgement)) is not None:
                counts[value] += requests
        return counts

    def table(self, name: str) -> dict[Any, Any]:
        """Return one of the `Tables`, with every key."""
        if source := _COUNTED.get(name):
            counts = self.by(attrgetter(source))
            return {key: counts[key] for key in TABLE_KEYS[name]}
        return {key: round(max(0, self.sums.get((name, key), 0)), 3) for key in TABLE_KEYS[name]}


class ShutOut(NamedTuple):
    """Nearly all requests of a model or a tag got one kind of 4xx."""

    denial: str
    when: Literal["throughout", "lately", "earlier"]  # in the traffic
    crowds_out: bool = False  # one tag is denied, but it sends nearly all of the model's requests


class Habits(NamedTuple):
    """This is how a model has behaved, also before some traffic."""

    streams: int = 0  # how many had output
    never_met: frozenset[str] = frozenset()  # the names of the budgets that most of them have always missed
    call_seconds: float | None = None  # the p99 of the calls that were not streamed, and were answered


class ModelTraffic(NamedTuple):
    traffic: Traffic
    budgets: Budgets
    served: bool = False  # it answered before this traffic, so its name is no typing error
    shut_out: Mapping[str, ShutOut] = {}  # by NAME=VALUE, or EVERYONE
    habits: Habits = Habits()
    budgets_changed: bool = False  # some of this traffic was judged by earlier budgets


Models = Mapping[str, ModelTraffic]
