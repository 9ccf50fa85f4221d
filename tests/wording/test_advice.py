"""Advice must fit what a record shows."""

import pytest

from tests.support.records import record, stall, without_output
from tokengap.judge.results import judge
from tokengap.model.budgets import Budgets
from tokengap.model.circumstance import Circumstance
from tokengap.model.judgement import Harm
from tokengap.model.terms import Cause, Reason, Result
from tokengap.wording import advice
from tokengap.wording.default_timeouts import DEFAULTS

BUSY = {"concurrency": 8}
QUEUED = {"ttft_ms": 9000, "ttft_parts_ms": {"queue": 8800, "server": 200}}
LATE = {"ttft_ms": 9000, "ttft_parts_ms": {"server": 9000}}
REASONED = {**LATE, **BUSY, "reasoning_tokens": 600, "output_tokens": 620, "tpot_ms": 20}
SLOW = {"chunks": 50, "tpot_ms": 110}
LEFT = {"outcome": "client_abort", "status": None, "duration_ms": 30_000}

FULL, QUEUE, LONE = "The server is full", "model server's queue", "No other request ran"
EFFORT, PARALLEL = "Lower the reasoning effort", "OLLAMA_NUM_PARALLEL"
CASES = {
    "a queue": (record(**QUEUED, **BUSY), FULL),
    "a queue, alone": (record(**QUEUED), "other traffic that fills"),
    "a queue, in a log without the load": (record(**QUEUED, concurrency=0), FULL),
    "Ollama loads": (record(**QUEUED, path="/api/chat"), "OLLAMA_KEEP_ALIVE"),
    "Ollama loads for many": (record(**QUEUED, **BUSY, path="/api/generate"), "OLLAMA_KEEP_ALIVE"),
    "LM Studio loads": (record(**QUEUED, path="/api/v1/chat"), "idle TTL"),
    "Ollama is busy": (record(**LATE, **BUSY, path="/api/chat"), PARALLEL),
    "Ollama by its port": (record(**LATE, **BUSY, upstream_address="10.0.0.1:11434"), PARALLEL),
    "late": (record(**LATE, **BUSY), QUEUE),
    "late, alone": (record(**LATE), LONE),
    "announced reasoning": (record(**LATE, **BUSY, accounted_ms=8000), EFFORT),
    "a little announced reasoning": (record(**LATE, **BUSY, accounted_ms=1000), QUEUE),
    "hidden reasoning": (record(**REASONED), EFFORT),
    "too little reasoning": (record(**REASONED | {"reasoning_tokens": 50, "output_tokens": 70}), QUEUE),
    "streamed reasoning": (record(**REASONED, first_answer_ms=21_000), QUEUE),
    "streamed reasoning, in an old log": (record(**REASONED, chunks=620), QUEUE),
    "reasoning after a reported queue": (record(**REASONED | QUEUED), FULL),
    "slow": (record(**SLOW, **BUSY), "add replicas"),
    "slow, alone": (record(**SLOW), "on the GPU"),
    "slow, and others came": (record(**SLOW, gap_buckets_by_load_ms={1: [], 9: []}), "add replicas"),
    "stalled": (record([stall()], **BUSY), "KV cache"),
    "stalled, alone": (record([stall()]), LONE),
    "held in this proxy": (record(ttft_ms=9000, ttft_parts_ms={"hold": 9000}), "--workers"),
    "left a stream": (without_output(**LEFT, **BUSY, stream_asked=True), "the server's queue and log"),
    "left a whole answer": (without_output(**LEFT, **BUSY), "Raise the client's timeout"),
    "500": (without_output(outcome="upstream_error", status=500), "server's log"),
    "503": (without_output(outcome="upstream_error", status=503), "full or not ready"),
    "429": (without_output(status=429), "credit"),
    "empty": (without_output(empty=True, finish_reason="stop"), "chat template"),
    "empty at its limit": (without_output(empty=True, finish_reason="MAX_TOKENS"), "Raise `max_tokens`"),
    "white space": (record(empty=True, finish_reason="length"), "JSON mode"),
}


@pytest.mark.parametrize(("given", "phrase"), CASES.values(), ids=CASES)
def test_the_advice_fits_the_evidence(given, phrase):
    judgement = judge(given, Budgets())
    assert phrase in advice.for_harm(judgement.harm, judgement.circumstance)


def test_the_wait_for_a_model_to_load_is_not_called_a_queue():
    harm = judge(record(**QUEUED), Budgets()).harm
    assert advice.of_detail(harm, Circumstance.LOADING).says == "while the model was being loaded"
    assert advice.of_detail(harm, Circumstance.LONE).says == "in the server's queue"


@pytest.mark.parametrize("circumstance", [None, *Circumstance])
def test_a_reason_outweighs_any_circumstance(circumstance):
    fix = advice.for_harm(Harm(Result.STALLED, cause=Cause.MODEL, reason=Reason.PREFILL), circumstance)
    assert "`--enable-mixed-chunk` and lower `--chunked-prefill-size`" in fix


def test_a_gap_without_a_cause_is_not_laid_on_the_model():
    assert "model" not in advice.for_harm(Harm(Result.STALLED), None)


@pytest.mark.parametrize(
    ("status", "phrase"),
    [(400, "withdrawn"), (401, "key"), (410, "withdrawn"), (413, "too large"), (499, "Read the error")],
)
def test_each_client_error_has_advice(status, phrase):
    assert phrase in advice.for_client_error(status)


def test_the_default_timeouts_are_in_order_of_length():
    lengths = [each.seconds for each in DEFAULTS]
    assert lengths == sorted(lengths)
