"""Find generated content in a part of an event whose shape we do not know."""

import re
from functools import lru_cache

from tokengap.model.terms import Kind

_NAME_CHARS = 128
# The strings under these keys only describe content, or cannot be read by the client.
_NO_CONTENT = re.compile(
    r"(^|_)(id|at|type|role|status|object|model|phase|format|obfuscation)$|[sS]ignature$|^encrypted"
)
_KINDS = (
    (Kind.AUDIO, re.compile(r"audio")),
    (Kind.REASONING, re.compile(r"reasoning|thinking|thought")),
    (Kind.TOOL_CALL, re.compile(r"call|tool|arguments|json")),
)


def text_in(value: object) -> str | None:
    """Return the last string in `value` that is content, if it has any."""
    pending = [value]
    while pending:
        value = pending.pop()
        if type(value) is str and value:
            return value
        if type(value) is list:
            pending += value
        elif type(value) is dict:
            pending += [each for key, each in value.items() if each and not _NO_CONTENT.search(key)]
    return None


def kind_of(name: str) -> Kind:
    """Tell from the name of a delta what it carries, so that a new one needs no change here."""
    return _kind_of(name[:_NAME_CHARS])


@lru_cache(maxsize=256)
def _kind_of(name: str) -> Kind:
    return next((kind for kind, words in _KINDS if words.search(name.lower())), Kind.TEXT)
