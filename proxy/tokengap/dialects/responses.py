"""The OpenAI Responses API."""

import re

from tokengap.dialects.base import AUDIO, REASONING, TEXT, TOOL_CALL, Dialect, Event, Output

_KINDS = {
    "response.output_text.delta": TEXT,
    "response.refusal.delta": TEXT,
    "response.reasoning_text.delta": REASONING,
    "response.reasoning_summary_text.delta": REASONING,
    "response.function_call_arguments.delta": TOOL_CALL,
    "response.custom_tool_call_input.delta": TOOL_CALL,
    "response.mcp_call_arguments.delta": TOOL_CALL,
    "response.code_interpreter_call_code.delta": TOOL_CALL,
    "response.shell_call_command.delta": TOOL_CALL,
    "response.audio.delta": AUDIO,
    "response.audio.transcript.delta": AUDIO,
}


class Responses(Dialect):
    api = "responses"
    paths = re.compile(r"/responses(/[^/]+)?$")
    usage_keys = ("object", "usage")

    @staticmethod
    def recognises(event: Event) -> bool:
        return event.get("object") == "response" or event.get("type", "").startswith("response.")

    def read(self, event: Event) -> None:
        name = event.get("type", "")
        if kind := _KINDS.get(name):
            if event.get("delta"):
                self.outputs.append(Output(0, kind))
            return
        self.ended |= name in ("response.completed", "response.incomplete")
        self.failed |= name == "response.failed"
        response = event.get("response") or event
        self.note_model(response.get("model"))
        if usage := response.get("usage"):
            self.note_usage(usage.get("input_tokens"), usage.get("output_tokens"))
