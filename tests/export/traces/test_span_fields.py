import pytest

from tests.support.records import finished, record, stall
from tokengap.config import values
from tokengap.config.settings import Settings
from tokengap.export.traces.span_fields import describe


def span(upstream="localhost:8000", **fields):
    return describe(finished(record(**fields)), Settings(upstream=values.upstream(upstream)))


@pytest.mark.parametrize(
    ("api", "path", "name", "provider"),
    [
        ("responses", "/v1/responses", "chat m", "openai"),
        ("completions", "/v1/completions", "text_completion m", "openai"),
        ("messages", "/v1/messages", "chat m", "anthropic"),
        ("chat", "/api/chat", "chat m", "ollama"),
        ("generate", "/v1beta/models/m:streamGenerateContent", "generate_content m", "gcp.gen_ai"),
        ("generate", "/generate_stream", "text_completion m", None),
        ("other", "/v1/embeddings", "embeddings m", "openai"),
        ("other", "/tokenize", "POST", None),
    ],
)
def test_the_api_gives_the_operation_and_the_provider(api, path, name, provider):
    fields = span(api=api, path=path)
    assert (fields.name, fields.attributes.get("gen_ai.provider.name")) == (name, provider)


def test_an_unknown_model_is_left_out():
    fields = span(model="unknown")
    assert (fields.name, "gen_ai.request.model" in fields.attributes) == ("chat", False)


def test_a_caller_hanging_up_is_no_error():
    fields = span(outcome="client_abort")
    assert (fields.error, fields.attributes["tokengap.outcome"]) == (None, "client_abort")


def test_a_unix_socket_has_no_port():
    attributes = span("unix:/run/llm.sock").attributes
    assert (attributes["server.address"], "server.port" in attributes) == ("/run/llm.sock", False)


def test_an_odd_method_does_not_become_a_span_name():
    fields = span(api="other", method="PURGE")
    assert (fields.name, fields.attributes["http.request.method"]) == ("HTTP", "_OTHER")


@pytest.mark.parametrize(
    ("parent", "span_tokens", "kind"), [(False, False, None), (True, False, "CHAIN"), (True, True, None)]
)
def test_under_a_callers_span_the_tokens_are_there_but_not_for_phoenix_to_add(parent, span_tokens, kind):
    request = finished(record(output_tokens=7), trace_context={"traceparent": "00"} if parent else None)
    attributes = describe(
        request, Settings(upstream=values.upstream(":80"), span_tokens=span_tokens)
    ).attributes
    assert (attributes.get("openinference.span.kind"), attributes["gen_ai.usage.output_tokens"]) == (kind, 7)


def test_the_result_the_reasons_the_parts_and_the_tags_reach_the_span():
    stalled = record(
        stalls=[stall(reason="prefill", blocked_by="b")],
        result="stalled",
        tags={"team": "a"},
        ttft_parts_ms={"queue": 9},
    )
    fields = describe(finished(stalled), Settings(upstream=values.upstream(":80")))
    ours = {"tokengap.result": "stalled", "tokengap.tags.team": "a", "tokengap.ttft_parts_ms.queue": 9}
    assert fields.attributes.items() >= ours.items()
    [(_, event)] = fields.stalls
    assert (event["tokengap.stall.reason"], event["tokengap.stall.blocked_by"]) == ("prefill", "b")
