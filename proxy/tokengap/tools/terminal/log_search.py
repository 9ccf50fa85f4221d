"""Find requests in a log, for those that have left the proxy's memory."""

import gzip
import zlib
from io import BufferedReader
from typing import Any

import orjson

ID_KEYS = ("id", "request_id", "trace_id")
_MAX_LINE_BYTES = 4 << 20


def search_log(file: BufferedReader, wanted: str, most: int) -> list[dict[str, Any]]:
    """The request with this id, or else the last few whose ids hold it, the newest first.

    Raises ValueError if the file is damaged and nothing was found before the damage.
    """
    lines = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    needle, found = orjson.dumps(wanted)[1:-1], list[dict[str, Any]]()
    try:
        while line := lines.readline(_MAX_LINE_BYTES):
            if needle not in line:
                continue
            try:
                record = orjson.loads(line)
            except orjson.JSONDecodeError:
                continue
            if not (isinstance(record, dict) and record.get("v") == 1):
                continue
            if record.get("id") == wanted:
                return [record]
            if any(wanted in str(record.get(key, "")) for key in ID_KEYS):
                found = [record, *found[: most - 1]]
    except (OSError, EOFError, zlib.error) as error:
        if not found:
            raise ValueError(str(error)) from None
    return found
