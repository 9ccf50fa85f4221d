import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.captures import CAPTURES, load, replay
from tests.support.events import fields_of


@pytest.mark.parametrize("path", CAPTURES, ids=lambda path: path.stem)
def test_a_recording_gives_its_expected_values(path):
    capture, response, reads = load(path)
    meter = replay(capture, response, reads)
    record, expected = fields_of(meter), capture["expected"]
    assert record["chunks"] == expected["chunks"]
    assert record.get("gap_ms", {}).get("max") == pytest.approx(expected["max_gap_ms"], abs=0.002)
    assert record.get("output_tokens") == expected["output_tokens"]
    assert (record.get("verdict") == "upstream_buffer") == expected["buffered"]
    failed = response.status >= 500 or (response.status < 300 and meter.reader.dialect.failed)
    assert ("upstream_error" if failed else "ok") == expected["outcome"]


@settings(max_examples=60)
@given(st.sampled_from(CAPTURES), st.integers(1, 300))
def test_splitting_the_reads_changes_nothing(path, size):
    capture, response, reads = load(path)
    pieces = [
        (at, data[start : start + size]) for at, data in reads for start in range(0, len(data) + 1, size)
    ]
    assert fields_of(replay(capture, response, pieces)) == fields_of(replay(capture, response, reads))


def test_a_neighbours_prefill_is_the_models_by_its_own_clock():
    record = fields_of(replay(*load(next(path for path in CAPTURES if path.stem == "llama-stall-victim"))))
    longest = max(record["stalls"], key=lambda stall: stall["gap_ms"])
    assert (record["basis"], longest["cause"], longest["burst_chunks"]) == ("server_clock", "model", 1)
    assert longest["buffering_ms"] < 50
