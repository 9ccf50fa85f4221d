import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.events import (
    DONE,
    WORD,
    arrive,
    buffered,
    clocked,
    delta,
    fields_of,
    ndjson,
    new_meter,
    paced,
    sse,
    tbts,
)
from tokengap.timing.moments import Delay
from tokengap.timing.shapes import Release, shape_of


def total_ms(record, field):
    return sum(stall[field] for stall in record["stalls"])


def finished(meter, at=60.0, complete=True):
    if complete and not meter.reader.dialect.failed:
        meter.feed(DONE, meter.last_arrived_at, meter.last_sent_at)
    meter.finish(at, complete=complete)
    return fields_of(meter)


def fed(times, meter=None):
    meter = meter or new_meter()
    for at in times:
        meter.feed(WORD, at, at)
    return meter


def by_clock(produced, arrived):
    meter = new_meter()
    for reading, at in zip(produced, arrived, strict=True):
        meter.feed(clocked(reading), at, at)
    return finished(meter)


def test_a_second_of_silence_and_then_fifty_chunks_is_a_buffer():
    record = arrive(paced(20) + [1.58] * 50 + paced(20, 1.6))
    assert record["verdict"] == "upstream_buffer"
    assert (total_ms(record, "buffering_ms"), record["stalls"][0]["burst_chunks"]) == (pytest.approx(980), 50)


def test_a_second_of_silence_and_then_three_chunks_is_the_model():
    record = arrive(paced(20) + [1.58] * 3 + paced(20, 1.6))
    assert record["verdict"] == "model"
    assert total_ms(record, "model_ms") == pytest.approx(1000, abs=50)


def test_a_model_stall_inside_a_buffered_stream_is_split():
    record = arrive(buffered(paced(70) + paced(70, 3.58), 20))
    assert record["stall_ms"] == pytest.approx({"model": 2380, "upstream_buffer": 2000}, abs=1)
    assert total_ms(record, "buffering_ms") == pytest.approx(6 * 380, abs=1)


@pytest.mark.parametrize("prefill", [0.02, 0.4, 5.0])
def test_a_prefill_and_a_stall_together_do_not_stretch_the_cadence(prefill):
    record = arrive(buffered(paced(50, prefill) + paced(30, prefill + 2.5), 20))
    assert total_ms(record, "buffering_ms") == pytest.approx(3 * 380, abs=1)


def test_the_servers_clock_finds_a_model_stall_in_the_middle_of_a_burst():
    produced = paced(70) + paced(70, 3.58)
    record = by_clock(produced, buffered(produced, 20))
    assert record["stall_ms"] == pytest.approx({"model": 2380, "upstream_buffer": 2000}, abs=1)


@pytest.mark.parametrize(
    ("text", "calls", "verdict"),
    [
        (paced(20), [1.5] * 40 + [2.0] * 20, "model"),
        (buffered(paced(20), 10), [1.5] * 40 + [2.3] * 40, "upstream_buffer"),
        (paced(20), [1.5] * 40 + paced(20, 1.52), "upstream_buffer"),
    ],
    ids=["a parser holds them", "the text was held too", "they trickle otherwise"],
)
def test_bursts_of_tool_arguments(text, calls, verdict):
    meter = fed(text)
    for at in calls:
        meter.feed(delta(tool_calls=[{"function": {"arguments": "a"}}]), at, at)
    assert finished(meter)["verdict"] == verdict


