"""Spans from the real proxy, as a collector decodes them."""

import pytest

from tests.export.traces.collector import Collector, ask, attributes
from tests.support.processes import Proxy, free_port
from tokengap.export.traces.span_fields import MAX_CHUNKS

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def proxy(start_for_module, simulator, collector):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_BSP_SCHEDULE_DELAY": "20",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-collector-key=k1,collector-secret",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test",
    }
    return start_for_module(Proxy, simulator.url, "--log-timelines", env=env)


def test_a_stream_is_a_child_of_the_callers_span(proxy, collector, simulator):
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=b", "X-Request-Id": "r-1"}
    id = ask(proxy, headers=headers, stream_options={"include_usage": True})
    span, record = collector.span(id), proxy.record(id)
    assert (span.raw.trace_id.hex(), span.raw.parent_span_id.hex()) == (TRACE, PARENT)
    assert (span.raw.name, span.raw.kind, span.raw.trace_state) == (
        "chat m",
        span.raw.SPAN_KIND_CLIENT,
        "a=b",
    )
    assert span.raw.status.code == span.raw.status.STATUS_CODE_UNSET
    lasted_ms = (span.raw.end_time_unix_nano - span.raw.start_time_unix_nano) / 1e6
    assert lasted_ms == pytest.approx(record["duration_ms"])
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "gen_ai.request.stream": True,
        "gen_ai.usage.input_tokens": record["input_tokens"],
        "gen_ai.usage.output_tokens": 10,
        "server.address": "127.0.0.1",
        "server.port": simulator.port,
        "url.path": "/v1/chat/completions",
        "http.response.status_code": 200,
        "tokengap.request_id": "r-1",
        "tokengap.chunks": 10,
        "tokengap.concurrency": 1,
        "tokengap.verdict": record["verdict"],
        "tokengap.gap_ms.max": record["gap_ms"]["max"],
    }
    assert {key: span.attributes.get(key) for key in expected} == expected
    assert 0.01 <= span.attributes["gen_ai.response.time_to_first_chunk"] <= record["ttft_ms"] / 1000 + 1e-5


def test_the_sdks_variables_are_obeyed(proxy, collector):
    resource = collector.span(ask(proxy)).resource
    assert (resource["service.name"], resource["deployment.environment.name"]) == ("tokengap", "test")
    post = collector.posts[-1]
    assert post.path == "/v1/traces"
    assert (post.headers["x-collector-key"], post.headers["Content-Encoding"]) == ("k1", "gzip")


def test_a_malformed_collector_header_is_named_but_not_quoted(proxy):
    assert "OTEL_EXPORTER_OTLP_HEADERS is ignored" in proxy.stderr
    assert "collector-secret" not in proxy.stderr


def test_a_stall_is_an_event_at_the_moment_it_began(proxy, collector):
    span = collector.span(ask(proxy, "stall=700ms&stall_at=4"))
    event = max(span.raw.events, key=lambda each: attributes(each)["tokengap.stall.gap_ms"])
    stall = attributes(event)
    assert event.name == "tokengap.stall"
    assert (stall["tokengap.stall.cause"], stall["tokengap.stall.chunk"]) == ("model", 4)
    assert stall["tokengap.stall.gap_ms"] > 400
    began_ms = (event.time_unix_nano - span.raw.start_time_unix_nano) / 1e6
    assert began_ms == pytest.approx(span.attributes["tokengap.timeline.sent_ms"][3], abs=0.01)
    assert span.attributes["tokengap.verdict"] == "model"


def test_log_timelines_holds_the_same_times_as_the_span(proxy, collector):
    id = ask(proxy)
    span, record = collector.span(id), proxy.record(id)
    timeline = record["timeline"]
    assert timeline["chunk"] == list(range(1, 11))
    assert timeline["sent_ms"][0] == pytest.approx(record["ttft_ms"], abs=0.01)
    for produced, arrived, sent in zip(
        *(timeline[f"{m}_ms"] for m in ("produced", "arrived", "sent")), strict=True
    ):
        assert 0 < produced <= arrived <= sent
    assert {name: span.attributes[f"tokengap.timeline.{name}"] for name in timeline} == timeline


