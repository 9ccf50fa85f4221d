import pytest
from msgspec import to_builtins

from tests.support.events import DONE, WORD, arrive, delta, fields_of, narrowed, new_meter, paced, sse
from tokengap.timing.distribution import EXACT_SAMPLES, Distribution
from tokengap.timing.fluidity import Fluidity
from tokengap.timing.timeline import MAX_ROWS


def test_mean_gap():
    assert arrive(paced(100, 0.8, 4 / 99))["gap_ms"]["mean"] == pytest.approx(40.4, abs=0.01)


def test_a_stall_that_the_mean_hides():
    cadence = 2 / 98
    record = arrive(paced(90, 0.8, cadence) + paced(10, 0.8 + 89 * cadence + 2, cadence))
    assert record["gap_ms"] == pytest.approx(
        {"mean": 40.4, "p50": 20.4, "p95": 20.4, "p99": 2000, "max": 2000}, abs=0.01
    )
    stall = {"at_ms": 2616.327, "chunk": 90, "gap_ms": 2000, "model_ms": 2000, "buffering_ms": 0}
    assert record["stalls"] == [stall | {"cause": "model", "burst_chunks": 1, "chars": 360}]
    assert (record["verdict"], record["basis"], record["fluidity"]) == ("model", "inferred", 1.0)
    assert record["gap_buckets_ms"] == [(21, 98), (2000, 1)]


def test_tpot_is_per_token_and_only_where_tokens_were_reported():
    times = paced(5, 0.45, 0.95 / 4)
    assert arrive(times, sse({"choices": [], "usage": {"completion_tokens": 20}}))["tpot_ms"] == 50
    assert "tpot_ms" not in arrive(times)


@pytest.mark.parametrize(
    ("intervals", "share"),
    [([400, 30, 30, 400, 30], 4 / 9), ([720, 50, 50], 2 / 7), ([500, *([500] + [0] * 9) * 3], 3 / 4)],
)
def test_fluidity(intervals, share):
    fluidity = Fluidity(0.5, 0.05)
    fluidity.begin(intervals[0] / 1000)
    fluidity.add([gap / 1000 for gap in intervals[1:]])
    assert fluidity.met / (fluidity.met + fluidity.missed) == share


def test_a_role_only_delta_is_not_the_first_chunk():
    meter = new_meter(requested_at=0.05)
    meter.feed(delta(role="assistant"), 0.25, 0.25)
    meter.feed(WORD, 0.74, 0.75)
    meter.feed(DONE, 0.74, 0.75)
    meter.finish(1, complete=True)
    record = fields_of(meter)
    assert (record["ttft_ms"], record["upstream_ttft_ms"], record["hold_ms"]["max"]) == (750, 690, 10)
    assert not {"gap_ms", "model_gap_ms", "tpot_ms", "output_tokens"} & record.keys()


def test_an_unknown_opening_event_and_a_long_prefill_do_not_hide_the_dialect():
    meter = new_meter("/llm")
    meter.feed(sse({"type": "hello"}), 0.1, 0.1)
    meter.settle(29)
    meter.feed(WORD, 30, 30)
    meter.finish(30, complete=True)
    assert (meter.reader.api, fields_of(meter)["ttft_ms"]) == ("chat", 30_000)


def test_a_stream_without_chunks_has_no_figures():
    meter = new_meter()
    meter.finish(5, complete=False)
    assert fields_of(meter) == {"stream": True, "chunks": 0}


def test_percentiles_of_a_long_stream_are_rounded_up_to_two_digits():
    spread = Distribution()
    for _ in range(EXACT_SAMPLES // 10):
        spread.add(*narrowed([0.0204] * 98 + [0.15, 1.234]))
    assert to_builtins(spread.statistics()) == pytest.approx(
        {"mean": 33.832, "p50": 21, "p95": 21, "p99": 150, "max": 1234}
    )
    assert [edge for edge, _ in spread.statistics_and_buckets()[1]] == [21, 150, 1300]


def test_an_hour_long_stream_keeps_a_bounded_timeline_with_its_stall():
    meter, at = new_meter(), 0.0
    for chunk in range(1, 144_001):
        at += 3 if chunk == 70_001 else 0.025
        meter.feed(WORD, at, at)
        if chunk % 8 == 0:
            assert meter.settle(at).table
    meter.finish(at, complete=True)
    timeline = to_builtins(meter.timeline.columns())
    assert MAX_ROWS / 4 < len(timeline["chunk"]) <= MAX_ROWS
    assert {1, 70_000, 70_001, 144_000} <= set(timeline["chunk"])
    assert (fields_of(meter)["chunks"], fields_of(meter)["gap_ms"]["p99"]) == (144_000, 25)


def test_only_the_twenty_longest_stalls_are_listed():
    times = [0.2 + 0.2 * number + 0.01 * number**2 for number in range(31)]
    record = arrive(times)
    assert record["stall_count"] == 30
    assert [stall["chunk"] for stall in record["stalls"]] == list(range(11, 31))
