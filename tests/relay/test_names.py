"""A resolver that is slow, down or has news."""

import asyncio
import socket
import time

import pytest
import uvloop

from tests.support.processes import wait_for
from tests.support.sockets import OK, Upstream, ask, post
from tokengap.relay import names

TRY_AGAIN = socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
NO_SUCH_NAME = socket.gaierror(socket.EAI_NONAME, "Name or service not known")


class Resolver:
    """`answer` is a list of addresses or an error. A look-up lasts for as long as it is None."""

    def __init__(self):
        self.answer, self.lookups = ["127.0.0.1"], 0

    async def getaddrinfo(self, host, port, **_):
        self.lookups += 1
        while self.answer is None:
            await asyncio.sleep(0.01)
        if isinstance(self.answer, Exception):
            raise self.answer
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in self.answer]


@pytest.fixture
def resolver(monkeypatch):
    resolver = Resolver()
    monkeypatch.setattr(uvloop.Loop, "getaddrinfo", resolver.getaddrinfo)
    monkeypatch.setattr(names, "FRESH_SECONDS", 0)
    return resolver


@pytest.fixture
def proxy(relay, upstream, resolver):
    return relay(f"llm.invalid:{upstream.port}", "--upstream-idle-timeout=0", "--connect-timeout=1s")


@pytest.fixture
def new_home(upstream):
    with Upstream(("127.0.0.2", upstream.port)) as other:
        other.answer(OK.replace(b"\nok", b"\nhi"))
        yield


@pytest.mark.parametrize("trouble", [None, TRY_AGAIN], ids=["hangs", "fails"])
def test_the_last_address_is_used_while_the_resolver_is_in_trouble(
    proxy, resolver, new_home, caplog, trouble
):
    assert ask(proxy, post()).body == b"ok"
    resolver.answer = trouble
    assert [ask(proxy, post()).body for _ in range(5)] == [b"ok"] * 5
    assert "its last address is used" in caplog.text if trouble else resolver.lookups == 2
    resolver.answer = ["127.0.0.3", "127.0.0.2"]  # the first refuses
    wait_for(lambda: ask(proxy, post()).body == b"hi")


def test_an_address_that_refuses_is_looked_up_again_at_once(proxy, upstream, resolver, new_home, monkeypatch):
    monkeypatch.setattr(names, "FRESH_SECONDS", 60)
    monkeypatch.setattr(names, "PATIENCE_SECONDS", 1)
    assert [ask(proxy, post()).body for _ in range(2)] == [b"ok"] * 2
    assert resolver.lookups == 1
    upstream.__exit__()
    resolver.answer = ["127.0.0.2"]
    assert ask(proxy, post()).body == b"hi"


def test_an_address_that_does_not_answer_is_passed_over(proxy, upstream, resolver):
    full = socket.create_server(("127.0.0.2", upstream.port), backlog=0)
    with full, socket.create_connection(full.getsockname()):  # the kernel ignores any more
        resolver.answer = ["127.0.0.2", "127.0.0.3", "127.0.0.1"]
        assert ask(proxy, post()).body == b"ok"
    resolver.answer = ["127.0.0.2", "127.0.0.3"]
    wait_for(lambda: b"Connection refused" in ask(proxy, post()).body)


def test_the_address_of_a_name_that_is_gone_is_not_used(proxy, resolver):
    assert ask(proxy, post()).body == b"ok"
    resolver.answer = NO_SUCH_NAME
    wait_for(lambda: ask(proxy, post()).status == 502)
    assert ask(proxy, post()).error["code"] == "upstream_dns"


def test_with_no_last_address_the_resolver_is_named(proxy, resolver):
    resolver.answer = TRY_AGAIN
    assert ask(proxy, post()).error["code"] == "upstream_dns"
    resolver.answer, began = None, time.monotonic()
    response = ask(proxy, post())
    assert (response.status, time.monotonic() - began > 0.9) == (504, True)
    assert "name was not resolved in 1 s" in response.error["message"]
