"""An engine in words: its load against its capacity, what would cure an overload, and changes in speed."""

import math
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tokengap.judge.load import NEARLY_FULL, fullness, is_wait
from tokengap.model.engine import Difference, Engine, ModelDifference, Obstacle
from tokengap.model.judgement import Harm
from tokengap.model.summary import Finding
from tokengap.model.units import duration, percent, rate
from tokengap.wording.advice import Words, quoted

NAMED_ENGINES = 3  # in findings of one kind
UNLIKE_RATIO = 1.25  # two logs whose traffic differs by more draw a warning
UNSEEN_LIMIT = "A limit on admission, such as the size of the KV cache, cannot be seen before it is reached."
SAME_OVERLOAD = "This comes from the same overload, and has the same cure."
LIMITS = {
    "stalled": "callers stall behind other requests' prefill",
    "slow": "tokens come too slowly",
    "slow_start": "first tokens come too late",
    "admission": "requests queue to be admitted",
}
_BASES = {
    "equal_work": "at equal work",
    "prefill": "at reading prompts",
    "prompt_length": "at equal prompt lengths",
}
_NAME_REPLICAS = "name the replica with `--tag replica=response:HEADER`, or put a proxy beside each server"
_OBSTACLES = {
    Obstacle.FEW: "Too few streams have ended. It takes 30, of 9 tokens or more.",
    Obstacle.NO_SIZES: "The records have neither token counts nor the sizes of the requests.",
    Obstacle.BUFFERED: "A buffer before this proxy hides the engine's steps. Remove it, or put a proxy beside"
    " the server.",
    Obstacle.SEVERAL_TOKENS: "Its tokens come several at a time, as with speculative decoding or a hosted"
    " API, so the gaps are not its steps.",
    Obstacle.STEADY: "Its pace does not follow the load seen here. It may be a hosted API or a balancer over"
    " many replicas, or its load may be too light to learn from.",
    Obstacle.SEVERAL_ENGINES: "A prompt delays the other streams much less than it waits itself. That looks"
    f" like several engines behind one address, or separate servers for prefill. If it is a balancer,"
    f" {_NAME_REPLICAS}.",
    Obstacle.UNSEEN_TRAFFIC: "The prompts seen here do not match how it is slowed. If other traffic reaches"
    " it, send all through one proxy, or give `tokengap report` the logs of all proxies. If it has a prefix"
    " cache, have it report cached tokens: `--enable-prompt-tokens-details` in vLLM.",
    Obstacle.POOR_FIT: "Its times do not fit those of one batching engine. If several servers or model names"
    f" are involved, {_NAME_REPLICAS}.",
}


def presented(engines: Iterable[Engine], *, with_profiles: bool = False) -> list[Engine]:
    """Add the words for what is unknown. The fullest come first, and the unknown last."""
    worded = (
        replace(
            e, unknown=e.obstacle and _OBSTACLES[e.obstacle], profile=e.profile if with_profiles else None
        )
        for e in engines
    )
    return sorted(worded, key=lambda e: (bool(e.unknown), -fullness(e), e.model, e.replica or ""))


def name_of(engine: Engine) -> str:
    return quoted(engine.model) + (f" on {quoted(engine.replica)}" if engine.replica else "")


def capacity_of(engine: Engine) -> str:
    low, high = engine.capacity_range or (0, 0)
    return f"about {rate(engine.capacity_per_second or 0)} ({rate(low)} to {rate(high)})"


def _load(engine: Engine) -> str:
    peak = engine.peaks[0]
    start = f"rose from {rate(peak.from_per_second)} to" if peak.from_per_second else "reached"
    load = f"{start} {rate(peak.per_second)} requests a second"
    return f"The load of {name_of(engine)} {load}, and its capacity is {capacity_of(engine)}."


def overload(engine: Engine, harm: Harm) -> Words:
    """Return what to say before a harm that this engine's load explains, and its cure."""
    queued = engine.limited_by == "admission" and is_wait(harm)
    slower = [_slower_than_before(engine)] * bool(engine.than_before)
    says = " ".join([*slower, _load(engine), *[_admission(engine).says] * queued])
    return Words(says, cure(engine, engine.peaks[0].per_second, queued=queued))


def _admission(engine: Engine) -> Words:
    if engine.admission and engine.admission.streams:
        return Words(
            f"It admits only {engine.admission.streams:,} streams at once, and the other requests queue.",
            "Raise its limit on streams: `--max-num-seqs` in vLLM, `--max-running-requests` in SGLang,"
            " `--parallel` in llama.cpp, or `OLLAMA_NUM_PARALLEL`.",
        )
    tokens = engine.admission and engine.admission.context_tokens
    return Words(
        f"It admits only about {tokens or 0:,} tokens of context at once, so requests queue for room in its"
        " KV cache.",
        "Give the KV cache more room: in vLLM, raise `--gpu-memory-utilization`, or set"
        " `--kv-cache-dtype fp8`.",
    )


