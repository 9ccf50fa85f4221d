"""Check the probe's options. A URL, a header or a body may hold a key, so no error here quotes one."""

import os
import re
import ssl
from pathlib import Path
from typing import Any

import orjson

from tokengap.config import values
from tokengap.fetch.apis import Body


def one_line(typed: str) -> str:
    if not typed.isprintable():
        raise ValueError("contains a line break or a control character; remove it")
    return typed


def key(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not value:
        # What was typed may be the key itself.
        name = variable if re.fullmatch(r"[A-Z_]+[0-9]{0,2}", variable) else "a variable"
        raise ValueError(f"names {name}, which is not set; export the key, and give the variable's name")
    if not value.isprintable():
        raise ValueError("names a variable with a line break or a control character in it; set it again")
    return value


def body(typed: str) -> Body:
    """Read JSON, or @ and the name of a file that holds it."""
    try:
        text = Path(typed[1:]).expanduser().read_bytes() if typed.startswith("@") else os.fsencode(typed)
        parsed: Any = orjson.loads(text)
    except OSError as error:
        raise ValueError(f"names a file that cannot be read ({error.strerror}); check the path") from None
    except orjson.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"is not JSON ({where}); give a JSON object, or @FILE") from None
    if not isinstance(parsed, dict):
        raise ValueError('must be a JSON object, such as {"messages": [...]}')
    if parsed.get("stream") is False:
        raise ValueError('sets "stream" to false, which leaves no gaps to measure; remove it')
    return parsed


def tls(ca_file: str | None, *, verify: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file and values.readable_file(ca_file))
    except ssl.SSLError:
        raise ValueError("contains no certificate; give a PEM file") from None
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
