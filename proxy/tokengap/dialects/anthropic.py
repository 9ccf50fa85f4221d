"""Anthropic Messages."""

import re

from tokengap.dialects.base import REASONING, TEXT, TOOL_CALL, Dialect, Event, Output, count

_FIELDS = (("text", TEXT), ("thinking", REASONING), ("partial_json", TOOL_CALL))
_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Messages(Dialect):
    api = "messages"
    paths = re.compile(r"/v1/messages$|:(streamR|r)awPredict$")
    usage_keys = ("type", "usage")

    def __init__(self) -> None:
        super().__init__()
        self._inputs: dict[str, int] = {}

    @staticmethod
    def recognises(event: Event) -> bool:
        if event.get("type") == "message":
            return "usage" in event
        return event.get("type") in ("message_start", "content_block_start", "content_block_delta")

    def read(self, event: Event) -> None:
        name = event.get("type")
        if name == "content_block_delta":
            delta = event["delta"]
            for field, kind in _FIELDS:
                if delta.get(field):
                    self.outputs.append(Output(0, kind))
                    break
        elif name == "content_block_start":
            if event["content_block"].get("name"):  # a tool's name is generated, and appears only here
                self.outputs.append(Output(0, TOOL_CALL))
        elif name == "message_start":
            self.note_model(event["message"].get("model"))
            # The output count here is a placeholder, which a cut stream would otherwise keep.
            self._note_input(event["message"].get("usage") or {})
        elif name in ("message_delta", "message"):
            self.note_model(event.get("model"))
            usage = event.get("usage") or {}
            self._note_input(usage)
            self.note_usage(None, usage.get("output_tokens"))
            if event.get("delta", {}).get("stop_reason"):
                self.note_finish(0)
        elif name == "message_stop":
            self.ended = True

    def _note_input(self, usage: Event) -> None:
        """`input_tokens` leaves out the cached part of the prompt, which other APIs count."""
        self._inputs |= {field: n for field in _INPUT_FIELDS if (n := count(usage.get(field))) is not None}
        if self._inputs:
            self.input_tokens = sum(self._inputs.values())
