"""Logs that a shipper has parsed, and merged with fields of its own."""

import json
from datetime import datetime, timedelta, timezone

import pytest

from tests.support.processes import ROOT, run
from tokengap.logs.log import LogReader

LINES = (ROOT / "tests" / "formats" / "log-v1.jsonl").read_text().splitlines()
RECORDS = [json.loads(line) for line in LINES]


def read(lines):
    warnings = []
    log = LogReader("log", warn=warnings.append)
    return list(log.records_in(lines)), log, warnings


ORIGINAL = read(LINES)[0]


def began(record):
    return datetime.fromisoformat(record["time"])


def line_time(record, zone=timezone(timedelta(hours=9))):
    """As a container runtime stamps the line, just after the request's end."""
    ended = began(record) + timedelta(milliseconds=round(record["duration_ms"]), microseconds=137)
    return ended.astimezone(zone).isoformat().replace("+", "789+")


def without(record, key):
    return {name: value for name, value in record.items() if name != key}


def joined(*objects):
    """One object that has the keys of all, also where they repeat."""
    return "{" + ",".join(json.dumps(each)[1:-1] for each in objects) + "}"


def runtime(record):
    return {"time": line_time(record), "stream": "stdout"}


def in_ms(time):
    return time[:23] + time[-6:]


NOTHING_LOST = {
    "the runtime's keys first": lambda r: joined(runtime(r), r),
    "the runtime's keys last": lambda r: joined(r, runtime(r)),
    "between two sets of keys": lambda r: joined({"date": 1.7e9}, r, runtime(r)),
    "a second time, in milliseconds": lambda r: joined(r, {"time": "2030-01-01T00:00:00.000Z"}),
    "a second time, from a slow clock": lambda r: joined(r, {"time": "2020-01-01T00:00:00.123456789Z"}),
    "the original line is kept": lambda r: json.dumps({"message": json.dumps(r)} | r | runtime(r)),
    "it is kept, and time is in milliseconds": lambda r: json.dumps(
        {"log": json.dumps(r)} | r | {"time": in_ms(line_time(r))}
    ),
    "a stamp beside time": lambda r: json.dumps({"@timestamp": line_time(r)} | r),
    "time with more zeros": lambda r: json.dumps(r | {"time": r["time"].replace("Z", "000000Z")}),
    "time as a number": lambda r: json.dumps(r | {"time": round(began(r).timestamp() * 1000)}),
    "a list of tags": lambda r: json.dumps(r | {"tags": ["beats_input_codec_json_applied"]}),
}
START_MOVED = {
    "@timestamp": lambda r: {"@timestamp": r["time"]} | without(r, "time"),
    "date": lambda r: {"date": began(r).timestamp() - 1e-6} | without(r, "time"),
    "timestamp": lambda r: {"jsonPayload": without(r, "time"), "timestamp": r["time"]},
}
START_LOST = {
    "time": lambda r: r | {"time": line_time(r)},
    "@timestamp": lambda r: without(r, "time") | {"@timestamp": line_time(r)},
    "date": lambda r: {"date": datetime.fromisoformat(line_time(r)).timestamp()} | without(r, "time"),
}


@pytest.mark.parametrize("form", NOTHING_LOST)
def test_nothing_is_assumed_where_the_line_still_has_our_fields(form):
    records, _, warnings = read(map(NOTHING_LOST[form], RECORDS))
    assert records == ORIGINAL
    assert warnings == []


@pytest.mark.parametrize("key", START_MOVED)
def test_a_stamp_in_milliseconds_is_taken_as_the_start_and_that_is_said(key):
    records, _, (warning,) = read(json.dumps(START_MOVED[key](each)) for each in RECORDS)
    assert records == ORIGINAL
    assert f"`{key}` was taken as the request's start" in warning


@pytest.mark.parametrize("key", START_LOST)
def test_a_finer_stamp_is_the_end_and_the_start_is_worked_out(key):
    records, log, (warning,) = read(json.dumps(START_LOST[key](each)) for each in RECORDS)
    assert [each.started for each in records] == pytest.approx([e.started for e in ORIGINAL], abs=0.0011)
    assert f"its own `{key}` in place of the request's start" in warning
    assert log.fields()["assumed"] == [{"text": warning, "records": len(RECORDS)}]


def test_a_line_that_was_stamped_on_a_whole_millisecond_is_read_like_the_others():
    record = RECORDS[0] | {"duration_ms": 5000}
    stamps = ("2026-12-25T10:00:05.000123Z", "2026-12-25T10:00:06.000000Z")
    records, _, _ = read(json.dumps(record | {"time": stamp}) for stamp in stamps)
    assert [each.time for each in records] == ["2026-12-25T10:00:00.000Z", "2026-12-25T10:00:01.000Z"]


def test_an_overwritten_stream_is_worked_out():
    records, _, (warning,) = read(json.dumps(each | {"stream": "stdout"}) for each in RECORDS)
    assert {each.stream for each in ORIGINAL} == {True, False}
    assert records == ORIGINAL
    assert "overwrote `stream`" in warning


@pytest.mark.parametrize(
    "moved", [{"tags": [{"team": "a"}, "beats"]}, {"tags": ["_tagsparsefailure"], "_tags": {"team": "a"}}]
)
def test_tags_that_logstash_moved_are_found(moved):
    (record,), _, _ = read([json.dumps(RECORDS[0] | moved)])
    assert record.tags == {"team": "a"}


@pytest.mark.parametrize(
    "stamp", [{}, {"@timestamp": "1970-01-01T00:33:46.000Z"}, {"tags": {"date": "2026-12-25"}}]
)
def test_a_record_without_any_true_time_names_the_cause(stamp):
    records, log, _ = read([json.dumps(without(RECORDS[0], "time") | stamp)])
    assert records == []
    assert "keep_time_key true" in log.why_empty()


def test_show_and_report_say_what_they_assumed(tmp_path):
    (log := tmp_path / "log").write_text("\n".join(json.dumps(START_MOVED["date"](r)) for r in RECORDS))
    shown, reported = run("show", RECORDS[0]["id"], "--log", log), run("report", log)
    assert shown.returncode == 0
    assert "`date` was taken as the request's start" in shown.stderr
    assert "`date` was taken as the request's start" in " ".join(reported.stdout.split())
    assert reported.stderr == ""
