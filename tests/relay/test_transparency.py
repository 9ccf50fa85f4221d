"""No client may notice the proxy."""

import gzip
import hashlib
import json
import random
import threading
import time

import pytest

from tests.support.events import DONE, WORD, delta
from tests.support.processes import Proxy, wait_for
from tests.support.sockets import END, OK, STREAM_HEAD, ask, chunk, connect, fetch, post

GET = b"GET / HTTP/1.1\r\nHost: caller\r\n\r\n"
ID = b"X-Tokengap-Id"


def test_the_head_is_sent_before_any_of_the_body(pair):
    upstream, proxy = pair
    upstream.answer(STREAM_HEAD)
    with connect(proxy) as client:
        client.send(post())
        assert client.head().status == 200


@pytest.mark.parametrize("answer", [b"", STREAM_HEAD], ids=["before the head", "after it"])
def test_a_client_that_leaves_before_the_first_token_frees_upstream(pair, answer):
    upstream, proxy = pair
    asked, closed = threading.Event(), threading.Event()

    def script(peer):
        peer.message()
        peer.send(answer)
        asked.set()
        if peer.is_closed():
            closed.set()

    upstream.script, mark = script, f"leaves-{len(answer)}"
    with connect(proxy) as client:
        client.send(post(headers=f"X-Request-Id: {mark}\r\n".encode()))
        assert asked.wait(20)
    assert closed.wait(0.5)
    (record,) = wait_for(lambda: [r for r in proxy.records() if r.get("request_id") == mark])
    assert record["outcome"] == "client_abort"
    assert "ttft_ms" not in record
    assert answer or "status" not in record


@pytest.mark.parametrize("ending", [b"", b"zz\r\n"], ids=["dies", "breaks its framing"])
def test_an_upstream_that_fails_mid_stream_is_passed_on_as_a_cut(pair, ending):
    upstream, proxy = pair
    upstream.answer(STREAM_HEAD + chunk(WORD) * 2 + ending, close=not ending)
    with connect(proxy) as client:
        client.send(post())
        head = client.head()
        assert client.file.read() == chunk(WORD) * 2
    record = proxy.record(head.id)
    assert (record["outcome"], record["chunks"], record["status"]) == ("upstream_cut", 2, 200)


def test_a_cut_reaches_an_http_10_client_as_a_reset(pair):
    upstream, proxy = pair
    upstream.answer(STREAM_HEAD + chunk(WORD), close=True)
    with connect(proxy) as client:
        client.send(b"GET / HTTP/1.0\r\n\r\n")
        client.head()
        assert client.file.read(len(WORD)) == WORD
        with pytest.raises(ConnectionResetError):
            client.file.read()


@pytest.mark.parametrize(("ending", "outcome"), [(DONE, "ok"), (b"", "upstream_cut")])
def test_a_body_that_ends_by_closing_is_judged_by_its_last_event(pair, ending, outcome):
    upstream, proxy = pair
    upstream.answer(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + WORD + ending, close=True)
    response = ask(proxy, post())
    assert (response.body, proxy.record(response.id)["outcome"]) == (WORD + ending, outcome)


def test_a_client_that_hangs_up_at_done_has_not_aborted(pair):
    upstream, proxy = pair
    upstream.answer(STREAM_HEAD + chunk(WORD + DONE))
    with connect(proxy) as client:
        client.send(post())
        head = client.head()
        next(client.chunks())
    assert proxy.record(head.id)["outcome"] == "ok"


def test_300_streams_run_at_once(pair):
    upstream, proxy = pair
    everyone = threading.Barrier(300)

    def script(peer):
        peer.message()
        everyone.wait(60)
        peer.send(STREAM_HEAD + chunk(WORD) + END)

    upstream.script = script
    clients = [connect(proxy) for _ in range(300)]
    for client in clients:
        client.send(post())
    for client in clients:
        with client:
            assert client.message().body == WORD


def test_a_stream_outlives_every_timeout(relay, upstream):
    def script(peer):
        peer.message()
        for piece in [STREAM_HEAD, *[chunk(WORD)] * 25, chunk(DONE) + END]:
            peer.send(piece)
            time.sleep(0.05)

    upstream.script = script
    names = ("connect", "first-byte", "silence", "client", "head", "idle", "upstream-idle")
    proxy = relay(upstream.url, *(f"--{name}-timeout=800ms" for name in names))
    assert ask(proxy, post()).body.endswith(DONE)


