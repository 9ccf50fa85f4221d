"""What one request asked of its engine, and how fast it went. Times are Unix times, and lengths seconds."""

from collections.abc import Iterable
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from tokengap.model.engine import Key, Obstacle
from tokengap.model.record import Record
from tokengap.model.terms import Cause, Reason, Result, Verdict

BYTES_PER_TOKEN = 4  # of English in JSON, until usage has shown better
MIN_STEPS = 8  # the pace of a shorter stream is mostly chance
MAX_TOKENS_PER_CHUNK = 1.3  # a character of several tokens comes as one chunk
MAX_SECONDS = 3600.0  # a longer request, or a larger count, must be a damaged record
MAX_TOKENS = 10**7
REST_SECONDS, RECURRING = 30.0, 3


def key_of(record: Record, *, by_host: bool = False) -> Key:
    """Use `by_host` for the logs of several sidecars, each of which has its own engine on loopback."""
    address = record.upstream_address or ""
    if by_host and record.instance and address.startswith(("127.", "[::1]", "/", "unix:")):
        address = f"{record.instance.partition(':')[0]}/{address}"
    return Key.of(record.model, record.tags, record.served_by, address)


class Work(Struct, gc=False):
    """One request's work for its engine.

    Without chunks it has no `first`, and its prefill is assumed to run on arrival.
    """

    id: str
    received: float
    first: float | None
    last: float
    context: float  # its input tokens
    prompt: float  # those of them that were not cached
    tokens: float  # of output
    good: bool = False
    after_break: bool = False  # the requests just before it were not kept
    # The rest is set only for a sample: a stream whose gaps are the engine's steps.
    steps: int = 0
    usual_gap: float = 0.0
    longest_gap: float = 0.0
    stalls: tuple[tuple[float, float], ...] = ()  # when each began, and its length
    obstacle: Obstacle | None = None  # why a long enough stream is no sample

    @property
    def began(self) -> float:
        return self.received if self.first is None else self.first

    @property
    def wait(self) -> float:
        return self.began - self.received

    @property
    def pace(self) -> float:
        return (self.last - self.began) / self.steps

    @property
    def mean_context(self) -> float:
        """Return the tokens of context halfway through the answer."""
        return self.context + self.tokens / 2

    def as_no_sample(self) -> "Work":
        return replace(self, steps=0, obstacle=None)


class Sizes:
    """Estimates a prompt's tokens from its bytes. It learns the ratio from requests that report usage."""

    def __init__(self) -> None:
        self._bytes, self._context, self._prompt = float(BYTES_PER_TOKEN), 1.0, 1.0
        self._latest = (0.0, 0.0)
        self.counted = self.estimated = 0

    @property
    def tokens_per_byte(self) -> float:
        return self._context / self._bytes

    def of_bytes(self, size: int) -> tuple[float, float]:
        """Return the input tokens, and those that were not cached."""
        return size * self.tokens_per_byte, size * self._prompt / self._bytes

    def of(self, record: Record) -> tuple[float, float]:
        size = min(max(0, record.request_bytes or 0), MAX_TOKENS * BYTES_PER_TOKEN)
        if not (prompt := uncached_tokens(record)):
            self.estimated += 1
            return self.of_bytes(size) if size else self._latest
        self.counted += 1
        self._latest = (context := record.input_tokens or 0), prompt
        if size:
            self._bytes, self._context = self._bytes + size, self._context + context
            self._prompt += prompt
        return self._latest


def uncached_tokens(record: Record) -> int | None:
    tokens = record.input_tokens or 0
    return min(tokens, max(1, tokens - (record.cached_tokens or 0))) if 0 < tokens <= MAX_TOKENS else None


def took_work(record: Record) -> bool:
    """Say whether an engine accepted this request for output."""
    accepted = record.result is not None or bool(record.chunks)
    return accepted and 200 <= record.real_status < 300 and 0 <= record.duration_ms < MAX_SECONDS * 1000


def work_of(record: Record, received: float, sizes: Sizes) -> Work:
    ended, chunks, gaps = received + record.duration_ms / 1000, record.chunks or 0, record.model_gap_ms
    tokens = min(max(0, record.output_tokens or chunks), MAX_TOKENS)
    work = Work(record.id, received, None, ended, *sizes.of(record), tokens, record.result is Result.GOOD)
    if not (record.stream and chunks and record.upstream_ttft_ms is not None):
        return work
    work.first = min(ended, received + max(0.0, record.upstream_ttft_ms) / 1000)
    if record.verdict is Verdict.UPSTREAM_BUFFER and record.buffer_reason is not Reason.MERGED:
        work.obstacle = Obstacle.BUFFERED
    elif tokens <= MIN_STEPS or not (gaps and gaps.mean and gaps.p50 is not None) or _is_disturbed(record):
        return work
    elif record.sentences or tokens > MAX_TOKENS_PER_CHUNK * chunks or gaps.p50 < gaps.mean / 50:
        work.obstacle = Obstacle.SEVERAL_TOKENS
    elif work.first < (last := min(ended, work.first + gaps.mean * (chunks - 1) / 1000)):
        work.last, work.steps = last, chunks - 1
        work.usual_gap, work.longest_gap = gaps.p50 / 1000, gaps.max / 1000
        work.stalls = tuple((received + s.at_ms / 1000, s.gap_ms / 1000) for s in record.stalls or ())
        if not (record.input_tokens or record.request_bytes):
            work.obstacle = Obstacle.NO_SIZES
    return work


def gaps_between(works: Iterable[Work]) -> list[float]:
    """Return the times from one request to the next.

    An idle time is left out, unless it recurs as between bursts.
    """
    pairs = pairwise(sorted(works, key=lambda each: each.received))
    gaps = [later.received - earlier.received for earlier, later in pairs if not later.after_break]
    longest = max(REST_SECONDS, 10 * quantile(gaps, 0.9)) if gaps else 0.0
    if sum(longest <= each < 10 * REST_SECONDS for each in gaps) >= RECURRING:
        longest = 10 * REST_SECONDS
    return [each for each in gaps if each < longest]


def quantile(values: Iterable[float], share: float) -> float:
    rising = sorted(values)
    return rising[int(share * (len(rising) - 1) + 0.5)]


def _is_disturbed(record: Record) -> bool:
    """Say whether anything but the engine's steps affected the request's times."""
    waited = record.accounted_ms or any(stall.accounted or stall.open for stall in record.stalls or ())
    others_stalled = any(cause is not Cause.MODEL for cause in record.stall_ms or ())
    return bool(waited or others_stalled or record.unmeasured or (record.choices or 1) > 1)
