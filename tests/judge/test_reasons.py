"""One stream is silent from 10 s to 11 s. What its neighbours did meanwhile gives the reason."""

import pytest

from tests.support.records import finished, record, stall
from tokengap.ipc.messages import MAX_VISITS_PER_SECOND, Progress
from tokengap.judge.halts import Prices
from tokengap.judge.reasons import PATIENCE_SECONDS, Neighbours
from tokengap.model.metrics import Target
from tokengap.timing.samples import Silence

PAUSE = [(10.0, 11.0)]


def seen(id, silences=(), **fields):
    usual = {"target": Target("m", "chat", True), "stream": True, "received_at": 0.0, "first_at": 1.0}
    now = {"seen_at": 13.0, "last_at": 13.0, "quiet_since": 13.0, "silences": [Silence(*s) for s in silences]}
    return Progress(id=id, **usual | now | fields)


def newcomer(id="new", received_at=9.98, first_at=11.0, body_bytes=40_000, **fields):
    return seen(id, received_at=received_at, first_at=first_at, body_bytes=body_bytes, **fields)


def explained(others, silences=PAUSE, prices=None, now=13, own_progress=None, **own):
    neighbours = Neighbours(lambda key: prices or Prices())
    for progress in (seen("a", silences, **own_progress or {}), *others):
        neighbours.note(progress, 0.15)
    neighbours.advance(now, all_heard=True)
    request = finished(record([stall(at_ms=s * 1000, gap_ms=(e - s) * 1000, **own) for s, e in silences]))
    neighbours.explain(request)
    return request.record


WITH_IT = [seen("b", PAUSE), seen("c", [(10.01, 11.01)])]
CASES = {
    "a lone stream": ([], None),
    "all pause": (WITH_IT, "engine"),
    "all pause, and one is still silent": ([seen("b", last_at=10.0, quiet_since=10.0)], "engine"),
    "all pause until a newcomer is answered": ([*WITH_IT, newcomer()], "prefill new"),
    "the only stream pauses until a newcomer is answered": ([newcomer()], "prefill new"),
    "the only stream resumes as one long queued is answered": ([newcomer(received_at=2.0)], "prefill new"),
    "the newcomer was tokenised first": ([newcomer(received_at=9.85)], "prefill new"),
    "one from the queue is answered": ([*WITH_IT, newcomer(received_at=2.0)], "prefill new"),
    "the largest of those answered": (
        [*WITH_IT, newcomer(), newcomer("big", body_bytes=90_000)],
        "prefill big",
    ),
    "one came during the pause": ([*WITH_IT, newcomer(received_at=10.5)], "engine"),
    "one was answered much later": ([*WITH_IT, newcomer(received_at=5.0, first_at=12.0)], "engine"),
    "an unstreamed request came as it began": ([*WITH_IT, newcomer(first_at=None, stream=False)], None),
    "the others flow": ([seen("b"), seen("c")], "alone"),
    "the others flow, whoever is answered": ([seen("b"), newcomer()], "alone"),
    "the others are split": ([seen("b"), seen("c", PAUSE)], None),
    "another model flows": ([seen("b", target=Target("other", "chat", True))], None),
    "another replica flows": ([*WITH_IT, *(seen(id, served_by="r2") for id in "xyz")], "engine"),
    "another replica answers a newcomer": ([*WITH_IT, newcomer(served_by="r2")], "engine"),
    "the other ended before": ([seen("b", last_at=9.0, seen_at=9.0, quiet_since=None, ended=True)], None),
    "the other was waiting for its client": ([seen("b", [(9.0, 12.0, False)])], None),
    "the other's worker has not reported since": (
        [seen("b", last_at=9.9, seen_at=9.91, quiet_since=9.9)],
        None,
    ),
}


@pytest.mark.parametrize(("others", "expected"), CASES.values(), ids=CASES)
def test_the_neighbours_give_the_reason_or_none(others, expected):
    found = explained(others)
    [own] = found.stalls
    assert (" ".join(filter(None, (own.reason, own.blocked_by))) or None) == expected
    assert found.stall_reason_ms == (own.reason and {own.reason: 1000})


