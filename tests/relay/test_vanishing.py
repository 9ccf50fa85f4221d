"""A peer whose host is gone sends nothing, not even a reset."""

import ctypes
import socket
import struct

import pytest

from tests.support.events import WORD
from tests.support.sockets import begin_stream, chunk
from tokengap.core import kernel

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not kernel.LINUX, reason="needs Linux's socket filters")]
SO_ATTACH_FILTER = 26
DROP_EVERYTHING = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))  # BPF's `return 0`


def vanish(peer):
    """This socket of the test's no longer hears anything, and so acknowledges nothing."""
    program = struct.pack("HP", 1, ctypes.addressof(DROP_EVERYTHING))
    peer.sock.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)


def test_it_is_noticed_on_either_side_and_a_live_peer_is_left_alone(relay, upstream, monkeypatch):
    monkeypatch.setattr(kernel, "PROBE_SECONDS", 1)
    monkeypatch.setattr(kernel, "PROBES", 1)
    proxies = {
        name: relay(upstream.url) for name in ("upstream", "quiet client", "busy client", "not reading")
    }
    streams = {name: begin_stream(proxy, upstream) for name, proxy in proxies.items()}
    vanish(streams["upstream"][1])
    vanish(streams["quiet client"][0])
    vanish(streams["busy client"][0])
    streams["busy client"][1].send(chunk(WORD))  # with bytes in flight the kernel does not probe
    streams["not reading"][1].send(chunk(WORD) * 5000)

    for name in ("upstream", "quiet client", "busy client"):
        record = proxies[name].record()
        assert record["outcome"] == ("upstream_cut" if name == "upstream" else "client_timeout")
        assert "vanished" in record["error"]
    assert proxies["not reading"].records() == []
