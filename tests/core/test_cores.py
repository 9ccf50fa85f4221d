"""Both cores do the same as each other, and as Outflow does without one."""

import asyncio
import errno
import os
import socket
import time
from time import monotonic

import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.processes import missing
from tests.support.schedules import Play, tcp_pair, unread_bytes, until
from tokengap.core import kernel
from tokengap.core.choice import WHY_NOT_NATIVE
from tokengap.core.fast_path import MAX_NOTED_BYTES
from tokengap.http import bodies

FAST_PATHS = {"python": "PythonFastPath", "native": "NativeFastPath"}
SCHEDULES = int(os.environ.get("TOKENGAP_TEST_SCHEDULES", 60))


@pytest.fixture(autouse=True, scope="module")
def _both_cores():
    if WHY_NOT_NATIVE:
        missing(WHY_NOT_NATIVE)
    with kernel.hold_stamps_on():
        assert kernel.gives_stamps()
        yield


@pytest.fixture(params=FAST_PATHS)
def core(request):
    return request.param


looks_like_framing = st.lists(st.sampled_from([b"a", b"\r\n", b"1\r\nx\r\n", b"0\r\n\r\n"]), min_size=1)
payloads = looks_like_framing.map(b"".join) | st.integers(1, 6000).map(lambda size: b"z" * size)
size_lines = st.sampled_from([b"%x"] * 8 + [b"%X", b"%08x", b"%09x", b"%x;a=b", b"%x "])
chunks = st.builds(lambda line, data: line % len(data) + b"\r\n" + data + b"\r\n", size_lines, payloads)
oddities = st.binary(min_size=1, max_size=6) | st.sampled_from(
    [
        b"0\r\n\r\n",
        b"0\r\nA: b\r\n\r\nmore",
        b"ffffffff\r\na\r\n",
        b"1\r\nab\r\n",
        b"1\na\n",
        b"-1\r\n",
        b"\r\n",
    ]
)


@st.composite
def schedules(draw):
    between = st.lists(
        st.sampled_from([("visit",), ("settle",), ("read", 100), ("read", 100_000)]), max_size=3
    )
    steps = [("visit",)]
    for _ in range(draw(st.integers(0, 12))):
        data = b"".join(draw(st.lists(chunks, min_size=1, max_size=3)))
        if draw(st.integers(0, 15)) == 15:
            data += draw(oddities)
        cut = draw(st.sampled_from([0, 0, 0, 1, 3, -1, -2, -3]))
        for piece in filter(None, (data[:cut], data[cut:])):
            steps += [("send", piece), *draw(between)]
    return [*steps, ("end", draw(st.sampled_from(["close", "reset", "leave"])))]


async def perform(core, steps, **framing):
    play = Play(core, **framing)
    for name, *arguments in steps:
        await getattr(play, name)(*arguments)
    return play


@settings(max_examples=SCHEDULES)
@given(schedules(), st.booleans(), st.booleans())
def test_any_schedule_gives_the_same_bytes_notes_and_ending(steps, chunked_in, chunked_out):
    framing = {"chunked_in": chunked_in, "chunked_out": chunked_out}
    plays = [uvloop.run(perform(core, steps, **framing)) for core in (None, *FAST_PATHS)]
    left = steps[-1] == ("end", "leave")
    assert left or len({play.ending for play in plays}) == 1
    for play in plays:
        payload, used = (bodies.Chunked() if chunked_in else bodies.Body()).decode(play.sent)
        assert play.measured == payload
        delivered = bodies.Chunked().decode(play.received)[0] if chunked_out else play.received
        assert payload.startswith(delivered) if left else delivered == payload
        if chunked_in == chunked_out and not left and play.ending != "malformed":
            assert play.received == play.sent[:used]
        arrivals = [arrived_at for _, (arrived_at, _, _) in play.reads]
        assert arrivals == sorted(arrivals)
        assert all(play.requested_at <= arrived_at <= sent_at for _, (arrived_at, sent_at, _) in play.reads)


@pytest.mark.parametrize("chunked_in", [True, False])
@pytest.mark.parametrize("chunked_out", [True, False])
def test_the_chosen_core_relays_what_simply_flows(core, chunked_in, chunked_out):
    steps = [("visit",), *[("send", bodies.chunk(b"a")), ("settle",), ("read",)] * 5, ("end", "close")]
    play = uvloop.run(perform(core, steps, chunked_in=chunked_in, chunked_out=chunked_out))
    assert play.fast_reads == {FAST_PATHS[core]: 5}


def test_a_core_stops_at_what_is_unusual_and_takes_over_again(core):
    pieces = [b"1\r\na\r\n", b"1\r\nb\r\n1\r\n", b"c\r\n", b"1\r\nd\r\n"]

    async def run():
        play = Play(core)
        for piece, expected in zip(pieces, [b"a", b"ab", b"abc", b"abcd"], strict=True):
            await play.visit()
            await play.send(piece)
            await until(lambda expected=expected: play.outflow.collect() and play.measured == expected)
        await play.end("close")
        return play

    play = uvloop.run(run())
    assert (play.received, play.fast_reads) == (b"".join(pieces), {FAST_PATHS[core]: 3})


