"""The metrics and the log record, as docs/metrics.md and docs/log.md promise them."""

import json
import re
from collections import Counter
from types import SimpleNamespace

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from tests.support.events import CHAT, DONE, WORD
from tests.support.processes import ROOT, Proxy, get, wait_for
from tests.support.sockets import END, STREAM_HEAD, ask, chunk, connect, post
from tokengap.model.record import Record, Stall

TRACE = "0af7651916cd43dd8448eb211c80319c"
TRACED = f"X-Request-Id: req-1\r\ntraceparent: 00-{TRACE}-b7ad6b7169203331-01\r\n".encode()
HISTOGRAMS = """tbt upstream_gap model_gap buffering_gap hold stall ttft upstream_ttft max_gap tpot
request_duration loop_lag"""
OTHERS = """fluidity_ratio request_input_tokens request_output_tokens buffering_seconds requests responses
streams unmeasured_streams active_streams stalled_streams active_requests waiting_requests
worker_restarts dropped_records build_info"""
FIELDS = """v id request_id trace_id time method path status outcome model api stream concurrency chunks
input_tokens output_tokens ttft_ms duration_ms tpot_ms fluidity gap_ms model_gap_ms hold_ms
gap_buckets_ms verdict basis stall_count stalls"""
VLLM_EDGES = [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80]


def open_metrics(proxy):
    text = get(proxy.admin + "/metrics", {"Accept": "application/openmetrics-text; version=1.0.0"})[
        1
    ].decode()
    return {family.name.removeprefix("tokengap_"): family for family in text_string_to_metric_families(text)}


def labels(proxy):
    return {
        (s.labels["model"], s.labels["api"]) for s in proxy.samples() if s.name == "tokengap_requests_total"
    }


def test_every_metric_and_field_is_there_and_documented(start, simulator):
    proxy = start(Proxy, simulator.url, "--tbt-p99-budget=123ms")
    response = ask(proxy, post(f"{CHAT}?tokens=10&stall=600ms", headers=TRACED))
    record, families = proxy.record(response.id), open_metrics(proxy)

    assert record.keys() >= set(FIELDS.split())
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", record["time"])
    assert (record["request_id"], record["trace_id"], record["path"]) == ("req-1", TRACE, CHAT)
    assert (record["chunks"], record["input_tokens"], record["output_tokens"]) == (10, 12, 10)
    assert families.keys() >= {*(f"{name}_seconds" for name in HISTOGRAMS.split()), *OTHERS.split()}
    for name in ("tbt", "upstream_gap", "model_gap", "buffering_gap"):
        assert proxy.metric(f"{name}_seconds_count", model="m", api="chat") == 9
    edges = {sample.labels.get("le") for sample in families["tbt_seconds"].samples}
    assert edges >= {str(float(edge)) for edge in [*VLLM_EDGES, 0.04, 0.123]}
    for name in ("stall", "ttft", "upstream_ttft", "max_gap", "tpot"):
        exemplars = [
            sample.exemplar.labels for sample in families[f"{name}_seconds"].samples if sample.exemplar
        ]
        assert {"id": response.id, "trace_id": TRACE} in exemplars
    assert (
        proxy.metric("requests_total", outcome="upstream_cut")
        == proxy.metric("stall_seconds_count", cause="client")
        == 0
    )
    assert proxy.metric("responses_total", code="200") == proxy.metric("build_info", stamps="kernel") == 1

    metrics_page, log_page = (ROOT / "docs/metrics.md").read_text(), (ROOT / "docs/log.md").read_text()
    assert [name for name in families if f"`{name}" not in metrics_page] == []
    assert [
        name for name in Record.__struct_fields__ + Stall.__struct_fields__ if f"`{name}`" not in log_page
    ] == []


def test_prompts_output_credentials_and_queries_are_kept_nowhere(start, upstream):
    upstream.answer(STREAM_HEAD + chunk(WORD.replace(b"word", b"SECRET")) + END)
    proxy = start(Proxy, upstream.url, "--log-timelines")
    body = b'{"messages": [{"content": "SECRET", "model": "SECRET"}]}'
    id = ask(
        proxy, post(f"{CHAT}?key=SECRET", body, b"Authorization: Bearer SECRET\r\nCookie: SECRET\r\n")
    ).id
    ask(proxy, b"GET /?SECRET SECRET\r\nSECRET\r\n\r\n")
    wait_for(lambda: len(proxy.records()) == 2)
    pages = [
        get(proxy.admin + path)[1].decode() for path in ("/metrics", "/api/streams", f"/api/streams/{id}")
    ]
    assert "SECRET" not in "".join([*pages, proxy.log.read_text(), proxy.stderr])


