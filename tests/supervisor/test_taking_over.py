"""Take-overs that go wrong, or cross with something else. One process must always serve."""

import os
import signal
import socket
from http.client import HTTPConnection, RemoteDisconnected

import pytest

from tests.support.events import DONE
from tests.support.processes import Proxy, Starting, accepts, get, is_gone, procps, run, wait_for
from tests.support.sockets import END, OK, Peer, ask, begin_stream, chunk, post


def taking_over(old):
    return ["--listen", old.url, "--admin-listen", old.admin, "--take-over"]


def held_at_its_start(start, upstream, old):
    """A successor that has the sockets, and its worker, which is frozen before it is up."""
    new = start(Starting, upstream.url, *taking_over(old))
    (worker,) = new.wait_until(new.workers)
    os.kill(worker, signal.SIGSTOP)
    # When a parent dies, the kernel hangs up on its child only if that has stopped already.
    wait_for(lambda: procps("ps", "-o", "stat=", "-p", worker).startswith("T"))
    return new, worker


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name
)
def test_a_successor_that_is_stopped_while_it_starts_leaves_the_old_one_serving(start, upstream, number):
    old = start(Proxy, upstream.url)
    new, worker = held_at_its_start(start, upstream, old)
    new.process.send_signal(number)
    new.process.wait(20)
    wait_for(lambda: is_gone(worker))
    assert ("serves on" in new.stderr) == (number != signal.SIGKILL)
    assert (ask(old, post()).status, get(old.admin + "/readyz")[0]) == (200, 200)
    assert "taken over" not in old.stderr
    start(Proxy, upstream.url, *taking_over(old))
    assert old.process.wait(20) == 0


def test_a_successor_whose_worker_dies_exits_with_one(start, upstream):
    old = start(Proxy, upstream.url)
    new, worker = held_at_its_start(start, upstream, old)
    os.kill(worker, signal.SIGKILL)
    assert new.process.wait(20) == 1
    assert ask(old, post()).status == 200


def test_an_old_one_that_exits_meanwhile_leaves_its_socket_file_to_the_successor(
    start, upstream, tmp_path_factory
):
    path = tmp_path_factory.mktemp("u") / "in"
    old = start(Proxy, upstream.url, f"--listen=unix:{path}")
    new, worker = held_at_its_start(start, upstream, old)
    assert old.stop() == 0
    with Peer(socket.socket(socket.AF_UNIX)) as client:
        client.sock.connect(str(path))
        os.kill(worker, signal.SIGCONT)
        assert client.ask(post()).status == 200
    assert (new.stop(), path.exists()) == (0, False)


def test_the_later_of_two_successors_takes_over_from_the_earlier(start, upstream):
    old = start(Proxy, upstream.url)
    first, worker = held_at_its_start(start, upstream, old)
    second = start(Starting, upstream.url, *taking_over(old))
    wait_for(lambda: "socket:" in procps("ls", "-l", f"/proc/{second.process.pid}/fd"))
    os.kill(worker, signal.SIGCONT)
    assert (old.process.wait(20), first.process.wait(20)) == (0, 0)
    assert ask(old, post()).status == 200
    assert second.process.poll() is None


@pytest.mark.parametrize("stopped", [False, True], ids=["serving", "about to drain"])
def test_a_kept_admin_connection_leaves_the_old_one_while_it_drains(start, upstream, stopped):
    def scrape():
        """As Prometheus does, it makes a new connection once the old one is closed."""
        try:
            scraper.request("GET", "/metrics")
            return scraper.getresponse().read()
        except (RemoteDisconnected, ConnectionError):
            scraper.close()
            return b""

    old = start(Proxy, upstream.url, "--drain-delay=1m")
    client, server = begin_stream(old, upstream)
    scraper = HTTPConnection(old.admin.removeprefix("http://"), timeout=30)
    assert scrape()
    if stopped:
        old.process.terminate()
        wait_for(lambda: get(old.admin + "/readyz")[0] == 503)
    new = start(Proxy, upstream.url, *taking_over(old))
    upstream.answer(OK)
    for attempt in range(10):  # the old worker goes on accepting for a moment
        ask(new, post(body=b'{"model": "after-%d"}' % attempt))
        wait_for(lambda n=attempt: len(old.records()) + len(new.records()) > n)
        if new.records():
            break
    wait_for(lambda: b'model="%s"' % new.record()["model"].encode() in scrape())
    scraper.close()
    server.send(chunk(DONE) + END)
    assert list(client.chunks()) == [DONE]


def test_one_that_drains_does_not_stand_in_the_way_of_its_ports_next_owners(start, upstream):
    first = start(Proxy, upstream.url)
    with begin_stream(first, upstream)[0]:
        first.process.terminate()
        wait_for(lambda: not accepts(first.port))
        second = start(Proxy, upstream.url, "--listen", first.url)
        start(Proxy, upstream.url, *taking_over(second))
        assert second.process.wait(20) == 0


FAILING_ONCE = """
from tokengap.supervisor import handover

def fail(listen, sound=handover._meeting_address):
    handover._meeting_address = sound
    return int("a secret")

handover._meeting_address = fail
"""


def test_a_bug_in_offering_the_ports_is_no_take_over(start, upstream, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAILING_ONCE)
    old = start(Proxy, upstream.url, env={"PYTHONPATH": str(tmp_path)})
    wait_for(lambda: "a bug in tokengap: ValueError" in old.stderr)
    assert (ask(old, post()).status, "taken over" in old.stderr) == (200, False)
    start(Proxy, upstream.url, *taking_over(old))
    assert old.process.wait(20) == 0


def test_a_port_that_no_tokengap_hands_over_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = f"--listen={taken.getsockname()[1]}", "--admin-listen=0", "--take-over"
        done = run("serve", "--upstream=127.0.0.1:1", *flags)
    assert (done.returncode, "was not handed over" in done.stderr) == (2, True)
