import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.timed import hung, paced, request, stream
from tokengap.wording.agent_run import agent_run

NOON = 1_800_000_000


def parts(*records):
    return agent_run({"a": records}).parts_ms


def test_a_run_is_split_into_waiting_generating_stalls_and_the_time_between_calls():
    first = stream(paced(11, first=500), began=NOON)
    second = stream(paced(12, first=300, stalls={5: 1000}), began=NOON + 4.7)
    run = agent_run({"b": [second], "a": [first]})
    assert run.parts_ms == {"waiting": 800, "generating": 400, "stalled": 1000, "outside": 4000}
    assert [(call.source, call.at_ms) for call in run.calls] == [("a", 0), ("b", 4700)]
    assert run.headline == "2 calls in 6.2 s, 65% of it outside any call"
    assert "application" in run.advice[0]
    assert second.id in run.advice[0]


def test_while_calls_overlap_the_time_goes_to_the_one_that_ends_last():
    quick = stream(paced(41, first=200), began=NOON)
    nested = stream(paced(3, stalls={1: 400}), began=NOON + 0.1)
    queued = stream(paced(11, first=3000), began=NOON + 0.7)
    assert parts(quick, nested, queued) == {"waiting": 3200, "generating": 700, "stalled": 0, "outside": 0}


def test_stalls_beyond_the_listed_ones_are_not_taken_for_generating():
    run = agent_run({"a": [stream(paced(100, stalls=dict.fromkeys(range(1, 50), 200)), cause="proxy")]})
    assert (run.parts_ms["stalled"], run.parts_ms["generating"]) == pytest.approx((49 * 200, 50 * 20))
    assert run.stall_ms == pytest.approx({"proxy": 49 * 200})
    assert run.calls[0].stretches[-1].stalled_shares == pytest.approx({"proxy": 5800 / 6800})


def test_each_stall_keeps_its_cause():
    calls = [stream(paced(5, stalls={2: 900}), cause="client", began=NOON), hung(5000, began=NOON + 2)]
    calls.append(hung(3000, began=NOON + 9, silent_for="client"))
    run = agent_run({"a": calls})
    assert [each.cause for each in run.stretches if each.part == "stalled"] == ["client", None, "client"]
    assert run.stall_ms == {"client": 3900}


@pytest.mark.parametrize(
    ("in_pieces", "unbroken"),
    [
        (paced(301, stalls={100: 200, 200: 200}), paced(151)),
        (paced(5, stalls={1: 900, 2: 900, 3: 900}), paced(5, stalls={2: 1500})),
    ],
    ids=["generating", "stalled"],
)
def test_the_advice_names_the_call_with_the_most_time_in_all(in_pieces, unbroken):
    most, other = stream(in_pieces, began=NOON), stream(unbroken, began=NOON + in_pieces[-1] / 1000)
    assert most.id in agent_run({"a": [most, other]}).advice[0]


@pytest.mark.parametrize(("overlap_ms", "noted"), [(0, False), (3, False), (300, True)])
def test_calls_that_only_touch_do_not_overlap(overlap_ms, noted):
    calls = [stream(paced(46), began=NOON), stream(paced(46), began=NOON + 1 - overlap_ms / 1000)]
    assert any("overlap" in note for note in agent_run({"a": calls}).notes) == noted


def test_an_unstreamed_call_is_all_waiting_and_the_run_says_so():
    run = agent_run({"a": [request(stream=False, duration_ms=900)]})
    assert run.parts_ms["waiting"] == 900
    assert "counts as waiting" in run.notes[-1]
    assert "It was not streamed" in run.advice[0]


def test_the_pause_before_a_retry_is_not_laid_on_the_applications_tools():
    run = agent_run({"a": [stream(paced(3), began=NOON), stream(paced(3), began=NOON + 8, retry=1)]})
    assert "which is a retry" in run.advice[0]
    assert "Retries of an earlier call: 1." in run.notes


def test_a_call_that_hangs_now_is_stalled():
    assert parts(hung(5000)) == {"waiting": 100, "generating": 180, "stalled": 5000, "outside": 0}


def test_a_call_through_two_taps_or_in_two_logs_is_one_call():
    inner = stream(paced(5), began=NOON + 3600)
    edge = stream(paced(5), began=NOON, upstream_tap_id=inner.id)
    run = agent_run({"edge": [edge], "copy": [edge], "inner": [inner]})
    assert ([call.record.id for call in run.calls], run.duration_ms) == ([edge.id], 180)


def test_behind_a_gateway_the_servers_id_tells_a_second_tap_from_a_later_call():
    edge, inner, later = (stream(paced(5), began=NOON + at, upstream_id="same") for at in (0, 0.01, 5))
    run = agent_run({"edge": [edge], "inner": [inner, later]})
    assert [call.record.id for call in run.calls] == [edge.id, later.id]


def test_a_call_of_no_length_or_one_that_names_itself_is_a_run_too():
    assert agent_run({"a": [request(id="a", upstream_tap_id="a")]}).duration_ms == 100
    assert agent_run({"a": [request(duration_ms=0)]}).duration_ms == 0


@given(st.lists(st.tuples(st.integers(0, 5000), st.lists(st.integers(1, 900), min_size=1)), min_size=1))
def test_the_parts_add_up_however_calls_overlap(calls):
    records = [
        stream(paced(len(gaps), gaps[0], stalls=dict(enumerate(gaps))), began=NOON + at / 1000)
        for at, gaps in calls
    ]
    run = agent_run({"a": records})
    covered = {ms for call in run.calls for ms in range(round(call.at_ms), round(call.end_ms))}
    assert sum(run.parts_ms.values()) == pytest.approx(run.duration_ms, abs=0.1)
    assert run.parts_ms["outside"] == pytest.approx(run.duration_ms - len(covered), abs=0.1)
