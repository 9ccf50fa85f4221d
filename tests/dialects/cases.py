"""Answers drawn from public bug reports and API docs, in streams.jsonl.

Each has a `request`, the `content_type` of its response, and `steps`: a pause in seconds and the data then
sent. After them the body ends, or with "end": "hang" the client waits for a second and leaves. `expected`
gives log fields by dotted path: a value, a range, {"not": value} or {"absent": true}.
"""

import json
from pathlib import Path

HANG_SECONDS = 1
CASES = {
    case["name"]: case
    for case in map(json.loads, Path(__file__).with_name("streams.jsonl").read_text().splitlines())
}


def steps_of(case):
    for pause, data in case["steps"]:
        if isinstance(data, str):
            yield pause, data.encode()
        else:
            yield (
                pause,
                bytes.fromhex(data["hex"]) if "hex" in data else data["text"].encode() * data["repeat"],
            )


def value_at(record, path):
    for key in path.split("."):
        record = record[int(key)] if isinstance(record, list) and record else (record or {}).get(key)
    return record


def unmet(expected, record):
    """What the record has for each expectation that it does not meet."""
    values = {path: value_at(record, path) for path in expected}
    return {path: value for path, value in values.items() if not _meets(value, expected[path])}


def _meets(value, wanted):
    if isinstance(wanted, list):
        return value is not None and wanted[0] <= value <= wanted[1]
    if isinstance(wanted, dict):
        return value is None if "absent" in wanted else value != wanted["not"]
    return value == wanted
