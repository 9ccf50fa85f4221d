"""Read the values that `--tag` takes from headers. A credential is kept only as a keyed hash."""

import re
from collections.abc import Iterable

from tokengap.config.values import Tag
from tokengap.http.heads import Head

MAX_VALUE_CHARS = 128
HASH_CHARS = 12

_SECRET_HEADER = re.compile(
    r"auth|cookie|key|token(?!s|gap)|secret|passw|credential|session|signature|jwt|assertion"
)
_SECRET_VALUE = re.compile(rb"(?i:bearer|basic) |sk-|eyJ")  # under whatever name


def read_tags(head: Head, tags: Iterable[Tag], key: str) -> dict[str, str]:
    found = {}
    for tag in tags:
        if value := head.values.get(tag.header.encode()):
            if _SECRET_HEADER.search(tag.header) or _SECRET_VALUE.match(value):
                import hmac  # only here, since it costs each worker 0.6 MB

                found[tag.name] = hmac.new(key.encode(), value, "sha256").hexdigest()[:HASH_CHARS]
            else:
                found[tag.name] = value.decode(errors="replace")[:MAX_VALUE_CHARS]
    return found
