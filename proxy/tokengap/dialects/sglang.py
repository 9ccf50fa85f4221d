"""SGLang's own API."""

import re

from tokengap.dialects.base import TEXT, BatchDialect, Event, Output, count


class SgLang(BatchDialect):
    paths = re.compile(r"/generate$")
    usage_keys = ("meta_info",)

    @staticmethod
    def recognises(event: Event) -> bool:
        return "meta_info" in event

    def read(self, event: Event) -> None:
        index, meta = count(event.get("index")) or 0, event["meta_info"]
        # `text` is either all text so far or a delta, and nothing says which. The count is always a total.
        if (count(meta.get("completion_tokens")) or 0) > self.tokens_by_choice.get(index, 0):
            self.outputs.append(Output(index, TEXT))
        self.note_choice_usage(index, meta.get("prompt_tokens"), meta.get("completion_tokens"))
        if meta.get("finish_reason"):
            self.note_finish(index)