def test_after_a_split_chunk_the_relay_gives_the_stream_back_without_a_visit(core):
    pieces = [b"1\r\n", b"a\r\n", b"1\r\nb\r\n", b"1\r\nc\r\n", b"1\r\nd\r\n"]

    async def run():
        play = Play(core)
        await play.visit()
        for piece in pieces:
            await play.send(piece)
            while play.received != play.sent:
                await play.read()
                await asyncio.sleep(0)
        await play.end("close")
        return play

    play = uvloop.run(run())
    assert (play.measured, play.fast_reads) == (b"abcd", {FAST_PATHS[core]: 2})


def test_a_stream_that_the_core_cannot_take_is_relayed_without_it(caplog):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async def run():
        play = Play("native")
        play.start_fast_path, play.may_go_to_core = refuse, True
        for _ in range(3):
            await play.send(bodies.chunk(b"a"))
            await play.settle()
        await play.send(bodies.last_chunk())
        await play.end("close")
        return play

    play = uvloop.run(run())
    assert (play.received, play.ending) == (play.sent, "whole")
    assert caplog.text.count("the core cannot take it") == 1


def test_a_core_hands_over_its_notes_before_they_grow_large(core):
    async def run():
        play = Play(core)
        await play.visit()
        while not play.reads:
            assert len(play.sent) < 2 * MAX_NOTED_BYTES
            await play.send(bodies.chunk(bytes(500)))
            while len(play.received) < len(play.sent):
                await play.read()
                await asyncio.sleep(0)
        await play.end("close")

    uvloop.run(run())


def test_only_the_compiled_core_relays_while_python_is_busy(core):
    async def run():
        play = Play(core)
        await play.visit()
        for _ in range(3):
            play.server.send(bodies.chunk(b"a"))
            time.sleep(0.1)
        await play.read()
        early = play.received
        await play.end("close")
        return early, play

    early, play = uvloop.run(run())
    if core == "native":
        assert early == bodies.chunk(b"a") * 3
    else:  # and then it owns up to the wait
        ((payload, (_, _, delay)),) = play.reads
        assert (early, payload, delay.paused) == (b"", b"aaa", False)


@pytest.mark.parametrize("sends", [1, 2])
def test_a_late_read_is_in_doubt_only_if_it_came_in_several_sends(core, sends):
    async def run():
        play = Play(core)
        for _ in range(sends):
            play.server.send(bodies.chunk(b"a"))
        time.sleep(0.1)
        await play.visit()
        await play.end("close")
        return play

    play = uvloop.run(run())
    ((_, (arrived_at, sent_at, delay)),) = play.reads
    assert play.fast_reads == {FAST_PATHS[core]: 1}
    assert (sent_at - arrived_at > 0.09, delay is not None) == (True, sends > 1)


def test_a_write_that_is_half_taken_goes_on_from_the_very_byte(core):
    payload = os.urandom(30_000)

    async def run():
        play = Play(core)
        play.downstream.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        await play.visit()
        await play.send(bodies.chunk(payload))
        await until(lambda: play.outflow.queue)
        assert 0 < len(play.downstream.unsent) < len(payload)
        await play.end("close")
        return play

    play = uvloop.run(run())
    assert (play.received, play.measured) == (bodies.chunk(payload), payload)


def test_silence_is_known_to_be_silence(core):
    async def run():
        play = Play(core)
        await play.visit()
        began = monotonic()
        await until(lambda: play.outflow.collect() > began)
        await play.end("close")

    uvloop.run(run())


@pytest.mark.parametrize("closed", ["upstream", "downstream"])
def test_a_closed_socket_is_never_used_under_its_reused_number(core, closed):
    """Another caller's socket gets the number. The core must neither read from it nor write to it."""

    async def run():
        old, (stranger, reused) = Play(core), tcp_pair()
        await old.visit()
        wire = getattr(old, closed)
        number, kept_open = wire.sock.fileno(), wire.sock.dup()  # so that the core's epoll still wakes for it
        wire.close()
        os.dup2(reused.fileno(), number)
        stranger.send(bodies.chunk(b"theirs"))
        await old.send(bodies.chunk(b"secret"))
        await asyncio.sleep(0.1)
        unread = unread_bytes(stranger), unread_bytes(reused)
        os.close(number)
        old.outflow.abandon()
        for each in (old.upstream, old.downstream, old.server, old.client, stranger, reused, kept_open):
            each.close()
        return unread

    assert uvloop.run(run()) == (0, len(bodies.chunk(b"theirs")))


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_wall_clock_leaves_stamps_in_order(monkeypatch, step):
    offset = kernel.wall_offset() + step
    monkeypatch.setattr(kernel, "wall_offset", lambda: offset)
    steps = [("visit",), *[("send", bodies.chunk(b"a")), ("settle",)] * 20, ("end", "close")]
    play = uvloop.run(perform("python", steps))
    arrivals = [arrived_at for _, (arrived_at, _, _) in play.reads]
    assert (len(arrivals), arrivals) == (20, sorted(arrivals))
    assert all(play.requested_at <= arrived_at <= sent_at for _, (arrived_at, sent_at, _) in play.reads)
