"""The words for an engine: its load and capacity, what would end an overload, and changes in its speed."""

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
UNSEEN_LIMIT = (
    "The capacity may be lower: a limit such as the size of the KV cache is seen only when it is reached."
)
LIMITS = {
    "stalled": "streams stall behind other requests' prefill",
    "slow": "tokens come too slowly",
    "slow_start": "first tokens come too late",
    "admission": "requests wait in the server's queue",
}
_BASES = {
    "equal_work": "for the same work",
    "prefill": "at prefill",
    "prompt_length": "for prompts of the same length",
}
_NAME_REPLICAS = "tell them apart with `--tag replica=response:HEADER`, or run a proxy beside each one"
_OBSTACLES = {
    Obstacle.FEW: "Too few streams have ended. The estimate needs 30 streams of at least 9 tokens.",
    Obstacle.NO_SIZES: "The records have neither token counts nor the sizes of the requests.",
    Obstacle.BUFFERED: "A buffer between the model and this proxy hides the time of each decoding step."
    " Remove the buffer, or run a proxy beside the server.",
    Obstacle.SEVERAL_TOKENS: "Tokens come several at a time, as with speculative decoding or a hosted API. So"
    " the gaps do not show the time of each decoding step.",
    Obstacle.STEADY: "The time per token does not change with the load that this proxy sees. Upstream may be"
    " a hosted API or a load balancer with many replicas, or the load may be too light to learn from.",
    Obstacle.SEVERAL_ENGINES: "A long prompt delays its own first token much more than it delays the other"
    " streams. So there may be separate servers for prefill, or several engines behind one address. For"
    f" several engines, {_NAME_REPLICAS}.",
    Obstacle.UNSEEN_TRAFFIC: "The prompts that this proxy sees do not match the engine's delays. If the"
    " engine gets other traffic, send all of it through one proxy, or give `tokengap report` the logs of all"
    " proxies. If the engine has a prefix cache, make it report cached tokens:"
    " `--enable-prompt-tokens-details` in vLLM.",
    Obstacle.POOR_FIT: "The measured times do not look like those of one batching engine. If there are"
    f" several servers or model names, {_NAME_REPLICAS}.",
}


def presented(engines: Iterable[Engine], *, with_profiles: bool = False) -> list[Engine]:
    """Add why a capacity is unknown. The fullest engines come first, and those without a capacity last."""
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
    return f"about {rate(engine.capacity_per_second or 0)} a second (between {rate(low)} and {rate(high)})"


def _load(engine: Engine) -> str:
    peak = engine.peaks[0]
    start = f"rose from {rate(peak.from_per_second)} to" if peak.from_per_second else "reached"
    load = f"{start} {rate(peak.per_second)} requests a second"
    return f"The load on {name_of(engine)} {load}, and its capacity is {capacity_of(engine)}."


def same_overload(engine: Engine) -> str:
    """Return the advice for a finding whose cause and fix an earlier finding has given."""
    spread = _spread(engine, engine.peaks[0].per_second).capitalize()
    return f"The cause is the load on {name_of(engine)}. {spread}, or send fewer or shorter requests."


def overload(engine: Engine, harm: Harm) -> Words:
    """Return the sentences that come before a harm that this engine's load explains, and the fix."""
    queued = engine.limited_by == "admission" and is_wait(harm)
    slower = [_slower_than_before(engine)] * bool(engine.than_before)
    says = " ".join([*slower, _load(engine), *[_admission(engine).says] * queued])
    return Words(says, _fix(engine, engine.peaks[0].per_second, queued=queued))


def _admission(engine: Engine) -> Words:
    if engine.admission and engine.admission.streams:
        return Words(
            f"The server runs at most {engine.admission.streams:,} streams at once, and other requests wait.",
            "Raise the server's limit on streams: `--max-num-seqs` in vLLM, `--max-running-requests` in"
            " SGLang, `--parallel` in llama.cpp, or `OLLAMA_NUM_PARALLEL` in Ollama.",
        )
    tokens = engine.admission and engine.admission.context_tokens
    return Words(
        f"The server runs only about {tokens or 0:,} tokens of context at once, so requests wait for room in"
        " its KV cache.",
        "Give the KV cache more room: in vLLM, raise `--gpu-memory-utilization`, or set"
        " `--kv-cache-dtype fp8`.",
    )


def _replicas_needed(engine: Engine, load: float) -> int:
    return max(2, math.ceil(load / (engine.capacity_per_second or math.inf)))


def _spread(engine: Engine, load: float) -> str:
    return f"spread this load over {_replicas_needed(engine, load)} such replicas in total"


