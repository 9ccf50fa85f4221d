"""Find what a request asks for, from its path and a bounded look at its body. The prompt is not kept."""

import re
from typing import Any

from tokengap.dialects import registry, shared_paths
from tokengap.dialects.base import Choices, Event, count, safe_name
from tokengap.dialects.forms import STREAM_PATHS
from tokengap.dialects.ollama import OllamaGenerate
from tokengap.dialects.peek import TopLevelKeys
from tokengap.dialects.unknown import NoOutput
from tokengap.model.terms import Api

MAX_PEEK_BYTES = 64 << 20
FEW_TOKENS = 2  # So few may all be special tokens or parts of a character, and give no output.
_LIMITS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "max_tokens_to_sample",
    "max_gen_len",
    "maxTokens",
    "maxOutputTokens",
    "maxTokenCount",
    "n_predict",
    "num_predict",
)
_OPTIONS = frozenset((*_LIMITS, "generate", "prewarm"))  # Many APIs keep these in an inner object.
_KEYS = ("model", "stream", "n", "prompt", *sorted(_OPTIONS))
# A completion of raw text may rightly add nothing before the text that follows, or before a stop sequence.
_BOUNDS = ("suffix", "input_suffix", "stop")
_HAS_TEXT = re.compile(rb'(\[\s*)?"[^"]')
_FILL_IN_PATHS = ("/infill", "/fim/completions")
_SEVERAL_PROMPTS = re.compile(rb'\[\s*["\[]')  # a list of numbers is one prompt


def _expects_output(values: Event) -> bool:
    if values.get("generate") is False or values.get("prewarm") is True:
        return False
    limits = (count(values.get(key)) for key in _LIMITS)
    return not any(limit is not None and limit <= FEW_TOKENS for limit in limits)


class RequestPeek:
    """Reads a request's body as it comes. A compressed body is not `readable`."""

    def __init__(self, path: str, readable: bool = True) -> None:
        self._path = path
        self._model = registry.model_in_path(path)
        self._api = registry.api_of_path(path)
        self._shared = self._api is Api.OTHER and shared_paths.is_shared(path)
        self._bounds = _BOUNDS if self._api in (Api.COMPLETIONS, Api.GENERATE) else ()
        self._present: set[str] = set()  # which of the keys that identify the API on a shared path
        self._room = MAX_PEEK_BYTES if readable else 0
        self._first_piece = b""
        self._keys: TopLevelKeys | None = None
        self._found: dict[str, Any] | None = None  # None if no JSON object was read
        self._stale = self._bounded = False
        self._all_read = True

    def feed(self, piece: bytes) -> None:
        if self._room <= 0:
            self._all_read = False
            return
        self._stale = True
        if self._keys or self._first_piece:
            self._look_at(piece)
        else:  # usually the whole body, which can wait until it has been forwarded
            self._first_piece = piece

    def assume(self, model: str | None, *, stream: bool, event: Event | None = None) -> None:
        """Use this for a request on a WebSocket, which has no body. `event` asked for the response."""
        holders = [each for each in (event, *(event or {}).values()) if type(each) is dict]
        options = {key: each[key] for each in holders for key in _OPTIONS if isinstance(each.get(key), int)}
        self._found = options | {"model": model, "stream": stream, "prompt": False}

    def close(self) -> None:
        """Keep what was found, and nothing else."""
        self._values()
        self._keys, self._room = None, 0

    @property
    def model(self) -> str | None:
        self._model = self._model or safe_name((self._values() or {}).get("model"))
        return self._model

    @property
    def api(self) -> Api:
        if not self._shared:
            return self._api
        limits_tokens = not (self._values() or {}).keys().isdisjoint(_LIMITS)
        return shared_paths.api_of(self._path, self._present, limits_tokens=limits_tokens)

    @property
    def expects_output(self) -> bool:
        """Say whether an empty answer would be a fault.

        It is not if the request allows only a token or two, fills text in, or was not read.
        """
        values = self._values()
        if self._bounded or self._path.endswith(_FILL_IN_PATHS):
            return False
        return values is not None and self._all_read and _expects_output(values)

    @property
    def asks_for_stream(self) -> bool:
        """Only a stream of generated output counts."""
        if STREAM_PATHS.search(self._path):
            return True
        dialect, values = registry.dialect_of_path(self._path), self._values()
        if values is None or dialect is NoOutput:
            return False
        return values.get("stream") is True or (
            values.get("stream") is None and issubclass(dialect, OllamaGenerate)
        )

    @property
    def choices(self) -> Choices:
        values = self._values()
        if values is None or values["prompt"] or values.get("n") not in (None, 1):
            return Choices.SEVERAL
        return Choices.ONE if values.get("n") else Choices.UNSAID

    def _look_at(self, piece: bytes) -> None:
        if self._keys is None:
            piece, self._first_piece = self._first_piece + piece, b""
            if piece.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] not in (b"", b"{"):
                self._room = 0
                return
            self._keys = TopLevelKeys(_KEYS + (shared_paths.KEYS if self._shared else self._bounds), _OPTIONS)
        self._room -= len(piece)
        self._keys.feed(piece)

    def _values(self) -> dict[str, Any] | None:
        if self._first_piece:
            self._look_at(b"")
        if self._stale and self._keys:
            self._stale = False
            if self._shared:
                self._present = {key for key in shared_paths.KEYS if self._keys.raw(key)}
            self._bounded = any(_HAS_TEXT.match(self._keys.raw(key)) for key in self._bounds)
            self._found = self._keys.found(_KEYS) | {
                "prompt": bool(_SEVERAL_PROMPTS.match(self._keys.raw("prompt")))
            }
        return self._found
