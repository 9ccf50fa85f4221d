"""Logs as people really come by them."""

import codecs
import gzip
import json
import lzma
import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from tests.support.processes import run
from tests.tools.report.logs import SAMPLE, as_log, invoke, report, stream
from tokengap.model.metrics import OUTCOMES
from tokengap.tools.report import lines

LOG = SAMPLE.read_bytes()
LINES = LOG.splitlines(keepends=True)
RECORDS = [json.loads(line) for line in LINES]
WINDOWS = LOG.decode().replace("\n", "\r\n")


def skipped(data):
    return {each["reason"]: each["first_lines"] for each in data["logs"][0]["skipped"]}


def test_the_v1_sample_opens_whole():
    assert {record["outcome"] for record in RECORDS} == set(OUTCOMES)
    assert {"timeline", "unmeasured", "choices", "trace_id"} <= {name for r in RECORDS for name in r}
    result = run("report", SAMPLE, "--json")
    data = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (0, "")
    assert data["logs"] == [{"name": str(SAMPLE), "lines": len(LINES), "records": len(LINES), "skipped": []}]
    assert data["all"]["requests"] + data["other_requests"] == len(LINES)
    figures = data["all"]["figures"]
    assert figures["ttft"]["max"] == max(r.get("ttft_ms", 0) for r in RECORDS)
    assert figures["tbt"]["samples"] == sum(
        r["chunks"] - r.get("choices", 1) for r in RECORDS if r.get("chunks")
    )
    stalled_ms = sum(stall["gap_ms"] for r in RECORDS for stall in r.get("stalls", ()))
    assert sum(s["total_ms"] for s in data["all"]["stalls"].values()) == pytest.approx(stalled_ms, abs=0.1)


SAVED = {
    "gzip": gzip.compress(LOG),
    "two gzips joined": gzip.compress(b"".join(LINES[:3])) + gzip.compress(b"".join(LINES[3:])),
    "BOM and CRLF": WINDOWS.encode("utf-8-sig"),
    "PowerShell": WINDOWS.encode("utf-16"),
    "PowerShell, gzipped": gzip.compress(WINDOWS.encode("utf-16")),
    "UTF-16 big-endian": codecs.BOM_UTF16_BE + WINDOWS.encode("utf-16-be"),
    "UTF-16 without a BOM": WINDOWS.encode("utf-16-le"),
    "blank lines, no last newline": LOG.replace(b"\n", b"\n\n").rstrip(),
    "copytruncate": b"\0" * 5000 + LOG,
    "docker compose": b"".join(b"\x1b[36mproxy-1  |\x1b[0m " + line for line in LINES),
    "kubectl timestamps": b"".join(b"2026-12-25T10:00:00.1Z " + line for line in LINES),
    "docker json-file": as_log(*({"log": line.decode(), "stream": "stdout"} for line in LINES)),
}


@pytest.mark.parametrize("block_bytes", [7, lines.BLOCK_BYTES])
@pytest.mark.parametrize("form", SAVED)
def test_the_way_it_was_saved_changes_nothing(form, block_bytes, monkeypatch):
    expected = report(LOG)
    monkeypatch.setattr(lines, "BLOCK_BYTES", block_bytes)
    data = report(SAVED[form])
    assert (skipped(data), data["models"]) == ({}, expected["models"])


def test_a_name_that_the_locale_cannot_show_is_replaced():
    result = run("report", SAMPLE, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, "mod?le" in result.stdout) == (0, True)


def test_several_logs_add_up(tmp_path):
    (tmp_path / "a").write_bytes(b"".join(LINES[:9]))
    (tmp_path / "b.gz").write_bytes(gzip.compress(b"".join(LINES[9:18])))
    (tmp_path / "empty").touch()
    data = report(b"".join(LINES[18:]), tmp_path / "a", tmp_path / "b.gz", tmp_path / "empty", "-")
    assert data["all"] == report(LOG)["all"]


def test_cut_and_foreign_lines_are_counted_by_number():
    log = b"tokengap: forwarding\n" + LINES[0] + LINES[1][:50] + b'\n{"level": "info"}\n'
    log += as_log(stream(v=2), stream(ttft_ms=-1)) + LINES[2][:50] + LINES[3] + LINES[4][:-9]
    data = report(log)
    assert data["logs"][0]["records"] == 2
    assert skipped(data) == {
        "not a tokengap record": [1, 4],
        "cut short or damaged": [3, 7, 8],
        "written in another log format; upgrade tokengap": [5],
        'bad value in "ttft_ms"': [6],
    }
    assert "skipped 2 lines (not a tokengap record): lines 1, 4" in invoke(log).stdout


def test_a_cut_gzip_gives_what_came_before_the_cut():
    packed = gzip.compress(LOG)
    (log,) = report(packed[: len(packed) * 2 // 3])["logs"]
    assert 0 < log["records"] < len(LINES)
    assert log["damage"] == "the gzip data is cut short"


@pytest.mark.parametrize(
    ("log", "flags", "message"),
    [
        (b"", [], "standard input is empty"),
        (b"hello\n", [], "line 1: not a tokengap record"),
        (b"\x1f\x8bnonsense", [], "the gzip data is damaged"),
        (lzma.compress(LOG), [], "try xzcat"),
        (json.dumps(RECORDS[0], indent=2), [], "try jq -c"),
        (json.dumps(RECORDS), [], "try jq -c"),
        (LOG, ["absent.jsonl"], "absent.jsonl cannot be read: No such file"),
        (LOG, [SAMPLE.parent], "Is a directory"),
        (LOG, ["--baseline", "-"], "but not both"),
        (LOG, ["--model", "smal"], "its models include large"),
        (LOG, ["--since", "noon"], '"noon" is not a time'),
        (LOG, ["--tbt-p99-budget", "150"], "has no unit; try 150ms"),
        (LOG, ["--config", "absent.toml"], "absent.toml cannot be read"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(log, flags, message):
    result = invoke(log, *flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


_scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
_values = (
    _scalars
    | st.lists(st.lists(_scalars, max_size=3), max_size=2)
    | st.dictionaries(st.sampled_from(["max", "model"]), _scalars)
)


@examples(max_examples=30)
@given(st.dictionaries(st.sampled_from(sorted(RECORDS[0])), _values, min_size=1, max_size=2))
def test_no_value_in_a_record_breaks_the_report(changes):
    assert invoke(LINES[0] + as_log(RECORDS[0] | changes), "--tokens", 9).exit_code == 0


def test_memory_does_not_grow_with_the_log(tmp_path):
    def peak(copies):
        records = (stream(model=f"m{n}", ttft_ms=100 + n % 50) for n in range(copies))
        (tmp_path / "log").write_bytes(as_log(*records) + b"junk\n" * copies)
        tracemalloc.start()
        try:
            assert report(b"", tmp_path / "log")["all"]["streams"] == copies
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1500) + 300_000 > peak(4500)


def test_an_endless_line_is_not_kept():
    found = list(lines.split(iter([b"x" * (1 << 20)] * 20 + [b"\nnext"])))
    assert (len(found[0]), found[1:]) == (lines.MAX_LINE_BYTES, [b"next"])
