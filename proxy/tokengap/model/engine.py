"""What is known of one engine: a model on a replica. This is the JSON of `engines`, in every view."""

from enum import StrEnum, auto
from typing import Literal, NamedTuple

from tokengap.model.record import Value
from tokengap.model.terms import Result

Speed = Literal["slower", "faster", "same", "unknown"]
Bottleneck = Literal["stalled", "slow", "slow_start", "admission"]


class Key(NamedTuple):
    """Identifies an engine. Under a tag named `replica`, all model names share one."""

    model: str | None
    replica: str
    tagged: bool = False  # if False, `replica` is an address

    @classmethod
    def of(cls, model: str, tags: dict[str, str] | None, served_by: str | None, address: str | None) -> "Key":
        if named := tags and tags.get("replica"):
            return cls(None, named, True)
        return cls(model, served_by or address or "", bool(served_by))


class Obstacle(StrEnum):
    """This is why an engine's costs are not known."""

    FEW = auto()
    NO_SIZES = auto()
    BUFFERED = auto()
    SEVERAL_TOKENS = auto()
    STEADY = auto()
    SEVERAL_ENGINES = auto()
    UNSEEN_TRAFFIC = auto()
    POOR_FIT = auto()


class Mix(NamedTuple):
    """This is what an average step holds."""

    streams: float
    context: float  # tokens, of all those streams
    prompt: float  # tokens


class Costs(NamedTuple):
    """The seconds that an empty step takes, and that one more of each thing in `Mix` adds."""

    step: float
    stream: float
    context: float
    prefill: float

    def pace(self, mix: Mix) -> float:
        return self.step + self.stream * mix.streams + self.context * mix.context + self.prefill * mix.prompt

    def decoding(self, mix: Mix) -> float:
        """Return the time of a step that reads no prompt."""
        return self.pace(mix._replace(prompt=0))


class Band(NamedTuple):
    """The streams whose prompts have about the same length. Times are medians."""

    streams: int
    pace: float
    wait: float


class Profile(Value, kw_only=True):
    """This is what it takes to compare an engine's speed with another's."""

    bands: dict[int, Band]
    spread: float  # of the streams' paces, relative
    prompt: float  # the median
    answer: float  # the mean of the output tokens
    rate: float
    until: float
    steady: bool = False  # its pace does not follow its load
    fits: list[Costs] = []  # of all its samples and of each half, if the fit holds
    mix: Mix = Mix(0, 0, 0)
    counted: bool = True  # its tokens are the server's counts

    @property
    def prefill_and_step(self) -> tuple[float, float]:
        """Return the seconds for a token of a prompt, and for a usual step without one. It needs a fit."""
        return self.fits[0].prefill, self.fits[0].decoding(self.mix)


class Point(Value):
    """How requests are served at one rate."""

    requests_per_second: float
    goodput: float
    tpot_p50_ms: float


class Admission(Value):
    """The engine lets in no more than this at once. One of the two is set."""

    streams: int | None = None
    context_tokens: int | None = None


class SmallerSteps(Value):
    """This is what the replay gives with a lower limit on the prompt tokens in one step."""

    prefill_tokens_per_step: int
    longest_gap_ms: float
    capacity_per_second: float


class Peak(Value, kw_only=True):
    """This is a time in which the load may have been over the capacity, and its highest rate."""

    since: str
    until: str
    per_second: float
    from_per_second: float | None = None  # if the load rose to that


class Difference(Value, kw_only=True):
    """It compares two engines, or one at two times. A change of 0.25 means 25% slower."""

    verdict: Speed
    basis: Literal["equal_work", "prefill", "prompt_length"] | None = None  # the last needs no fit
    change: float | None = None
    change_range: tuple[float, float] | None = None
    ttft_change: float | None = None  # at equal prompt lengths
    prompt_change: float | None = None  # of the median length
    load_change: float | None = None  # of the rate of requests
    unknown: str | None = None  # why there is no verdict


class ModelDifference(Difference, kw_only=True):
    model: str


class Engine(Value, kw_only=True):
    model: str  # the first by name of those that it mainly serves
    models: list[str] = []  # all of them, if there are several
    replica: str | None = None
    unknown: str | None = None  # why it has no costs and no capacity
    obstacle: Obstacle | None = None  # the same reason, as one word
    samples: int

    step_ms: float | None = None
    context_ms_per_1k_tokens: float | None = None
    prefill_ms_per_1k_tokens: float | None = None
    error: float | None = None
    tokens_estimated: bool = False  # from bytes and chunks, since most streams carry no usage
    prefill_tokens_per_step: int | None = None  # the limit, where it has been seen
    admission: Admission | None = None  # if a limit has been seen
    pace_parts_ms: dict[str, float] | None = None

    requests_per_second: float | None = None
    rose_from_per_second: float | None = None
    peaks: list[Peak] = []  # the highest first
    results_of_peaks: list[Result] = []  # the bad results that came mostly during the peaks
    utilization: float | None = None
    objective: float | None = None
    capacity_per_second: float | None = None
    capacity_range: tuple[float, float] | None = None
    limited_by: Bottleneck | None = None
    smaller_steps: SmallerSteps | None = None  # if they would raise the capacity
    predicted: list[Point] = []
    observed: list[Point] = []

    # Against the model's other replicas; this and the next only if it is slower.
    than_twins: Difference | None = None
    than_before: Difference | None = None
    changed_at: str | None = None  # when it was last seen at its earlier speed
    profile: Profile | None = None  # on request, for comparing the engines of several proxies

    def serves(self, model: str) -> bool:
        return model == self.model or model in self.models
