"""The request log, and the supervisor's own messages. Neither can block it."""

import logging

import orjson

from tokengap.export.line_writer import LineWriter
from tokengap.ipc.messages import Finished

STDOUT, STDERR = 1, 2


class Log(LineWriter):
    def __init__(self, path: str, *, timelines: bool) -> None:
        super().__init__(STDOUT if path == "-" else path)
        self._timelines = timelines

    def add_record(self, finished: Finished) -> None:
        record = finished.record
        if self._timelines and finished.timeline:
            record = record | {"timeline": finished.timeline.fields()}
        self.add(orjson.dumps(record) + b"\n")  # a copy, without the spare room that orjson leaves


class StderrHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines = LineWriter(STDERR)

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.add(f"tokengap: {self.format(record)}\n".encode(errors="replace"))

    def close(self) -> None:
        self._lines.close()
        super().close()
