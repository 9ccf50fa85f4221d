"""What every dialect has in common.

A dialect is handed one parsed event at a time. It may assume the documented shape: the reader skips an
event that makes it raise. Values that leave the dialect go through the checks here.
"""

import math
import re
from enum import Enum, auto
from typing import Any, ClassVar

from msgspec import Struct

from tokengap.model.terms import Kind

APIS = ("chat", "completions", "responses", "messages", "generate", "other")
UNMEASURED_REASONS = ("encoding", "format", "too_large", "overload", "internal")
MAX_MODEL_CHARS = 128
MAX_CHOICES = 128

TEXT, REASONING, TOOL_CALL, AUDIO = Kind.TEXT, Kind.REASONING, Kind.TOOL_CALL, Kind.AUDIO

Event = dict[str, Any]


class Output(Struct, gc=False):
    """What one event carries for one choice."""

    choice: int
    kind: Kind
    clock: float | None = None  # the server's, in seconds
    chars: int = 0  # of text, reasoning or arguments
    tokens: int | None = None  # only where the stream says


class Sign(Enum):
    """What an event without output tells of the wait around it."""

    CLOSED = auto()  # the choice has finished, or with no choice the whole answer
    TOOL_RUN = auto()  # a hosted tool is running
    HIDDEN_REASONING = auto()  # the model is reasoning, and does not stream it
    WAIT_OVER = auto()  # that run or that reasoning has ended


class Mark(Struct, gc=False):
    sign: Sign
    choice: int | None = None


class Unmeasurable(Exception):
    """The rest of this response cannot be measured. It is still forwarded."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def model_name(value: object) -> str | None:
    """A name that is safe as a label and on a terminal, or None."""
    if not isinstance(value, str) or not value:
        return None
    name = value[:MAX_MODEL_CHARS]
    return name if name.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in name)


def count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 10**12 else None


def seconds(milliseconds: object) -> float | None:
    if isinstance(milliseconds, int | float) and abs(milliseconds) < 1e15 and math.isfinite(milliseconds):
        return milliseconds / 1000
    return None


class Dialect:
    api: ClassVar[str] = "generate"
    paths: ClassVar[re.Pattern[str] | None] = None  # searched for, so any prefix will do
    sentences: ClassVar[bool] = False  # whether it sends many tokens in each event by design
    usage_keys: ClassVar[tuple[str, ...]] = ()  # all that `read` needs of an answer too large to parse whole

    def __init__(self) -> None:
        self.outputs: list[Output] = []  # the reader empties this
        self.marks: list[Mark] = []  # and this
        self.model: str | None = None
        self.answer_id: str | None = None
        self.finish_reason: str | None = None
        self.cached_tokens: int | None = None
        self.reasoning_tokens: int | None = None
        self.queue_seconds: float | None = None  # by the server's own account
        self.prefill_seconds: float | None = None
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.finished: set[int] = set()  # choices that will produce no more
        self.ended = False
        self.failed = False

    @staticmethod
    def recognises(event: Event) -> bool:
        raise NotImplementedError

    def read(self, event: Event) -> None:
        """Take one event of a stream, or a whole answer that was not streamed."""
        raise NotImplementedError

    def note_model(self, name: object) -> None:
        self.model = self.model or model_name(name)

    def note_usage(self, input_tokens: object, output_tokens: object) -> None:
        if (known := count(input_tokens)) is not None:
            self.input_tokens = known
        if (known := count(output_tokens)) is not None:
            self.output_tokens = known

    def note_finish(self, choice: int) -> None:
        if len(self.finished) < MAX_CHOICES:
            self.finished.add(choice)


class BatchDialect(Dialect):
    """A dialect whose events carry running token counts for their own choice only."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens_by_choice: dict[int, int] = {}

    def note_choice_usage(self, choice: int, input_tokens: object, output_tokens: object) -> None:
        known = count(output_tokens)
        if known is not None and choice < MAX_CHOICES:
            self.tokens_by_choice[choice] = known
            self.note_usage(input_tokens, sum(self.tokens_by_choice.values()))
