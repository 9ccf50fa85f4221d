"""What to send, and where. A URL, a header or a body may hold a key, so no error here quotes one."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from tokengap.config import values
from tokengap.dialects import registry
from tokengap.tools.probe import apis
from tokengap.tools.probe.apis import Api, Body

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


@dataclass(frozen=True)
class Target:
    server: values.Upstream
    api: Api
    path: str
    models_path: str | None
    query: str = field(default="", repr=False)

    def __str__(self) -> str:
        """For people: without the query string."""
        return str(self.server)

    def url(self, path: str) -> str:
        origin = f"{'https' if self.server.tls else 'http'}://{self.server.host_header}"
        return origin + path + (f"?{self.query}" if self.query else "")


@dataclass(frozen=True)
class Plan:
    targets: list[Target]
    model: str | None
    tokens: int
    runs: int | None  # None: two, and more where they disagree
    timeout_seconds: float
    stall_seconds: float
    tls: ssl.SSLContext
    admin: str | None
    admin_token: str | None = field(repr=False)
    key: str | None = field(repr=False)
    headers: list[tuple[str, str]] = field(repr=False)
    body: Body | None = field(repr=False)


def target(typed: str, api_name: str | None) -> Target:
    """A URL that ends in an API's path is used as it is. Any other is a base URL."""
    base, _, query = typed.partition("#")[0].partition("?")
    if "@" in base.split("://")[-1].partition("/")[0]:
        raise ValueError("holds credentials; remove them, and use --api-key-env or --header")
    server = values.upstream(base)
    path, chosen = server.path, apis.APIS[api_name] if api_name else None
    found = apis.of_path(path)
    if chosen is apis.RAW or (not found and not chosen and registry.api_of_path(path) != "other"):
        return Target(server, apis.RAW, path + "/" * base.endswith("/") or "/", None, query)
    if found and chosen and chosen is not found:
        raise ValueError(f"ends in the path of --api {found.name}, not {chosen.name}; give the base URL")
    api = found or chosen or apis.APIS["chat"]
    if found:
        prefix = path.removesuffix(api.path.removeprefix("/v1"))
    elif api.path.startswith("/v1/"):  # an SDK's base URL already ends in the version
        prefix = path if re.search(r"/v\d+\w*(/openai)?$", path) else path + "/v1"
    else:
        prefix = path.removesuffix("/v1")
    models_path = api.models_path and prefix + api.models_path.removeprefix("/v1")
    return Target(server, api, prefix + api.path.removeprefix("/v1"), models_path, query)


def header(typed: str) -> tuple[str, str]:
    name, colon, value = typed.partition(":")
    if not colon or not _HEADER_NAME.fullmatch(name) or not value.strip().isprintable():
        raise ValueError('must be one line of the form "Name: value"')
    if name.lower() in _FRAMING_HEADERS:
        raise ValueError(f"sets {name}, which follows from the body; leave it out")
    return name, value.strip()


def one_line(typed: str) -> str:
    if not typed.isprintable():
        raise ValueError("holds a line break or a control character; remove it")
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
    """JSON, or @ and the name of a file that holds it."""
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
        raise ValueError("holds no certificate; give a PEM file") from None
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