@pytest.mark.parametrize(
    ("target", "body", "model"),
    [
        (CHAT, {"model": "asked"}, "asked"),
        (CHAT, {"model": 5}, "m"),
        ("/openai/deployments/in-path/chat/completions", {"model": "asked"}, "in-path"),
        (CHAT, {"model": 'a"\\\n\ud800' + "x" * 200}, 'a"\\\ufffd\ufffd' + "x" * 123),
    ],
)
def test_the_model_label(pair, target, body, model):
    upstream, proxy = pair
    upstream.answer(STREAM_HEAD + chunk(WORD + DONE) + END)
    assert proxy.record(ask(proxy, post(target, json.dumps(body).encode())).id)["model"] == model
    assert (model, "chat") in labels(proxy)


def test_a_pair_gets_its_series_at_its_first_success(start, simulator):
    proxy = start(Proxy, simulator.url)
    proxy.record(ask(proxy, post(f"{CHAT}?status=404")).id)
    assert labels(proxy) == {("other", "chat")}
    for query in ("tokens=1", "status=500"):
        proxy.record(ask(proxy, post(f"{CHAT}?{query}")).id)
    assert proxy.metric("requests_total", model="m") == 2


def test_an_allowlist_has_its_series_from_the_start(start, simulator):
    proxy = start(Proxy, simulator.url, "--model", "allowed")
    assert proxy.metric("streams_total", model="allowed", api="chat", verdict="proxy") == 0
    assert proxy.record(ask(proxy, post(f"{CHAT}?tokens=1")).id)["model"] == "m"
    assert {model for model, _ in labels(proxy)} == {"allowed", "other"}


def test_the_gauges_follow_a_request(start, upstream):
    def gauges():
        return [
            proxy.metric(name)
            for name in ("active_requests", "waiting_requests", "active_streams", "stalled_streams")
        ]

    upstream.answer(STREAM_HEAD)
    proxy = start(Proxy, upstream.url)
    with connect(proxy) as client:
        client.send(post())
        wait_for(lambda: gauges() == [1, 1, 1, 0])
        upstream.peers[0].send(chunk(WORD))
        wait_for(lambda: gauges() == [1, 0, 1, 1])
        wait_for(lambda: proxy.metric("ttft_seconds_count") == 1)
    wait_for(lambda: gauges() == [0, 0, 0, 0])


def test_an_answer_that_is_not_streamed_has_usage_and_no_stream_figures(start, simulator):
    proxy = start(Proxy, simulator.url)
    record = proxy.record(ask(proxy, post("/v1/messages?tokens=3", b"{}")).id)
    assert (record["stream"], record["model"], record["api"], record["output_tokens"]) == (
        False,
        "simulated",
        "messages",
        3,
    )
    assert not {"ttft_ms", "verdict", "gap_ms"} & record.keys()
    assert (
        proxy.metric("request_duration_seconds_count", stream="false"),
        proxy.metric("streams_total"),
    ) == (1, 0)


@pytest.mark.parametrize(
    "headers",
    [
        b"X-Request-Id: " + b"x" * 129,
        b"X-Request-Id: \xff",
        b"traceparent: 00-" + b"0" * 32 + b"-b7ad6b7169203331-01",
    ],
)
def test_ids_that_break_the_rules_are_not_kept(pair, headers):
    _, proxy = pair
    assert (
        not {"request_id", "trace_id"} & proxy.record(ask(proxy, post(headers=headers + b"\r\n")).id).keys()
    )


def test_a_queue_of_waiting_requests_does_not_hide_a_stalled_stream(start, simulator):
    proxy = start(Proxy, simulator.url)
    with connect(proxy) as waiting, connect(proxy) as stalled:
        waiting.send(post(f"{CHAT}?ttft=1m"))
        stalled.send(post(f"{CHAT}?stall=1m&stall_at=3"))
        id = stalled.head().id
        wait_for(lambda: proxy.metric("stalled_streams") == 1)
        live = json.loads(get(proxy.admin + "/api/streams?live_limit=1")[1])["live"]
    assert [record["id"] for record in live] == [id]


def test_a_scrape_is_of_one_moment_and_may_be_left_half_read(start, simulator):
    proxy = start(Proxy, simulator.url, *(f"--model={name}" for name in "abcdm"))
    admin = SimpleNamespace(port=int(proxy.admin.rpartition(":")[2]))
    with connect(proxy) as client:
        client.send(post(f"{CHAT}?tokens=3000&cadence=10ms"))
        wait_for(lambda: proxy.metric("tbt_seconds_count"))
        for _ in range(3):
            with connect(admin) as scraper:
                scraper.send(b"GET /metrics HTTP/1.1\r\nHost: h\r\n\r\n")
                assert scraper.head().status == 200
            counts = Counter()
            for sample in proxy.samples():
                counts[sample.name.removeprefix("tokengap_")] += sample.value
            assert counts["tbt_seconds_count"] == counts["hold_seconds_count"] - 1
