"""Read one response body: find its form and its dialect, and pick out the chunks.

The only exception that leaves this module is `Unmeasurable`.
"""

from contextlib import suppress
from typing import Generic, TypeVar

from tokengap.dialects import abridged, bedrock, forms, registry
from tokengap.dialects.base import WRONG_SHAPE, Choices, Dialect, Event, Mark, Output
from tokengap.dialects.errors import is_error
from tokengap.dialects.framing import DONE, ERROR, Framer, JsonObjects, Sse
from tokengap.dialects.speech import BareAudio, Speech
from tokengap.dialects.template import EventTemplate
from tokengap.dialects.unknown import NoOutput, Unknown
from tokengap.dialects.usage import note_any_usage
from tokengap.dialects.whole import MAX_ANSWER_BYTES, WholeAnswer
from tokengap.model.terms import Api

Stamp = TypeVar("Stamp")

_EVENTS_TO_RECOGNISE = 3
_TEMPLATES_TO_TRY = 8  # in a row; some servers put a counter or random padding in each event


class Reader(Generic[Stamp]):
    """Reads a body into `chunks` and `marks`. Each has the time of the bytes that completed it."""

    def __init__(self, path: str, content_type: str) -> None:
        self.chunks: list[tuple[Stamp, Output]] = []
        self.marks: list[tuple[Stamp, Mark]] = []
        self.choices = Choices.SEVERAL  # set from the request, before its answer is read
        self._media = forms.media_type(content_type)
        self.stream = forms.is_stream(self._media, path)
        self._expected = registry.dialect_of_path(path)
        self.asked_api = self._expected.api  # on a shared path, this too is set from the request
        self.head_counts: Event = {}  # token counts, if the response's headers have them
        self.dialect: Dialect = Unknown()
        if self._expected is NoOutput:
            self.dialect = NoOutput()
        elif self._expected is Speech and not self.stream and "json" not in self._media:
            self.dialect, self.stream = BareAudio(), True
        self._decided = self.known
        self._undecided: list[tuple[Stamp, Output]] = []  # chunks, unless a known dialect turns up
        self._framer: Framer | None = None
        self._whole = WholeAnswer()  # until the body shows itself to be a stream
        self._first_line: tuple[int, Stamp] | None = None  # where and when it ended
        self._last_stamp: Stamp | None = None
        self._skipped = False  # some of the body was too large, or of a shape that we do not know
        self.template: EventTemplate | None = None
        self._templates_left = _TEMPLATES_TO_TRY

    @property
    def known(self) -> bool:
        return not isinstance(self.dialect, Unknown)

    @property
    def expects_chunks(self) -> bool:
        """It is False if the API generates nothing, or the body began as something other than a stream."""
        return not isinstance(self.dialect, NoOutput) and (self.stream or not self._whole.data)

    @property
    def api(self) -> Api:
        if not self._decided:
            return self.asked_api
        by_path = self._expected.api
        return by_path if self.known and by_path != Api.OTHER else self.dialect.api

    @property
    def answered(self) -> bool:
        return self.dialect.answered

    @property
    def unfinished(self) -> bool:
        """Say whether the answer would be incomplete if the body ended here."""
        if self.asked_api == Api.OTHER and not self.known:
            return False
        if not self.stream:
            return self._last_stamp is not None and self._whole.cut
        return not self.dialect.may_end

    @property
    def read_whole(self) -> bool:
        """Say whether this is an answer of an API that generates, and none of it was passed over."""
        generates = self.dialect.api != Api.OTHER and (self.asked_api != Api.OTHER or self.answered)
        return generates and not self._skipped

    @property
    def bodiless(self) -> bool:
        return self._last_stamp is None

    @property
    def held_bytes(self) -> int:
        return self._framer.held_bytes if self._framer else len(self._whole.data)

    def feed(self, data: bytes, stamp: Stamp) -> None:
        if not data:
            return
        if self.template is not None and (output := self.template.read(data)):
            self.chunks.append((stamp, output))
            self.note_repeats(1)
        elif self._templates_left and self.dialect.repeats and isinstance(self._framer, Sse):
            self._feed_and_learn(self._framer, data, stamp)
        elif self._framer is not None:
            self.template = None
            for name, payload in self._framer.feed(data):
                self._read_frame(name, payload, stamp)
        else:
            if not isinstance(self.dialect, BareAudio):
                self._feed_unframed(data, stamp)
            elif not self.dialect.emitted or stamp is not self._last_stamp:  # a large read is fed in pieces
                self.dialect.read_audio(data)
                self._collect(stamp)
            self._last_stamp = stamp

    def note_repeats(self, events: int) -> None:
        """Count the events that the template has read."""
        self.dialect.emitted += events
        self._templates_left = _TEMPLATES_TO_TRY

    def skim(self, data: bytes, stamp: Stamp) -> bool:
        """Take a read of any size, if that is quick. It is quick in the middle of a huge event."""
        if self._framer is None:
            self._whole.keep_only_ends()
        elif isinstance(self._framer, JsonObjects) or b"\n" in data or b"\r" in data:
            return False
        self.feed(data, stamp)
        return True

    def finish(self, stamp: Stamp) -> None:
        """Read what is left, now that the body has ended."""
        if self._framer:
            for name, payload in self._framer.finish():
                self._read_frame(name, payload, stamp)
        elif not self._decided:
            self._read_answer(self._whole.parsed())
        if self.head_counts:
            bedrock.note_counts(self.dialect, self.head_counts)

    def release(self) -> None:
        """Drop what is buffered. Nothing more will be fed."""
        self._framer, self.template, self._whole = None, None, WholeAnswer()

    def settle_for_unknown(self) -> None:
        """Stop waiting for an event of a known dialect."""
        if self._undecided:
            self._decided = True
            self.chunks += self._undecided
            self._undecided = []

    def _feed_and_learn(self, framer: Sse, data: bytes, stamp: Stamp) -> None:
        *events, rest = data.split(b"\n\n")
        if len(events) + bool(rest) > 1:  # a template is of one event
            for event in events:
                self.feed(event + b"\n\n", stamp)
            self.feed(rest, stamp)
            return
        before = framer.between_events, self.dialect.emitted + 1, len(self.marks)
        self.template, frames = None, framer.feed(data)
        for name, payload in frames:
            self._read_frame(name, payload, stamp)
        alone = len(frames) == 1 and framer.between_events
        if alone and before == (True, self.dialect.emitted, len(self.marks)):
            self.template = EventTemplate.of(data, self.dialect.last_text, self.chunks[-1][1])
            self._templates_left -= 1

    def _feed_unframed(self, data: bytes, stamp: Stamp) -> None:
        start = self._whole.data
        if self.stream and not start and data.startswith(b"data: ") and self._media == forms.SSE:
            self._framer = Sse()  # as nearly always
            self.feed(data, stamp)
            return
        if self._whole.large or (self._expected is NoOutput and not self.stream):
            self._whole.feed(data)
            return
        seen = len(start)
        start += data
        forms.drop_filler(start, comments=not self.stream)
        seen = seen if len(start) == seen + len(data) else 0
        if self._first_line is None and (end := start.find(b"\n", seen, MAX_ANSWER_BYTES - 64)) > 0:
            self._first_line = end, stamp
        end, line_stamp = self._first_line or (0, stamp)
        if start and self.stream:
            self._framer = forms.framer_of_stream(self._media, start)
        elif start:
            self._framer = forms.framer_if_stream(start, end)
        if self._framer is None:
            self._whole.feed(b"")
        else:
            self.stream, self._whole = True, WholeAnswer()
            self.feed(bytes(start[: end + 1]), line_stamp)
            self.feed(bytes(start[end + 1 :]), stamp)

    def _read_answer(self, answer: Event) -> None:
        self._skipped = self._whole.large
        if self._recognise(answer):
            self._read_event(answer)
            self.dialect.note_answer(answer.get("model"))
        else:
            with suppress(*WRONG_SHAPE):
                note_any_usage(self.dialect, answer)
        if self.asked_api == Api.OTHER:  # here a failure may be plain data, such as the status of a job
            self.dialect.error = None
        elif is_error(answer):
            self.dialect.fail(answer)

    def _recognise(self, event: Event) -> bool:
        if found := registry.recognise(event):
            # The path can name a variant that the content does not show.
            dialect = (self._expected if issubclass(self._expected, found) else found)(self.choices)
            dialect.error, dialect.error_status = self.dialect.error, self.dialect.error_status
            self._skipped |= bool(self._undecided)
            self.dialect, self._decided, self._undecided = dialect, True, []
        return self._decided

    def _read_event(self, event: Event) -> None:
        try:
            self.dialect.read(event)
            if bedrock.METRICS in event or bedrock.GUARDRAIL in event:
                bedrock.read_additions(self.dialect, event)
        except WRONG_SHAPE:
            self._skipped = True

    def _read_frame(self, name: bytes, payload: bytes, stamp: Stamp) -> None:
        if payload.startswith(DONE) and name != ERROR:
            if self.dialect.ends_at_done and (self.dialect.emitted or self.dialect.finished):
                self.dialect.end()
                self._collect(stamp)
            return
        event = abridged.parse(payload)
        if type(event) is not dict:
            event, self._skipped = {}, True
        elif len(payload) > abridged.MAX_WHOLE_BYTES:
            self._skipped = True
        if name and "type" not in event:
            event["type"] = name.decode(errors="replace")
        if name == ERROR or is_error(event):
            self.dialect.fail(event)
            return
        if not self._decided:
            self._recognise(event)
        self._read_event(event)
        self._collect(stamp)

    def _collect(self, stamp: Stamp) -> None:
        outputs, marks = self.dialect.outputs, self.dialect.marks
        chunks = self.chunks if self._decided else self._undecided
        for output in outputs:
            chunks.append((stamp, output))
        for mark in marks:
            self.marks.append((stamp, mark))
        outputs.clear()
        marks.clear()
        if not self._decided and len(chunks) > _EVENTS_TO_RECOGNISE:
            self.settle_for_unknown()