def test_a_long_streams_times_are_thinned_but_not_around_its_stall(proxy, collector):
    span = collector.span(ask(proxy, "tokens=3000&cadence=0&stall=1s&stall_at=1001"))
    chunks = span.attributes["tokengap.timeline.chunk"]
    assert MAX_CHUNKS / 2 < len(chunks) == len(span.attributes["tokengap.timeline.arrived_ms"]) <= MAX_CHUNKS
    assert {1, 1001, 1002, 3000} <= set(chunks)


@pytest.mark.parametrize("traceparent", ["", "00-nonsense-01", f"00-{'0' * 32}-{PARENT}-01"])
def test_without_a_sound_traceparent_the_span_is_a_root(proxy, collector, traceparent):
    span = collector.span(ask(proxy, headers={"traceparent": traceparent}))
    assert span.raw.parent_span_id == b""
    assert any(span.raw.trace_id)


def test_a_trace_that_the_caller_did_not_sample_gets_no_span(proxy, collector):
    unsampled = ask(proxy, headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    proxy.record(unsampled)
    later = collector.span(ask(proxy)).attributes["tokengap.id"]
    ids = [span.attributes["tokengap.id"] for span in collector.spans()]
    assert unsampled not in ids
    assert ids.count(later) == 1


@pytest.mark.parametrize(
    ("query", "error_type"),
    [
        ("status=429", "429"),
        ("status=500", "500"),
        ("cut_at=3", "upstream_cut"),
        ("error_at=3", "upstream_error"),
    ],
)
def test_a_failure_sets_the_status(proxy, collector, query, error_type):
    span = collector.span(ask(proxy, query))
    assert (span.raw.status.code, span.attributes["error.type"]) == (
        span.raw.status.STATUS_CODE_ERROR,
        error_type,
    )


def test_what_did_not_happen_has_no_attribute(proxy, collector):
    whole = collector.span(ask(proxy, stream=False)).attributes
    assert whole["gen_ai.usage.output_tokens"] == 10
    assert not {"gen_ai.request.stream", "gen_ai.response.time_to_first_chunk", "tokengap.verdict"} & set(
        whole
    )
    listing = collector.span(ask(proxy, path="/v1/models", method="GET"))
    assert listing.raw.name == "GET"
    assert not [key for key in listing.attributes if key.startswith("gen_ai.")]


def test_prompts_credentials_and_query_strings_stay_out(proxy, collector):
    headers = {
        "Authorization": "Bearer hush-1",
        "Cookie": "c=hush-2",
        "baggage": "user=hush-3",
        "traceparent": f"00-{TRACE}-{PARENT}-01",
        "tracestate": "hush-4 is malformed",
    }
    for query in ("key=hush-5", "key=hush-5&tokens=hush-6"):  # the second is quoted in the server's error
        collector.span(ask(proxy, query, headers, messages=[{"role": "user", "content": "hush-7"}]))
    assert not any(b"hush" in post.body for post in collector.posts)
    assert "hush" not in proxy.stderr


def test_spans_still_queued_are_sent_at_shutdown(start):
    with Collector() as collector:
        env = {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.url + "/custom?key=hush",
            "OTEL_BSP_SCHEDULE_DELAY": "600000",
            "OTEL_SERVICE_NAME": "edge",
        }
        proxy = start(Proxy, f"127.0.0.1:{free_port()}", env=env)
        proxy.record(ask(proxy))
        assert collector.posts == []
        proxy.process.terminate()
        assert proxy.process.wait(20) == 0
        (span,) = collector.spans()
    assert collector.posts[0].path == "/custom?key=hush"
    assert (span.resource["service.name"], span.attributes["error.type"]) == ("edge", "upstream_unreachable")
    assert "hush" not in proxy.stderr
    assert "did not reach" not in proxy.stderr
