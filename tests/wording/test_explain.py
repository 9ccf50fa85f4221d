import pytest

from tests.support.records import record, running, stall, without_output
from tokengap.model.budgets import Budgets
from tokengap.model.terms import REASONS, Outcome, TtftPart, Unmeasured
from tokengap.wording.explain import explain

SLOW = {"ttft_ms": 5000.0}
LEFT = {"outcome": "client_abort", "status": None, "duration_ms": 30_000}
CUT = {"outcome": "upstream_cut", "duration_ms": 16_000}
CLOSING = stall(gap_ms=1000, open=True, reason="alone")


def told(record):
    story = explain(record, Budgets())
    return " ".join([f"{story.level}:", story.headline, story.what, *story.advice, *story.stalls])


@pytest.mark.parametrize(
    ("given", "phrases"),
    [
        (
            record([stall(reason="prefill", blocked_by="b1")]),
            ["bad: The model stalled", "2 s after chunk 5", "`b1`", "chunked prefill"],
        ),
        (record([stall(reason="alone")]), ["kept flowing", "KV cache"]),
        (record([stall()]), ["Nothing seen at this proxy says why"]),
        (record([stall(unsure=True)]), ["not certain", "token counts"]),
        (record([stall(reason="tool", accounted=True)]), ["warning: The model paused, and said why"]),
        (record([stall(kind_before="reasoning", kind_after="tool_call")]), ["from reasoning to a tool call"]),
        (
            record([stall("upstream_buffer", burst_chunks=20)]),
            ["20 chunks came at once", "suggests", "probe"],
        ),
        (
            record([stall("upstream_buffer", burst_tokens=30, reason="merged")]),
            ["about 30 tokens", "--stream-interval"],
        ),
        (record([stall("proxy")]), ["This proxy delayed", "--workers"]),
        (record([stall("client")]), ["warning: The client did not keep up", "read loop"]),
        (
            record([stall(open=True)], outcome="client_abort"),
            ["bad: The model stalled", "ended in that", "disconnected"],
        ),
        (
            record([stall(gap_ms=900), stall("proxy", 1200), stall(gap_ms=800)]),
            [
                "The model stalled",
                "3 times",
                "At worst, this proxy was not relaying, and sent nothing for 1.2 s",
            ],
        ),
        (record(verdict="upstream_buffer", ttft_ms=3000.0), ["Nothing came for 3 s", "came at once"]),
        (record(hold_ms={"max": 120}), ["No stalls, but some output was delayed", "120 ms"]),
        (record(), ["good: The stream was smooth", "the clients may buffer"]),
        (
            record(**SLOW, upstream_ttft_ms=4999.0, input_tokens=9000, concurrency=8),
            ["Slow to start", "9,000 input tokens", "queue"],
        ),
        (record(**SLOW, upstream_ttft_ms=200.0), ["Upstream took only 200 ms"]),
        (
            record(**SLOW, ttft_parts_ms={"upload": 4000, "server": 1000}),
            ["4 s uploading", "client's network link"],
        ),
        (running(60_000), ["bad: Stalled for 60 s"]),
        (running(300), ["warning: Stalled for 300 ms"]),
        (running(100), ["Smooth so far"]),
        (running(9000, silent_for="tool"), ["warning: Waiting for 9 s", "a tool"]),
        (without_output(), ["Not a stream"]),
        (without_output(status=429), ["bad: Upstream answered 429", "capacity or quota"]),
        (without_output(outcome="upstream_unreachable", error="refused"), ["not be reached", ": refused."]),
        (
            without_output(**LEFT, stream_asked=True),
            ["bad: Upstream sent nothing for 30 s"],
        ),
    ],
)
def test_the_story_holds_the_evidence_and_the_fix(given, phrases):
    assert [phrase for phrase in phrases if phrase not in told(given)] == []


def test_every_term_has_its_own_words():
    records = [without_output(outcome=outcome) for outcome in Outcome]
    records += [without_output(unmeasured=reason) for reason in Unmeasured]
    records += [record([stall(cause, reason=reason)]) for cause, own in REASONS.items() for reason in own]
    records += [record(**SLOW, ttft_parts_ms={part: 5000}) for part in TtftPart]
    assert len(set(map(told, records))) == len(records)


