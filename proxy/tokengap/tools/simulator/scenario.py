"""Plan one simulated answer. Each field is a flag of `tokengap simulate` and a query parameter."""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from tokengap.config import values

_count = values.whole_number(0, 10**7)


def _knob(parse: Callable[[object], Any], default: str, help: str) -> Any:
    return field(default=parse(default), metadata={"parse": parse, "default": default, "help": help})


def _burst(value: object) -> int:
    return 10**9 if value == "all" else _count(value)


class PlannedEvent(NamedTuple):
    at: float  # seconds since the request, leaving out the pauses of the whole engine
    tokens: range  # counted from 1


@dataclass(frozen=True)
class Scenario:
    ttft: float = _knob(values.duration, "200ms", "Time to the first chunk.")
    queue: float = _knob(
        values.duration, "0s", "Wait in a queue before --ttft, and report the wait as vLLM does."
    )
    prefill: float = _knob(
        values.duration, "0s", "Simulate a long prompt: stall the model's other streams for this long."
    )
    cadence: float = _knob(values.duration, "20ms", "Time between decoding steps.")
    tokens: int = _knob(
        values.whole_number(1, 10**7), "100", "Length of the answer; max_tokens can shorten it."
    )
    batching: bool = _knob(
        values.switch,
        "false",
        "Simulate a batching engine, which gets slower under load. It ignores --ttft, --queue, and --stall"
        " without --shared. Every 4 bytes of the request count as a prompt token.",
    )
    prefill_cost: float = _knob(
        values.duration, "75ms", "With --batching: the time that 1,000 prompt tokens add to a step."
    )
    context_cost: float = _knob(
        values.duration, "0.1ms", "With --batching: the time that 1,000 tokens of context add to a step."
    )
    step_tokens: int = _knob(
        values.whole_number(1, 10**7), "8192", "With --batching: the most prompt tokens in a step."
    )
    slots: int = _knob(
        values.whole_number(1, 10**7), "256", "With --batching: the most requests that run at once."
    )
    pad: int = _knob(_count, "0", "Extra bytes in each event.")
    stall: float = _knob(values.duration, "0s", "A model stall: the gap after chunk --stall-at is this long.")
    stall_at: int = _knob(_count, "0", "The chunk before the stall; 0 is the middle one.")
    shared: bool = _knob(values.switch, "false", "The stall stops the model's other streams too.")
    backlog: float = _knob(
        values.duration,
        "0s",
        "Send nothing for this long after --stall-at, and then all waiting tokens in one event.",
    )
    catch_up: int = _knob(_count, "1", "Chunks that come together when the stall ends.")
    ping: float = _knob(values.duration, "0s", "Send a heartbeat this often while silent.")
    speculative: int = _knob(_count, "1", "Speculative decoding: each step gives from 1 to this many chunks.")
    burst: int = _knob(_burst, "1", 'A buffer: hold chunks until there are this many, or "all".')
    merge: int = _knob(_burst, "1", 'Put this many tokens into each event, or "all".')
    tool: bool = _knob(values.switch, "false", "Stream a chat tool call: its name, and then its arguments.")
    replica: str = _knob(
        lambda value: value and values.token(value),
        "",
        "Answer as this replica, in X-Replica. Each replica has its own engine.",
    )
    gzip: bool = _knob(values.switch, "false", "Compress the stream, for clients that accept it.")
    clock: bool = _knob(
        values.switch, "false", "Put the server's clock in chat events, as timings_per_token does."
    )
    usage: bool = _knob(
        values.switch, "false", "Put the running usage in chat events, as continuous_usage_stats does."
    )
    cut_at: int = _knob(_count, "0", "Drop the connection after this chunk.")
    error_at: int = _knob(_count, "0", "Send an error event after this chunk.")
    status: int = _knob(values.whole_number(200, 599), "200", "Answer with this status.")

    def updated(self, typed: Mapping[str, object]) -> "Scenario":
        """Apply the typed values, and ignore unknown names. A ValueError names every mistake."""
        changes, mistakes = {}, []
        for key, value in typed.items():
            if knob := KNOBS.get(name := key.replace("-", "_")):
                try:
                    changes[name] = knob["parse"](value)
                except ValueError as error:
                    mistakes.append(f'{key} "{value}" {error}')
        if mistakes:
            raise ValueError("; ".join(mistakes))
        return replace(self, **changes)

    @property
    def fault_at(self) -> int:
        return self.stall_at or self.tokens // 2

    def produced(self) -> Iterator[float]:
        """Give each token's time, in seconds since the request."""
        sizes = random.Random(self.tokens)
        stall_at = self.fault_at if self.stall and not self.shared else -1
        at, left_in_step = self.queue + self.ttft, 1
        for chunk in range(1, self.tokens + 1):
            yield at
            left_in_step -= 1
            if chunk == stall_at:
                at, left_in_step = at + self.stall, self.catch_up
            elif left_in_step <= 0:
                at, left_in_step = at + self.cadence, sizes.randint(1, max(1, self.speculative))

    def events(self) -> Iterator[PlannedEvent]:
        first, paused_until = 1, 0.0
        for token, at in enumerate(self.produced(), 1):
            if token == self.tokens or (token - first + 1 >= self.merge and at >= paused_until):
                yield PlannedEvent(at, range(first, token + 1))
                first = token + 1
            if token == self.fault_at:
                paused_until = at + self.backlog


KNOBS = {each.name: each.metadata for each in fields(Scenario)}
