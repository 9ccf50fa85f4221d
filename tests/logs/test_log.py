"""Logs as people really come by them."""

import codecs
import csv
import gzip
import io
import json
import lzma

import msgspec
import pytest

from tests.support.processes import ROOT
from tokengap.logs import lines, wrappers
from tokengap.logs.log import LogError, LogReader
from tokengap.model.terms import Outcome
from tokengap.tools.terminal import progress

TEXT = (ROOT / "tests" / "formats" / "log-v1.jsonl").read_text()
LOG = TEXT.encode()
LINES = TEXT.splitlines()
RECORDS = [json.loads(line) for line in LINES]
WINDOWS = TEXT.replace("\n", "\r\n")
AT = "2026-12-25T10:00:00.123456789Z"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
        log = LogReader(str(tmp_path / "log"))
        return list(log.read()), log

    return read


def skipped(log):
    return {each["reason"]: each["first_lines"] for each in log.fields()["skipped"]}


def each_line(form):
    return "".join(form(line) + "\n" for line in LINES)


def each_record(form, **options):
    return "".join(json.dumps(form(record), **options) + "\n" for record in RECORDS)


def pieces(line):
    return [line[at : at + 300] for at in range(0, len(line), 300)]


def cri_pieces(line):
    *first, last = pieces(line)
    return "".join(f"{AT} stdout P {piece}\n" for piece in first) + f"{AT} stdout F {last}"


def docker_pieces(line):
    return "\n".join(json.dumps({"log": p, "stream": "stdout", "time": AT}) for p in pieces(line + "\n"))


def csv_row(line):
    csv.writer(row := io.StringIO(), lineterminator="").writerow([AT, line, "pod-1"])
    return row.getvalue()


def test_a_log_of_the_first_release_opens_whole(read):
    for text in (TEXT, (ROOT / "tests" / "release" / "log.jsonl").read_text()):
        records, log = read(text)
        assert skipped(log) == {}
        for record, line in zip(records, text.splitlines(), strict=True):
            assert json.loads(msgspec.json.encode(record)) == json.loads(line)


