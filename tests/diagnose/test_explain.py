import pytest

from tests.admin.traffic import record, stalled
from tokengap.diagnose.explain import explain
from tokengap.model.metrics import OUTCOMES
from tokengap.model.terms import Unmeasured

BARE = {"id": "a", "outcome": "ok", "stream": False, "chunks": 0, "duration_ms": 12.0}
RUNNING = {key: value for key, value in record(live=True, waiting=False).items() if key != "outcome"}


def told(record):
    story = explain(record, stall_threshold_ms=150, ttft_budget_ms=2000)
    return " ".join([story["headline"], story["what"], *story["advice"]])


@pytest.mark.parametrize(
    ("given", "phrases"),
    [
        (stalled(waiting_requests=3), ["2 s after chunk 5", "3 other requests were", "chunked prefill"]),
        (stalled(waiting_requests=0), ["no other request was waiting", "not at a change", "KV cache"]),
        (
            stalled(kind_before="reasoning", kind_after="tool_call"),
            ["from reasoning to a tool call", "parser"],
        ),
        (stalled("upstream_buffer", burst_chunks=20), ["20 chunks came at once", "inferred", "probe"]),
        (stalled("proxy"), ["This proxy held", "--workers"]),
        (stalled("client"), ["The client did not keep up", "read loop"]),
        (stalled(open=True) | {"outcome": "client_abort"}, ["The model stalled", "ended in that", "hung up"]),
        (stalled("proxy") | {"verdict": "model", "stall_count": 90}, ["The model stalled", "90 times"]),
        (record(verdict="upstream_buffer", ttft_ms=3000.0), ["Nothing came for 3 s", "came at once"]),
        (record(), ["smooth", "buffer after this proxy"]),
        (
            record(ttft_ms=5000.0, upstream_ttft_ms=4999.0, input_tokens=9000),
            ["Slow to start", "9,000 input tokens", "budget of 2 s"],
        ),
        (RUNNING | {"silent_ms": 4000.0}, ["Silent for 4 s"]),
        (RUNNING | {"silent_ms": 100.0}, ["Smooth so far"]),
        (BARE, ["Not a stream"]),
        (BARE | {"status": 404}, ["Upstream answered 404"]),
        (BARE | {"outcome": "upstream_unreachable", "error": "refused"}, ["not be reached", ": refused."]),
    ],
)
def test_the_story_holds_the_evidence_and_the_fix(given, phrases):
    assert [phrase for phrase in phrases if phrase not in told(given)] == []


@pytest.mark.parametrize(
    ("given", "upstream_ms", "phrase"),
    [
        (record(), 4999.0, "model server's queue"),
        (record(), 200.0, "Upstream took only 200 ms"),
        (stalled("upstream_buffer", burst_chunks=20), 4999.0, "A buffer holds the first token"),
    ],
)
def test_a_slow_start_is_laid_on_the_model_only_if_nothing_else_explains_it(given, upstream_ms, phrase):
    story = told(given | {"ttft_ms": 5000.0, "upstream_ttft_ms": upstream_ms})
    assert phrase in story
    assert ("queue" in story) == ("queue" in phrase)


def test_every_outcome_and_every_reason_has_its_own_words():
    stories = [told(BARE | {"outcome": outcome}) for outcome in (*OUTCOMES, "unheard of")]
    stories += [told(BARE | {"unmeasured": reason}) for reason in Unmeasured]
    assert len(set(stories)) == len(stories)
