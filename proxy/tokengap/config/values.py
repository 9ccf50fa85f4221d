"""Turn what people type into values. Every ValueError here says how to fix the input."""

import math
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*(us|µs|ms|sec|s|min|m|h)\s*")
_UNIT_SECONDS = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_HOST = re.compile(r"[\w.:%-]+")
_TAG = re.compile(r"([A-Za-z][\w.-]{0,31})\s*=\s*(request|response)\s*:\s*([!#$%&'*+.^`|~\w-]+)", re.ASCII)
MAX_TAGS = 8


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("is not text; put it in quotes")
    return value.strip()


def duration(value: object) -> float:
    """Return the seconds in a text such as 150ms, 0.15s, 2m or 1m30s."""
    typed = str(value).strip().lower()
    if re.fullmatch(r"0+(\.0*)?", typed):
        return 0.0
    if re.fullmatch(r"\d+\.?\d*|\.\d+", typed):
        raise ValueError(f"has no unit; try {typed}ms or {typed}s")
    if not typed or _DURATION.sub("", typed):
        raise ValueError("is not a duration; try 150ms, 0.15s or 2m")
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _DURATION.findall(typed))
    if seconds > 366 * 86400:
        raise ValueError("is over a year; try 24h")
    return round(seconds, 9)


def positive_duration(value: object) -> float:
    if (seconds := duration(value)) <= 0:
        raise ValueError("must be above zero; try 5s")
    return seconds


def whole_number(least: int, most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        typed = str(value).strip()
        if not re.fullmatch(r"[0-9]{1,12}", typed) or not least <= int(typed) <= most:
            raise ValueError(f"must be a whole number from {least} to {most}")
        return int(typed)

    return parse


def share(value: object) -> float:
    """Accept 0.95 or 95%."""
    typed = str(value).strip()
    if re.fullmatch(r"(\d+\.?\d*|\.\d+)%?", typed):
        number = round(float(typed.rstrip("%")) / (100 if typed.endswith("%") else 1), 9)
        if number <= 1:
            return number
    raise ValueError("is not a share from 0 to 1; try 0.95 or 95%")


def switch(value: object) -> bool:
    typed = str(value).strip().lower()
    if typed in ("1", "true", "yes", "on"):
        return True
    if typed in ("0", "false", "no", "off"):
        return False
    raise ValueError("must be true or false")


def one_of(*allowed: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if value not in allowed:
            raise ValueError(f"must be one of {', '.join(allowed)}")
        return str(value)

    return parse


def token(value: object) -> str:
    if not re.fullmatch(r"[!-~]+", text(value)):
        raise ValueError("must be ASCII without spaces, and not empty, because it is sent in a header")
    return text(value)


def header(value: object) -> tuple[str, str]:
    name, colon, rest = text(value).partition(":")
    if (
        not colon
        or not re.fullmatch(r"[!#$%&'*+.^`|~\w-]+", name, re.ASCII)
        or not rest.strip().isprintable()
    ):
        raise ValueError('must be one line of the form "Name: value"')
    if name.lower() in ("content-length", "transfer-encoding"):
        raise ValueError(f"sets {name}, which tokengap sets from the body; leave it out")
    return name, rest.strip()


def headers(value: object) -> tuple[tuple[str, str], ...]:
    """Accept a list, or one text with a header on each line."""
    return tuple(map(header, value if isinstance(value, list | tuple) else text(value).splitlines()))


def _split(value: object) -> tuple[str, ...]:
    """Split at every comma. A repeated flag is a tuple of texts, and a TOML list is a list."""
    texts = value if isinstance(value, list | tuple) else [value]
    return _distinct(part for each in texts for part in text(each).split(","))


def _items(value: object) -> tuple[str, ...]:
    """The items of a TOML list stay whole. Any other text is split at its commas."""
    return _distinct(map(text, value)) if isinstance(value, list) else _split(value)


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, texts))))


def names(value: object) -> tuple[str, ...]:
    """Split a list's items at commas too, because existing files have lists such as ["a,b"]."""
    return _distinct((*_split(value), *_items(value)))


def paths(value: object) -> tuple[str, ...]:
    globs = tuple(glob for glob in names(value) if glob.startswith(("/", "*")))
    if not {*globs}.issuperset(_items(value)):
        raise ValueError("must begin with /; try /health or /internal/*")
    return globs


@dataclass(frozen=True)
class Tag:
    name: str
    from_response: bool
    header: str  # in lower case


def tags(value: object) -> tuple[Tag, ...]:
    found: dict[str, Tag] = {}
    for typed in _split(value):
        if not (parts := _TAG.fullmatch(typed)):
            raise ValueError("is not NAME=request:HEADER or NAME=response:HEADER; try team=request:X-Team")
        name, side, header = parts.groups()
        if name in found:
            raise ValueError(f"names the tag {name} twice; give each its own name")
        found[name] = Tag(name, side == "response", header.lower())
    if len(found) > MAX_TAGS:
        raise ValueError(f"names over {MAX_TAGS} tags; keep only the tags that you need")
    return tuple(found.values())


