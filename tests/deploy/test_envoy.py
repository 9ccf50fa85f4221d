"""A real Envoy with the file that we ship, in front of the proxy and behind it."""

import json

import pytest

from tests.support.events import CHAT
from tests.support.hops import Envoy, Traefik
from tests.support.processes import Proxy, run, wait_for
from tests.support.sockets import UPGRADED, ask, open_websocket, post

pytestmark = pytest.mark.slow


def test_a_websocket_passes_on_both_sides(start, upstream):
    upstream.answer(UPGRADED + b"hello")
    with open_websocket(start(Envoy, start(Proxy, start(Envoy, upstream.port).url).port)) as client:
        assert client.file.read(5) == b"hello"


def test_an_envoy_that_speaks_http2_to_us_is_an_outage(start, simulator):
    proxy = start(Proxy, simulator.url)
    envoy = start(Envoy, proxy.port, "http2")
    assert {ask(envoy, post()).status // 100 for _ in range(6)} == {5}
    wait_for(lambda: len(proxy.records()) >= 6)
    headline = proxy.summary()["findings"][0]
    assert (headline["level"], "used HTTP/2" in headline["text"]) == ("bad", True)
    assert proxy.metric("refused_protocols_total", protocol="http2") >= 6
    assert run("report", "--check", proxy.log).returncode == 1


@pytest.mark.parametrize("place", ["behind", "in front"])
def test_envoy_is_not_blamed_for_another_hops_buffer(start, simulator, place):
    if place == "behind":
        outer = start(Envoy, start(Traefik, simulator.port, "buffering").port)
    else:
        outer = start(Traefik, start(Envoy, simulator.port).port, "buffering")
    wait_for(lambda: ask(outer, post(f"{CHAT}?tokens=1")).status == 200)
    answer = json.loads(run("probe", outer.url, "--tokens=40", "--json").stdout)
    assert (answer["finding"]["shape"], answer["finding"].get("product")) == ("whole", None)
    assert ("look between it and the model" in answer["finding"]["evidence"][-1]) == (place == "behind")
