"""What the client or this proxy did says nothing of the model's speed."""

from types import SimpleNamespace

import pytest

from tests.support.events import DONE, WORD, buffered, fields_of, new_meter, paced, record_of, sse
from tokengap.core.arrivals import Arrivals, DoubtfulRead
from tokengap.judge.results import pace_ms
from tokengap.timing.moments import Delay
from tokengap.timing.unread import MAX_STRETCHES


def flowing(times):
    return [(1, at, at, None) for at in times]


def measured(reads):
    """Each read is its number of chunks, and its stamp. The server counts a token for each chunk."""
    meter = new_meter()
    for chunks, *stamp in reads:
        meter.feed(WORD * chunks, *stamp)
    usage = {"choices": [], "usage": {"completion_tokens": sum(read[0] for read in reads)}}
    meter.feed(sse(usage) + DONE, *stamp)
    meter.finish(stamp[1], complete=True)
    return meter


def behind_a_stuck_client(cadence):
    """The client takes nothing for a minute. The queue fills, and the server finishes meanwhile."""
    times = paced(60, cadence=cadence)
    queued = [(1, at, 60, Delay(blocked_seconds=60 - at)) for at in times[30:]]
    unread = [(20, at, at, Delay(unread_since=times[-1], paused=True)) for at in paced(5, 60.001, 0.001)]
    return measured(flowing(times[:30]) + queued + unread)


@pytest.mark.parametrize("cadence_ms", [20, 140])
def test_a_stuck_client_changes_neither_the_time_per_token_nor_the_models_gaps(cadence_ms):
    record = fields_of(behind_a_stuck_client(cadence_ms / 1000))
    assert record["stall_ms"].keys() == {"client"}
    assert record["tpot_ms"] == pytest.approx(cadence_ms)
    assert record["model_gap_ms"]["max"] == pytest.approx(cadence_ms)


@pytest.mark.parametrize("counted", [True, False], ids=["tokens counted", "not counted"])
@pytest.mark.parametrize("cadence_ms", [20, 140])
def test_a_model_is_judged_by_its_own_pace_behind_a_stuck_or_slow_client(cadence_ms, counted):
    times = enumerate(paced(50, cadence=cadence_ms / 1000))
    slow_reader = [(1, at, 0.2 + n * 0.145, Delay(blocked_seconds=0.2 + n * 0.145 - at)) for n, at in times]
    for meter in (behind_a_stuck_client(cadence_ms / 1000), measured(slow_reader)):
        record = record_of(meter)
        if not counted:
            record.output_tokens = record.tpot_ms = None
        assert pace_ms(record) == pytest.approx(cadence_ms)


def test_a_few_timed_chunks_are_too_few_to_judge_the_pace():
    late = (90, 5.0, 5.0, Delay(unread_since=0.5))
    assert pace_ms(record_of(measured([*flowing(paced(3, cadence=0.14)), late]))) is None


def test_the_record_says_which_chunks_were_read_late():
    record = fields_of(behind_a_stuck_client(0.02))
    assert record["unread_chunks"] == 100
    assert record["unread"] == [{"at_ms": 1380, "length_ms": 58_625, "first_chunk": 61, "last_chunk": 160}]
    assert not {"unread", "unread_chunks"} & fields_of(measured(flowing(paced(30)))).keys()


@pytest.mark.parametrize(("seconds", "listed"), [(0.1, 0), (0.5, MAX_STRETCHES)])
def test_only_long_stretches_are_listed_and_only_so_many(seconds, listed):
    reads = [(5, at, at, Delay(unread_since=at - seconds)) for at in paced(30, 1, 1)]
    record = record_of(measured(reads))
    assert record.unread_chunks == 150
    assert len(record.unread or ()) == listed
    assert not listed or record.unread[-1].last_chunk == 150


def test_a_freeze_before_the_first_token_does_not_slow_the_model():
    meter = measured([(100, 3.2, 3.2, Delay(unread_since=0.1)), *flowing(paced(50, 3.22))])
    timeline = meter.timeline.columns()
    assert fields_of(meter)["tpot_ms"] == pytest.approx(20)
    assert timeline.produced_ms == timeline.arrived_ms


def test_an_answer_that_was_all_read_late_has_no_speed():
    late = Delay(unread_since=1.2, socket_was_full=True)
    meter = measured([(15, 1.8, 5.2, late), (15, 2.1, 5.201, late), (70, 5.202, 5.203, late)])
    timeline = meter.timeline.columns()
    assert not {"tpot_ms", "model_gap_ms", "buffer_held_ms"} & fields_of(meter).keys()
    assert timeline.produced_ms == timeline.arrived_ms


@pytest.mark.parametrize(("full", "cause"), [(True, "proxy"), (False, "model")])
def test_a_server_that_waited_for_room_in_our_socket_is_not_blamed(full, cause):
    late = Delay(unread_since=0.79, socket_was_full=full)
    record = fields_of(measured([*flowing(paced(30)), (15, 4.8, 4.8, late)]))
    assert record["stall_ms"].keys() == {cause}
    assert record["tpot_ms"] == pytest.approx(20)


def test_a_buffers_burst_that_we_read_a_moment_late_is_still_the_buffers():
    reads = [(50, at, at, None) for at in sorted(set(buffered(paced(200), 50)))]
    reads[2] = (50, 3.18, 3.22, Delay(unread_since=3.17, socket_was_full=True))
    record = fields_of(measured(reads))
    assert record["stall_ms"].keys() == {"upstream_buffer"}
    assert record["tpot_ms"] == pytest.approx(20, abs=0.5)


@pytest.fixture
def arrivals():
    wire = SimpleNamespace(pause=lambda: None, resume=lambda: None, arrivals_were_merged=lambda *_: True)
    return Arrivals(wire, None, since=0.0)


def unread_since(arrivals, arrived_at, now, doubt=None):
    _, _, delay = arrivals.check(arrived_at, now, doubt)
    return delay and delay.unread_since


def test_a_backlog_that_fills_the_queue_again_is_still_the_same_backlog(arrivals):
    arrivals.pause(2.0)
    arrivals.resume(11.0)
    arrivals.check(11.001, 11.002, None)
    arrivals.pause(11.002)
    arrivals.resume(11.05)
    assert unread_since(arrivals, 11.003, 11.051) == 2.0


def test_a_backlog_lasts_until_we_have_had_to_wait_for_more(arrivals):
    _, _, first = arrivals.check(1.5, 5.0, DoubtfulRead(1.0, 9, 64 << 10, 1448, 99))
    busy = [unread_since(arrivals, at - 0.049, at) for at in paced(20, 5.05, 0.05)]
    waiting = [unread_since(arrivals, at, at) for at in paced(4, 6.03, 0.03)]
    assert first.socket_was_full
    assert busy == [1.0] * 20
    assert waiting == [1.0, 1.0, None, None]