def _edges(value: object, unit: Callable[[str], float], example: str) -> tuple[float, ...]:
    items = value if isinstance(value, list | tuple) else str(value).replace(",", " ").split()
    edges = set()
    for item in items:
        try:
            edges.add(unit(str(item)))
        except ValueError:
            raise ValueError(f'contains "{item}", which is not a bucket edge; try {example}') from None
    if not 0 < len(edges) <= 100 or not all(0 < edge < math.inf for edge in edges):
        raise ValueError(f"needs 1 to 100 finite edges above zero; try {example}")
    return tuple(sorted(edges))


def second_edges(value: object) -> tuple[float, ...]:
    """A bare number is seconds here, as it is in Prometheus."""
    return _edges(value, lambda e: duration(e) if e[-1:].isalpha() else float(e), "10ms,50ms,0.1,1")


def count_edges(value: object) -> tuple[float, ...]:
    return _edges(value, float, "16,256,4096")


def readable_file(value: object) -> str:
    path = os.path.expanduser(text(value))
    try:
        with open(path, "rb"):
            return path
    except OSError as error:
        raise ValueError(f"cannot be read ({error.strerror}); check the path and its permissions") from None


def log_path(value: object) -> str:
    path = os.path.expanduser(text(value))
    if path == "-":
        return path
    folder = os.path.dirname(path) or "."
    if not path or os.path.isdir(path):
        raise ValueError("is not a file name; try tokengap.jsonl, or - for standard output")
    if not os.path.isdir(folder):
        raise ValueError(f"is in a folder that does not exist; create {folder}")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise ValueError("cannot be written; check its permissions")
    return path


@dataclass(frozen=True)
class Address:
    """A TCP address, or a Unix socket's path. An empty host is every interface."""

    host: str = ""
    port: int = 0
    socket_path: str | None = None

    def __str__(self) -> str:
        if self.socket_path:
            return f"unix:{self.socket_path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def url(self, scheme: str = "http") -> str:
        if self.socket_path:
            return str(self)
        return f"{scheme}://{Address(self.host or '0.0.0.0', self.port)}"


def _unix_address(typed: str) -> Address:
    path = typed.removeprefix("unix:").removeprefix("//")
    if not 0 < len(os.fsencode(path)) < 104:
        raise ValueError("needs a socket path of under 104 bytes; try unix:/run/llm.sock")
    return Address(socket_path=path)


def address(value: object) -> Address:
    typed = str(value).strip()
    if typed.startswith("unix:"):
        return _unix_address(typed)
    host, colon, port = re.sub(r"^https?://", "", typed).rstrip("/").rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    host = host[1:-1] if bracketed else host
    sound = (bracketed or ":" not in host) and (not host or _HOST.fullmatch(host))
    if not sound or not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise ValueError("is not an address; try 127.0.0.1:8470, :8470, [::1]:8470 or unix:/path")
    return Address(host if colon else "127.0.0.1", int(port))


@dataclass(frozen=True)
class Upstream:
    address: Address
    tls: bool = False
    host_header: str = "localhost"
    path: str = ""

    def __str__(self) -> str:
        if self.address.socket_path:
            return str(self.address)
        return f"{'https' if self.tls else 'http'}://{self.host_header}{self.path}"


def upstream(value: object) -> Upstream:
    typed = text(value)
    if typed.startswith("unix:"):
        return Upstream(_unix_address(typed))
    if typed.startswith(":"):
        typed = "127.0.0.1" + typed
    not_a_url = ValueError("is not a server's URL; try http://localhost:8000")
    try:
        url = urlsplit(typed if "://" in typed else "http://" + typed)
        port = url.port
        host = (url.hostname or "").encode("idna").decode()
    except ValueError:
        raise not_a_url from None
    if url.scheme not in ("http", "https"):
        raise ValueError("must begin with http://, https:// or unix:")
    if not _HOST.fullmatch(host) or host.isdigit() or host in ("http", "https") or port == 0:
        raise not_a_url
    if url.username is not None or re.search(r"@[\w.-]+:\d+(/|$)", url.path):  # a password with a /
        raise ValueError("contains credentials; remove them, and let clients send Authorization")
    if url.query or url.fragment:
        raise ValueError("has a query or a fragment; end it at the path")
    tls = url.scheme == "https"
    usual_port = 443 if tls else 80
    where = Address(host, port or usual_port)
    host_header = str(where).removesuffix(f":{usual_port}")
    return Upstream(where, tls, host_header, quote(url.path.rstrip("/"), safe="/%:@!$&'()*+,;="))


def urls(value: object) -> tuple[str, ...]:
    """Return the URLs as they were typed, because some APIs need a query."""
    for typed in _items(value):
        upstream(typed.partition("?")[0])
    return _items(value)


def webhook(value: object) -> str:
    """Return the URL as it was typed. Its path and its query are secret, so no mistake quotes them."""
    with suppress(ValueError):
        url = urlsplit(typed := text(value))
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and len(typed.split()) == 1:
            return typed
    raise ValueError("is not a URL; give the whole URL of the webhook, from https://")


@dataclass(frozen=True)
class ForwardProxy:
    address: Address
    credentials: str | None = field(default=None, repr=False)  # USER:PASSWORD


def forward_proxy(value: object) -> ForwardProxy:
    scheme, _, rest = text(value).rpartition("://")
    credentials, _, where = rest.rpartition("@")
    if scheme.lower() not in ("", "http") or where.startswith("unix:"):
        raise ValueError("must begin with http://; an https upstream stays encrypted through it")
    return ForwardProxy(upstream(where).address, unquote(credentials) or None)