def test_a_burst_that_is_spread_over_several_reads_is_one_burst():
    arrived = [at + 0.01 * (number % 60 // 15) for number, at in enumerate(buffered(paced(300), 60))]
    assert arrive(arrived)["stall_ms"].keys() == {"upstream_buffer"}


def test_small_equal_bursts_are_a_buffer_and_varying_ones_are_speculative_decoding():
    assert arrive(buffered(paced(100, cadence=0.05), 4))["verdict"] == "upstream_buffer"
    sizes = random.Random(1)
    assert (
        arrive([at for at in paced(40, cadence=0.2) for _ in range(sizes.randint(1, 5))])["verdict"]
        == "model"
    )


def test_a_whole_answer_at_once_is_a_buffer_though_it_has_no_stall():
    record = arrive([3.0] * 150)
    assert (record["verdict"], record["stall_count"], record["gap_ms"]["max"]) == ("upstream_buffer", 0, 0)


@pytest.mark.parametrize(
    "times", [[3.0] * 10, [0.1] * 150, paced(150, 3, 0.0005)], ids=["short", "prompt", "fast"]
)
def test_an_answer_that_only_seems_to_come_at_once_is_smooth(times):
    assert arrive(times)["verdict"] == "smooth"


def test_each_choice_has_its_own_gaps():
    meter = new_meter()
    for number, at in enumerate(paced(50)):
        meter.feed(delta(0, content="a"), at, at)
        if number < 10:
            meter.feed(delta(1, content="b", finish="stop" if number == 9 else None), at, at)
    record = finished(meter, 1.19, complete=False)
    assert (record["chunks"], record["choices"], record["verdict"]) == (60, 2, "smooth")
    assert record["gap_ms"]["p50"] == record["gap_ms"]["max"] == 20


def test_a_stall_notes_a_change_in_the_kind_of_output():
    meter = new_meter()
    meter.feed(delta(reasoning="hm"), 1, 1)
    stall = finished(fed([2], meter))["stalls"][0]
    assert (stall["kind_before"], stall["kind_after"]) == ("reasoning", "text")


def test_the_servers_clock_settles_what_shape_cannot():
    steps = [at for at in paced(30, cadence=0.2) for _ in range(4)]
    assert arrive(steps)["verdict"] == "upstream_buffer"
    record = by_clock([at + 5000 for at in steps], steps)
    assert (record["verdict"], record["basis"]) == ("model", "server_clock")


def test_the_servers_clock_clears_a_cached_answer():
    assert by_clock(paced(50, 0, 0.00001), [1.0] * 50)["verdict"] == "smooth"


@pytest.mark.parametrize("step", [-30, 30])
def test_a_clock_that_steps_is_dropped(step):
    times = paced(100)
    record = by_clock([at + step * (number >= 20) for number, at in enumerate(times)], times)
    assert (record["basis"], record["verdict"]) == ("inferred", "smooth")
    assert record["model_gap_ms"]["max"] == pytest.approx(20, abs=1)


@pytest.mark.parametrize(
    "created_at", ["2026-01-01T00:00:00.5Z", "2026-01-01T00:00:0{}Z"], ids=["constant", "coarse"]
)
def test_a_clock_that_is_no_clock_is_ignored(created_at):
    meter = new_meter("/api/generate", "application/x-ndjson")
    for at in paced(20, cadence=0.3):
        meter.feed(ndjson({"created_at": created_at.format(int(at)), "response": "a", "done": False}), at, at)
    record = finished(meter, at)
    assert (record["basis"], record["stall_ms"].keys()) == ("inferred", {"model"})


def test_chunks_that_came_while_we_were_not_reading_are_ours():
    meter = fed(paced(20))
    meter.feed(WORD * 35, 1.28, 1.29, Delay(unread_since=0.59))
    record = finished(fed(paced(20, 1.3), meter))
    assert record["verdict"] == "proxy"
    assert record["hold_ms"]["max"] == pytest.approx(690, abs=1)


def test_a_freeze_that_outlasts_a_model_stall_gets_only_its_share():
    meter = fed(paced(20))
    meter.feed(WORD * 10, 1.76, 1.76, Delay(unread_since=1.0))
    (stall,) = finished(fed(paced(20, 1.78), meter))["stalls"]
    assert (stall["cause"], stall["model_ms"], stall["buffering_ms"]) == ("model", 1000, 180)


def test_an_answer_that_came_whole_during_a_freeze_is_ours():
    meter = new_meter()
    meter.feed(WORD * 50, 1.2, 1.3, Delay(unread_since=0.1))
    assert finished(meter)["verdict"] == "proxy"


def test_time_blocked_on_the_client_is_the_clients():
    meter = fed(paced(20))
    for at in paced(50, 0.6):
        meter.feed(WORD, at, 2.6, Delay(blocked_seconds=2.6 - at))
    record = finished(meter)
    assert (record["verdict"], record["model_gap_ms"]["max"]) == ("client", 20)


def test_a_server_that_we_blocked_is_not_blamed():
    meter = fed(paced(20))
    meter.feed(WORD * 100, 9, 9.5, Delay(blocked_seconds=0.1, unread_since=0.6, paused=True))
    record = finished(meter)
    assert record["stall_ms"].keys() == {"client"}
    assert record["model_gap_ms"]["max"] < 150


def test_the_gap_a_stream_is_cut_in_is_a_stall_but_no_tbt_sample():
    meter = fed(paced(20))
    samples = meter.finish(5.58, complete=False)
    record = fields_of(meter)
    assert (len(tbts(samples)), record["gap_ms"]["p99"], record["gap_ms"]["max"]) == (19, 20, 5000)
    assert (record["verdict"], record["stalls"][0]["open"]) == ("model", True)
    assert record["fluidity"] < 1


def test_a_cut_between_bursts_is_the_buffers():
    assert finished(fed(buffered(paced(60), 20)), 1.7, complete=False)["stall_ms"].keys() == {
        "upstream_buffer"
    }


def test_a_cut_with_chunks_unsent_is_the_clients():
    meter = fed(paced(20))
    meter.feed(WORD * 3 + DONE, 0.6, 9, Delay(blocked_seconds=8.4, undelivered=True))
    record = finished(meter, 9, complete=False)
    assert (record["verdict"], record["chunks"], record["stall_count"], meter.delivered) == (
        "client",
        20,
        1,
        False,
    )


@pytest.mark.parametrize("ending", [delta(finish="stop"), DONE])
def test_silence_after_the_answer_is_no_gap(ending):
    meter = fed(paced(20))
    meter.feed(ending, 0.6, 0.6)
    assert finished(meter, 30, complete=False)["verdict"] == "smooth"


def test_silence_before_an_error_event_is_a_stall():
    meter = fed(paced(20))
    meter.feed(sse({"error": {"message": "engine died"}}) + DONE, 9.58, 9.58)
    assert finished(meter, 9.58)["stall_ms"] == {"model": 9000}


def test_samples_settle_while_the_stream_runs():
    meter = fed(paced(20) + [1.58] * 50)
    assert len(tbts(meter.settle(1.59))) == 19
    assert tbts(meter.settle(2.0)) == []
    assert [stall.cause for stall in meter.settle(3.6).stalls] == ["upstream_buffer"]


@given(
    st.lists(
        st.tuples(st.sampled_from([0.0001, 0.001, 0.02, 0.2, 1.0, 3.0]), st.integers(1, 12)),
        min_size=2,
        max_size=40,
    ),
    st.booleans(),
)
def test_shares_add_up_and_nothing_is_produced_after_it_arrived(reads, settle_often):
    meter, at = new_meter(), 0.0
    for wait, chunks in reads:
        at += wait
        meter.feed(WORD * chunks, at, at)
        if settle_often:
            meter.settle(at)
    record, timeline = finished(meter, at), meter.timeline.columns()
    assert record["chunks"] == sum(chunks for _, chunks in reads)
    for stall in record["stalls"]:
        assert stall["model_ms"] + stall["buffering_ms"] == pytest.approx(stall["gap_ms"], abs=0.01)
        assert stall["cause"] in ("model", "upstream_buffer")
    assert all(p <= a + 0.02 for p, a in zip(timeline.produced_ms, timeline.arrived_ms, strict=True))


@pytest.mark.parametrize("visit", [2.5, 2.7])
def test_a_burst_that_comes_after_anothers_wait_is_over_is_not_its_neighbour(visit):
    arrived = buffered(paced(50) + paced(30, 2.68), 20)
    meter = fed(at for at in arrived if at < visit)
    meter.settle(visit)
    record = finished(fed((at for at in arrived if at >= visit), meter))
    assert record["model_gap_ms"]["mean"] * 79 == pytest.approx(3060, abs=1)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([0.0001, 0.001, 0.02, 0.2, 0.4, 1.0, 1.9, 3.0]),
            st.integers(1, 30),
            st.none() | st.floats(0, 1),
        ),
        min_size=2,
        max_size=40,
    )
)
def test_the_result_is_the_same_whenever_the_stream_is_visited(reads):
    visited, unvisited, at = new_meter(), new_meter(), 0.0
    for wait, chunks, visit in reads:
        if visit is not None:
            visited.settle(at + visit * wait)
        at += wait
        for meter in (visited, unvisited):
            meter.feed(WORD * chunks, at, at)
    records = [finished(meter, at) for meter in (visited, unvisited)]
    assert records[0]["verdict"] == records[1]["verdict"]
    assert records[0]["stalls"] == records[1]["stalls"]
    assert visited.timeline.columns() == unvisited.timeline.columns()


def test_a_short_freeze_of_ours_counts_as_a_hold():
    meter = fed(paced(20))
    meter.feed(WORD * 5, 0.68, 0.68, Delay(unread_since=0.59))
    assert finished(fed(paced(20, 0.7), meter))["hold_ms"]["max"] == pytest.approx(80, abs=1)


def test_a_hang_long_after_a_held_burst_is_the_models():
    meter = fed(paced(20) + [1.58] * 50 + paced(20, 1.6))
    assert finished(meter, 2.6, complete=False)["stalls"][-1]["cause"] == "model"


def test_evenly_spaced_losses_are_no_timer():
    arrived = [max(at, number // 50 + 0.5) for number, at in enumerate(paced(300))]
    record = arrive(arrived)
    assert (record["verdict"], record.get("buffer_reason")) == ("upstream_buffer", None)


def test_compressed_bursts_of_whole_kibibytes_are_a_buffer_of_that_size():
    releases = [Release(at, 0.3, 4096) for at in paced(6, cadence=0.3)]
    assert shape_of([releases])[:2] == ("size", 4096)
