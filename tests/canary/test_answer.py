"""The proxy's own answer to a canary."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.events import WORD
from tests.support.processes import Proxy, wait_for
from tests.support.sockets import END, STREAM_HEAD, ask, chunk, connect, post
from tokengap.canary import formats
from tokengap.canary.responder import CanaryResponder
from tokengap.config.load import load
from tokengap.dialects.reader import Reader
from tokengap.http.heads import parse_request, parse_response
from tokengap.model.canary import ANSWER_AFTER_SECONDS, CADENCE_SECONDS, CHUNKS, EVENT_BYTES, MARK

TOKEN = b"X-Tokengap-Canary: s3cret\r\n"
UNBUFFERED = b"X-Accel-Buffering: no\r\nCache-Control: no-transform\r\n"


@pytest.fixture
def proxy(relay, upstream):
    return relay(upstream.url, "--canary-token=s3cret")


def head_of(proxy):
    with connect(proxy) as client:
        client.send(post(headers=TOKEN))
        return client.head()


def assert_paced(text):
    times = [float(each) for each in MARK.findall(text)]
    assert (len(times), times) == (CHUNKS, sorted(times))
    assert all(at > (number - 0.1) * CADENCE_SECONDS for number, at in enumerate(times))


def test_a_canary_is_paced_and_neither_forwarded_nor_counted(start, upstream):
    proxy = start(Proxy, upstream.url, "--canary-token=s3cret", "--unbuffer")
    with connect(proxy) as client, connect(proxy) as old:
        old.send(b"GET /api/chat HTTP/1.0\r\n%b\r\n" % TOKEN)
        client.send(post(headers=TOKEN + b"Expect: 100-continue\r\n", body=b"{}")[:-2])
        assert client.head().status == 100
        client.send(b"{}")
        head, chunks = client.head(), list(client.chunks())
        assert (head.header(b"x-tokengap-canary"), head.header(b"x-accel-buffering")) == (b"unseen", b"no")
        assert min(map(len, chunks[:CHUNKS])) == EVENT_BYTES
        assert_paced(b"".join(chunks))
        assert client.ask(post("/after")).body == b"ok"
        unframed = old.message()
        assert unframed.body.startswith(b"{")
        assert_paced(unframed.body)
    assert [request.line.split()[1] for request in upstream.requests] == [b"/after"]
    assert proxy.record()["path"] == "/after"
    assert (len(proxy.records()), proxy.metric("requests_total")) == (1, 1)


def test_the_answer_waits_until_an_ingress_has_finished_with_the_request(proxy):
    began = time.monotonic()
    head_of(proxy)
    assert time.monotonic() - began >= 0.9 * ANSWER_AFTER_SECONDS > 0


@pytest.mark.slow
def test_the_sdks_read_a_canary(proxy):
    import anthropic  # these two take seconds to import
    import openai

    options = {"base_url": f"http://127.0.0.1:{proxy.port}", "api_key": "k"}
    options["default_headers"] = {"X-Tokengap-Canary": "s3cret"}
    asked = {"model": "m", "messages": [], "max_tokens": 1}

    def chat():
        events = openai.OpenAI(**options).chat.completions.create(stream=True, **asked)
        return "".join(event.choices[0].delta.content or "" for event in events)

    def responses():
        with openai.OpenAI(**options).responses.stream(model="m", input="") as events:
            return "".join(event.delta for event in events if event.type == "response.output_text.delta")

    def messages():
        with anthropic.Anthropic(**options).messages.stream(**asked) as events:
            return events.get_final_text()

    with ThreadPoolExecutor(3) as threads:
        for text in threads.map(lambda caller: caller(), [chat, responses, messages]):
            assert_paced(text.encode())


@pytest.mark.parametrize(
    "path",
    [
        "/v1/chat/completions",
        "/openai/deployments/d/completions",
        "/v1/responses/",
        "/v1/messages",
        "/api/chat",
        "/api/generate",
        "/v1beta/models/m:streamGenerateContent",
        "/generate_stream",
        "/completion",
    ],
)
def test_each_format_is_a_whole_answer_in_its_paths_dialect(path):
    format = formats.of_path(path)
    reader = Reader(path, format.content_type.decode())
    reader.feed(format.opening + format.chunk * 3 + format.ending, None)
    assert (len(reader.chunks), bool(reader.dialect.ended or reader.dialect.finished)) == (3, True)
    assert reader.dialect.paths.search(path.rstrip("/"))


@pytest.mark.parametrize(
    "header", [b"", TOKEN.upper(), TOKEN[:-3] + b"\r\n", "X-Tokengap-Canary: é\r\n".encode()]
)
def test_without_the_right_token_it_is_an_ordinary_request(proxy, upstream, header):
    response = ask(proxy, post(headers=header))
    assert (response.body, proxy.record(response.id)["outcome"]) == (b"ok", "ok")
    assert b"".join(b"%b: %b\r\n" % field for field in upstream.requests[-1].headers[1:-1]) == header


def test_without_the_setting_nothing_is_intercepted(relay, upstream):
    assert ask(relay(upstream.url), post(headers=b"X-Tokengap-Canary:\r\n")).body == b"ok"


def test_a_canary_with_a_malformed_body_is_refused(proxy):
    request = b"POST / HTTP/1.1\r\nHost: h\r\n%bTransfer-Encoding: chunked\r\n\r\nzz\r\n" % TOKEN
    assert ask(proxy, request).status == 400


def test_every_worker_repeats_a_real_streams_headers_and_so_does_its_successor(start, upstream):
    proxy = start(Proxy, upstream.url, "--canary-token=s3cret", "--workers=2")
    upstream.answer(STREAM_HEAD[:-2] + UNBUFFERED + b"\r\n" + chunk(WORD) + END)
    proxy.record(ask(proxy, post()).id)
    for doomed in ([], proxy.workers()):
        for worker in doomed:
            os.kill(worker, signal.SIGKILL)
        wait_for(lambda doomed=doomed: len(set(proxy.workers()) - set(doomed)) == 2)
        frozen = max(proxy.workers())
        os.kill(frozen, signal.SIGSTOP)  # so that the other must answer
        try:
            head = head_of(proxy)
        finally:
            os.kill(frozen, signal.SIGCONT)
        assert (head.header(b"x-accel-buffering"), head.header(b"cache-control")) == (b"no", b"no-transform")


def replica(share=print, upstream="127.0.0.1:1"):
    return CanaryResponder(load({"upstream": upstream, "canary_token": "s3cret"}, {}), share)


def see(responder, path, content_type, more=b""):
    response = b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\n%b\r\n" % (content_type, more)
    responder.note_stream(parse_request(post(path, b"")), parse_response(response))


def headers(responder, path, hint=b""):
    request = parse_request(post(path, b"", b"X-Tokengap-Canary-Headers: %b\r\n" % hint))
    return dict(responder.headers(request, formats.of_path(path)))


def test_the_latest_stream_of_the_same_format_is_followed_or_else_the_latest_of_any():
    shared = []
    responder = replica(shared.append)
    for _ in range(3):
        see(responder, "/v1/chat/completions", b"text/plain", UNBUFFERED)
    assert len(shared) == 1
    assert headers(responder, "/v1/chat/completions")[b"Content-Type"] == b"text/plain"
    other = headers(responder, "/api/chat")
    assert (other[b"Content-Type"], other[b"X-Accel-Buffering"]) == (b"application/x-ndjson", b"no")
    see(responder, "/v1/chat/completions", b"text/event-stream")
    assert b"X-Accel-Buffering" not in headers(responder, "/v1/chat/completions")

    moved = replica(upstream="127.0.0.1:2")
    moved.learn(shared[0])
    assert headers(moved, "/api/chat")[b"X-Tokengap-Canary"] == b"unseen"


def test_a_replica_that_has_seen_no_stream_takes_the_senders_hint():
    old, path = replica(), "/v1/chat/completions"
    see(old, path, b"text/event-stream; charset=utf-8", UNBUFFERED)
    answer = headers(old, path)
    hint = answer.pop(b"X-Tokengap-Canary-Headers")
    assert headers(replica(), path, hint) == answer
    assert headers(replica(), path, b"Set-Cookie=a&Cache-Control=a%0D%0Ab") == headers(replica(), path)
