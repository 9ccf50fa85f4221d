"""Read SGLang's own API."""

import re

from tokengap.dialects.base import TEXT, Dialect, Event, count

_END_CHARS = 8  # of a text that may be all of the answer so far


class SgLang(Dialect):
    paths = re.compile(r"/generate$")
    ends_at_done = True

    _has_text = False

    @staticmethod
    def recognises(event: Event) -> bool:
        return "meta_info" in event

    @property
    def has_output(self) -> bool:
        """Say whether there was output. SGLang's count includes the token that ends the answer."""
        return self._has_text

    def read(self, event: Event) -> None:
        index, meta = count(event.get("index")) or 0, event["meta_info"]
        # `text` is either all text so far or a delta, and nothing says which. The count is always a total.
        tokens_so_far = count(meta.get("completion_tokens")) or 0
        text = event.get("text")  # It is absent without a tokenizer.
        self._has_text |= text != ""
        if tokens_so_far > self.tokens_by_choice.get(index, 0):
            self.emit(TEXT, "", index, tokens_so_far=tokens_so_far)
            if type(text) is str:
                self.last_text, self.outputs[-1].blank = text, text[-_END_CHARS:].isspace()
        self.note_answer(None, meta.get("id"))
        self.note_choice_usage(index, meta.get("prompt_tokens"), meta.get("completion_tokens"))
        self.note_usage(None, None, meta.get("cached_tokens"), meta.get("reasoning_tokens"))
        if reason := meta.get("finish_reason"):
            self.finish(reason["type"] if isinstance(reason, dict) else reason, index)
            if self.failed:
                self.fail(reason)