def cure(engine: Engine, load: float, *, queued: bool) -> str:
    """`load` is the rate to plan for."""

    def needed(capacity: float) -> int:
        return math.ceil(load / capacity)

    engines = max(2, needed(engine.capacity_per_second or math.inf))
    more = f"spread this load over {engines} replicas like this one"
    if queued:
        return f"{_admission(engine).advice} Or {more}."
    if not (smaller := engine.smaller_steps):
        return f"{more.capitalize()}, or send it fewer or shorter requests."
    tokens, with_limit = smaller.prefill_tokens_per_step, needed(smaller.capacity_per_second)
    then = f"This load needs {with_limit} replicas with that limit, or {engines} without."
    return (
        f"At most {tokens:,} prompt tokens a step would keep gaps under"
        f" {duration(10 * math.ceil(smaller.longest_gap_ms / 10))}, and raise the capacity to about"
        f" {rate(smaller.capacity_per_second)}. That is `--max-num-batched-tokens {tokens}` in vLLM,"
        " `--chunked-prefill-size` with `--enable-mixed-chunk` in SGLang, or `--batch-size` in llama.cpp."
        f" {then if with_limit > 1 else f'Or {more}.'}"
    )


def change_of(found: Difference) -> str:
    """For example: 25% slower at equal work (22% to 28%)."""
    change, (low, high) = found.change or 0, found.change_range or (0, 0)
    basis = _BASES[found.basis or "equal_work"]
    if found.verdict == "faster":
        return f"{-change:.0%} faster {basis} ({-high:.0%} to {-low:.0%})"
    if found.verdict == "slower":
        return f"{change:.0%} slower {basis} ({low:.0%} to {high:.0%})"
    return f"about as fast {basis} ({change:+.0%} in time, between {low:+.0%} and {high:+.0%})"


def verdict(found: ModelDifference) -> str:
    """Say how a model compares with its baseline, and what else has changed that moves the plain figures."""
    told = f"cannot be compared: {found.unknown}" if found.unknown else f"is {change_of(found)}"
    sentences = [f"{quoted(found.model)} {told}."]
    if found.ttft_change is not None:
        sentences.append(
            f"At equal prompt lengths, the time to first token changed by {found.ttft_change:+.0%}."
        )
    others = {"the rate of requests": found.load_change, "the median prompt's length": found.prompt_change}
    moved = [
        f"{name} by {by:+.0%}"
        for name, by in others.items()
        if by and abs(math.log1p(max(by, -0.99))) > math.log(UNLIKE_RATIO)
    ]
    if moved:
        sentences.append(
            f"The traffic changed too, which alone moves the plain figures: {' and '.join(moved)}."
        )
    return " ".join(sentences)


def _slower_than_before(engine: Engine) -> str:
    when = (engine.changed_at or "").replace("T", " ").replace("Z", " UTC")
    return f"{name_of(engine)} is slower than it was until {when}: {change_of(engine.than_before or _NONE)}."


_NONE = Difference(verdict="unknown")


def engine_findings(engines: list[Engine], told: list[Engine]) -> Iterator[Finding]:
    """`told` are those whose load another finding has already given."""
    untold = [each for each in engines if each not in told]
    for each in [e for e in untold if fullness(e) >= NEARLY_FULL][:NAMED_ENGINES]:
        yield _nearly_full(each)
    for each in [e for e in engines if e.than_twins][:NAMED_ENGINES]:
        text = f"{name_of(each)} is slower than its twins: {change_of(each.than_twins or _NONE)}."
        advice = (
            "Compare it with the others: its GPU's clocks, temperature and power limit, other processes on"
            " that GPU, its server's version and flags. Drain it if that takes long."
        )
        yield Finding(level="warning", text=text, advice=advice, model=each.model)
    for each in [e for e in untold if e.than_before][:NAMED_ENGINES]:
        advice = "Look at what changed then: the server's version or flags, the model, or a throttled GPU."
        yield Finding(level="warning", text=_slower_than_before(each), advice=advice, model=each.model)


def _nearly_full(engine: Engine) -> Finding:
    load, full = engine.requests_per_second or 0, fullness(engine)
    rose = f", up from {rate(engine.rose_from_per_second)}" if engine.rose_from_per_second else ""
    text = (
        f"{name_of(engine)} is {'over' if full > 1 else f'at {percent(full)} of'} its capacity. It gets"
        f" {rate(load)} requests a second{rose}, and can take {capacity_of(engine)}. Beyond that,"
        f" {LIMITS[engine.limited_by or 'slow']}."
    )
    advice = cure(engine, load, queued=engine.limited_by == "admission")
    urgent = rose or full > 1  # or it need not come before saying that all is well
    return Finding(
        level="warning", text=text, advice=advice, model=engine.model, callers=None if urgent else 0
    )
