"""Waits that end in no output, waits that the stream explains, and the wait for the first token."""

import pytest

from tests.support.events import DONE, WORD, delta, new_meter, paced, record_of, sse, tbts
from tokengap.model.terms import Unmeasured
from tokengap.timing.moments import Delay
from tokengap.timing.samples import Silence

TEXT = sse({"type": "response.output_text.delta", "delta": "word"})
COMPLETED = sse({"type": "response.completed", "response": {}})


def fed(meter, event, *times):
    for at in times:
        meter.feed(event, at, at)
    return meter


def ended(meter, at, ending=DONE):
    fed(meter, ending, at).finish(at, complete=bool(ending))
    return record_of(meter)


def item(stage, kind):
    return sse({"type": f"response.output_item.{stage}", "item": {"type": kind, "id": "1"}})


def test_the_wait_for_the_closing_event_is_a_stall_but_no_tbt_sample():
    meter = fed(fed(new_meter(), WORD, *paced(20)), delta(finish="stop"), 1.58)
    samples = fed(meter, DONE, 9).finish(9, complete=True)
    record = record_of(meter)
    (stall,) = record.stalls
    assert (len(tbts(samples)), record.gap_ms.p99, record.gap_ms.max) == (19, 20, 1000)
    assert (stall.cause, stall.closing, stall.open, stall.reason) == ("model", True, False, None)


def test_a_closing_event_that_we_did_not_read_in_time_is_ours():
    meter = fed(new_meter(), WORD, *paced(20))
    meter.feed(DONE, 1.5, 1.58, Delay(unread_since=0.6))
    meter.finish(1.58, complete=True)
    assert record_of(meter).stall_ms == {"proxy": 1000}


def test_a_choice_that_ended_early_does_not_wait_for_the_others():
    meter = fed(new_meter(), WORD + delta(1, content="b"), *paced(5))
    assert ended(fed(meter, WORD, *paced(50, 0.3)), 1.3).verdict == "smooth"


@pytest.mark.parametrize(("kind", "reason"), [("web_search_call", "tool"), ("reasoning", "reasoning")])
def test_a_wait_that_the_stream_announces_is_accounted_for(kind, reason):
    meter = fed(fed(new_meter("/v1/responses"), TEXT, *paced(10)), item("added", kind), 0.4)
    assert meter.waiting_for == reason
    fed(fed(meter, item("done", kind), 5), TEXT, *paced(10, 5.38))
    assert meter.waiting_for is None
    record = ended(meter, 5.6, COMPLETED)
    assert [(stall.cause, stall.reason, stall.accounted) for stall in record.stalls] == [
        ("model", reason, True)
    ]
    assert record.stall_reason_ms == {reason: 5000}


@pytest.mark.parametrize(("over_at", "reason"), [(0.5, None), (7, "tool")])
def test_a_long_silence_after_a_tools_run_is_not_accounted_for(over_at, reason):
    meter = fed(fed(new_meter("/v1/responses"), TEXT, *paced(10)), item("added", "web_search_call"), 0.4)
    fed(fed(meter, item("done", "web_search_call"), over_at), TEXT, 10)
    (stall,) = ended(meter, 10, COMPLETED).stalls
    assert (stall.reason, stall.accounted) == (reason, False)


def test_a_caller_who_leaves_during_a_tools_run():
    meter = fed(fed(new_meter("/v1/responses"), TEXT, *paced(10)), item("added", "web_search_call"), 0.4)
    (stall,) = ended(meter, 30, b"").stalls
    assert (stall.open, stall.accounted) == (True, True)


def test_reasoning_before_the_first_token_is_accounted_for():
    meter = fed(new_meter("/v1/responses"), item("added", "reasoning"), 0.5)
    record = record_of(meter)
    record.duration_ms = 4000
    meter.fill(record)
    assert record.accounted_ms == 3500
    assert ended(fed(meter, TEXT, 8), 8, COMPLETED).accounted_ms == 7500


def test_a_pause_between_a_tools_name_and_its_arguments():
    meter = fed(new_meter(), delta(tool_calls=[{"function": {"name": "f"}}]), 0.2)
    fed(meter, delta(tool_calls=[{"function": {"arguments": "a" * 200}}]), 1.2)
    (stall,) = ended(meter, 1.2).stalls
    assert (stall.cause, stall.reason, stall.accounted) == ("model", "tool", False)


