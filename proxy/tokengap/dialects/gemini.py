"""Gemini's generateContent, as SSE and as one gradual JSON array."""

import re

from tokengap.dialects.base import AUDIO, REASONING, TEXT, TOOL_CALL, Dialect, Event, Output, count
from tokengap.model.terms import Kind


def _kind(parts: list[Event]) -> Kind | None:
    for part in parts:
        if part.get("text"):
            return REASONING if part.get("thought") else TEXT
        if part.get("functionCall") or part.get("executableCode"):
            return TOOL_CALL
        if part.get("inlineData"):
            return AUDIO
    return None


class Gemini(Dialect):
    paths = re.compile(r":(streamG|g)enerateContent$")
    usage_keys = ("usageMetadata", "modelVersion")

    @staticmethod
    def recognises(event: Event) -> bool:
        return "candidates" in event or "usageMetadata" in event or "promptFeedback" in event

    def read(self, event: Event) -> None:
        self.note_model(event.get("modelVersion", "").removeprefix("models/"))
        for candidate in event.get("candidates") or ():
            index = count(candidate.get("index")) or 0
            if kind := _kind((candidate.get("content") or {}).get("parts") or []):
                self.outputs.append(Output(index, kind))
            if candidate.get("finishReason"):
                self.note_finish(index)
        if usage := event.get("usageMetadata"):
            parts = [count(usage.get(key)) for key in ("candidatesTokenCount", "thoughtsTokenCount")]
            known = [part for part in parts if part is not None]
            self.note_usage(usage.get("promptTokenCount"), sum(known) if known else None)
        self.ended |= bool((event.get("promptFeedback") or {}).get("blockReason"))
