"""Read Anthropic's Messages API."""

import re

from tokengap.dialects.base import (
    REASONING,
    TEXT,
    TOOL_CALL,
    Choices,
    Dialect,
    Event,
    Sign,
    count,
    nested,
    total,
)
from tokengap.model.terms import Api

_FIELDS = (("text", TEXT), ("thinking", REASONING), ("partial_json", TOOL_CALL))
_NO_OUTPUT = ("signature_delta", "citations_delta", "compaction_delta")
_SERVERS_WORK = ("compaction", "mcp_tool_listing")
_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Messages(Dialect):
    api = Api.MESSAGES
    paths = re.compile(r"/v1/messages$|:(streamR|r)awPredict$")
    repeats = True

    def __init__(self, choices: Choices = Choices.SEVERAL) -> None:
        super().__init__(choices)
        self._inputs: dict[str, int] = {}
        self._hosted_tool = False

    @staticmethod
    def recognises(event: Event) -> bool:
        if event.get("type") == "message":
            return "usage" in event
        return event.get("type") in ("message_start", "content_block_start", "content_block_delta")

    def read(self, event: Event) -> None:
        name = event.get("type")
        if name == "content_block_delta":
            if not self._read_text(delta := event["delta"]) and delta["type"] not in _NO_OUTPUT:
                self.emit_named(delta["type"], delta)
        elif name == "content_block_start":
            self._begin_block(event["content_block"])
        elif name == "content_block_stop":
            self.stop_waiting()
            if self._hosted_tool:  # it runs from the end of its call to the block with its result
                self.wait_for(Sign.TOOL_RUN)
        elif name == "message_start":
            message = event["message"]
            self.note_answer(message.get("model"), message.get("id"))
            self.note_content(message.get("content"))
            # The output count here is a placeholder, which a cut stream would otherwise keep.
            self._note_usage((message.get("usage") or {}) | {"output_tokens": None})
        elif name in ("message_delta", "message"):
            self.note_answer(event.get("model"), event.get("id"))
            self._note_usage(event.get("usage") or {})
            self.note_content(event.get("content"))
            if reason := event.get("delta", event).get("stop_reason"):
                self.finish(reason)
        elif name == "message_stop":
            self.end()

    def _read_text(self, holder: Event) -> bool:
        for field, kind in _FIELDS:
            if text := holder.get(field):
                self.emit(kind, text)
                return True
        return False

    def _begin_block(self, block: Event) -> None:
        self.stop_waiting()
        kind = block.get("type") or "text"
        self._hosted_tool = kind.endswith("_tool_use")  # the client's tools are plain `tool_use`
        if kind in ("thinking", "redacted_thinking"):  # hidden unless its text follows
            self.wait_for(Sign.HIDDEN_REASONING)
        elif kind != "text":
            self.explained = True
            if kind in _SERVERS_WORK:
                self.wait_for(Sign.TOOL_RUN)
        if block.get("name"):  # a tool's name is generated, and appears only here
            self.emit(TOOL_CALL)
        else:
            self._read_text(block)

    def _note_usage(self, usage: Event) -> None:
        """`input_tokens` leaves out the cached part of the prompt, which other APIs count."""
        self._inputs |= {field: n for field in _INPUT_FIELDS if (n := count(usage.get(field))) is not None}
        self.note_usage(
            total(*self._inputs.values()),
            usage.get("output_tokens"),
            usage.get("cache_read_input_tokens"),
            nested(usage, "output_tokens_details", "thinking_tokens"),
        )
