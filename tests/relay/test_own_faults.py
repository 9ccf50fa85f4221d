"""A bug of ours is named as ours, ends one request, and quotes nothing."""

import pytest

from tests.support.events import DONE, WORD
from tests.support.sockets import END, STREAM_HEAD, ask, begin_stream, chunk, connect, post
from tokengap.http import bodies, headers, heads
from tokengap.relay.dialling import Dialling
from tokengap.relay.exchange import Exchange
from tokengap.relay.states import NEXT, State
from tokengap.relay.upstream import Pool
from tokengap.worker.observation import Observation


@pytest.fixture
def fault(monkeypatch, caplog):
    """Makes the next call of a function raise."""

    def plant(owner, name):
        sound = getattr(owner, name)

        def faulty(*_, **__):
            setattr(owner, name, sound)
            raise ValueError("Bearer sk-secret")

        monkeypatch.setattr(owner, name, faulty)

    yield plant
    logged = " ".join(record.getMessage() + (record.exc_text or "") for record in caplog.get_records("call"))
    assert ("ValueError at " in logged, "sk-secret" in logged) == (True, False)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (heads, "parse_request"),
        (headers, "for_upstream"),
        (Pool, "take"),
        (Dialling, "_open_tcp"),
        (heads, "parse_response"),
        (bodies, "of_response"),
        (Exchange, "_deadline"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_before_the_response_it_is_a_500(relay, upstream, fault, owner, name):
    proxy = relay(upstream.url, "--first-byte-timeout=500ms")
    if name == "_deadline":
        upstream.answer(b"")
    fault(owner, name)
    response = ask(proxy, post())
    assert (response.status, response.error["code"]) == (500, "proxy_error")
    assert proxy.record(response.id)["outcome"] == "proxy_error"
    upstream.answer(STREAM_HEAD + END)
    assert ask(proxy, post()).status == 200


@pytest.mark.parametrize(
    ("owner", "name"), [(bodies.Chunked, "decode"), (Pool, "give_back")], ids=["body", "end"]
)
def test_in_a_stream_it_is_not_upstreams_cut(relay, upstream, fault, owner, name):
    proxy = relay(upstream.url)
    client, server = begin_stream(proxy, upstream)
    fault(owner, name)
    with client:
        server.send(chunk(DONE) + END)
        assert proxy.record()["outcome"] == "proxy_error"


def test_a_tap_that_raises_leaves_the_websocket_open(relay, upstream, fault, monkeypatch):
    class Tap:
        from_client = from_upstream = closed = print

    monkeypatch.setattr(Observation, "upgraded", lambda *_: Tap)
    fault(Tap, "from_upstream")
    upstream.answer(b"HTTP/1.1 101 Switching\r\n\r\n" + WORD)
    with connect(relay(upstream.url)) as client:
        client.send(b"GET / HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        client.head()
        upstream.peers[0].send(DONE)
        assert client.file.read(len(WORD + DONE)) == WORD + DONE


def test_every_state_but_the_last_can_end():
    assert [state for state in State if State.ENDED not in NEXT[state]] == [State.ENDED]
