"""llama.cpp's own API. With `timings_per_token`, each event carries the server's clock."""

import re

from tokengap.dialects.base import TEXT, BatchDialect, Event, Output, count, seconds


class LlamaCpp(BatchDialect):
    paths = re.compile(r"/(completion|infill)$")
    usage_keys = ("tokens_predicted", "tokens_evaluated")

    @staticmethod
    def recognises(event: Event) -> bool:
        return "tokens_predicted" in event or ("content" in event and isinstance(event.get("stop"), bool))

    def read(self, event: Event) -> None:
        index = count(event.get("index")) or 0
        if event.get("content"):
            self.outputs.append(
                Output(index, TEXT, seconds((event.get("timings") or {}).get("predicted_ms")))
            )
        self.note_choice_usage(index, event.get("tokens_evaluated"), event.get("tokens_predicted"))
        if event.get("stop"):
            self.note_model(event.get("model"))
            self.note_finish(index)
