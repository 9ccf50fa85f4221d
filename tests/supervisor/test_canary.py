"""Canaries from a real proxy, through real ingresses."""

import json
import signal
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest

from tests.support.hops import Caddy, Envoy, HaProxy, Nginx, Traefik
from tests.support.processes import Proxy, free_port, get, run, wait_for
from tests.support.sockets import Upstream, ask, post

TOKEN, SECRET = "chirp-0a1b2c", "sk-3d4e5f6a7b"
GZIP = "gzip on; gzip_types text/event-stream; proxy_http_version 1.1;"
INGRESSES = {  # the program, settings that stream, settings that buffer, and the fix that must be named
    "nginx": (Nginx, "proxy_buffering off;", "", "proxy_buffering off"),
    "nginx gzip": (Nginx, GZIP + "proxy_buffering off;", GZIP, "proxy_buffering off"),
    "haproxy": (HaProxy, "option http-no-delay", "", "option http-no-delay"),
    "caddy": (Caddy, "", "encode gzip", "remove `encode`"),
    "traefik": (Traefik, "compress", "buffering", "`buffering` middleware"),
    "envoy": (Envoy, "compressor buffer", "lua", "Lua's `body()`"),
}


def watching(start, upstream, urls, *flags):
    flags = "--canary-token", TOKEN, "--canary-every", "1s", *flags
    return start(Proxy, upstream, *flags, *(f"--canary-url={url}" for url in urls))


def paths(proxy):
    return {path["url"]: path for path in json.loads(get(proxy.admin + "/api/summary")[1])["paths"]}


def rounds(proxy, url):
    """The finding of each round that ends from now on."""
    seen = paths(proxy).get(url)
    while True:
        time.sleep(0.2)
        if (path := paths(proxy).get(url)) != seen:
            yield (seen := path)


def second_round(proxy, urls):
    """The first may have begun before a change."""

    def second(url):
        found = rounds(proxy, url)
        next(found)
        return next(found)

    with ThreadPoolExecutor(len(urls)) as pool:
        return list(pool.map(second, urls))


@pytest.mark.slow
def test_each_ingress_is_red_within_two_rounds_of_buffering_and_green_after_its_fix(start, simulator):
    ports = [free_port() for _ in INGRESSES]
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    proxy = watching(start, simulator.url, urls)
    running = []
    for buffering in (False, True, False):
        with ThreadPoolExecutor(len(ports)) as pool:
            list(pool.map(lambda hop: hop.process.kill() or hop.process.wait(), running))
        running = [
            start(program, proxy.port, buffers if buffering else streams, port=port)
            for port, (program, streams, buffers, _) in zip(ports, INGRESSES.values(), strict=True)
        ]
        for url, path, (name, (*_, fix)) in zip(
            urls, second_round(proxy, urls), INGRESSES.items(), strict=True
        ):
            assert (path["up"], path["buffered"]) == (True, buffering), f"{name}: {path}"
            assert (proxy.metric("path_up", url=url), proxy.metric("path_buffered", url=url)) == (
                1,
                buffering,
            )
            if buffering:
                assert fix in path["fix"], name
                assert proxy.metric("path_hold_seconds", url=url) > 0.15
    assert proxy.records() == []
    assert proxy.stderr.count("flows again") >= len(urls)


@pytest.mark.slow
def test_nginx_raises_no_alarm_where_the_servers_header_lets_real_answers_flow(start, upstream):
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nX-Accel-Buffering: no\r\n\r\n"
    upstream.answer(
        head + b'data: {"choices": [{"delta": {"content": "a"}}]}\n\ndata: [DONE]\n\n', close=True
    )
    url = f"http://127.0.0.1:{(port := free_port())}"
    proxy = watching(start, upstream.url, [url])
    ask(proxy, post("/v1/chat/completions", b'{"stream": true}'))
    start(Nginx, proxy.port, port=port)
    assert not wait_for(lambda: (path := paths(proxy).get(url)) and path["up"] and path)["buffered"]


def test_only_a_tokengaps_canary_is_up_and_no_secret_is_shown(start, simulator):
    replica = start(Proxy, simulator.url, "--canary-token", TOKEN)
    closed = f"http://127.0.0.1:{free_port()}"
    urls = [f"{url}?key={SECRET}" for url in (replica.url, simulator.url, closed)] + [closed]
    proxy = watching(start, simulator.url, urls, "--canary-header", f"Authorization: Bearer {SECRET}")
    time.sleep(1)
    for _ in range(3):  # as a busy supervisor would be
        proxy.process.send_signal(signal.SIGSTOP)
        time.sleep(0.3)
        proxy.process.send_signal(signal.SIGCONT)
        time.sleep(0.2)
    found = wait_for(lambda: len(found := paths(proxy)) == len(urls) and found)
    assert list(found) == [replica.url, simulator.url, closed, f"{closed}#4"]
    assert [(path["up"], path["buffered"]) for path in found.values()] == [(True, False)] + [
        (False, False)
    ] * 3
    assert found[simulator.url]["text"] == "the answer is not a tokengap's canary"
    assert proxy.stderr.count(f"the canary through {closed} is down: cannot connect") == 1
    shown = proxy.stderr + json.dumps(found) + get(proxy.admin + "/metrics")[1].decode()
    assert SECRET not in shown
    assert TOKEN not in shown
    assert replica.records() == []


def test_a_url_without_a_token_is_refused():
    result = run(
        "serve",
        "--upstream=localhost:1",
        "--listen=127.0.0.1:0",
        "--admin-listen=127.0.0.1:0",
        "--canary-url=http://127.0.0.1:1",
    )
    assert (result.returncode, "--canary-url needs --canary-token" in result.stderr) == (2, True)


def test_the_canary_and_the_workers_trust_the_certificates_that_the_environment_names(start, certificates):
    with Upstream(certificate=certificates.server) as upstream:
        url, env = f"https://127.0.0.1:{(port := free_port())}", {"SSL_CERT_FILE": certificates.ca}
        flags = "--listen", port, "--tls-cert", certificates.server, "--canary-url", url
        proxy = start(Proxy, f"https://127.0.0.1:{upstream.port}", *flags, "--canary-token", TOKEN, env=env)
        with urlopen(url, context=ssl.create_default_context(cafile=certificates.ca)) as answer:
            assert answer.read() == b"ok"
        [path] = wait_for(lambda: paths(proxy)).values()
        assert path["up"]