def test_a_gap_barely_over_the_threshold_is_not_called_alone():
    assert explained([seen("b")], [(10.0, 10.16)]).stalls[0].reason is None


def test_every_chunk_of_a_chunked_prefill_is_laid_on_it():
    steps = [(10.0, 10.3), (10.3, 10.6), (10.6, 11.0)]
    assert [each.blocked_by for each in explained([seen("b", steps), newcomer()], steps).stalls] == [
        "new"
    ] * 3


def test_a_model_that_is_slow_throughout_has_no_reason_but_its_one_long_pause_has():
    steps = [(step / 5, (step + 1) / 5) for step in range(25, 50)] + PAUSE
    stalls = explained([seen("b", steps), newcomer()], steps).stalls
    assert [each.reason for each in stalls] == [None] * 25 + ["prefill"]


@pytest.mark.parametrize(
    ("own", "others", "reason"),
    [
        ({"reason": "tool"}, WITH_IT, "engine"),
        ({"reason": "tool"}, [seen("b")], "tool"),
        ({"reason": "tool", "accounted": True}, WITH_IT, "tool"),
        ({"cause": "upstream_buffer"}, WITH_IT, None),
        ({"unsure": True}, WITH_IT, None),
    ],
)
def test_what_the_stream_itself_showed_stands(own, others, reason):
    assert explained(others, **own).stalls[0].reason == reason


def test_a_silence_waits_for_the_other_workers():
    neighbours = Neighbours()
    neighbours.note(seen("a", PAUSE, ended=True, quiet_since=None), 0.15)
    neighbours.advance(11 + PATIENCE_SECONDS / 2)
    assert neighbours.is_undecided("a")
    neighbours.advance(11 + PATIENCE_SECONDS * 2)
    assert not neighbours.is_undecided("a")


SMALL = 200  # bytes


def quick(received_at, paused_until=0.0):
    """A small request that is answered as soon as the engine runs, and then ends."""
    first_at = max(paused_until, received_at + 0.04)
    ended = {"last_at": first_at, "seen_at": first_at, "quiet_since": None, "ended": True}
    return newcomer(f"q{received_at}", received_at, first_at, SMALL, **ended)


def passers_by(rate, until=13.0):
    times = [9.98 + number / rate for number in range(-int(9 * rate), int((until - 10) * rate))]
    return [quick(at, 11.0 * (at > 9.9)) for at in times]


def test_a_small_request_is_blamed_only_where_chance_does_not_explain_its_coming():
    [rare] = explained([*WITH_IT, *map(quick, (1.0, 2.0, 3.0)), newcomer(body_bytes=SMALL)]).stalls
    assert (rare.reason, rare.blocked_by) == ("setup", "new")
    [common] = explained([*WITH_IT, *passers_by(3)]).stalls
    assert (common.reason, common.blocked_by) == ("engine", None)


def test_several_coincidences_in_a_row_are_no_chance():
    pauses = [(at, at + 1) for at in (10.0, 14.0, 18.0, 22.0)]
    times = [at + 0.98 for at in range(26)]
    came = [quick(at, (at + 1.02) * (round(at) in (10, 14, 18, 22))) for at in times]
    later = dict.fromkeys(("seen_at", "last_at", "quiet_since"), 27.0)
    found = explained([seen("b", pauses, **later), *came], pauses, now=27).stalls
    assert [each.reason for each in found] == ["engine", "engine", "engine", "setup"]


FITTED = Prices(0.25, 0.0001, 0.02)  # 10,000 tokens take a second


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([40_000], "prefill n0"), ([4000], "engine"), ([8000, 20_000, 12_000], "prefill n1"), ([18_000], None)],
)
def test_prompts_are_blamed_for_no_more_than_their_size_explains(sizes, expected):
    queued = [newcomer(f"n{number}", 9.5, body_bytes=size) for number, size in enumerate(sizes)]
    [own] = explained([*WITH_IT, *queued], prices=FITTED).stalls
    assert (" ".join(filter(None, (own.reason, own.blocked_by))) or None) == expected


