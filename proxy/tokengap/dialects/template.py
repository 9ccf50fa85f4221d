"""Read an event without parsing it, when it differs from the one before only in its text.

A JSON string without escapes stands in the bytes as it is. If the text that a dialect took stands there
only once, that is the place it was taken from. Any other string in that place, and no other change,
parses to the same event with another text. The reader uses a template only until some other read comes.
"""

import orjson

from tokengap.dialects.base import LONGEST_WORD_BYTES, Output, size_without_runs

_MAX_EVENT_BYTES = 2048


class EventTemplate:
    __slots__ = ("_text", "ends", "output")

    def __init__(self, before: bytes, after: bytes, output: Output) -> None:
        self.ends, self.output = (before, after), output
        self._text = slice(len(before) - 1, 1 - len(after))  # with its quotes

    @classmethod
    def of(cls, data: bytes, text: object, output: Output) -> "EventTemplate | None":
        """`data` is one whole event, whose only effect was `output`, made from `text`."""
        if type(text) is not str or not output.chars or output.tokens or output.clock is not None:
            return None
        if len(data) > _MAX_EVENT_BYTES - LONGEST_WORD_BYTES or b"\\" in data or "\ufffd" in text:
            return None
        quoted = b'"%b"' % text.encode()
        at = data.find(quoted)
        if at < 0 or at != data.rfind(quoted):
            return None
        return cls(data[: at + 1], data[at + len(quoted) - 1 :], output)

    def read(self, data: bytes) -> Output | None:
        (before, after), like = self.ends, self.output
        if len(data) > _MAX_EVENT_BYTES or not (data.startswith(before) and data.endswith(after)):
            return None
        try:
            text = orjson.loads(data[self._text])
        except orjson.JSONDecodeError:
            return None
        if (size := len(text.encode())) > LONGEST_WORD_BYTES:
            size = size_without_runs(text, size)
        return Output(like.choice, like.kind, None, len(text), None, size, text.isspace()) if size else None
