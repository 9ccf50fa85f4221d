"""Read Amazon Bedrock's Converse, and the formats that only Invoke has. `eventstream` cuts the frames."""

import re

from tokengap.dialects.base import REASONING, TEXT, TOOL_CALL, Dialect, Event, Sign, nested, total
from tokengap.model.terms import Api

METRICS = "amazon-bedrock-invocationMetrics"
GUARDRAIL = "amazon-bedrock-guardrailAction"

_COUNT_HEADERS = {
    b"x-amzn-bedrock-input-token-count": "inputTokenCount",
    b"x-amzn-bedrock-output-token-count": "outputTokenCount",
    b"x-amzn-bedrock-cache-read-input-token-count": "cacheReadInputTokenCount",
    b"x-amzn-bedrock-cache-write-input-token-count": "cacheWriteInputTokenCount",
}
# Each format uses one of these.
_OUTPUT_COUNTS = ("generation_token_count", "totalOutputTextTokenCount", "tokenCount")
_KNOWN_DELTAS = ("text", "toolUse", "reasoningContent", "toolResult", "citation", "image")


def counts_in(headers: dict[bytes, bytes]) -> Event:
    """Return the token counts in an unstreamed answer's headers, under the names that a stream uses."""
    if b"x-amzn-bedrock-input-token-count" not in headers:
        return {}
    values = {key: headers.get(header, b"") for header, key in _COUNT_HEADERS.items()}
    return {key: int(value) for key, value in values.items() if value.isdigit() and len(value) < 12}


def note_counts(dialect: Dialect, counts: Event) -> None:
    """Take Bedrock's counts where the model's own format gave none."""
    cached = counts.get("cacheReadInputTokenCount")
    inputs = total(counts.get("inputTokenCount"), cached, counts.get("cacheWriteInputTokenCount"))
    dialect.note_usage(
        inputs if dialect.input_tokens is None else None,
        counts.get("outputTokenCount") if dialect.output_tokens is None else None,
        cached if dialect.cached_tokens is None else None,
    )


def read_additions(dialect: Dialect, event: Event) -> None:
    """Read the fields that Invoke adds to the last event, whatever the model's own dialect is."""
    if event.get(GUARDRAIL) == "INTERVENED":  # Its answer need not have the model's ending.
        dialect.explained = True
        dialect.end(dialect.finish_reason or "guardrail_intervened")
    if METRICS in event:
        dialect.end()
        note_counts(dialect, event[METRICS])


class Converse(Dialect):
    """Each event is an object whose one key is its name. Nova models send the same through Invoke."""

    api = Api.CHAT
    paths = re.compile(r"/model/.+/converse(-stream)?$")

    _hosted_tool = False

    @staticmethod
    def recognises(event: Event) -> bool:
        return (
            "messageStart" in event
            or "contentBlockDelta" in event
            or {"stopReason", "output"} <= event.keys()
        )

    def read(self, event: Event) -> None:
        if delta := nested(event, "contentBlockDelta", "delta"):
            self._read_delta(delta)
        elif "contentBlockStart" in event:
            self.stop_waiting()
            if tool := nested(event, "contentBlockStart", "start", "toolUse"):
                self._hosted_tool = tool.get("type") == "server_tool_use"
                self.emit(TOOL_CALL)
        elif "contentBlockStop" in event and self._hosted_tool:
            self._hosted_tool = False
            self.wait_for(Sign.TOOL_RUN)
        elif reason := event.get("messageStop", event).get("stopReason"):
            self.note_content(event.get("output"))
            self.end(reason)
        if usage := event.get("metadata", event).get("usage"):
            cached = usage.get("cacheReadInputTokens", usage.get("cacheReadInputTokenCount"))  # or Nova's
            written = usage.get("cacheWriteInputTokens", usage.get("cacheWriteInputTokenCount"))
            self.note_usage(
                total(usage.get("inputTokens"), cached, written), usage.get("outputTokens"), cached
            )

    def _read_delta(self, delta: Event) -> None:
        if text := delta.get("text"):
            self.emit(TEXT, text)
        elif text := nested(delta, "toolUse", "input"):
            self.emit(TOOL_CALL, text)
        elif text := nested(delta, "reasoningContent", "text"):
            self.emit(REASONING, text)
        elif nested(delta, "reasoningContent", "redactedContent"):
            self.wait_for(Sign.HIDDEN_REASONING)
        elif (name := next(iter(delta))) in _KNOWN_DELTAS:
            self.note_content(delta)
        else:
            self.emit_named(name, delta)


def _holder(event: Event) -> Event:
    """Return the object that has the output.

    Mistral puts it in a list, and so does Titan when it does not stream.
    """
    listed: list[Event] = event.get("outputs") or event.get("results") or [event]
    return listed[0]


class Invoke(Dialect):
    """It reads Llama's, Titan's and Mistral's text formats."""

    paths = re.compile(r"/model/.+/invoke-with-response-stream$")

    @staticmethod
    def recognises(event: Event) -> bool:
        holder = _holder(event)
        known = "generation_token_count" in event or "outputText" in holder
        return known or ("outputs" in event and "stop_reason" in holder)

    def read(self, event: Event) -> None:
        holder = _holder(event)
        if text := holder.get("generation") or holder.get("outputText") or holder.get("text"):
            self.emit(TEXT, text)
        self.note_usage(event.get("prompt_token_count", event.get("inputTextTokenCount")), None)
        if reason := holder.get("stop_reason") or holder.get("completionReason"):
            self.note_usage(None, total(*map(holder.get, _OUTPUT_COUNTS)))
            self.end(reason)
