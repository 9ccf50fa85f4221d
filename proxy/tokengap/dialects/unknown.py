"""Read streams of an API that we do not know, and streams that are known to carry no generated output."""

import re

from tokengap.dialects.base import TEXT, Dialect, Event
from tokengap.dialects.framing import HEARTBEATS
from tokengap.dialects.usage import note_any_usage
from tokengap.model.terms import Api

_NAME_KEYS = ("type", "event", "event_type", "object")
_TEXT_KEYS = ("text", "content", "delta", "token", "output", "answer", "response")
_OPENS_OR_REPORTS = re.compile(
    r"(start|begin|open|init|connect|create|queue|accept)(e?d)?$|(ready|status|progress|meta(data)?|endpoint)$",
    re.IGNORECASE,
)
_REPORT_KEYS = {"status", "progress", "id", "request_id", "model", "role", "created", "timestamp"}


def _only_opens_or_reports(event: Event) -> bool:
    if any(type(text := event.get(key)) is str and text for key in _TEXT_KEYS):
        return False
    names = [name[-16:] for key in _NAME_KEYS if type(name := event.get(key)) is str]
    return any(map(_OPENS_OR_REPORTS.search, names)) or bool(event and event.keys() <= _REPORT_KEYS)


class Unknown(Dialect):
    """Every event is a chunk, except heartbeats and events that clearly come before the first output."""

    api = Api.OTHER
    ends_at_done = True

    @property
    def may_end(self) -> bool:
        return self.emitted > 0

    def read(self, event: Event) -> None:
        if event.get("type") not in HEARTBEATS and (self.emitted or not _only_opens_or_reports(event)):
            self.emit(TEXT)
        note_any_usage(self, event)


class NoOutput(Dialect):
    """A stream without generated output: Ollama's progress, token counts, a file, MCP or image previews."""

    api = Api.OTHER
    paths = re.compile(
        r"/(api/(pull|push|create)|count_tokens|tokenize|files/[^/]+/content|batches/[^/]+/results)$"
    )

    @staticmethod
    def recognises(event: Event) -> bool:
        return "jsonrpc" in event or event.get("type", "").startswith(("image_generation.", "image_edit."))

    @property
    def may_end(self) -> bool:
        return True

    def read(self, event: Event) -> None:
        note_any_usage(self, event)