@pytest.mark.parametrize(
    ("body_bytes", "usage", "reason"),
    [
        (SMALL, {"input_tokens": 10_000}, "prefill"),
        (40_000, {"input_tokens": 10_000, "cached_tokens": 9900}, "engine"),
    ],
)
def test_usage_corrects_the_size_that_the_body_suggested(body_bytes, usage, reason):
    neighbours = Neighbours(lambda key: FITTED)
    for progress in (seen("a", PAUSE), *WITH_IT, newcomer(received_at=9.5, body_bytes=body_bytes)):
        neighbours.note(progress, 0.15)
    neighbours.advance(13)
    neighbours.note_usage(record(id="new", **usage))
    neighbours.explain(request := finished(record([stall(at_ms=10_000, gap_ms=1000)])))
    assert request.record.stalls[0].reason == reason


def test_with_slow_steps_a_prompt_can_come_well_into_the_gap():
    neighbours = Neighbours()
    for progress in (seen("a", [(8.0, 11.5)]), seen("b", [(8.3, 11.8)]), newcomer(received_at=8.5)):
        neighbours.note(progress, 1.2)
    neighbours.advance(14)
    neighbours.explain(request := finished(record([stall(at_ms=8000, gap_ms=3500)])))
    assert request.record.stalls[0].blocked_by == "new"


def test_models_share_an_engine_only_under_a_tag_named_replica():
    adapter = {"target": Target("adapter", "chat", True)}
    for name, reason in (("replica", "prefill"), ("pod", None)):
        tags = {"tags": {name: "r"}}
        assert explained([newcomer(**adapter, **tags)], own_progress=tags).stalls[0].reason == reason


@pytest.mark.parametrize(("late_starters", "reason"), [(9, "first_gap"), (4, "alone")])
def test_a_stall_after_the_first_token_is_first_gap_if_nearly_all_streams_have_it(late_starters, reason):
    others = [seen(f"o{at}", [(at, at + 0.9)] * (at <= late_starters), first_at=at) for at in range(1, 10)]
    assert explained(others, own_progress={"first_at": 10.0}).stalls[0].reason == reason


def test_streams_that_began_together_and_paused_together_have_no_first_gap():
    others = [seen(id, PAUSE, first_at=10.0) for id in "bcdefg"]
    assert explained(others, own_progress={"first_at": 10.0}).stalls[0].reason == "engine"


def test_a_running_victim_has_its_reason_within_seconds_among_5000_streams():
    """Their visits are spread over 3.3 s, and so is the first word of the prompt, which is read in chunks."""
    neighbours, streams, steps = Neighbours(lambda key: FITTED), 5000, [(10.0, 11.0), (11.0, 12.0)]
    period, reported = streams / MAX_VISITS_PER_SECOND, dict.fromkeys(range(streams), 0.0)
    for tick in range(60, 170):
        now = tick / 10
        last_at = next((start for start, end in steps if start < now < end), now)
        times = {"seen_at": now, "last_at": last_at, "quiet_since": last_at}
        for number in range(tick % round(10 * period), streams, round(10 * period)):
            new = [each for each in steps if reported[number] < each[1] <= now]
            neighbours.note(seen(f"s{number}", new, **times), 0.15)
            reported[number] = now
        if now == 12.1:
            neighbours.note(newcomer(first_at=12.0, body_bytes=80_000, **times), 0.15)
        neighbours.advance(now)
    for number in range(0, streams, 97):
        stalls = [stall(at_ms=start * 1000, gap_ms=1000) for start, _ in steps]
        neighbours.explain(running := finished(record(stalls, outcome=None, live=True), f"s{number}"))
        assert [(each.reason, each.blocked_by) for each in running.record.stalls] == [("prefill", "new")] * 2