def _fix(engine: Engine, load: float, *, queued: bool) -> str:
    """Say what would give the engine enough capacity for `load`, in requests a second."""
    engines, more = _replicas_needed(engine, load), _spread(engine, load)
    if queued:
        return f"{_admission(engine).advice} Or {more}."
    if not (smaller := engine.smaller_steps):
        return f"{more.capitalize()}, or send fewer or shorter requests."
    tokens, with_limit = smaller.prefill_tokens_per_step, math.ceil(load / smaller.capacity_per_second)
    without = "as it does without it" if with_limit == engines else f"or {engines} without it"
    then = f"This load needs {with_limit} replicas with that limit, {without}."
    return (
        f"Limit prefill to {tokens:,} tokens a step: `--max-num-batched-tokens {tokens}` in vLLM,"
        " `--chunked-prefill-size` with `--enable-mixed-chunk` in SGLang, or `--batch-size` in llama.cpp."
        f" That would keep gaps under {duration(10 * math.ceil(smaller.longest_gap_ms / 10))}, and raise the"
        f" capacity to about {rate(smaller.capacity_per_second)} requests a second."
        f" {then if with_limit > 1 else f'Or {more}.'}"
    )


def change_of(found: Difference) -> str:
    """For example: 25% slower for the same work (between 22% and 28%)."""
    change, (low, high) = found.change or 0, found.change_range or (0, 0)
    basis = _BASES[found.basis or "equal_work"]
    if found.verdict == "faster":
        return f"{-change:.0%} faster {basis} (between {-high:.0%} and {-low:.0%})"
    if found.verdict == "slower":
        return f"{change:.0%} slower {basis} (between {low:.0%} and {high:.0%})"
    return f"about as fast {basis} (the time changed by {change:+.0%}, between {low:+.0%} and {high:+.0%})"


def verdict(found: ModelDifference) -> str:
    """Say how a model's speed compares with its baseline, and whether its traffic changed too."""
    told = f"cannot be compared: {found.unknown}" if found.unknown else f"is {change_of(found)}"
    sentences = [f"{quoted(found.model)} {told}."]
    if found.ttft_change is not None:
        sentences.append(
            f"For prompts of the same length, the time to first token changed by {found.ttft_change:+.0%}."
        )
    others = {"the rate of requests": found.load_change, "the median prompt's length": found.prompt_change}
    moved = [
        f"{name} by {by:+.0%}"
        for name, by in others.items()
        if by and abs(math.log1p(max(by, -0.99))) > math.log(UNLIKE_RATIO)
    ]
    if moved:
        sentences.append(
            f"The traffic changed too: {' and '.join(moved)}. That alone changes goodput and percentiles."
        )
    return " ".join(sentences)


def _slower_than_before(engine: Engine) -> str:
    when = (engine.changed_at or "").replace("T", " ").replace("Z", " UTC")
    return f"{name_of(engine)} became slower after {when}. It is {change_of(engine.than_before or _NONE)}."


_NONE = Difference(verdict="unknown")


def engine_findings(engines: list[Engine], told: list[Engine]) -> Iterator[Finding]:
    """Warn of full or slow engines. `told` has the engines whose load another finding already gives."""
    untold = [each for each in engines if each not in told]
    for each in [e for e in untold if fullness(e) >= NEARLY_FULL][:NAMED_ENGINES]:
        yield _nearly_full(each)
    for each in [e for e in engines if e.than_twins][:NAMED_ENGINES]:
        change = change_of(each.than_twins or _NONE)
        text = f"{name_of(each)} is slower than the other replicas of this model. It is {change}."
        advice = (
            "Check this replica's GPU for its clocks, temperature, power limit and other processes"
            " (`nvidia-smi`). Compare the server's version and flags with those of the other replicas. If the"
            " search takes long, take the replica out of service."
        )
        yield Finding(level="warning", text=text, advice=advice, model=each.model)
    for each in [e for e in untold if e.than_before][:NAMED_ENGINES]:
        advice = (
            "Look for a change at that time: the server's version or flags, the model, or GPU throttling."
        )
        yield Finding(level="warning", text=_slower_than_before(each), advice=advice, model=each.model)


def _nearly_full(engine: Engine) -> Finding:
    load, full = engine.requests_per_second or 0, fullness(engine)
    rose = f" (up from {rate(engine.rose_from_per_second)})" if engine.rose_from_per_second else ""
    text = (
        f"{name_of(engine)} is {'over' if full > 1 else f'at {percent(full)} of'} its capacity. It gets"
        f" {rate(load)} requests a second{rose}, and can serve {capacity_of(engine)}. Above that"
        f" rate, {LIMITS[engine.limited_by or 'slow']}."
    )
    advice = _fix(engine, load, queued=engine.limited_by == "admission")
    urgent = rose or full > 1  # otherwise it comes after the finding that all is well
    return Finding(
        level="warning", text=text, advice=advice, model=engine.model, callers=None if urgent else 0
    )
