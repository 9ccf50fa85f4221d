"""The list of dialects. A new one is a module and a line here; the first match wins."""

import re
from urllib.parse import unquote

from tokengap.dialects.anthropic import Messages
from tokengap.dialects.base import Dialect, Event, model_name
from tokengap.dialects.gemini import Gemini
from tokengap.dialects.llamacpp import LlamaCpp
from tokengap.dialects.ollama import OllamaChat, OllamaGenerate
from tokengap.dialects.openai import Chat, Completions, UsageOnly
from tokengap.dialects.responses import Responses
from tokengap.dialects.sglang import SgLang
from tokengap.dialects.tgi import Tgi

DIALECTS: tuple[type[Dialect], ...] = (
    Completions,
    Chat,
    Responses,
    Messages,
    Gemini,
    OllamaChat,
    OllamaGenerate,
    Tgi,
    LlamaCpp,
    SgLang,
    UsageOnly,
)
USAGE_KEYS = tuple({"model", "error", *(key for dialect in DIALECTS for key in dialect.usage_keys)})

_MODEL_IN_PATH = re.compile(
    r"/models/([^/]+):\w+$"  # Gemini, Vertex
    r"|/deployments/([^/]+)/"  # Azure
    r"|/model/(.+)/(?:converse|invoke)[\w-]*$"  # Bedrock
)
_PATH_TAIL_CHARS = 512


def api_of_path(path: str) -> str:
    path = path[-_PATH_TAIL_CHARS:].rstrip("/")
    return next((d.api for d in DIALECTS if d.paths and d.paths.search(path)), "other")


def model_in_path(path: str) -> str | None:
    found = _MODEL_IN_PATH.search(path[-_PATH_TAIL_CHARS:])
    if not found:
        return None
    name = unquote(found[found.lastindex or 0])
    return model_name(name.rpartition("/")[2] if name.startswith("arn:") else name)  # an ARN has an account


def recognise(event: Event) -> type[Dialect] | None:
    """Content decides, not the path: /generate and /completions each have two meanings."""
    for dialect in DIALECTS:
        try:
            if dialect.recognises(event):
                return dialect
        except (AttributeError, LookupError, TypeError):
            continue
    return None
