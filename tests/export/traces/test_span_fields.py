import pytest

from tokengap.config import values
from tokengap.export.traces.span_fields import describe
from tokengap.ipc.messages import Finished

RECORD = {"id": "1", "method": "POST", "outcome": "ok", "model": "m", "stream": True, "duration_ms": 5.0}


def span(upstream="localhost:8000", **fields):
    return describe(Finished(RECORD | {"api": "chat"} | fields, 1.0, None, {}), values.upstream(upstream))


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
