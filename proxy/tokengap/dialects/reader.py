"""Read one response body: find its form and its dialect, and pick out the chunks.

The only exception that leaves this module is `Unmeasurable`.
"""

import json
import re
from typing import Any, Generic, TypeVar

import orjson

from tokengap.dialects import registry
from tokengap.dialects.base import Dialect, Event, Mark, Output, Unmeasurable
from tokengap.dialects.framing import Framer, JsonArray, Ndjson, Sse
from tokengap.dialects.peek import TopLevelKeys
from tokengap.dialects.unknown import Unknown

Stamp = TypeVar("Stamp")

_FRAMERS: dict[str, type[Framer]] = {
    "text/event-stream": Sse,
    "application/x-ndjson": Ndjson,
    "application/ndjson": Ndjson,
    "application/jsonl": Ndjson,
    "application/x-jsonlines": Ndjson,
}
_BINARY_STREAM = "application/vnd.amazon.eventstream"
_LOOKS_LIKE: tuple[tuple[re.Pattern[bytes], type[Framer]], ...] = (
    (re.compile(rb"(\xef\xbb\xbf)?\s*(:[^\r\n]*[\r\n]+)*(data|event):"), Sse),
    (re.compile(rb'\s*\[\s*\{\s*"candidates"'), JsonArray),
)
_SNIFF_BYTES = 64
_WHOLE_ANSWER_BYTES = 64 << 10
_EVENTS_TO_RECOGNISE = 3
_LARGE_EVENT_BYTES = 512 << 10
_MAX_VALUES = 100_000  # in one event; building more objects than this would hold up other streams
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError)


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_stream(content_type: str, path: str) -> bool:
    """Whether a successful response's head alone shows it to be a stream."""
    media = media_type(content_type)
    return media in _FRAMERS or media == _BINARY_STREAM or path.endswith(":streamGenerateContent")


def _parse(payload: bytes) -> Any:
    try:
        return orjson.loads(payload)
    except orjson.JSONDecodeError:
        # Clients accept broken UTF-8, lone surrogates and -Infinity (in logprobs), so we must too.
        try:
            return json.loads(payload.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None


class Reader(Generic[Stamp]):
    """Each chunk is put in `chunks` with the stamp of the bytes that completed it."""

    def __init__(self, path: str, content_type: str) -> None:
        self.chunks: list[tuple[Stamp, Output]] = []
        self.marks: list[tuple[Stamp, Mark]] = []
        self.dialect: Dialect = Unknown()
        self.stream = is_stream(content_type, path)
        self._path_api = registry.api_of_path(path)
        media = media_type(content_type)
        framed = self.stream and media != _BINARY_STREAM
        self._framer: Framer | None = _FRAMERS.get(media, JsonArray)() if framed else None
        self._decided = False
        self._undecided: list[tuple[Stamp, Output]] = []  # chunks, unless a known dialect turns up
        self._start = bytearray()  # of a body that is not known to be a stream
        self._sniffed: list[tuple[bytes, Stamp]] = []
        self._peek: TopLevelKeys | None = None

    @property
    def known(self) -> bool:
        return not isinstance(self.dialect, Unknown)

    @property
    def api(self) -> str:
        if not self._decided:
            return self._path_api
        return self._path_api if self.known and self._path_api != "other" else self.dialect.api

    @property
    def held_bytes(self) -> int:
        return self._framer.held_bytes if self._framer else len(self._start)

    def feed(self, data: bytes, stamp: Stamp) -> None:
        if self._framer is not None:
            for payload in self._framer.feed(data):
                self._on_event(payload, stamp)
        elif self.stream:
            raise Unmeasurable("format")
        else:
            self._feed_unframed(data, stamp)

    def finish(self, stamp: Stamp) -> None:
        """The body has ended."""
        if self._framer:
            for payload in self._framer.finish():
                self._on_event(payload, stamp)
            return
        answer = self._peek.found() if self._peek else _parse(bytes(self._start))
        for event in answer[:1] if isinstance(answer, list) else [answer]:  # TGI wraps its answer in a list
            if isinstance(event, dict):
                self._read_answer(event)

    def release(self) -> None:
        """Drop what is buffered. Nothing more will be fed."""
        self._framer = self._peek = None
        self._start.clear()

    def settle_for_unknown(self) -> None:
        """Stop waiting for an event of a known dialect."""
        if self._undecided:
            self._decided = True
            self.chunks += self._undecided
            self._undecided = []

    def _feed_unframed(self, data: bytes, stamp: Stamp) -> None:
        if self._peek:
            self._peek.feed(data)
            return
        sniffing = len(self._start) < _SNIFF_BYTES
        self._start += data
        if sniffing and data:
            self._sniffed.append((data, stamp))
            for pattern, framer in _LOOKS_LIKE:
                if pattern.match(self._start, 0, _SNIFF_BYTES):
                    self.stream, self._framer = True, framer()
                    for earlier in self._sniffed:
                        self.feed(*earlier)
                    self._start.clear()
                    self._sniffed.clear()
                    return
        if len(self._start) > _WHOLE_ANSWER_BYTES:
            self._peek = TopLevelKeys(registry.USAGE_KEYS)
            self._peek.feed(bytes(self._start))
            self._start.clear()

    def _read_answer(self, answer: Event) -> None:
        if dialect := registry.recognise(answer):
            self.dialect, self._decided = dialect(), True
            self.dialect.note_model(answer.get("model"))
            try:
                self.dialect.read(answer)
            except _WRONG_SHAPE:
                return
        # Elsewhere an `error` key may be plain data, such as the status of a job.
        self.dialect.failed |= self._path_api != "other" and bool(answer.get("error"))

    def _on_event(self, payload: bytes, stamp: Stamp) -> None:
        if len(payload) > _LARGE_EVENT_BYTES and payload.count(b",") > _MAX_VALUES:
            raise Unmeasurable("too_large")
        try:
            event = orjson.loads(payload)
        except orjson.JSONDecodeError:
            if payload.startswith(b"[DONE]"):
                self.dialect.ended = True
                return
            event = _parse(payload)
        if type(event) is not dict:
            event = {}
        if (event.get("error")) or ("type" in event and event["type"] == "error"):
            self.dialect.failed = True
            return
        if not self._decided and (found := registry.recognise(event)):
            failed, self.dialect = self.dialect.failed, found()
            self.dialect.failed, self._decided, self._undecided = failed, True, []

        outputs = self.dialect.outputs
        try:  # noqa: SIM105 (suppress() costs as much as reading the event)
            self.dialect.read(event)
        except _WRONG_SHAPE:
            pass
        chunks = self.chunks if self._decided else self._undecided
        for output in outputs:
            chunks.append((stamp, output))
        outputs.clear()
        if not self._decided and len(chunks) > _EVENTS_TO_RECOGNISE:
            self.settle_for_unknown()
