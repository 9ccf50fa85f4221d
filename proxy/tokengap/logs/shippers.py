"""Restore the fields that a log shipper changed when it merged a record with fields of its own.

`time`
    Fluent Bit's Merge_Log keeps the container runtime's `time` beside ours, so the key occurs twice. The
    parsers of Fluent Bit and Fluentd remove `time`, and their outputs add a stamp under another key. Such
    a stamp is either our `time`, which is the request's start, or the time of the line, which is its end.
    Only the precision tells them apart: the proxy writes milliseconds, and a runtime writes nanoseconds.
    A stamp of the line that was cut to milliseconds looks like ours. So each choice is an `Assumption`.
`stream`
    Docker and CRI use this key for "stdout". It wins in Filebeat without `overwrite_keys`, and in a merge
    in Vector or Fluentd that puts the runtime's fields last.
`tags`
    Logstash reserves this key for a list. It moves ours into that list or, in later versions, to `_tags`.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from tokengap.model.units import iso_time

# As in our log and Docker's; Elasticsearch and Logstash; Vector and Cloud Logging; Fluent Bit; VictoriaLogs.
STAMP_KEYS = ("time", "@timestamp", "timestamp", "date", "_time")
KEEP_TIME = "have it keep `time`: `Time_Keep On` in Fluent Bit, or `keep_time_key true` in Fluentd"
NO_TIME = f'no "time"; if a log shipper removed it, {KEEP_TIME}'

_STAMP = re.compile(rf'"({"|".join(STAMP_KEYS)})"\s*:\s*"?(\d[\d.:TZ+ -]*)')
_OUR_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")
_OUR_STREAM = re.compile(r'"stream"\s*:\s*(true|false)')
_UNIX_TIME = re.compile(r"\d{10,19}(\.\d+)?")
_EARLIEST = 1e9  # Without a `time_format`, Fluentd reads the year as seconds, and writes a time in 1970.
_ROUNDING_SECONDS = 2e-6  # a time that passed through a float can read .122999 for .123

Assumption = str  # a sentence for the reader of the log


class _Stamp(NamedTuple):
    key: str
    text: str
    unix_time: float

    @property
    def finer_than_ours(self) -> bool:
        return abs(self.unix_time - round(self.unix_time, 3)) > _ROUNDING_SECONDS


def _unix_time(text: str) -> float:
    """A number may count seconds, milliseconds, microseconds or nanoseconds."""
    if not _UNIX_TIME.fullmatch(text):
        at = datetime.fromisoformat(text)
        return at.replace(tzinfo=at.tzinfo or UTC).timestamp()
    return float(text) / 10.0 ** (len(text.partition(".")[0]) - 10)


def _stamps(text: str) -> Iterator[_Stamp]:
    for key, value in _STAMP.findall(text):
        with suppress(ValueError):
            if _EARLIEST <= (unix_time := _unix_time(value.strip())) < 10 * _EARLIEST:
                yield _Stamp(key, value, unix_time)


def _number(value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        return float(value) if 0 <= float(value) < 1e12 else 0.0
    return 0.0


class Shipper:
    """The shipper of one log. If a key has the time of the line once, it is taken to have it always."""

    def __init__(self) -> None:
        self._line_keys: set[str] = set()

    def restore(self, fields: dict[str, Any], text: str, line: str) -> list[Assumption]:
        """Change `fields`, which were decoded from `text`. `line` is that text with what was around it."""
        _restore_tags(fields)
        return [*self._restore_time(fields, text, line), *_restore_stream(fields, text)]

    def _restore_time(self, fields: dict[str, Any], text: str, line: str) -> Iterator[Assumption]:
        tags = fields["tags"].items() if isinstance(fields.get("tags"), dict) else ()
        has_time = fields.get("time") is not None
        stamps = [
            each
            for each in _stamps(text if has_time else line)
            if (each.key, each.text) not in tags and (each.key == "time" or not has_time)
        ]
        if ours := [each.text for each in stamps if has_time and _OUR_TIME.fullmatch(each.text)]:
            fields["time"] = min(ours)  # a line is written after its request began
            return
        if not stamps:
            return
        self._line_keys.update(each.key for each in stamps if each.finer_than_ours)
        key, _, at = min(stamps, key=lambda e: (e.key in self._line_keys, STAMP_KEYS.index(e.key)))
        if key in self._line_keys:
            at -= _number(fields.get("duration_ms")) / 1000
            yield (
                f"A log shipper put its own `{key}` in place of the request's start. The start was taken to"
                " be that time less `duration_ms`, which can be about 2 s late."
            )
        elif not has_time:
            yield (
                f"A log shipper removed `time`, so `{key}` was taken as the request's start. If `{key}` is"
                f" the time of the line, each request appears late by its duration. To be sure, {KEEP_TIME}."
            )
        fields["time"] = iso_time(round(at, 3), "milliseconds")


def _restore_stream(fields: dict[str, Any], text: str) -> Iterator[Assumption]:
    if fields.get("stream") not in ("stdout", "stderr"):
        return
    if ours := _OUR_STREAM.search(text):
        fields["stream"] = ours[1] == "true"
        return
    cut_after_headers = _number(fields.get("status")) == 200 and fields["outcome"] != "ok"
    has_output = _number(fields.get("chunks")) or fields.get("unmeasured")
    fields["stream"] = bool(has_output or (cut_after_headers and not fields.get("stream_asked")))
    yield (
        "A log shipper overwrote `stream`, so it was worked out from the other fields. An empty stream counts"
        " as an answer that was not streamed."
    )


def _restore_tags(fields: dict[str, Any]) -> None:
    if isinstance(listed := fields.get("tags"), list):
        moved = fields.get("_tags")
        candidates = [*listed, *(moved if isinstance(moved, list) else [moved])]
        fields["tags"] = next((each for each in candidates if isinstance(each, dict)), None)
