"""List the dialects. A new one is a module and a line here; the first match wins."""

import re
from functools import lru_cache
from urllib.parse import unquote

from tokengap.dialects.anthropic import Messages
from tokengap.dialects.base import WRONG_SHAPE, Dialect, Event, safe_name
from tokengap.dialects.bedrock import Converse, Invoke
from tokengap.dialects.cohere import Cohere
from tokengap.dialects.gemini import Gemini, Vertex
from tokengap.dialects.interactions import Interactions
from tokengap.dialects.llamacpp import LlamaCpp
from tokengap.dialects.lmstudio import LmStudio
from tokengap.dialects.mistral import Conversations
from tokengap.dialects.ollama import OllamaChat, OllamaGenerate
from tokengap.dialects.openai import Chat, Completions
from tokengap.dialects.responses import Realtime, Responses
from tokengap.dialects.sglang import SgLang
from tokengap.dialects.speech import Speech, Transcription
from tokengap.dialects.tgi import Tgi
from tokengap.dialects.triton import Triton
from tokengap.dialects.unknown import NoOutput, Unknown
from tokengap.model.terms import Api

DIALECTS: tuple[type[Dialect], ...] = (
    Completions,
    Chat,
    Responses,
    Realtime,
    Messages,
    Vertex,
    Gemini,
    Interactions,
    OllamaChat,
    OllamaGenerate,
    Triton,
    Tgi,
    LlamaCpp,
    SgLang,
    Converse,
    Invoke,
    Cohere,
    Conversations,
    LmStudio,
    Speech,
    Transcription,
    NoOutput,
)

_MODEL_IN_PATH = re.compile(
    r"/models/([^/]+):\w+$"  # Gemini, Vertex
    r"|/deployments/([^/]+)/"  # Azure
    r"|/model/(.+)/(?:converse|invoke)[\w-]*$"  # Bedrock
    r"|/v2/models/([^/]+)(?:/versions/[^/]+)?/(?:generate|generate_stream|infer)$"  # Triton
)
PATH_TAIL_CHARS = 512


@lru_cache(maxsize=256)
def _dialect_of_tail(tail: str) -> type[Dialect]:
    return next((d for d in DIALECTS if d.paths and d.paths.search(tail)), Unknown)


def dialect_of_path(path: str) -> type[Dialect]:
    return _dialect_of_tail(path[-PATH_TAIL_CHARS:].rstrip("/"))


def api_of_path(path: str) -> Api:
    return dialect_of_path(path).api


def model_in_path(path: str) -> str | None:
    found = _MODEL_IN_PATH.search(path[-PATH_TAIL_CHARS:])
    if not found:
        return None
    name = unquote(found[found.lastindex or 0])
    # An ARN contains an account's number.
    return safe_name(name.rpartition("/")[2] if name.startswith("arn:") else name)


def recognise(event: Event) -> type[Dialect] | None:
    """Content decides, not the path: /generate and /completions each have two meanings."""
    for dialect in DIALECTS:
        try:
            if dialect.recognises(event):
                return dialect
        except WRONG_SHAPE:
            continue
    return None
