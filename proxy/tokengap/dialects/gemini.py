"""Read Gemini's generateContent, as SSE and as one gradual JSON array."""

import re

from tokengap.dialects.base import (
    AUDIO,
    REASONING,
    TEXT,
    TOOL_CALL,
    Dialect,
    Event,
    Sign,
    count,
    nested,
    total,
)

# Google's REST clients ask for enums as numbers. The two services number them differently.
_FIRST_FINISHES = "STOP MAX_TOKENS SAFETY RECITATION OTHER"
_FIRST_BLOCKS = "SAFETY OTHER BLOCKLIST PROHIBITED_CONTENT"
# These finish reasons are about the request or the account, and not about the model.
_STATUS_OF_FINISH = {"MISSING_THOUGHT_SIGNATURE": 400, "PUP_LIMITED_DISABLED": 403}


def _name(value: object, names: str) -> object:
    """Return an enum's name. `names` lists the names of the numbers from 1 on."""
    if type(value) is not int:
        return value
    return dict(enumerate(names.split(), 1)).get(value, "OTHER")


class Gemini(Dialect):
    paths = re.compile(r":(streamG|g)enerateContent$")
    sentences = True
    _finishes = f"""{_FIRST_FINISHES} LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MALFORMED_FUNCTION_CALL
        IMAGE_SAFETY UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS IMAGE_PROHIBITED_CONTENT IMAGE_OTHER NO_IMAGE
        IMAGE_RECITATION"""
    _blocks = f"{_FIRST_BLOCKS} IMAGE_SAFETY"

    @staticmethod
    def recognises(event: Event) -> bool:
        return "candidates" in event or "usageMetadata" in event or "promptFeedback" in event

    def read(self, event: Event) -> None:
        self.note_answer(event.get("modelVersion", "").removeprefix("models/"), event.get("responseId"))
        usage, candidates = event.get("usageMetadata") or {}, event.get("candidates") or ()
        visible, thoughts = count(usage.get("candidatesTokenCount")), usage.get("thoughtsTokenCount")
        self.note_usage(
            total(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount")),
            total(visible, thoughts),
            usage.get("cachedContentTokenCount"),
            thoughts,
        )
        for candidate in candidates:
            index = count(candidate.get("index")) or 0
            parts = nested(candidate, "content", "parts") or []
            self._read_parts(parts, index, visible if len(candidates) == 1 else None)
            self.note_content(parts)
            if reason := candidate.get("finishReason"):
                self.finish(_name(reason, self._finishes), index)
                self.error_status = self.error_status or _STATUS_OF_FINISH.get(self.finish_reason or "")
        if reason := nested(event, "promptFeedback", "blockReason"):
            self.explained = True
            self.end(_name(reason, self._blocks))

    def _read_parts(self, parts: list[Event], index: int, tokens_so_far: int | None) -> None:
        if text := "".join(part.get("text") or "" for part in parts):
            thought = next(part for part in parts if part.get("text")).get("thought")
            self.emit(REASONING if thought else TEXT, text, index, tokens_so_far=tokens_so_far)
            if thought:  # a summary: the reasoning itself goes on unseen
                self.wait_for(Sign.HIDDEN_REASONING)
        elif any(
            part.get("functionCall") or part.get("executableCode") or part.get("toolCall") for part in parts
        ):
            self.emit(TOOL_CALL, "", index, tokens_so_far=tokens_so_far)
        elif any(part.get("inlineData") for part in parts):
            self.emit(AUDIO, "", index)
        if parts and ("executableCode" in parts[-1] or "toolCall" in parts[-1]):
            self.wait_for(Sign.TOOL_RUN)
        elif parts and ("codeExecutionResult" in parts[-1] or "toolResponse" in parts[-1]):
            self.stop_waiting()


class Vertex(Gemini):
    paths = re.compile(r"/(publishers|endpoints)/.+:(streamG|g)enerateContent$")
    _finishes = f"{_FIRST_FINISHES} BLOCKLIST PROHIBITED_CONTENT SPII MALFORMED_FUNCTION_CALL MODEL_ARMOR"
    _blocks = f"{_FIRST_BLOCKS} MODEL_ARMOR"

    @staticmethod
    def recognises(event: Event) -> bool:
        return False  # Only the path differs from the Gemini API.