@pytest.mark.parametrize("others", [0, 2])
def test_a_model_stall_behind_a_buffer_is_shared_between_them(others):
    both = stall(gap_ms=2980, model_ms=2000, buffering_ms=980, burst_chunks=50)
    said = told(record([both, *[stall("upstream_buffer", 1000, buffering_ms=980)] * others]))
    assert "he model produced nothing for 2 s of a 2.98 s gap" in said
    assert "2 s from the model" in said
    assert f"{'2.98 s' if others else '980 ms'} from a buffer between the model and this proxy" in said
    assert "Check the model server" in said
    assert said.count("To find the hop") == 1


def test_our_own_part_of_a_model_stall_is_not_laid_on_a_buffer():
    said = told(record([stall(gap_ms=2980, model_ms=2000, buffering_ms=980)], hold_ms={"max": 980}))
    assert "he model produced nothing for 2 s of a 2.98 s gap" in said
    assert "buffer" not in said


STORIES = {  # a record, what its story must say, and what it must not
    "a model is loaded": (
        record(**SLOW, path="/api/chat", ttft_parts_ms={"queue": 4900, "server": 100}),
        ["4.9 s waiting for the model to be loaded", "OLLAMA_KEEP_ALIVE"],
        ["queue", "full"],
    ),
    "late, with a short stall": (
        record([stall(gap_ms=200)], **SLOW),
        ["bad: Slow to start, then uneven"],
        [],
    ),
    "an upload that stopped": (without_output(outcome="client_timeout", status=408), ["link"], ["read loop"]),
    "hidden reasoning": (
        record(**SLOW, reasoning_tokens=600, output_tokens=609, concurrency=8),
        ["600 tokens of reasoning that it did not send"],
        ["queue"],
    ),
    "announced reasoning": (record(**SLOW, accounted_ms=4000), ["4 s went into reasoning"], ["queue"]),
    "reasoning now": (
        running(9000, waiting=True, stream=True, silent_for="reasoning"),
        ["waiting for hidden reasoning"],
        ["bad", "queue"],
    ),
    "streamed reasoning": (record(first_answer_ms=700), ["good:", "its answer began after 700 ms"], []),
    "slow": (
        record(chunks=50, tpot_ms=110),
        ["bad: The tokens came too slowly", "110 ms on average", "100 ms (--tpot-budget)"],
        ["the clients may buffer"],
    ),
    "so slow that each gap is a stall": (
        record([stall(gap_ms=400)] * 20, chunks=21, tpot_ms=400, concurrency=8),
        ["bad: The tokens came too slowly", "with the load"],
        ["KV cache"],
    ),
    "empty": (without_output(empty=True), ["bad: The answer was empty"], ["no gaps to measure"]),
    "empty at its limit": (
        without_output(
            stream=True, empty=True, finish_reason="length", output_tokens=64, reasoning_tokens=64
        ),
        ["64 output tokens, 64 of them for reasoning", "max_tokens"],
        [],
    ),
    "white space": (record(empty=True), ["bad: The answer was empty", "white space"], ["no output"]),
    "a rate limit inside a 200": (
        record(outcome="upstream_error", error_status=429),
        ["bad: Upstream answered 429, inside", "rate limit"],
        ["server's log"],
    ),
    "a mistake inside a 200": (
        record(outcome="upstream_error", error_status=400),
        ["warning: Upstream answered 400, inside", "context length"],
        ["server's log"],
    ),
    "unmeasured, and left": (
        without_output(**LEFT, stream=True, unmeasured="encoding"),
        ["warning:", "is not judged"],
        ["before any output"],
    ),
    "not streamed, and left": (
        without_output(**LEFT),
        ["on an answer that is not streamed", "Raise the client's timeout"],
        ["queue", "budget"],
    ),
    "the client's timeout": (
        record(outcome="client_abort", duration_ms=15_000, timeout_ms=15_000),
        ["bad: A timeout of 15 s on the client's side ended it", "Envoy's route timeout"],
        [],
    ),
    "an SDK tries again": (
        without_output(**LEFT, timeout_ms=30_000, retry=2),
        ["bad: A timeout of 30 s", "a retry", "2 attempts"],
        ["queue", "budget"],
    ),
    "upstream's timeout": (
        record([CLOSING], **CUT, timeout_ms=15_000),
        ["bad: A timeout of 15 s upstream of this proxy ended it", "may not be the model's"],
        ["KV cache", "stalled", "kept flowing", "crash"],
    ),
    "a short silence before a cut": (
        record([CLOSING], **CUT),
        ["bad: Upstream cut the answer short", "1 s of silence", "crash"],
        ["KV cache", "stalled", "kept flowing"],
    ),
    "a stall, and then a cut": (
        record([stall("proxy", 300), CLOSING], **CUT),
        ["sent nothing for 300 ms", "--workers"],
        ["KV cache", "2 times"],
    ),
    "a cut prompt": (
        record(request_bytes=400_000, input_tokens=4096),
        ["400,000 bytes", "only 4,096 input tokens", "Images, audio", "OLLAMA_CONTEXT_LENGTH"],
        ["the clients may buffer"],
    ),
    "the first of two choices": (record([stall()], choices=2), ["chunk 5 of choice 0", "in choice 0"], []),
    "the second of two choices": (record([stall(choice=1)], choices=2), ["chunk 5 of choice 1"], []),
    "one choice": (record([stall()]), [], ["choice"]),
    "a client that is not reading now": (
        running(9000, silent_for="client"),
        ["warning: The client has read nothing for 9 s", "read loop"],
        ["Upstream is sending nothing"],
    ),
    "a freeze before the first token": (
        record(**SLOW, input_tokens=12, ttft_parts_ms={"server": 1000, "hold": 4000}),
        ["bad: This proxy delayed the first token", "4 s in this proxy", "--workers"],
        ["input tokens"],
    ),
    "a late first token behind a buffer": (
        record([stall("upstream_buffer")], **SLOW, ttft_parts_ms={"server": 5000}),
        ["5 s waiting for the server and the buffer"],
        ["does not say why"],
    ),
    "a long prompt": (record(request_bytes=400_000, input_tokens=60_000), [], ["cut"]),
    "a short prompt with many settings": (record(request_bytes=900, input_tokens=9), [], ["cut"]),
    "sound to transcribe": (record(api="other", request_bytes=400_000, input_tokens=90), [], ["cut"]),
    "sentences": (
        record([stall("upstream_buffer", reason="merged")], sentences=True),
        ["warning: This API sends its output in large pieces"],
        ["--stream-interval"],
    ),
}


