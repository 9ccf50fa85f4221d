"""Find a model's usual streams in a log, whatever today's budgets say."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from random import Random
from statistics import median, quantiles

from msgspec.structs import replace

from tokengap.judge.results import harmful_stalls, longest, pace_ms
from tokengap.model.record import Record
from tokengap.model.terms import Cause, Outcome, Reason, Verdict

MAX_RECORDS = 20_000  # of all models together
PARTS, LEAST_IN_A_PART = 40, 10  # the log's time is cut into so many parts, of so many streams
SLOWER = 1.5  # a part whose median is this many times the model's is not usual
NOISE_MS = 5  # unless it is slower by no more than this
OUTLIER = 3.0  # one stream is an outlier only if it is at least this many times the median
# Outliers count as usual if they occur in the share RECURRING of the parts, and in the share COMMON of the
# streams. Late first tokens need only a quarter of COMMON, since prompts differ so much.
RECURRING, COMMON = 0.75, 0.2

Figure = Callable[[Record], float | None]


class RandomPart:
    """All requests of a short log, or a random sample of each model's requests in a long log."""

    def __init__(self) -> None:
        self.models: defaultdict[str, list[Record]] = defaultdict(list)
        self.shares: defaultdict[str, float] = defaultdict(lambda: 1.0)
        self._random, self._size = Random(0), 0

    def add(self, model: str, record: Record) -> None:
        if self._random.random() < self.shares[model]:
            self.models[model].append(replace(record, timeline=None, gap_buckets_by_load_ms=None))
            self._size += 1
        if self._size > MAX_RECORDS:
            name, records = max(self.models.items(), key=lambda each: len(each[1]))
            self.models[name] = [each for each in records if self._random.random() < 0.5]
            self.shares[name] /= 2
            self._size -= len(records) - len(self.models[name])


def is_sound(record: Record) -> bool:
    """Say whether it was a stream whose times are the model's own."""
    ended_well = record.outcome in (Outcome.OK, Outcome.CLIENT_ABORT) and not record.timeout_ms
    its_own = record.verdict in (Verdict.SMOOTH, Verdict.MODEL) or record.sentences
    hung = any(stall.open for stall in harmful_stalls(record))
    return bool(record.ttft_ms and ended_well and its_own and not (hung or record.empty or record.unmeasured))


def ttft_ms(record: Record) -> float | None:
    return record.ttft_ms


def longest_gap_ms(record: Record) -> float | None:
    """Leave out the gaps that no budget applies to, and those in which the engine stopped or preempted."""
    if record.stalls:
        stalls = (each for each in harmful_stalls(record) if each.reason not in (Reason.ENGINE, Reason.ALONE))
        return max((each.gap_ms for each in stalls if each.cause is Cause.MODEL), default=None)
    return None if record.sentences else record.max_gap_ms or None


def usual(records: list[Record]) -> list[Record]:
    """Leave out the times in which the model was slower than usual, and then single slow streams."""
    parts = list(_parts(sorted(filter(is_sound, records), key=lambda record: record.started)))
    for figure in (ttft_ms, pace_ms, longest_gap_ms):
        medians = [median(values) if (values := _values(each, figure)) else 0.0 for each in parts]
        # Each part has one vote, since an overload has the most requests. Incidents only ever slow a model.
        known = sorted(filter(None, medians))
        most = SLOWER * known[len(known) // 3] + NOISE_MS if known else 0.0
        spread = _spread(parts, figure)
        parts = [part for part, own in zip(parts, medians, strict=True) if own <= most * spread]
    kept = [record for part in parts for record in part]
    long_prompt = OUTLIER * median([record.input_tokens or 0 for record in kept] or [0])
    for figure, least_share in ((ttft_ms, COMMON / 4), (pace_ms, COMMON), (longest_gap_ms, COMMON)):
        limit = _outlier_limit(_values(kept, figure))
        hit = sum(any(value > limit for value in _values(part, figure)) for part in parts)
        over = sum(value > limit for value in _values(kept, figure))
        if hit < RECURRING * len(parts) or over <= max(1, least_share * len(kept)):
            kept = [r for r in kept if (figure(r) or 0) <= limit or _is_explained(r, figure, long_prompt)]
    return kept


def _is_explained(record: Record, figure: Figure, long_prompt: float) -> bool:
    """Say whether the record itself shows that the model had more to do for it."""
    if figure is ttft_ms:
        return bool(
            record.reasoning_tokens or record.accounted_ms or (record.input_tokens or 0) > long_prompt > 0
        )
    stalls = harmful_stalls(record)
    return bool(stalls) and longest(stalls).reason in (Reason.TOOL, Reason.REASONING)


def _values(records: list[Record], figure: Figure) -> list[float]:
    return [value for record in records if (value := figure(record))]


def _parts(records: list[Record]) -> Iterator[list[Record]]:
    """Cut the records into equal lengths of time. A part with too few records is made longer."""
    if not records:
        return
    first, part = records[0].started, list[Record]()
    length = (records[-1].started - first) / PARTS or 1.0
    for _, group in groupby(records, lambda record: (record.started - first) // length):
        part += group
        if len(part) >= LEAST_IN_A_PART:
            yield part
            part = []
    if part:
        yield part


def _spread(parts: list[list[Record]], figure: Figure) -> float:
    """Return how far chance can move a part's median, as a factor, from how the parts' own streams vary."""
    factors = [
        min(high / low, 100) ** (3 / len(values) ** 0.5)
        for part in parts
        if len(values := _values(part, figure)) > 1
        for low, _, high in [quantiles(values, method="inclusive")]
    ]
    return float(median(factors)) if factors else 1.0


def _outlier_limit(values: list[float]) -> float:
    """Return the value above which a stream is an outlier. Times are compared by their ratios."""
    if len(values) < 4:
        return max(values, default=0.0)
    middle, low = median(values), quantiles(values, method="inclusive")[0]
    # Only the lower half tells the spread, since the upper half may contain the outliers.
    return max(OUTLIER, min(middle / low, 10) ** 5) * middle + NOISE_MS