def test_a_pause_among_arguments_that_trickle_is_not_the_tools():
    piece = delta(tool_calls=[{"function": {"arguments": "word"}}])
    (stall,) = ended(fed(new_meter(), piece, *paced(20), *paced(20, 2)), 2.4).stalls
    assert (stall.cause, stall.reason) == ("model", None)


@pytest.mark.parametrize("choices", [3, 16])
@pytest.mark.parametrize("visited", [False, True])
def test_one_pause_is_one_stall_on_any_number_of_choices(choices, visited):
    meter, stalls = new_meter(), []
    for at in paced(10) + paced(10, 1.38):
        for index in range(choices):
            fed(meter, delta(index, content="a"), at + index / 1e4)
        stalls += meter.settle(at + 0.01).stalls if visited else []
    stalls += meter.finish(3.56, complete=False).stalls
    record = record_of(meter)
    assert [round(stall.seconds, 1) for stall in stalls] == [1, 2]
    assert (record.choices, record.stall_count) == (choices, 2)
    assert record.stall_ms == pytest.approx({"model": 3000}, abs=2)


def test_a_slow_client_does_not_crowd_out_the_models_longest_stall():
    meter = fed(new_meter(), WORD, 0.2, 0.8)
    for number in range(1, 31):
        meter.feed(WORD, 0.8 + number * 0.02, 0.8 + number, Delay(blocked_seconds=number * 0.98))
    record = ended(meter, 30.8)
    assert (len(record.stalls), record.stalls[0].cause, record.stall_count) == (20, "model", 31)


def test_silences_are_told_at_once_and_once():
    meter = fed(new_meter(), WORD, 0.2, 0.22, 1, 1, 1)
    assert meter.settle(1).silences == [Silence(0.22, 1)]
    assert (meter.settle(5).silences, meter.first_arrived_at, meter.last_arrived_at) == ([], 0.2, 1)


@pytest.mark.parametrize(("later", "filed"), [(3, None), (40, {2: [(20, 9)], 40: [(100, 10)]})])
def test_each_gap_is_filed_under_the_load_at_its_time(later, filed):
    meter = new_meter()
    meter.note_load(2, 0)
    meter.note_load(later, 0.4)
    assert ended(fed(meter, WORD, *paced(10), *paced(10, 0.48, 0.1)), 1.38).gap_buckets_by_load_ms == filed


@pytest.mark.parametrize(
    ("moments", "queue_ms", "parts"),
    [
        ({}, None, {"server": 990, "hold": 15}),
        ({"connected_at": 0.05}, None, {"connect": 40, "server": 950, "hold": 15}),
        (
            {"connected_at": 0.05, "uploaded_at": 0.3},
            None,
            {"upload": 250, "connect": 40, "server": 700, "hold": 15},
        ),
        ({"uploaded_at": 5}, None, {"upload": 990, "server": 0, "hold": 15}),
        ({}, 600, {"queue": 600, "prefill": 100, "server": 290, "hold": 15}),
        ({}, 60_000, {"server": 990, "hold": 15}),
    ],
    ids=["plain", "connect", "upload", "answered during the upload", "by the server", "by a wrong clock"],
)
def test_the_parts_of_ttft(moments, queue_ms, parts):
    meter = new_meter(requested_at=0.01, **moments)
    meter.feed(WORD, 1, 1.005)
    metrics = queue_ms and {"queue_time_ms": queue_ms, "time_to_first_token_ms": 100}
    record = ended(meter, 1.005, sse({"choices": [], "metrics": metrics}) + DONE)
    assert (record.ttft_ms, record.ttft_parts_ms) == (1005, parts)


def test_giving_up_keeps_the_timings_already_taken():
    meter = fed(new_meter(), WORD, *paced(10))
    meter.give_up(Unmeasured.OVERLOAD)
    record = ended(meter, 60)
    assert (record.unmeasured, record.ttft_ms, record.chunks, record.verdict) == (
        "overload",
        200,
        10,
        "smooth",
    )


@pytest.mark.parametrize(
    ("piece", "unmeasured"), [(b"a" * 65536, None), (WORD * 700, "overload")], ids=["one", "many"]
)
def test_a_backlog_is_shed_without_loss_if_it_is_one_huge_event(piece, unmeasured):
    meter = fed(new_meter(), WORD, *paced(10))
    meter.backlog += [(data, (0.4, 0.4, None)) for data in (WORD, b'data: {"a":"', *[piece] * 150)]
    meter.shed_backlog()
    assert (meter.unmeasured, len(meter.backlog)) == (unmeasured, 0)
