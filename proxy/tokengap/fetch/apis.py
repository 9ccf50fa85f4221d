"""Describe how and where to ask each API for a stream, and for its list of models."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tokengap.config import values
from tokengap.dialects import registry

Body = dict[str, Any]

PROMPT = "Tell a long story about a lighthouse keeper, in at least 2000 words of plain prose."
# For APIs without a chat template, where a model may answer an instruction by stopping at once.
OPENING = "The Lighthouse Keeper, a novel\n\nChapter 1\n\nOn the night of the storm, the keeper climbed the"
_MESSAGES = [{"role": "user", "content": PROMPT}]
_CLOCK = {"timings_per_token": True}  # llama.cpp's. Ollama's own API always carries its clock.
_COUNT = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}  # vLLM's, in each event


@dataclass(frozen=True)
class ApiSpec:
    name: str
    path: str
    models_path: str | None
    body: Callable[[int], Body]  # for an answer of this many tokens
    evidence: Body = field(default_factory=dict)  # asks a server to say when and how much it produced

    def headers(self, key: str | None) -> dict[str, str]:
        if self.name == "messages":
            return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        return {"Authorization": f"Bearer {key}"} if key else {}

    def bodies(self, model: str | None, tokens: int, own: Body | None) -> list[Body]:
        """Return the request bodies to try in turn. Strict servers refuse unknown fields."""
        if self is RAW:
            return [own or {}]
        plain = {"stream": True} | (self.body(tokens) if own is None else own)
        if model:
            plain["model"] = model
        bodies = [self.evidence | plain, plain] if self.evidence else [plain]
        if self.name == "chat" and own is None:  # OpenAI's reasoning models refuse the older name
            renamed = {name: value for name, value in plain.items() if name != "max_tokens"}
            bodies.append(renamed | {"max_completion_tokens": tokens})
        return bodies


def _chat(tokens: int) -> Body:
    return {"messages": _MESSAGES, "max_tokens": tokens}


def _ollama(asked: Body) -> Callable[[int], Body]:
    return lambda tokens: asked | {"options": {"num_predict": tokens}}


_MODELS, _TAGS, _BOTH = "/v1/models", "/api/tags", _CLOCK | _COUNT
RAW = ApiSpec("raw", "", None, lambda n: {})
_KNOWN = (  # if a path is the end of another path, it comes later
    ApiSpec("chat", "/v1/chat/completions", _MODELS, _chat, _BOTH),
    ApiSpec("completions", "/v1/completions", _MODELS, lambda n: {"prompt": OPENING, "max_tokens": n}, _BOTH),
    ApiSpec("responses", "/v1/responses", _MODELS, lambda n: {"input": PROMPT, "max_output_tokens": n}),
    ApiSpec("messages", "/v1/messages", _MODELS, _chat),
    ApiSpec("ollama", "/api/chat", _TAGS, _ollama({"messages": _MESSAGES})),
    ApiSpec("ollama-generate", "/api/generate", _TAGS, _ollama({"prompt": PROMPT})),
    ApiSpec("llamacpp", "/completion", None, lambda n: {"prompt": OPENING, "n_predict": n}, _CLOCK),
)
APIS = {api.name: api for api in (*_KNOWN, RAW)}


@dataclass(frozen=True)
class Destination:
    server: values.Upstream
    api: ApiSpec
    path: str
    models_path: str | None
    query: str = field(default="", repr=False)

    def __str__(self) -> str:
        """Leave out the query string, which may hold a key."""
        return str(self.server)

    def url(self, path: str) -> str:
        origin = f"{'https' if self.server.tls else 'http'}://{self.server.host_header}"
        return origin + path + (f"?{self.query}" if self.query else "")


def target(typed: str, api_name: str | None = None) -> Destination:
    """A URL that ends in an API's path is used as it is. Any other is a base URL."""
    base, _, query = typed.partition("#")[0].partition("?")
    if "@" in base.split("://")[-1].partition("/")[0]:
        raise ValueError("contains credentials; remove them, and use --api-key-env or --header")
    server = values.upstream(base)
    path, chosen = server.path, APIS[api_name] if api_name else None
    # Azure and some gateways leave out the /v1.
    found = next((api for api in _KNOWN if path.endswith(api.path.removeprefix("/v1"))), None)
    if chosen is RAW or (not found and not chosen and registry.api_of_path(path) != "other"):
        return Destination(server, RAW, path + "/" * base.endswith("/") or "/", None, query)
    if found and chosen and chosen is not found:
        raise ValueError(f"ends in the path of --api {found.name}, not {chosen.name}; give the base URL")
    api = found or chosen or APIS["chat"]
    if found:
        prefix = path.removesuffix(api.path.removeprefix("/v1"))
    elif api.path.startswith("/v1/"):  # an SDK's base URL already ends in the version
        prefix = path if re.search(r"/v\d+\w*(/openai)?$", path) else path + "/v1"
    else:
        prefix = path.removesuffix("/v1")
    models_path = api.models_path and prefix + api.models_path.removeprefix("/v1")
    return Destination(server, api, prefix + api.path.removeprefix("/v1"), models_path, query)


def first_model(listing: Any) -> str | None:
    """Return the first listed model that may generate text."""
    entries = listing.get("data") or listing.get("models") if isinstance(listing, dict) else None
    for entry in entries if isinstance(entries, list) else ():
        name = entry.get("id") or entry.get("name") if isinstance(entry, dict) else None
        if isinstance(name, str) and not any(word in name.lower() for word in ("embed", "rerank", "whisper")):
            return name
    return None
