"""The socket options work whichever headers Python was built against, and the clocks however slow."""

import os
import runpy
import select
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.processes import ROOT, missing, need, wait_for
from tokengap.core import kernel as installed
from tokengap.core.choice import WHY_NOT_NATIVE

pytestmark = pytest.mark.skipif(not installed.LINUX, reason="these options are Linux's")


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.delattr(socket, "TCP_NOTSENT_LOWAT", raising=False)
    monkeypatch.delattr(select, "POLLRDHUP", raising=False)
    return SimpleNamespace(**runpy.run_path(installed.__file__))


@pytest.fixture
def ends():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as theirs,
        listener.accept()[0] as ours,
    ):
        ours.setblocking(False)
        yield ours, theirs


def test_a_write_blocks_soon_after_the_client_stops_reading(kernel, ends):
    ours, _ = ends
    flags = kernel.limit_unsent(ours, True)
    with pytest.raises(BlockingIOError):
        for _ in range(100_000):
            ours.send(bytes(1000), flags)
    assert kernel.undelivered_bytes(ours) < 100_000


def test_a_peer_that_left_is_seen_behind_unread_bytes(kernel, ends):
    ours, theirs = ends
    theirs.sendall(b"unread")
    assert not kernel.peer_has_left(ours)
    theirs.close()
    wait_for(lambda: kernel.peer_has_left(ours))
    assert ours.recv(100) == b"unread"


def test_stamps_are_claimed_only_if_a_read_has_one(monkeypatch):
    assert installed.gives_stamps()
    monkeypatch.setattr(installed, "ask_for_stamps", lambda sock: True)  # as gVisor answers
    monkeypatch.setattr(installed, "_TRIALS", 2)
    assert not installed.gives_stamps()


SLOW_WALL_CLOCK = """
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (clock == CLOCK_REALTIME) usleep(2000);
    return syscall(SYS_clock_gettime, clock, time);
}
"""
RELAY_ONE_CHUNK = """
import uvloop
from tests.support.schedules import Play, until

async def run():
    play = Play("native")
    await play.visit()
    await play.send(b"1\\r\\na\\r\\n")
    await until(lambda: play.outflow.collect() and play.measured)
    print(dict(play.fast_reads))

uvloop.run(run())
"""


def test_a_clock_that_is_slow_to_read_stops_neither_the_loop_nor_the_compiled_core(tmp_path):
    if WHY_NOT_NATIVE:
        missing(WHY_NOT_NATIVE)
    compile = [need("cc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "slow.so"]
    subprocess.run(compile, input=SLOW_WALL_CLOCK, text=True, check=True, env=os.environ | {"LD_PRELOAD": ""})
    env = os.environ | {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {tmp_path / 'slow.so'}"}
    command = [sys.executable, "-c", RELAY_ONE_CHUNK]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=60)
    assert done.stdout == "{'NativeFastPath': 1}\n", done.stderr
