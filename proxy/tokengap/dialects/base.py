"""What every dialect has in common.

A dialect is handed one parsed event at a time. It may assume the documented shape: the reader skips an
event that makes it raise. Values that leave the dialect go through the checks here.
"""

import re
from enum import Enum, auto
from typing import Any, ClassVar

from msgspec import Struct

from tokengap.dialects.content import kind_of, text_in
from tokengap.dialects.errors import status_of
from tokengap.model.finishes import FAILURE_WORD, Finish, finish_of
from tokengap.model.terms import OTHER, Api, Kind, Unmeasured

MAX_NAME_CHARS = 128
MAX_CHOICES = 128
BYTES_PER_TOKEN = 4.5  # of UTF-8, in usual text
LONGEST_WORD_BYTES = 24  # A longer text is several tokens, unless it is a run.
WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError)

TEXT, REASONING, TOOL_CALL, AUDIO = Kind.TEXT, Kind.REASONING, Kind.TOOL_CALL, Kind.AUDIO

Event = dict[str, Any]

# Vocabularies have tokens of up to 128 characters for an indent or a table's rule. They repeat one or two
# characters, which are ASCII other than digits, or marks that draw lines and boxes.
_RUN = re.compile(r"([\0-/:-\x7f\xa0\u2000-\u27bf\u3000]{2})\1{3,63}")
_THREE_ALIKE = re.compile(r"(.)\1\1", re.DOTALL)
_MAX_STEP_BYTES = 512  # A longer text is many tokens, whatever runs it has.
_ONE_WORD = re.compile(r"[\w.-]{1,64}", re.ASCII)


class Choices(Enum):
    """How many choices a request asked for."""

    ONE = auto()
    UNSAID = auto()
    SEVERAL = auto()  # also if the request's body could not be read


class Output(Struct, gc=False):
    """What one event carries for one choice."""

    choice: int
    kind: Kind
    clock: float | None = None  # the server's, in seconds
    chars: int = 0  # of text, reasoning or arguments
    tokens: int | None = None  # only where the stream says
    text_bytes: int = 0  # UTF-8 measures tokens more evenly than characters do; see `size_without_runs`
    blank: bool = False  # its text is only white space


class Sign(Enum):
    """What an event without output says about the wait before or after it."""

    CLOSED = auto()  # the choice has finished, or with no choice the whole answer
    TOOL_RUN = auto()  # the server is running a tool, or compacting the context
    HIDDEN_REASONING = auto()  # the model is reasoning, and does not stream it
    WAIT_OVER = auto()  # that run or that reasoning has ended


class Mark(Struct, gc=False):
    sign: Sign
    choice: int | None = None
    after: int = 0  # how many of the stream's chunks came before it


class Unmeasurable(Exception):
    """The rest of this response cannot be measured. It is still forwarded."""

    def __init__(self, reason: Unmeasured) -> None:
        super().__init__(reason)
        self.reason = reason


def safe_name(value: object) -> str | None:
    """A name that is safe as a label and on a terminal, or None."""
    if not isinstance(value, str) or not value:
        return None
    name = value[:MAX_NAME_CHARS]
    return name if name.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in name)


def reason_word(value: object) -> str | None:
    """A finish reason that is safe to keep. Some servers put a sentence there, which can quote the prompt."""
    if not (name := safe_name(value)) or _ONE_WORD.fullmatch(name):
        return name
    return found[0].lower() if (found := FAILURE_WORD.search(name)) else OTHER


def count(value: object) -> int | None:
    if type(value) is int:
        return value if 0 <= value < 10**12 else None
    return count(int(value)) if type(value) is float and value.is_integer() else None  # as Cohere sends them


def total(*values: object) -> int | None:
    """Add up the values that are counts. Return None if there are none."""
    known = [number for value in values if (number := count(value)) is not None]
    return sum(known) if known else None


def seconds(value: object, per_second: float = 1000) -> float | None:
    return value / per_second if isinstance(value, (int, float)) and 0 <= value < 1e15 else None


def nested(value: Any, *keys: str) -> Any:
    """Return a nested value, or None if any level is missing or is not an object."""
    for key in keys:
        value = value.get(key) if type(value) is dict else None
    return value


def size_without_runs(text: str, size: int) -> int:
    """Reduce the `size` in bytes of a long text, so that each run counts as one short word."""
    # Every fourth character of a run is the same. Looking for that first is quicker.
    if size > _MAX_STEP_BYTES or not _THREE_ALIKE.search(text[::4]):
        return size
    return len(_RUN.sub("word", text).encode(errors="replace"))


