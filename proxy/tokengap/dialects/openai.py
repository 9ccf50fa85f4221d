"""OpenAI chat and legacy completions, as OpenAI, vLLM, SGLang, llama.cpp, Azure and OpenRouter send them."""

import re
from typing import ClassVar

from tokengap.dialects.base import AUDIO, REASONING, TEXT, TOOL_CALL, Dialect, Event, Output, count, seconds
from tokengap.model.terms import Kind


def _other_kind(delta: Event) -> Kind | None:
    if delta.get("refusal"):
        return TEXT
    if delta.get("reasoning") or delta.get("reasoning_content"):
        return REASONING
    for detail in delta.get("reasoning_details") or ():
        if detail.get("text") or detail.get("summary"):  # encrypted entries have neither
            return REASONING
    functions = [call.get("function") or call.get("custom") for call in delta.get("tool_calls") or ()]
    for function in (*functions, delta.get("function_call")):
        if function and (function.get("name") or function.get("arguments") or function.get("input")):
            return TOOL_CALL
    audio = delta.get("audio")
    return AUDIO if audio and (audio.get("data") or audio.get("transcript")) else None


class Chat(Dialect):
    api = "chat"
    paths: ClassVar[re.Pattern[str] | None] = re.compile(r"/chat/completions$")
    usage_keys = ("usage",)

    @staticmethod
    def recognises(event: Event) -> bool:
        return isinstance(event.get("choices"), list)

    def read(self, event: Event) -> None:
        if self.model is None:
            self.note_model(event.get("model"))
        clock = None
        if "timings" in event and (timings := event["timings"]):  # llama.cpp, which sends `usage` on request
            clock = seconds(timings.get("predicted_ms"))
            self._note_timings(timings)
        for choice in event.get("choices") or ():
            index = choice.get("index")
            if index != 0 or type(index) is not int:
                index = count(index) or 0
            if delta := choice.get("delta"):
                if kind := TEXT if delta.get("content") else _other_kind(delta):
                    self.outputs.append(Output(index, kind, clock))
            elif choice.get("text"):  # legacy completions; Azure's filter annotations have neither
                self.outputs.append(Output(index, TEXT, clock))
            if reason := choice.get("finish_reason"):
                self.note_finish(index)
                self.failed |= reason == "error"
        if "usage" in event and (usage := event["usage"]):
            self.note_usage(usage.get("prompt_tokens"), usage.get("completion_tokens"))

    def _note_timings(self, timings: Event) -> None:
        evaluated = count(timings.get("prompt_n"))
        prompt = None if evaluated is None else evaluated + (count(timings.get("cache_n")) or 0)
        self.note_usage(prompt, timings.get("predicted_n"))


class Completions(Chat):
    api = "completions"
    paths = re.compile(r"(?<!/chat)/completions$")

    @staticmethod
    def recognises(event: Event) -> bool:
        choices = event.get("choices")
        return event.get("object") == "text_completion" or bool(choices and "text" in choices[0])


class UsageOnly(Chat):
    """Embeddings and the like, which have no choices but report usage in the same words."""

    api = "other"
    paths = None

    @staticmethod
    def recognises(event: Event) -> bool:
        return "prompt_tokens" in (event.get("usage") or ())
