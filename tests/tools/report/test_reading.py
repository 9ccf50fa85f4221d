"""What the command makes of good and bad logs. tests/tools/logs has the ways in which they are saved."""

import gzip
import json
import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from tests.support.processes import run
from tests.tools.report.logs import SAMPLE, as_log, at, invoke, report, stalled, stream
from tokengap.model import traffic
from tokengap.tools.report import blockers, reasons, sums

LOG = SAMPLE.read_bytes()
LINES = LOG.splitlines(keepends=True)
RECORDS = [json.loads(line) for line in LINES]


def test_the_v1_sample_opens_whole():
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


def test_a_name_that_the_locale_cannot_show_is_replaced():
    result = run("report", SAMPLE, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, "mod?le" in result.stdout) == (0, True)


def test_several_logs_add_up(tmp_path):
    (tmp_path / "a").write_bytes(b"".join(LINES[:9]))
    (tmp_path / "b.gz").write_bytes(gzip.compress(b"".join(LINES[9:18])))
    (tmp_path / "empty").touch()
    data = report(b"".join(LINES[18:]), tmp_path / "a", tmp_path / "b.gz", tmp_path / "empty", "-")
    assert data["all"] == report(LOG)["all"]


def test_what_could_not_be_read_is_said():
    log = b"tokengap: forwarding\n" + LINES[0] + b'{"level": "info"}\n' + as_log(stream(api="video"))
    shown = invoke(gzip.compress(log) + gzip.compress(LOG)[:20]).stdout
    for text in (
        "skipped 2 lines (not a tokengap record): lines 1, 3",
        "stopped after line 4: the gzip data is cut short",
        'this version does not know api "video"',
    ):
        assert text in shown


@pytest.mark.parametrize(
    ("log", "flags", "message"),
    [
        (b"", [], "standard input is empty"),
        (b"hello\n", [], "line 1: not a tokengap record"),
        (LOG, ["absent.jsonl"], "absent.jsonl cannot be read: No such file"),
        (LOG, [SAMPLE.parent], "Is a directory"),
        (LOG, ["--baseline", "-"], "but not both"),
        (LOG, ["--model", "smal"], "its models include large"),
        (LOG, ["--by", "taem"], '"taem" is neither a field of a record nor a tag'),
        (as_log(stream(tags={"team": "a"})), ["--where", "taem=a"], "its tags include team"),
        (LOG, ["--sort", "ttft"], "are for --list"),
        (LOG, ["--where", "team"], '"team" is not NAME=VALUE'),
        (LOG, ["--where", "result=stall"], "result must be one of failed, "),
        (LOG, ["--where", "status=418"], "matches --where status=418"),
        (LOG, ["--good-objective", "95"], "--good-objective"),
        (LOG, ["--html", "absent/report.html"], "the folder absent does not exist"),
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


RICH = stalled(blocked_by="b", tags={"team": "a"}, tpot_ms=20, input_tokens=9, gap_buckets_by_load_ms={})
_scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "model", "12"])
_values = (
    _scalars
    | st.lists(st.lists(_scalars, max_size=3), max_size=2)
    | st.dictionaries(st.sampled_from(["max", "model"]), _scalars)
)


@examples(max_examples=20)
@given(st.dictionaries(st.sampled_from(sorted(RICH)), _values, min_size=1, max_size=2))
def test_no_value_in_a_record_breaks_the_report(changes):
    assert invoke(LINES[0] + as_log(RICH | changes), "--tokens", 9, "--by", "cause").exit_code == 0


def test_memory_does_not_grow_with_the_log(tmp_path, monkeypatch):
    for module, limit in ((sums, "FLUSH_EVERY"), (sums, "MAX_TICKS"), (blockers, "KEPT"), (reasons, "BLOCK")):
        monkeypatch.setattr(module, limit, 100)
    monkeypatch.setattr(sums, "MAX_MODELS", 3)

    def peak(copies):
        records = (
            stalled(
                blocked_by=f"b{n}", id=f"a{n}", model=f"m{n}", time=at(n * 20_000 / copies), input_tokens=5000
            )
            for n in range(copies)
        )
        (tmp_path / "log").write_bytes(as_log(*records) + b"junk\n" * copies)
        tracemalloc.start()
        try:
            assert report(b"", tmp_path / "log")["all"]["streams"] == copies
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(traffic, "MAX_BLOCKERS", 1)
    peak(400)  # The first run also loads modules.
    assert peak(1200) + 300_000 > peak(2400)
