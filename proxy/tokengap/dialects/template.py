"""Read an event without parsing it, when it differs from the one before only in its text and its padding.

A JSON string without escapes stands in the bytes as it is. If the text that a dialect took stands there
only once, that is the place it was taken from. Any other string in that place, and no other change,
parses to the same event with another text. The reader uses a template only until some other read comes.

OpenAI ends each event with a field of random letters and digits, which no dialect reads.
"""

import re
from string import ascii_letters, digits

import orjson

from tokengap.dialects.base import LONGEST_WORD_BYTES, Output, size_without_runs

_PADDING = (ascii_letters + digits).encode()
_PADDED_END = re.compile(rb'(.*, ?"obfuscation": ?")[%b]*("}\n\n)' % _PADDING, re.DOTALL)
_MAX_EVENT_BYTES = 2048


class EventTemplate:
    """An event is `before`, a text and `after`. If there is a `closing`, padding and then that follow."""

    __slots__ = ("_text", "output", "parts")

    def __init__(self, output: Output, before: bytes, after: bytes, closing: bytes = b"") -> None:
        self.parts, self.output = (before, after, closing), output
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
        before, after = data[: at + 1], data[at + len(quoted) - 1 :]
        padded = _PADDED_END.fullmatch(after)
        return cls(output, before, *padded.groups()) if padded else cls(output, before, after)

    def read(self, data: bytes) -> Output | None:
        (before, after, closing), like = self.parts, self.output
        if closing:
            data = data.removesuffix(closing).rstrip(_PADDING) if data.endswith(closing) else b""
        if len(data) > _MAX_EVENT_BYTES or not (data.startswith(before) and data.endswith(after)):
            return None
        try:
            text = orjson.loads(data[self._text])
        except orjson.JSONDecodeError:
            return None
        if (size := len(text.encode())) > LONGEST_WORD_BYTES:
            size = size_without_runs(text, size)
        return Output(like.choice, like.kind, None, len(text), None, size, text.isspace()) if size else None
