"""Text Generation Inference's own API: one event per token."""

import re

from tokengap.dialects.base import TEXT, Dialect, Event, Output


class Tgi(Dialect):
    paths = re.compile(r"/generate(_stream)?$")
    usage_keys = ("generated_text", "details")

    @staticmethod
    def recognises(event: Event) -> bool:
        return "generated_text" in event or "logprob" in (event.get("token") or ())

    def read(self, event: Event) -> None:
        token = event.get("token") or {}
        if token.get("text") and not token.get("special"):
            self.outputs.append(Output(0, TEXT))
        if event.get("generated_text") is not None:
            self.ended = True
            details = event.get("details") or {}
            # `index` counts tokens here. It is not a choice.
            self.note_usage(details.get("input_length"), details.get("generated_tokens", event.get("index")))
