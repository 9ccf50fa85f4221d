"""Read OpenAI's Responses API, over SSE or WebSocket, and the Realtime API, which shares its events."""

import re

from tokengap.dialects.base import (
    AUDIO,
    TEXT,
    TOOL_CALL,
    Choices,
    Dialect,
    Event,
    Sign,
    count,
    nested,
    reason_word,
)
from tokengap.dialects.content import kind_of
from tokengap.dialects.usage import note_usage, note_vllm_metrics
from tokengap.model.terms import Api

ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")

_HOSTED_TOOL = re.compile(
    r"(web_search|file_search|code_interpreter|image_generation|mcp)_call|mcp_list_tools|compaction"
    r"|\w+_output"  # what a tool gave back, which the server announces while the tool still runs
)
_TOOL_RUNS = re.compile(
    r"response\.(\w+\.(in_progress|searching|interpreting|generating|compacting)"
    r"|(mcp_call_arguments|code_interpreter_call_code)\.done|\w+_call_output\w*\.delta)"
)
_TEXT_ITEMS = ("message", "reasoning")  # Any other item is content in itself.
_LEAST_LIMIT = 16  # OpenAI refuses a lower `max_output_tokens`, so a ping asks for this many.
_MAX_ITEMS = 1024


def _runs_on_server(call: Event) -> bool:
    """A shell and a search for tools can run on either side."""
    hosted_shell = nested(call, "environment", "type") == "container_reference"
    return hosted_shell or call.get("execution") == "server" or call["type"] == "program"


class Responses(Dialect):
    api = Api.RESPONSES
    paths = re.compile(r"/responses(/[^/]+)?$")

    def __init__(self, choices: Choices = Choices.SEVERAL) -> None:
        super().__init__(choices)
        self._streamed_items: set[int] = set()
        self._streamed_text = False  # gateways do not always number a message's events alike

    @staticmethod
    def recognises(event: Event) -> bool:
        return event.get("object") == "response" or event.get("type", "").startswith("response.")

    def read(self, event: Event) -> None:
        name = event.get("type", "")
        position = min(count(event.get("output_index")) or 0, _MAX_ITEMS)
        if name.endswith(".delta") and "_call_output" not in name:
            if delta := event.get("delta"):
                kind = kind_of(name)
                self._streamed_items.add(position)
                self._streamed_text |= kind is TEXT
                self.emit(
                    kind, "" if kind is AUDIO else delta, tokens=len(event.get("logprobs") or ()) or None
                )
                if name == "response.reasoning_summary_text.delta":  # the reasoning itself goes on unseen
                    self.wait_for(Sign.HIDDEN_REASONING)
        elif name == "response.output_item.added":
            self._begin_item(event["item"])
        elif name == "response.output_item.done":
            self.stop_waiting()
            if position not in self._streamed_items:
                self._take_whole(event["item"])
            if _runs_on_server(event["item"]):  # until the item with its result
                self.wait_for(Sign.TOOL_RUN)
        elif _TOOL_RUNS.fullmatch(name):
            self.explained = True
            self.wait_for(Sign.TOOL_RUN)
        elif name and "response" not in event and name not in ENDINGS:
            self.note_content(event)
        else:
            self._read_response(name, event.get("response") or event)

    def _begin_item(self, item: Event) -> None:
        if item["type"] == "reasoning":
            self.wait_for(Sign.HIDDEN_REASONING)
        elif _HOSTED_TOOL.fullmatch(item["type"]) or item.get("execution") == "server":
            self.wait_for(Sign.TOOL_RUN)
        elif item.get("name"):  # a tool's name is generated
            self.emit(TOOL_CALL)
        else:
            self.stop_waiting()

    def _take_whole(self, item: Event) -> None:
        """Take an item that had no deltas."""
        self.note_content(item)
        self.explained |= item["type"] not in _TEXT_ITEMS
        if item["type"] == "message" and not self._streamed_text:
            if text := "".join(part.get("text") or part.get("refusal") or "" for part in item["content"]):
                self.emit(TEXT, text)
        elif item["type"].endswith("_call") and not _HOSTED_TOOL.fullmatch(item["type"]):
            self.emit(TOOL_CALL, item.get("arguments") or item.get("input"))

    def _read_response(self, name: str, response: Event) -> None:
        self.note_answer(response.get("model"), response.get("id"))
        details = response.get("incomplete_details") or response.get("status_details")
        reason = nested(details, "reason") or response.get("status")
        limit = count(response.get("max_output_tokens"))
        self.explained |= reason == "steered" or (limit is not None and limit <= _LEAST_LIMIT)
        if name == "response.failed":
            self.end("failed")
        # By the client, or by the user's voice.
        elif name == "response.done" and response.get("status") == "cancelled":
            self.finish_reason = reason_word(reason)
        elif not name and reason in ("queued", "in_progress", "cancelled"):  # it runs in the background
            self.explained = True
        elif name in ENDINGS:
            for item in () if self.emitted else response.get("output") or ():
                self._take_whole(item)
            self.end(reason)
        elif not name:
            self.end(reason)
            self.note_content(items := response.get("output") or [])
            self.explained |= any(item.get("type") not in _TEXT_ITEMS for item in items)
        if self.failed:
            self.fail(response.get("error") or nested(details, "error"))
        note_usage(self, response.get("usage") or {})
        if metrics := response.get("metrics"):
            note_vllm_metrics(self, metrics)


class Realtime(Responses):
    api = Api.REALTIME
    paths = re.compile(r"/realtime$")
