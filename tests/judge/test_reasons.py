"""One stream is silent from 10 s to 11 s. What its neighbours did meanwhile gives the reason."""

import pytest

from tests.support.records import finished, record, stall
from tokengap.ipc.messages import Progress, Silence
from tokengap.judge.reasons import PATIENCE_SECONDS, Neighbours
from tokengap.model.metrics import Target

PAUSE = [(10.0, 11.0)]


def seen(id, silences=(), **fields):
    usual = {"target": Target("m", "chat", True), "stream": True, "received_at": 0.0, "first_at": 1.0}
    now = {"seen_at": 13.0, "last_at": 13.0, "quiet_since": 13.0, "silences": [Silence(*s) for s in silences]}
    return Progress(id=id, **usual | now | fields)


def newcomer(id="new", received_at=9.98, first_at=11.0, body_bytes=40_000, **fields):
    return seen(id, received_at=received_at, first_at=first_at, body_bytes=body_bytes, **fields)


def explained(others, silences=PAUSE, **own):
    neighbours = Neighbours()
    for progress in (seen("a", silences), *others):
        neighbours.note(progress, 0.15)
    neighbours.advance(20)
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
