"""Write the request log and the supervisor's own messages. Neither can block the supervisor."""

import logging

import msgspec
from msgspec.structs import replace

from tokengap.export.line_writer import LineWriter
from tokengap.ipc.messages import Finished

STDOUT, STDERR = 1, 2
_encode = msgspec.json.Encoder().encode


class Log(LineWriter):
    def __init__(self, path: str) -> None:
        super().__init__(STDOUT if path == "-" else path)


def line_of(finished: Finished, *, with_timeline: bool) -> bytes:
    record = finished.record
    if with_timeline and finished.timeline:
        record = replace(record, timeline=finished.timeline.columns())
    return _encode(record) + b"\n"


class StderrHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines = LineWriter(STDERR)

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.add([f"tokengap: {self.format(record)}\n".encode(errors="replace")])

    def close(self) -> None:
        self._lines.close()
        super().close()
