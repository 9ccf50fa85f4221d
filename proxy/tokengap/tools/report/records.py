"""One line to one record, checked well enough that adding it up cannot fail or mislead."""

import codecs
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import orjson

Record = dict[str, Any]

KNOWN_VERSION = 1
FOREIGN = "not a tokengap record"
CUT = "cut short or damaged"

_START = re.compile(rb'\{\s*"v"\s*:')  # cannot occur inside a JSON string, where quotes are escaped
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")


class NotARecord(Exception):
    """Its text is the reason, from a small fixed set."""


def _amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e15


def _count(value: Any) -> bool:
    return _amount(value) and value == int(value)


def _text(value: Any) -> bool:
    return type(value) is str and len(value) <= 1024


def _amounts(value: Any) -> bool:
    return type(value) is dict and all(map(_amount, value.values()))


def _buckets(value: Any) -> bool:
    try:
        return type(value) is list and all(
            type(count) is int and 0 < count < 1e12 and 0 < edge < 1e15 for edge, count in value
        )
    except (TypeError, ValueError):
        return False


_CHECKS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("id", "time", "outcome", "model", "api", "verdict", "unmeasured"), _text),
    **dict.fromkeys(("status", "concurrency", "chunks", "input_tokens", "output_tokens"), _count),
    **dict.fromkeys(("ttft_ms", "duration_ms", "tpot_ms", "fluidity", "stall_count"), _amount),
    **dict.fromkeys(("gap_ms", "stall_ms"), _amounts),
    "gap_buckets_ms": _buckets,
    "stream": lambda value: type(value) is bool,
}


def moment(text: str) -> datetime:
    """An ISO 8601 time, in UTC unless it says otherwise. Raises ValueError."""
    at = datetime.fromisoformat(text)
    try:
        return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError(text) from None


def _decode(line: bytes) -> Any:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        starts = [found.start() for found in _START.finditer(line)]
    if not starts:
        raise NotARecord(CUT if b'{"v":'.startswith(line) else FOREIGN)
    # docker compose, kubectl and journalctl put a name or a time in front of each line.
    line = _COLOUR.sub(b"", line[starts[-1] :])
    try:
        line.decode()
        return orjson.loads(line)
    except UnicodeDecodeError as error:
        raise NotARecord(CUT if error.end == len(line) else "not UTF-8") from None
    except orjson.JSONDecodeError:
        raise NotARecord(CUT) from None


def follows_a_cut_record(line: bytes) -> bool:
    """As where a log that ends in part of a line was joined to the next one."""
    return line.startswith(b'{"v":') and line.count(b'{"v":') > 1


def parse(line: bytes) -> Record | None:
    """None for a blank line. The record gains `started`, and loses its nulls. Raises NotARecord."""
    line = line.removeprefix(codecs.BOM_UTF8).strip()
    if not line:
        return None
    found = _decode(line)
    if type(found) is dict and type(found.get("log")) is str:  # Docker's own log files
        return parse(found["log"].encode())
    if type(found) is not dict or type(found.get("v")) is not int or "outcome" not in found:
        raise NotARecord(FOREIGN)
    if found["v"] != KNOWN_VERSION:
        raise NotARecord("written in another log format; upgrade tokengap")
    record = {name: found[name] for name in _CHECKS if found.get(name) is not None}
    for name, value in record.items():
        if not _CHECKS[name](value):
            raise NotARecord(f'bad value in "{name}"')
    for name in ("id", "time", "outcome"):
        if name not in record:
            raise NotARecord(f'no "{name}"')
    try:
        record["started"] = moment(record["time"])
    except ValueError:
        raise NotARecord('bad value in "time"') from None
    return record