@pytest.mark.parametrize(("given", "said", "unsaid"), STORIES.values(), ids=STORIES)
def test_the_story_claims_what_the_record_shows_and_no_more(given, said, unsaid):
    story = told(given)
    assert [phrase for phrase in said if phrase not in story] == []
    assert [phrase for phrase in unsaid if phrase in story] == []


def test_a_hang_comes_before_the_timeout_that_ended_it():
    hung = record([stall(gap_ms=60_000, open=True)], **CUT | {"duration_ms": 61_000}, timeout_ms=60_000)
    story = explain(hung, Budgets())
    first, second = story.advice
    assert story.headline == "Upstream cut the answer short"
    assert first.startswith("Test the model server directly")
    assert "proxy_read_timeout" in second


@pytest.mark.parametrize(
    ("given", "budget"),
    [
        (record([stall()]), "the budget of 1 s (--max-gap-budget)"),
        (running(60_000), "the budget of 1 s (--max-gap-budget)"),
        (record(**SLOW), "the default budget of 2 s (--ttft-p99-budget)"),
        (without_output(**LEFT, stream_asked=True), "the default budget of 2 s (--ttft-p99-budget)"),
    ],
)
def test_the_budget_that_was_missed_is_stated_once(given, budget):
    budgets = Budgets(max_gap_budget=1.0, chosen=frozenset({"max_gap_budget"}))
    assert explain(given, budgets).what.count(budget) == 1
