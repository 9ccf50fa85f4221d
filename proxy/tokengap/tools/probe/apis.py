"""How to ask each API for a stream, and for its list of models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Body = dict[str, Any]

PROMPT = "Tell a long story about a lighthouse keeper, in at least 2000 words of plain prose."
# For APIs that apply no chat template: there a model may meet an instruction by stopping at once.
OPENING = "The Lighthouse Keeper, a novel\n\nChapter 1\n\nOn the night of the storm, the keeper climbed the"
_MESSAGES = [{"role": "user", "content": PROMPT}]
_CLOCK = {"timings_per_token": True}  # llama.cpp's. Ollama's own API always carries its clock.


@dataclass(frozen=True)
class Api:
    name: str
    path: str
    models_path: str | None
    body: Callable[[int], Body]  # for an answer of this many tokens
    clock_on_request: bool = False

    def headers(self, key: str | None) -> dict[str, str]:
        if self.name == "messages":
            return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        return {"Authorization": f"Bearer {key}"} if key else {}

    def bodies(self, model: str | None, tokens: int, own: Body | None) -> list[Body]:
        """Each is tried if the server refuses the one before. Strict servers refuse unknown fields."""
        if self is RAW:
            return [own or {}]
        plain = {"stream": True} | (self.body(tokens) if own is None else own)
        if model:
            plain["model"] = model
        bodies = [_CLOCK | plain, plain] if self.clock_on_request else [plain]
        if self.name == "chat" and own is None:  # OpenAI's reasoning models refuse the older name
            renamed = {name: value for name, value in plain.items() if name != "max_tokens"}
            bodies.append(renamed | {"max_completion_tokens": tokens})
        return bodies


_MODELS, _TAGS = "/v1/models", "/api/tags"
RAW = Api("raw", "", None, lambda n: {})
_KNOWN = (  # a path that ends another comes after it
    Api("chat", "/v1/chat/completions", _MODELS, lambda n: {"messages": _MESSAGES, "max_tokens": n}, True),
    Api("completions", "/v1/completions", _MODELS, lambda n: {"prompt": OPENING, "max_tokens": n}, True),
    Api("responses", "/v1/responses", _MODELS, lambda n: {"input": PROMPT, "max_output_tokens": n}),
    Api("messages", "/v1/messages", _MODELS, lambda n: {"messages": _MESSAGES, "max_tokens": n}),
    Api("ollama", "/api/chat", _TAGS, lambda n: {"messages": _MESSAGES, "options": {"num_predict": n}}),
    Api(
        "ollama-generate", "/api/generate", _TAGS, lambda n: {"prompt": PROMPT, "options": {"num_predict": n}}
    ),
    Api("llamacpp", "/completion", None, lambda n: {"prompt": OPENING, "n_predict": n}, True),
)
APIS = {api.name: api for api in (*_KNOWN, RAW)}


def of_path(path: str) -> Api | None:
    """Azure and some gateways leave out the /v1."""
    return next((api for api in _KNOWN if path.endswith(api.path.removeprefix("/v1"))), None)


def first_model(listing: Any) -> str | None:
    """The first listed model that may generate text."""
    entries = listing.get("data") or listing.get("models") if isinstance(listing, dict) else None
    for entry in entries if isinstance(entries, list) else ():
        name = entry.get("id") or entry.get("name") if isinstance(entry, dict) else None
        if isinstance(name, str) and not any(word in name.lower() for word in ("embed", "rerank", "whisper")):
            return name
    return None