def test_cookies_are_passed_on_and_never_kept(relay, upstream):
    proxy = relay(f"localhost:{upstream.port}")
    upstream.answer(b"HTTP/1.1 200 OK\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 0\r\n\r\n")
    assert ask(proxy, GET).headers[:2] == [(b"Set-Cookie", b"a=1"), (b"Set-Cookie", b"b=2")]
    ask(proxy, GET)
    assert upstream.requests[1].headers == [(b"Host", b"localhost:%d" % upstream.port)]


@pytest.mark.parametrize("encoding", [b"gzip", b"zstd"])
def test_compressed_bodies_are_the_same_bytes(pair, encoding):
    upstream, proxy = pair
    sent, answer = random.Random(1).randbytes(5000), gzip.compress(WORD * 3)
    upstream.answer(STREAM_HEAD[:-2] + b"Content-Encoding: gzip\r\n\r\n" + chunk(answer) + END)
    response = ask(proxy, post(body=sent, headers=b"Content-Encoding: %b\r\n" % encoding))
    assert (upstream.requests[0].body, upstream.requests[0].header(b"content-encoding")) == (sent, encoding)
    assert (response.body, proxy.record(response.id)["chunks"]) == (answer, 3)


def test_no_header_is_invented(pair):
    upstream, proxy = pair
    assert [name for name, _ in ask(proxy, GET).headers] == [b"Content-Length", ID]
    assert [name for name, _ in upstream.requests[0].headers] == [b"Host"]


def test_headers_keep_their_bytes_and_only_hop_by_hop_ones_go(pair):
    upstream, proxy = pair
    kept = [
        (b"x-a", b"1"),
        (b"X-B", "héllo ☃".encode()),
        (b"X-A", b"\xff"),
        (b"X-Empty", b""),
        (b"X-Big", b"b" * 16384),
    ]
    dropped = b"Connection: X-Hop, Content-Length\r\nX-Hop: 1\r\n"
    dropped += b"Keep-Alive: timeout=5\r\nTE: trailers\r\nUpgrade: h2c\r\n"
    fields = b"".join(b"%b: %b\r\n" % field for field in kept) + dropped
    upstream.answer(b"HTTP/1.1 299 Very Fine\r\n%bContent-Length: 2\r\n\r\nok" % fields)
    response = ask(proxy, post(body=b"hi", headers=fields))
    assert upstream.requests[0].headers[1:] == response.headers[:-1] == [*kept, (b"Content-Length", b"2")]
    assert response.line == b"HTTP/1.1 299 Very Fine"


def test_an_h2c_offer_does_not_lose_the_body(pair):
    upstream, proxy = pair
    ask(
        proxy,
        post(
            body=b"hi",
            headers=b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: x\r\n",
        ),
    )
    assert (upstream.requests[0].body, upstream.requests[0].header(b"upgrade")) == (b"hi", None)


@pytest.mark.parametrize(
    ("line", "forwarded"),
    [
        ("GET /model/a%3A0%2Fb?k=%2F", None),
        ("GET //v1/x/../y", None),
        ("GET /metrics", None),
        ("GET /é?", None),
        ("OPTIONS *", None),
        ("UNHEARD-OF /x", None),
        ("GET http://elsewhere.invalid/x?y", "GET /x?y"),
        ("GET http://elsewhere.invalid", "GET /"),
    ],
)
def test_the_method_and_target_are_unchanged(pair, line, forwarded):
    upstream, proxy = pair
    assert ask(proxy, f"{line} HTTP/1.1\r\nHost: elsewhere.invalid\r\n\r\n".encode()).body == b"ok"
    assert upstream.requests[0].line.decode() == f"{forwarded or line} HTTP/1.1"


@pytest.mark.parametrize(
    ("prefix", "target", "forwarded"),
    [("/base/", "/v1/x", "/base/v1/x"), ("/v1", "/v1/x", "/v1/x"), ("/api/v1/", "/x", "/api/v1/x")],
)
def test_the_upstreams_path_is_a_prefix_but_v1_is_not_doubled(relay, upstream, prefix, target, forwarded):
    ask(relay(upstream.url + prefix), post(target))
    assert upstream.requests[0].line.split()[1].decode() == forwarded


def test_two_taps_know_each_other_and_the_caller_gets_one_id(pair, start):
    _, inner = pair
    outer = start(Proxy, inner.url + "/v1")
    response = ask(outer, post())
    assert [name for name, _ in response.headers].count(ID) == 1
    assert inner.record(outer.record(response.id)["upstream_tap_id"])["path"] == "/v1/chat/completions"
    assert "ends in /v1" in outer.stderr


