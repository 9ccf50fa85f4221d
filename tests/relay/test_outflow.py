"""The read-write-stamp step on real sockets, driven by hand."""

import asyncio
import socket
from time import monotonic
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokengap.core import kernel
from tokengap.core import short_path as straight
from tokengap.core.wire import Wire
from tokengap.http import bodies
from tokengap.relay.outflow import Outflow, QueueTotal


def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = socket.create_connection(listener.getsockname())
        return near, listener.accept()[0]


async def relay(pieces):
    """What the client gets, and the reads that are measured, when each piece comes as one read."""
    (ours, server), (toward, client), seen = tcp_pair(), tcp_pair(), []
    kernel.prepare(server)
    kernel.ask_for_stamps(ours)
    upstream, downstream, began = Wire(ours), Wire(toward), monotonic()
    observation = SimpleNamespace(see=seen.extend, waiting=False, requested_at=began)
    watch = SimpleNamespace(looked_at=began, blind_after=began + 60)
    outflow = Outflow(upstream, downstream, bodies.Chunked(), observation, watch, QueueTotal(), chunked=True)
    upstream.on_data = outflow.on_data
    outflow.start(b"head ", b"", [])
    for piece in pieces:
        server.sendall(piece)
        for _ in range(3):
            await asyncio.sleep(0)
    await asyncio.sleep(0.002)
    outflow.upstream_left(complete=True)
    upstream.close()
    downstream.close()
    with server, client, client.makefile("rb") as received:
        return received.read(), seen, began


looks_like_framing = st.lists(
    st.sampled_from([b"a", b"\r\n", b"1\r\nx\r\n", b"0\r\n\r\n"]), min_size=1, max_size=4
)


@given(st.lists(st.tuples(looks_like_framing.map(b"".join), st.sampled_from([0, 0, 1, 3, -2])), max_size=8))
def test_the_short_path_and_the_general_one_keep_bytes_and_order(chunks):
    framed = [(bodies.chunk(payload), cut) for payload, cut in chunks]
    pieces = [piece for data, cut in framed for piece in (data[:cut], data[cut:]) if piece]
    received, seen, _ = asyncio.run(relay(pieces))
    assert received == b"head " + b"".join(pieces)
    assert b"".join(payload for payload, _ in seen) == b"".join(payload for payload, _ in chunks)


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_wall_clock_leaves_stamps_in_order(monkeypatch, step):
    offset = kernel.wall_offset() + step
    for module in (kernel, straight):
        monkeypatch.setattr(module, "wall_offset", lambda: offset)
    holder = kernel.hold_stamps_on()
    _, seen, began = asyncio.run(relay([bodies.chunk(b"a"), bodies.chunk(b"b") * 2] * 20))
    holder.close()
    arrivals = [arrived_at for _, (arrived_at, _, _) in seen]
    assert (len(seen) > 1, arrivals) == (True, sorted(arrivals))
    assert all(began <= arrived_at <= sent_at for _, (arrived_at, sent_at, _) in seen)
