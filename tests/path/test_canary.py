"""Canaries and the buffers they pass through, with times passed in."""

import gzip

import pytest

from tests.support.paths import PATH, by_count, by_size, later, model, paused
from tokengap.model.canary import CADENCE_SECONDS, CHUNKS, HEADER, mark
from tokengap.path import canary
from tokengap.path.hop import Hop
from tokengap.path.recording import Recording

TIMES = [number * CADENCE_SECONDS for number in range(CHUNKS)]
OURS = {"Content-Type": "text/event-stream", HEADER: "seen"}


def event(*times):
    text = "".join(map(mark, times))
    return f'data: {{"choices": [{{"delta": {{"content": "{text}"}}}}], "pad": "{"x" * 180}"}}\n\n'.encode()


STEADY = [(at, event(at)) for at in TIMES]


def came(reads, headers=OURS, **more):
    options = {"status": 200, "head_at": reads[0][0], "ended_at": reads[-1][0]} | more
    return canary.measure(Recording(PATH, headers=list(headers.items()), reads=reads, **options), 0.15)


def path(*runs, last=None):
    return canary.path_of(Hop("https://llm.test", list(runs)), last, 1000.0)


BUFFERED = path(came(by_size(STEADY, 4096)))


@pytest.mark.parametrize(
    "reads",
    [
        STEADY,
        later(STEADY, 0.8),
        [(at, event(at)) for at, _ in paused(paused(STEADY, 0.2, 1.4), 1.5, 2.8)],
        [(at, data[cut : cut + 7]) for at, data in STEADY for cut in range(0, len(data), 7)],
        [*STEADY, (3.0, event(*TIMES))],
    ],
    ids=["steady", "far away", "written late", "in small pieces", "repeated at the end"],
)
def test_a_canary_that_flows_is_up_and_not_buffered(reads):
    found = path(came(reads))
    assert (found.up, found.buffered, found.hold_ms, found.fix) == (
        True,
        False,
        pytest.approx(0, abs=0.2),
        None,
    )


@pytest.mark.parametrize(
    ("reads", "headers", "hold_ms", "text", "fix"),
    [
        (by_size(STEADY, 4096), OURS | {"Server": "nginx"}, 320, "4096 bytes", "proxy_buffering off"),
        (by_size(STEADY, 16384), OURS | {"Server": "nginx"}, 1280, "with TLS", "proxy_buffering off"),
        (by_count(STEADY, 11), {n.lower(): v for n, v in OURS.items()}, 200, "like HAProxy", "http-no-delay"),
        (by_count(STEADY, CHUNKS), OURS, 2980, "whole answer", "For Traefik, remove the `buffering`"),
        (
            [(3.0, gzip.compress(by_count(STEADY, CHUNKS)[0][1]))],
            OURS | {"Content-Encoding": "gzip"},
            2980,
            "compressed",
            "turn off that hop's compression",
        ),
        (
            [(TIMES[n + 14], event(*TIMES[n : n + 15])) for n in range(0, CHUNKS, 15)],
            OURS,
            280,
            "one event",
            "gateway",
        ),
    ],
    ids=["nginx", "16 KB", "HAProxy", "whole", "gzip", "merged"],
)
def test_a_buffer_is_measured_and_given_its_fix(reads, headers, hold_ms, text, fix):
    found = path(came(reads, headers))
    assert (found.up, found.buffered, found.hold_ms) == (True, True, pytest.approx(hold_ms, abs=45))
    assert text in found.text
    assert fix in found.fix
    assert "vLLM" not in found.fix  # no model server is on a canary's way


def test_nginx_is_blamed_with_a_doubt_until_a_real_stream_has_shown_the_servers_headers():
    run = came(by_size(STEADY, 4096), OURS | {"Server": "nginx", HEADER: "unseen"})
    assert "Until a real stream passes" in path(run).fix


@pytest.mark.parametrize(
    ("run", "text", "fix"),
    [
        (
            came(model(), {"Content-Type": "text/event-stream"}),
            "the answer is not a tokengap's canary",
            "--canary-token",
        ),
        (
            came([(0.1, b"<html>Sign in</html>")], {}),
            "the answer is not a tokengap's canary",
            "--canary-token",
        ),
        (came([(0.1, b"")], {}, status=204), "the answer is not a tokengap's canary", "--canary-token"),
        (came([(0.1, b"{}")], {}, status=400), "it answered 400", "--canary-token"),
        (came([(0.1, b"{}")], {}, status=401), "it answered 401", "--canary-header"),
        (came([(0.1, b"")], {}, status=308), "it answered 308", "final URL"),
        (came([(0.1, b"")], {}, status=502), "it answered 502", "ingress's log"),
        (came(STEADY[:40], failure="cut"), f"only 40 of the canary's {CHUNKS} chunks came", "ingress's log"),
        (came(STEADY, status=None, failure="cannot connect"), "cannot connect", "can reach"),
    ],
)
def test_any_other_answer_is_down(run, text, fix):
    found = path(run, run, last=BUFFERED)
    assert (found.up, found.buffered, found.hold_ms, found.text) == (False, False, None, text)
    assert fix in found.fix


def test_a_busy_supervisor_fakes_no_buffer():
    pauses = [(0.2, 0.6), (1.0, 1.4), (2.0, 2.4)]
    reads = STEADY
    for start, end in pauses:
        reads = paused(reads, start, end)
    assert path(came(reads)).buffered
    assert not path(came(reads, freezes=pauses)).buffered


def test_a_supervisor_that_hardly_ran_leaves_the_last_finding():
    run = came(paused(STEADY, 0.1, 2.9), freezes=[(0.1, 2.9)])
    assert path(run, run) is None
    assert path(run, run, last=BUFFERED) is BUFFERED


def test_one_lost_packet_is_no_buffer():
    assert not path(came(paused(STEADY, 1.0, 1.4)), came(STEADY), came(STEADY)).buffered


def test_runs_that_disagree_change_nothing_and_say_so():
    runs = came(by_size(STEADY, 4096)), *[came(STEADY)] * 3
    assert (path(*runs).buffered, path(*runs, last=BUFFERED).buffered) == (False, True)
    assert path(*runs).text.startswith("unsure: ")


@pytest.mark.parametrize("event", [b"data: {}\n\n", event(0)], ids=["another's", "with marks"])
def test_an_answer_that_inflates_far_is_no_canary_and_is_not_parsed(monkeypatch, event):
    monkeypatch.delattr(canary, "measure_answer")
    packed = gzip.compress(event * 100_000)
    found = path(came([(0.1, packed)], OURS | {"Content-Encoding": "gzip"}))
    assert (found.up, found.text) == (False, "the answer is not a tokengap's canary")
