"""Tell from a request whether it asks for generated text, on the paths that also serve other things.

An answer shows that too, but a failure does not, and failures must count like the answers beside them.
"""

import re
from collections.abc import Container

from tokengap.dialects.registry import PATH_TAIL_CHARS, model_in_path
from tokengap.model.terms import Api

_PATHS = re.compile(r"/model/.+/invoke$|/v1/conversations(/[^/]+(/restart)?)?/?$")

_CONVERSATION_KEYS = ("inputs", "tool_confirmations")  # Mistral's. OpenAI's conversations only store items.
# Bedrock's Invoke also serves embeddings, reranking, images and video.
_OTHER_MODELS = re.compile(r"embed|rerank|image|canvas|reel|stability|luma\.", re.IGNORECASE)
_OTHER_KEYS = (
    "texts",
    "input_type",
    "dimensions",
    "embeddingConfig",
    "inputImage",
    "documents",
    "taskType",
    "text_prompts",
    "aspect_ratio",
    "output_format",
)
_OPAQUE_MODEL = re.compile(r"[a-z0-9]{12}")  # the id of an inference profile or of provisioned throughput

KEYS = (*_CONVERSATION_KEYS, *_OTHER_KEYS, "anthropic_version", "messages")


def is_shared(path: str) -> bool:
    return _PATHS.search(path[-PATH_TAIL_CHARS:]) is not None


def api_of(path: str, keys: Container[str], *, limits_tokens: bool) -> Api:
    """Return the API that the request's answer would show. `keys` are those of `KEYS` that the body has."""
    if not path.endswith("/invoke"):
        return Api.CHAT if any(key in keys for key in _CONVERSATION_KEYS) else Api.OTHER
    if "anthropic_version" in keys:
        return Api.MESSAGES
    if "messages" in keys:
        return Api.CHAT
    model = model_in_path(path) or ""
    if _OTHER_MODELS.search(model) or any(key in keys for key in _OTHER_KEYS):
        return Api.OTHER
    return Api.GENERATE if limits_tokens or not _OPAQUE_MODEL.fullmatch(model) else Api.OTHER
