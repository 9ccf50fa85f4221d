"""A real Phoenix adds a trace's tokens up once. `make test-phoenix` installs it."""

import json
import os
import urllib.request

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.support.processes import Process, Proxy, accepts, free_port, wait_for
from tests.support.sockets import ask, post

pytestmark = [
    pytest.mark.skipif("TOKENGAP_TEST_PHOENIX" not in os.environ, reason="make test-phoenix runs it"),
    pytest.mark.timeout(900),
]
QUERY = "{projects {edges {node {recordCount tokenCountCompletion}}}}"
BODY = b'{"model": "m", "stream": true, "stream_options": {"include_usage": true}}'


class Phoenix(Process):
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        settings = {"HOST": "127.0.0.1", "PORT": self.port, "GRPC_PORT": free_port(), "WORKING_DIR": folder}
        settings |= {"ALLOW_EXTERNAL_RESOURCES": "false", "TELEMETRY_ENABLED": "false"}
        env = {f"PHOENIX_{name}": str(value) for name, value in settings.items()}
        super().__init__(folder, [os.environ["TOKENGAP_TEST_PHOENIX"], "serve"], env)

    def ready(self):
        self.wait_until(lambda: accepts(self.port), 600)

    def tokens_of(self, spans):
        """Once it has so many."""

        def project():
            body, headers = json.dumps({"query": QUERY}).encode(), {"Content-Type": "application/json"}
            with urllib.request.urlopen(
                urllib.request.Request(self.url + "/graphql", body, headers)
            ) as answer:
                return json.load(answer)["data"]["projects"]["edges"][0]["node"]

        wait_for(lambda: project()["recordCount"] == spans, 120)
        return project()["tokenCountCompletion"]


def test_tokens_are_counted_once(start, simulator):
    phoenix = start(Phoenix)
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(phoenix.url + "/v1/traces")))
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": phoenix.url, "OTEL_BSP_SCHEDULE_DELAY": "100"}
    usual, counting = (start(Proxy, simulator.url, *flags, env=env) for flags in ([], ["--span-tokens"]))

    def call(proxy, attributes):
        with provider.get_tracer("application").start_span("call", attributes=attributes) as span:
            context = span.get_span_context()
            header = f"traceparent: 00-{context.trace_id:032x}-{context.span_id:016x}-01\r\n"
            ask(proxy, post("/v1/chat/completions?tokens=10", BODY, header.encode()))

    call(usual, {"openinference.span.kind": "LLM", "llm.token_count.completion": 10})
    assert phoenix.tokens_of(2) == 10
    ask(usual, post("/v1/chat/completions?tokens=10", BODY))
    assert phoenix.tokens_of(3) == 20
    call(counting, {})
    assert phoenix.tokens_of(5) == 30
