"""Read chat and legacy completions, as OpenAI, vLLM, SGLang, llama.cpp, Groq and gateways send them."""

import re
from typing import Any

from tokengap.dialects.base import (
    AUDIO,
    REASONING,
    TEXT,
    TOOL_CALL,
    Choices,
    Dialect,
    Event,
    count,
    nested,
    seconds,
)
from tokengap.dialects.content import kind_of
from tokengap.dialects.usage import note_llama_timings, note_usage, note_vllm_metrics
from tokengap.model.terms import Api, Kind

Piece = tuple[Kind, Any]

# A delta's other fields can be labels, such as `name` and `channel`, so only these are taken for output.
_OTHER_TEXT = re.compile(r"(^|(?<!encrypted)_)(text|content|reasoning|thinking|thought)$")


def content_piece(content: str | Event | list[Event]) -> Piece | None:
    """Mistral's content can be typed parts in place of a string."""
    if isinstance(content, str):
        return TEXT, content
    for part in content if isinstance(content, list) else [content]:
        if text := part.get("text"):
            return TEXT, text
        for thought in part.get("thinking") or ():
            if text := thought.get("text"):
                return REASONING, text
    return None


def _piece(delta: Event) -> Piece | None:
    if (content := delta.get("content") or delta.get("refusal")) and (piece := content_piece(content)):
        return piece
    if text := delta.get("reasoning") or delta.get("reasoning_content"):
        return REASONING, text
    for detail in delta.get("reasoning_details") or ():
        if text := detail.get("text") or detail.get("summary"):  # encrypted entries have neither
            return REASONING, text
    functions = [call.get("function") or call.get("custom") for call in delta.get("tool_calls") or ()]
    for function in filter(None, (*functions, delta.get("function_call"))):
        if (text := function.get("arguments") or function.get("input")) or function.get("name"):
            return TOOL_CALL, text
    if (audio := delta.get("audio")) and (audio.get("data") or audio.get("transcript")):
        return AUDIO, ""
    for name, text in delta.items():
        if text and type(text) is str and _OTHER_TEXT.search(name):
            kind = kind_of(name)
            return kind, "" if kind is AUDIO else text
    return None


def _listed_tokens(choice: Event) -> int | None:
    tokens = choice.get("token_ids")
    if not tokens and (logprobs := choice.get("logprobs")):
        tokens = nested(logprobs, "content") or nested(logprobs, "tokens")
    return len(tokens) if tokens and type(tokens) is list else None


class Chat(Dialect):
    api = Api.CHAT
    paths = re.compile(r"/chat/completions$")
    ends_at_done = repeats = True

    _last_index = _index_began_after = 0  # chunks
    _last_kind = TEXT
    _in_messages = False

    @staticmethod
    def recognises(event: Event) -> bool:
        return isinstance(event.get("choices"), list)

    def read(self, event: Event) -> None:
        if self.model is None:
            self.note_answer(event.get("model"), event.get("id") or event.get("request_id"))
            self.sentences |= "gemini" in (self.model or "")  # as in its own API
        clock = tokens_so_far = None
        if timings := event.get("timings"):
            if not self.emitted or self.prefill_seconds is None:  # the prompt is done once output begins
                note_llama_timings(self, timings)
            clock, tokens_so_far = seconds(timings.get("predicted_ms")), count(timings.get("predicted_n"))
            self.output_tokens = tokens_so_far or self.output_tokens
        if usage := event.get("usage"):
            note_usage(self, usage)
            tokens_so_far = count(usage.get("completion_tokens"))
        choices = event.get("choices") or ()
        if len(choices) > 1:
            self.choices, tokens_so_far = Choices.SEVERAL, None
        for choice in choices:
            self._read_choice(choice, clock, tokens_so_far)
        if metrics := event.get("metrics"):
            note_vllm_metrics(self, metrics)
        if groq := event.get("x_groq"):
            note_usage(self, groq.get("usage") or {})
            if error := groq.get("error"):
                self.fail(error)

    def _read_choice(self, choice: Event, clock: float | None, tokens_so_far: int | None) -> None:
        # A `message` in a stream is output, as Mistral's on Bedrock are, unless it only repeats the deltas.
        if delta := choice.get("delta"):
            piece = _piece(delta)
        elif (self._in_messages or not self.emitted) and (delta := choice.get("message")):
            piece = _piece(delta)
            self._in_messages |= piece is not None
        else:  # legacy completions; Azure's filter annotations have no text either
            piece = (TEXT, text) if (text := choice.get("text")) else None
        if piece is None and choice.get("token_ids"):
            piece = self._last_kind, ""
        index = count(choice.get("index")) or 0
        if self.choices is not Choices.SEVERAL:
            index = self._choice_at(index, piece)
        if piece is None:
            self.note_unsent_tokens(index, tokens_so_far)
            self.note_content([delta, choice.get("logprobs")])
        else:
            self._last_kind, text = piece
            if not self.emitted and self._last_kind != REASONING:
                self.note_unsent_tokens(index, self.reasoning_tokens)
            self.emit(self._last_kind, text, index, clock, _listed_tokens(choice), tokens_so_far)
        # Bedrock says `stop_reason` instead. vLLM has both, and its `stop_reason` is the client's text.
        if reason := choice["finish_reason"] if "finish_reason" in choice else choice.get("stop_reason"):
            self.finish(reason, index)
            if error := choice.get("error"):  # OpenRouter
                self.fail(error)
            if usage := choice.get("usage"):  # Moonshot
                note_usage(self, usage)
                self.note_choice_usage(index, None, usage.get("completion_tokens"))

    def _choice_at(self, index: int, piece: Piece | None) -> int:
        """Return the choice that an index means.

        Some gateways put the number of an event or content block there, and such numbers never decrease.
        """
        if index != self._last_index:
            new_event = self.emitted - self._index_began_after <= 1
            new_block = piece is None or piece[0] is TOOL_CALL or piece[0] is not self._last_kind
            if index < self._last_index or not (self.choices is Choices.ONE or new_event or new_block):
                self.choices = Choices.SEVERAL
                return index
            self._last_index, self._index_began_after = index, self.emitted
        return 0


class Completions(Chat):
    api = Api.COMPLETIONS
    paths = re.compile(r"(?<!/chat)/completions$")

    @staticmethod
    def recognises(event: Event) -> bool:
        choices = event.get("choices")
        return event.get("object") == "text_completion" or bool(choices and "text" in choices[0])
