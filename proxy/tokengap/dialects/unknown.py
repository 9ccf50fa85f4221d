"""SSE or NDJSON of a kind we do not know: every event that is not plainly a heartbeat is a chunk."""

from tokengap.dialects.base import TEXT, Dialect, Event, Output


class Unknown(Dialect):
    api = "other"

    def read(self, event: Event) -> None:
        if event.get("type") not in ("ping", "keepalive", "keep-alive", "heartbeat"):
            self.outputs.append(Output(0, TEXT))