SAVED = {
    "gzip": gzip.compress(LOG),
    "two gzips joined": gzip.compress(LOG[:999]) + gzip.compress(LOG[999:]),
    "BOM and CRLF": WINDOWS.encode("utf-8-sig"),
    "CR": TEXT.replace("\n", "\r"),
    "files with BOMs joined": each_line(lambda line: "\ufeff" + line),
    "PowerShell": WINDOWS.encode("utf-16"),
    "PowerShell, gzipped": gzip.compress(WINDOWS.encode("utf-16")),
    "UTF-16 big-endian": codecs.BOM_UTF16_BE + WINDOWS.encode("utf-16-be"),
    "UTF-16 without a BOM": WINDOWS.encode("utf-16-le"),
    "blank lines, no last newline": TEXT.replace("\n", "\n\n").rstrip(),
    "copytruncate": b"\0" * (2 * lines.MAX_LINE_CHARS - 99) + LOG,
    "docker compose": each_line(lambda line: f"\x1b[36mproxy-1  |\x1b[0m {line}\x1b[0m"),
    "kubectl": each_line(lambda line: f"[pod/tokengap-1/proxy] {AT} {line}"),
    "CRI": each_line(lambda line: f"{AT} stdout F {line}"),
    "CRI, in pieces": each_line(cri_pieces),
    "Docker's file, in pieces": each_line(docker_pieces),
    "journalctl": each_line(lambda line: f"Dec 25 10:00:00 gpu-1 tokengap[812]: {line}"),
    "journalctl -o json": each_line(lambda line: json.dumps({"_PID": "812", "MESSAGE": line})),
    "logcli": each_line(lambda line: f'{AT} {{app="tokengap"}} {line}'),
    "logcli -o jsonl": each_line(lambda line: json.dumps({"labels": {"a": "b"}, "line": line})),
    "a message with a prefix": each_line(lambda line: json.dumps({"message": f"{AT} stdout F {line}"})),
    "wrapped twice": each_line(lambda line: json.dumps({"message": json.dumps({"log": line})})),
    "logfmt": each_line(lambda line: f'time="{AT}" msg={json.dumps(line)} pod=a'),
    "CSV": each_line(csv_row),
    "a parsed payload": each_record(lambda record: {"jsonPayload": record, "severity": "INFO"}),
    "with sorted keys": each_record(lambda record: {"_source": record}, sort_keys=True),
    "with the store's fields added": each_record(lambda record: {"@timestamp": AT, "pod": {}} | record),
    "an array": json.dumps(RECORDS),
    "whole numbers as 12.0": each_line(lambda line: json.dumps(json.loads(line, parse_int=float))),
    "numbers as text": each_line(lambda line: json.dumps(json.loads(line, parse_int=str, parse_float=str))),
    "nulls for what is absent": each_record(lambda record: {"error": None, "live": None} | record),
    "times without their Z": each_record(lambda record: record | {"time": record["time"][:-1]}),
    "later fields": each_record(lambda record: record | {"energy": {"joules": [1]}}),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_way_it_was_saved_changes_nothing(form, read, monkeypatch):
    monkeypatch.setattr(wrappers, "PIECE_BYTES", 300)
    records, log = read(SAVED[form])
    assert (skipped(log), log.damage, log.records) == ({}, None, len(LINES))
    assert records == read(LOG)[0]


def test_docker_lines_without_their_newlines_are_not_taken_for_pieces(read):
    records, log = read(each_line(lambda line: json.dumps({"log": line, "stream": "stdout"})) * 200)
    assert (len(records), skipped(log)) == (200 * len(LINES), {})


def test_a_tag_named_v_does_not_begin_a_record(read):
    (record,), _ = read(f"{AT} {json.dumps(RECORDS[0] | {'tags': {'v': '2'}})}")
    assert record.tags == {"v": "2"}


def test_messages_in_an_indented_export_are_read(read):
    records, _ = read(json.dumps({"events": [{"message": line, "id": 1} for line in LINES]}, indent=4))
    assert records == read(LOG)[0]


def test_terms_of_a_later_version_cost_only_themselves_and_are_named(read):
    stalled = next(record for record in RECORDS if record.get("stalls"))
    stall = stalled["stalls"][0]
    later = stalled | {
        "outcome": "upstream_melted",
        "api": "video",
        "stall_ms": {"model": 5, "network": 7},
        "stalls": [stall | {"reason": "swap"}, stall | {"cause": "network"}],
    }
    (record,), log = read(json.dumps(later) + "\n" + json.dumps(stalled | {"outcome": "novel"}))
    assert (record.outcome, record.api, record.stall_ms) == (Outcome.UPSTREAM_ERROR, "other", {"model": 5})
    assert [(each.gap_ms, each.reason) for each in record.stalls] == [(stall["gap_ms"], None)]
    named = ['api "video"', 'cause "network"', 'outcome "upstream_melted"', 'reason "swap"']
    assert log.fields()["unknown_terms"] == dict.fromkeys(named, 1)
    assert skipped(log) == {"its outcome is unknown to this version; upgrade tokengap": [2]}


def test_cut_and_foreign_lines_are_counted_by_number(read):
    changes = ({"v": 2}, {"ttft_ms": -1}, {"time": "noon"}, {"id": None}, {"chunks": 1.5})
    changed = [json.dumps(RECORDS[0] | change) for change in changes]
    odd = ["tokengap: forwarding", LINES[0], LINES[1][:50], '{"level": "info"}', *changed]
    records, log = read("\n".join([*odd, LINES[2][:50] + LINES[3], LINES[4][:-9]]))
    assert [record.id for record in records] == [RECORDS[0]["id"], RECORDS[3]["id"]]
    assert skipped(log) == {
        "not a tokengap record": [1, 4],
        "cut short or damaged": [3, 10, 11],
        "written in another log format; upgrade tokengap": [5],
        'bad value in "ttft_ms"': [6],
        'bad value in "time"': [7],
        'no "id"': [8],
        'bad value in "chunks"': [9],
    }


def test_a_name_in_another_encoding_is_not_guessed(read):
    records, log = read(TEXT.encode("cp1252"))
    assert (len(records), list(skipped(log))) == (len(LINES) - 1, ["not UTF-8"])


def test_a_cut_gzip_gives_what_came_before_the_cut(read):
    packed = gzip.compress(LOG)
    records, log = read(packed[: len(packed) * 2 // 3])
    assert 0 < len(records) < len(LINES)
    assert log.damage == "the gzip data is cut short"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"hello\n", "line 1: not a tokengap record"),
        (b"\x1f\x8bnonsense", "the gzip data is damaged"),
        (lzma.compress(LOG), "xzcat FILE"),
        (json.dumps(RECORDS[0], indent=2), "try jq -c"),
        (json.dumps(RECORDS, indent=2, sort_keys=True), "try jq -c"),
        ("[" + " " * lines.MAX_LINE_CHARS + LINES[0] + "]", "try jq -c"),
        ('{"v":' + "[" * 100_000, "cut short"),
        ('{"a":' + '\\"' * 100_000, "not a tokengap record"),
    ],
    ids=range(9),
)
def test_a_log_without_records_names_the_cause(content, message, read):
    records, log = read(content)
    assert not records
    assert message in log.why_empty()


def test_a_missing_file_is_named():
    with pytest.raises(LogError, match="absent cannot be read: No such file"):
        list(LogReader("absent").read())


def test_an_endless_line_is_not_kept():
    found = list(lines.lines_of(io.BytesIO(b"x" * (20 << 20) + b"\nnext"), lambda size: None))
    assert (len(found[0]), found[1:]) == (lines.MAX_LINE_CHARS, ["next"])


def test_a_long_read_says_how_far_it_has_got(tmp_path, monkeypatch, capsys):
    (tmp_path / "log").write_bytes(b"\n" * 2_000_000)
    monkeypatch.setattr(progress, "monotonic", iter([0, 1, 11, 11]).__next__)
    with progress.reading([str(tmp_path / "log")]) as on_bytes:
        on_bytes(1)
        on_bytes(1_000_000)
    assert capsys.readouterr() == ("", "tokengap: read 1 MB of 2\n")
