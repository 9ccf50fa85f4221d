"""Too many connections, or too much work: requests are served or refused, and upstream is not blamed."""

import resource
import socket
import ssl
import threading
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.support.events import WORD
from tests.support.processes import Proxy, wait_for
from tests.support.sockets import Upstream, ask, begin_stream, chunk, connect, post
from tokengap.core.tls import Tls


def test_idle_connections_cannot_lock_a_request_out(start, upstream):
    proxy = start(
        Proxy, upstream.url, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    )
    running, server = begin_stream(proxy, upstream)
    upstream.answer(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    for kind in ("silent", "half a head", "kept alive"):
        with ExitStack() as stack:
            idle = []
            for _ in range(400):
                idle.append(stack.enter_context(connect(proxy)))
                if kind == "kept alive":
                    assert idle[-1].ask(post()).status == 200
                elif kind == "half a head":
                    idle[-1].send(post()[:20])
            assert ask(proxy, post()).status == 200
            assert idle[0].is_closed() if kind == "kept alive" else idle[0].message().status == 503
            assert idle[-1].ask(post()[20 if kind == "half a head" else 0 :]).status == 200
    with running:
        server.send(chunk(WORD))
        assert next(running.chunks()) == WORD
    wait_for(lambda: "closing idle connections" in proxy.stderr)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_a_queue_of_handshakes_is_ours_and_holds_up_no_stream(relay, certificates, monkeypatch, version):
    def costly(tls, data, decrypt=Tls.decrypt):
        if data and not tls.established:
            assert go_on.wait(20)
            time.sleep(0.04)
        return decrypt(tls, data)

    def context(*, cafile, create=ssl.create_default_context):
        made = create(cafile=cafile)
        made.maximum_version = version
        return made

    go_on = threading.Event()
    monkeypatch.setattr(ssl, "create_default_context", context)
    with Upstream(certificate=certificates.server) as upstream, ExitStack() as stack:
        flags = [f"--upstream-ca={certificates.ca}", "--connect-timeout=1s"]
        proxy = relay(f"https://127.0.0.1:{upstream.port}", *flags)
        running, server = begin_stream(proxy, upstream)
        upstream.answer(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        monkeypatch.setattr(Tls, "decrypt", costly)
        clients = [stack.enter_context(connect(proxy)) for _ in range(60)]
        for client in clients:
            client.send(post())
        with running:
            server.send(chunk(WORD))
            assert next(running.chunks()) == WORD
        go_on.set()
        answers = [client.message() for client in clients]
    assert Counter(answer.status for answer in answers).keys() == {200, 503}
    refused = next(answer for answer in answers if answer.status == 503)
    assert (refused.error["code"], proxy.record(refused.id)["outcome"]) == ("overloaded", "rejected")


def test_a_freeze_of_ours_is_no_connect_timeout(relay, certificates):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.server)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        proxy = relay(url, f"--upstream-ca={certificates.ca}", "--connect-timeout=800ms")
        with connect(proxy) as client:
            client.send(post())
            sock, thawed = listener.accept()[0], proxy.freeze()
            time.sleep(1)
            thawed.set()
            with context.wrap_socket(sock, server_side=True) as server:
                server.recv(1000)
                server.sendall(b"HTTP/1.1 204 Fine\r\n\r\n")
                assert client.head().status == 204