def test_responses_without_a_body_keep_the_connection_usable(pair):
    upstream, proxy = pair
    with connect(proxy) as client:
        for method, answer in [
            (b"GET", b"307 Temporary Redirect\r\nLocation: /next\r\nContent-Length: 0"),
            (b"HEAD", b"200 OK\r\nContent-Length: 1234"),
            (b"GET", b"204 No Content"),
            (b"GET", b"304 Not Modified\r\nContent-Length: 7"),
        ]:
            upstream.answer(b"HTTP/1.1 %b\r\n\r\n" % answer)
            client.send(GET.replace(b"GET", method))
            head = client.head()
            assert b"\r\n".join([head.line, *map(b": ".join, head.headers[:-1])]) == b"HTTP/1.1 " + answer
    assert len(upstream.requests) == 4


def test_an_http_10_client_gets_no_chunked_framing(pair):
    upstream, proxy = pair
    upstream.answer(STREAM_HEAD + chunk(WORD) + chunk(DONE) + END)
    response = ask(proxy, b"GET / HTTP/1.0\r\n\r\n")
    assert (response.header(b"transfer-encoding"), response.body) == (None, WORD + DONE)


def test_chunk_boundaries_and_trailers_are_kept(pair):
    upstream, proxy = pair
    upstream.answer(STREAM_HEAD + chunk(b"a") + chunk(b"bc") + b"0\r\nX-Sum: 3\r\n\r\n")
    with connect(proxy) as client:
        client.send(b"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"hi") + END)
        client.head()
        assert (list(client.chunks()), client.trailers) == ([b"a", b"bc"], b"X-Sum: 3\r\n")
    assert upstream.requests[0].body == b"hi"


def test_100_continue_is_answered_though_upstream_never_does(pair):
    upstream, proxy = pair
    with connect(proxy) as client:
        client.send(post(body=b"hi", headers=b"Expect: 100-continue\r\n")[:-2])
        assert client.head().status == 100
        assert client.ask(b"hi").body == b"ok"
    assert upstream.requests[0].body == b"hi"


def test_early_hints_are_passed_on(pair):
    upstream, proxy = pair
    upstream.answer(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK)
    with connect(proxy) as client:
        client.send(GET)
        assert (client.head().status, client.message().body) == (103, b"ok")


def test_pipelined_requests_are_answered_in_order(pair):
    upstream, proxy = pair
    upstream.script = lambda peer: peer.send(OK[:-2] + peer.message().body)
    with connect(proxy) as client:
        client.send(b"".join(post(body=b"%02d" % number) for number in range(50)))
        assert [int(client.message().body) for _ in range(50)] == list(range(50))


def test_bytes_beyond_a_response_reach_nobody(pair):
    upstream, proxy = pair
    upstream.answer(OK + OK.replace(b"ok", b"no"))
    with connect(proxy) as client:
        assert [client.ask(GET).body for _ in range(3)] == [b"ok"] * 3


def test_a_30_mb_upload_is_streamed_and_its_model_found(pair):
    upstream, proxy = pair
    begun = threading.Event()

    def script(peer):
        head = peer.head()
        peer.file.peek(1)
        begun.set()
        peer.send(
            b"HTTP/1.1 200 OK\r\nContent-Length: 32\r\n\r\n"
            + hashlib.sha256(peer.message(head).body).digest()
        )

    upstream.script = script
    body = json.dumps(
        {"messages": [{"model": "no", "content": 'a "quote"\n' * 2_400_000}], "model": "last"}
    ).encode()
    with connect(proxy) as client:
        request = post(body=body)
        client.send(request[:1000])
        assert begun.wait(20)
        response = client.ask(request[1000:])
    assert (response.body, proxy.record(response.id)["model"]) == (hashlib.sha256(body).digest(), "last")


def test_an_answer_that_interrupts_an_upload_is_delivered(pair):
    upstream, proxy = pair

    def script(peer):
        peer.head()
        peer.send(b"HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nbig")
        return False

    upstream.script = script
    assert fetch(proxy.port, "POST", "/", b"x" * 20_000_000)[::2] == (413, b"big")


def test_a_6_mb_event_passes(pair):
    upstream, proxy = pair
    body = WORD + delta(content="x" * 6_000_000) + WORD
    upstream.answer(STREAM_HEAD + chunk(body) + END)
    response = ask(proxy, post())
    assert (response.body == body, proxy.record(response.id)["chunks"]) == (True, 3)


def test_idle_upstream_connections_are_reused_and_expire_before_five_seconds(relay, upstream):
    proxy = relay(upstream.url)
    ask(proxy, post())
    ask(proxy, post())
    (peer,) = upstream.peers
    wait_for(lambda: peer.file.closed, 4.5)


def test_a_connection_that_upstream_has_closed_is_not_used(relay, upstream):
    proxy = relay(upstream.url)
    upstream.answer(OK, close=True)
    for _ in range(3):
        assert ask(proxy, post()).status == 200
        time.sleep(0.2)


@pytest.mark.parametrize(
    ("request_", "status", "seen"), [(post(), 502, 2), (GET, 200, 3)], ids=["POST", "GET"]
)
def test_only_a_safe_request_is_sent_again(relay, upstream, request_, status, seen):
    def script(peer):
        upstream.requests.append(peer.message())
        return len(upstream.requests) != 2 and peer.send(OK)

    upstream.script = script
    proxy = relay(upstream.url)
    ask(proxy, GET)
    assert (ask(proxy, request_).status, len(upstream.requests)) == (status, seen)


def test_a_websocket_is_relayed_both_ways(relay, upstream):
    def script(peer):
        upstream.requests.append(peer.head())
        peer.send(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nhello"
        )
        while data := peer.file.read1(65536):
            peer.send(data)

    upstream.script, payload = script, random.Random(2).randbytes(8_000_000)
    proxy = relay(upstream.url, "--silence-timeout=200ms", "--first-byte-timeout=600ms")
    with connect(proxy) as client:
        client.send(GET[:-2] + b"Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n")
        head = client.head()
        assert (head.status, head.header(b"upgrade"), client.file.read(5)) == (101, b"websocket", b"hello")
        time.sleep(0.8)
        threading.Thread(target=client.send, args=(payload,)).start()
        assert client.file.read(len(payload)) == payload
    assert upstream.requests[0].header(b"upgrade") == b"websocket"
    assert (proxy.record()["outcome"], proxy.record()["status"], proxy.record()["stream"]) == (
        "ok",
        101,
        False,
    )


def test_forwarded_headers_pass_untouched_by_default(pair):
    upstream, proxy = pair
    ask(proxy, GET[:-2] + b"X-Forwarded-For: 192.0.2.1\r\n\r\n")
    assert upstream.requests[0].headers[1:] == [(b"X-Forwarded-For", b"192.0.2.1")]


def test_the_options_that_change_headers(relay, upstream):
    proxy = relay(upstream.url, "--preserve-host", "--forwarded-headers", "--unbuffer")
    assert ask(proxy, GET).header(b"x-accel-buffering") is None
    upstream.answer(STREAM_HEAD + END)
    response = ask(proxy, GET[:-2] + b"X-Forwarded-For: 192.0.2.1\r\nAccept-Encoding: gzip\r\n\r\n")
    assert response.header(b"x-accel-buffering") == b"no"
    assert dict(upstream.requests[1].headers) == {
        b"Host": b"caller",
        b"Accept-Encoding": b"identity",
        b"X-Forwarded-For": b"192.0.2.1, 127.0.0.1",
        b"X-Forwarded-Proto": b"http",
        b"X-Forwarded-Host": b"caller",
    }


HTTPBIN = """GET /get?a=1&a=%2F, POST /post, PUT /put, PATCH /patch, DELETE /delete, HEAD /html, OPTIONS /get,
GET /headers, GET /status/418, GET /status/204, GET /status/503, GET /redirect/2,
GET /cookies/set?a=1&b=2, GET /cookies, GET /gzip, GET /deflate, GET /brotli, GET /stream/5,
GET /stream-bytes/9000?seed=1, GET /range/99, GET /bytes/2000?seed=1,
GET /drip?duration=0.1&numbytes=4&delay=0, GET /image/png, GET /encoding/utf8, GET /etag/x,
GET /basic-auth/a/b, GET /response-headers?X-A=1&X-A=2, POST /anything/a%20b, GET /missing"""


@pytest.mark.slow
def test_httpbin_answers_the_same_direct_and_proxied(relay):
    import httpbin
    from werkzeug.serving import make_server

    server = make_server("127.0.0.1", 0, httpbin.app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    proxy = relay(f"127.0.0.1:{server.port}", "--preserve-host")

    def seen(port, method, target):
        body = b'{"a": 1}' if method[0] == "P" else None
        status, headers, body = fetch(port, method, target, body, {"Host": "bin", "Cookie": "c=3"})
        headers = [field for field in headers if field[0] not in ("Date", "Connection", ID.decode())]
        return status, sorted(headers), gzip.decompress(body) if target == "/gzip" else body

    try:
        for line in HTTPBIN.split(","):
            assert seen(proxy.port, *line.split()) == seen(server.port, *line.split()), line
    finally:
        server.shutdown()
