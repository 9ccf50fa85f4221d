"""Find how a body is cut into events. Gateways mislabel streams, so its first bytes count for more."""

import re

from tokengap.dialects.eventstream import EventStream, begins_frame
from tokengap.dialects.framing import Framer, JsonObjects, Ndjson, Sse

STREAM_PATHS = re.compile(
    r"(:streamGenerateContent|:streamRawPredict|/generate_stream|/(converse|invoke-with-response)-stream)$"
)

SSE = "text/event-stream"
_LINES = ("application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonlines")
_STREAMS = (SSE, "application/vnd.amazon.eventstream", *_LINES)
_SPACE = re.compile(rb"[\xef\xbb\xbf\s]*+")
_FILLER = re.compile(rb"(?:[\xef\xbb\xbf\s]++|(?::|id:|retry:)[^\r\n]{0,256}+[\r\n])*+")
_ARRAY_OF_EVENTS = re.compile(rb'\[\s{0,32}\{\s{0,32}"candidates"')
_ANOTHER_OBJECT = re.compile(rb"(?:(?<=\})|(?<=\}\r))\n\s{0,32}\{")


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_stream(media: str, path: str) -> bool:
    """Say whether a successful response's headers alone show that it is a stream."""
    return media in _STREAMS or path.endswith(":streamGenerateContent")


def drop_filler(start: bytearray, *, comments: bool) -> None:
    """Drop a BOM, and the white space and comments that keep a connection alive until the answer begins."""
    if filler := (_FILLER if comments else _SPACE).match(start):
        del start[: filler.end()]


def framer_of_stream(media: str, start: bytearray) -> Framer:
    """The body is known to be a stream, so one byte of it is enough."""
    if media in _LINES and start[:1] not in b":de":
        return Ndjson()
    if start[:1] in b"{[":
        return JsonObjects()
    return EventStream() if start[0] == 0 or "amazon" in media else Sse()


def framer_if_stream(start: bytearray, first_line_end: int) -> Framer | None:
    """The body may not be a stream. One object on a line is a whole answer until a second follows."""
    if start.startswith((b"data:", b"event:")):
        return Sse()
    if _ARRAY_OF_EVENTS.match(start):
        return JsonObjects()
    if first_line_end > 0 and start.startswith(b"{") and _ANOTHER_OBJECT.match(start, first_line_end):
        return Ndjson()
    return EventStream() if begins_frame(start) else None