class Dialect:
    api: ClassVar[Api] = Api.GENERATE
    paths: ClassVar[re.Pattern[str] | None] = None  # searched for, so any prefix will do
    ends_at_done: ClassVar[bool] = False  # whether `data: [DONE]` says that the answer is over
    repeats: ClassVar[bool] = False  # whether a template may read it: each text is a string of the event
    sentences = False  # whether it sends many tokens in each event by design

    def __init__(self, choices: Choices = Choices.SEVERAL) -> None:
        self.choices = choices
        self.outputs: list[Output] = []  # the reader empties this
        self.marks: list[Mark] = []  # the reader empties this too
        self.emitted = 0
        self.last_text: object = None
        self.model: str | None = None
        self.answer_id: str | None = None
        self.finish_reason: str | None = None
        self.input_tokens: int | None = None  # cached ones included
        self.output_tokens: int | None = None  # reasoning included
        self.cached_tokens: int | None = None
        self.reasoning_tokens: int | None = None
        self.queue_seconds: float | None = None  # by the server's own account
        self.prefill_seconds: float | None = None
        self.finished: set[int] = set()  # choices that have said they will produce no more
        self.ended = False
        self.error: str | None = None  # in our words, since the server's could quote the prompt
        self.error_status: int | None = None  # the HTTP status that the error stands for, if known
        self.explained = False  # it has content that makes no chunk, or has said why it has none
        self._running: dict[int, int | None] = {}  # each unfinished choice, and its tokens so far if known
        self.tokens_by_choice: dict[int, int] = {}
        self._waiting = False

    @staticmethod
    def recognises(event: Event) -> bool:
        raise NotImplementedError

    def read(self, event: Event) -> None:
        """Take one event of a stream, or a whole answer that was not streamed."""
        raise NotImplementedError

    @property
    def failed(self) -> bool:
        return self.error is not None

    @property
    def answered(self) -> bool:
        """Whether the stream has said that its answer is over, and has sent no output since."""
        return self.ended or bool(self.finished and not self._running)

    @property
    def has_output(self) -> bool:
        return self.emitted > 0

    @property
    def may_end(self) -> bool:
        """Whether a stream that stops here is whole."""
        return self.answered

    def emit(
        self,
        kind: Kind,
        text: object = "",
        choice: int = 0,
        clock: float | None = None,
        tokens: int | None = None,
        tokens_so_far: int | None = None,
    ) -> None:
        """Note a chunk. A running count gives its tokens only if the previous chunk had a count too."""
        if self._waiting:
            self.stop_waiting()
        before = self._running.get(choice, 0)
        if self.ended or choice in self.finished:
            self.ended, before = False, None
            self.finished.discard(choice)
        if tokens_so_far and before is not None and tokens_so_far > before:
            tokens = tokens_so_far - before
        if choice < MAX_CHOICES:
            self._running[choice] = tokens_so_far
        if kind is AUDIO:  # audio comes in blocks, faster than it is played
            self.sentences = True
        self.emitted += 1
        self.last_text = text
        text = text if type(text) is str else ""
        size = len(text.encode("utf-8", "replace"))
        if size > LONGEST_WORD_BYTES and not tokens:
            size = size_without_runs(text, size)
        self.outputs.append(Output(choice, kind, clock, len(text), tokens, size, text.isspace()))

    def emit_named(self, name: str, delta: object) -> None:
        """Note a delta of a kind that we need not know. It is a chunk if it has any content."""
        if text := text_in(delta):
            kind = kind_of(name)
            self.emit(kind, "" if kind is AUDIO else text)

    def note_content(self, value: object) -> None:
        """Note content that makes no chunk, such as an image, so that the answer does not count as empty."""
        if not self.emitted and (text := text_in(value)):
            self.explained, self.last_text = True, text

    def note_unsent_tokens(self, choice: int, tokens_so_far: int | None) -> None:
        """Note a running count on an event without output, so its tokens are not added to the next chunk."""
        if tokens_so_far and choice < MAX_CHOICES and choice not in self.finished:
            self._running[choice] = tokens_so_far

    def wait_for(self, sign: Sign) -> None:
        self.stop_waiting()
        self._waiting = True
        self.marks.append(Mark(sign, None, self.emitted))

    def stop_waiting(self) -> None:
        if self._waiting:
            self._waiting = False
            self.marks.append(Mark(Sign.WAIT_OVER, None, self.emitted))

    def finish(self, reason: object, choice: int = 0) -> None:
        self._note_reason(reason)
        self._running.pop(choice, None)
        if choice not in self.finished and len(self.finished) < MAX_CHOICES:
            self.finished.add(choice)
            self.marks.append(Mark(Sign.CLOSED, choice, self.emitted))

    def end(self, reason: object = None) -> None:
        self._note_reason(reason)
        if not self.ended:
            self.ended = True
            self.marks.append(Mark(Sign.CLOSED, None, self.emitted))

    def fail(self, error: object = None) -> None:
        """Note that the answer failed. Of the server's own `error`, only the status is kept."""
        self.error = self.error or "upstream sent an error in place of the answer's end"
        self.error_status = self.error_status or status_of(error, after_output=self.emitted > 0)

    def _note_reason(self, reason: object) -> None:
        if reason and not self.failed and (name := reason_word(reason)):
            self.finish_reason, finish = name, finish_of(name)
            self.explained |= finish is Finish.CONTENT_FILTER
            if finish is Finish.ERROR:
                self.error = f"upstream ended the answer with the finish reason {name}"

    def note_answer(self, model: object, answer_id: object = None) -> None:
        self.model = self.model or safe_name(model)
        self.answer_id = self.answer_id or safe_name(answer_id)

    def note_usage(
        self, input_tokens: object, output_tokens: object, cached: object = None, reasoning: object = None
    ) -> None:
        if (known := count(input_tokens)) is not None:
            self.input_tokens = known
        if (known := count(output_tokens)) is not None:
            self.output_tokens = known
        if (known := count(cached)) is not None:
            self.cached_tokens = known
        if (known := count(reasoning)) is not None:
            self.reasoning_tokens = known

    def note_choice_usage(self, choice: int, input_tokens: object, output_tokens: object) -> None:
        """Note token counts that are for one choice only."""
        known = count(output_tokens)
        if known is not None and choice < MAX_CHOICES:
            self.tokens_by_choice[choice] = known
            self.note_usage(input_tokens, sum(self.tokens_by_choice.values()))
