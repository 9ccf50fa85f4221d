import gzip
import io

import pytest
from rich.console import Console

from tests.support.paths import (
    by_count,
    by_size,
    hops,
    judged,
    later,
    model,
    paused,
    probed,
    proxy_record,
    seen,
)
from tokengap.path.hop import HopState
from tokengap.path.recording import Recording
from tokengap.tools.probe.drawing import draw
from tokengap.tools.probe.notes import conclude, grounds

NGINX = {"Server": "nginx/1.22.1"}
STEADY = model()
SMOOTH = seen(STEADY)
BURSTY = seen(by_size(STEADY, 4096), NGINX)
DOWN = probed(Recording("/", failure="cannot connect"))


def test_the_first_hop_that_buffers_is_named_and_not_those_that_pass_it_on():
    conclusion, notes = judged(SMOOTH, BURSTY, BURSTY)
    assert conclusion.state is HopState.BUFFERED
    assert conclusion.summary == (
        "buffered between hop 1 and hop 2: bursts of 4096 bytes, held for up to 440 ms,"
        " like nginx's default; try `proxy_buffering off`"
    )
    assert "can hide a second buffer" in notes


def test_with_nothing_nearer_the_model_the_server_is_a_suspect_too():
    conclusion, notes = judged(seen(by_count(STEADY, 20)))
    assert conclusion.summary.startswith("buffered at hop 1, or between it and the model: ")
    assert "A model server that sends its tokens in batches looks the same" in notes


def test_urls_in_the_wrong_order_are_pointed_out():
    assert "not in order from the model outwards" in judged(BURSTY, SMOOTH)[1]


def test_a_hop_that_is_down_widens_the_finding():
    conclusion, notes = judged(SMOOTH, DOWN, BURSTY)
    assert conclusion.summary.startswith("buffered between hop 1 and hop 3: ")
    assert "Hop 2 could not be judged: cannot connect" in notes


def test_a_hop_that_is_down_is_not_called_clear():
    conclusion, _ = judged(SMOOTH, DOWN)
    assert (conclusion.state, conclusion.summary) == (
        HopState.UNKNOWN,
        "could not tell: hop 2: cannot connect",
    )


@pytest.mark.parametrize("clock", [False, True])
@pytest.mark.parametrize(
    "knobs",
    [
        {"stall": 2.0},
        {"stall": 1.0, "catch_up": 3},
        {"speculative": 6, "cadence": 0.2},
        {"cadence": 0.3, "tokens": 20},
        {"cadence": 0.001},
        {"ttft": 20.0},
    ],
    ids=str,
)
def test_a_models_own_habits_are_not_buffering(knobs, clock):
    run = seen(model(clock=clock, **knobs))
    assert judged(run, run)[0].state is HopState.CLEAR


@pytest.mark.parametrize("clock", [False, True])
def test_a_model_stall_does_not_hide_a_buffer(clock):
    stalling = model(clock=clock, stall=5.0)
    conclusion, notes = judged([seen(stalling)], [seen(by_count(stalling, 11))])
    assert (conclusion.buffer.hop.number, conclusion.buffer.basis == "measured") == (2, clock)
    assert f"5 s ({'measured' if clock else 'inferred'})" in notes


def test_the_servers_clock_shows_a_stall_inside_an_answer_that_came_at_once():
    conclusion, notes = judged([seen(by_count(model(clock=True, stall=2.0), 100))])
    assert conclusion.state is HopState.BUFFERED
    assert "The model stalled once, for 2 s (measured)" in notes


def test_a_stall_that_the_nearest_hop_lacks_is_not_put_down_to_the_model():
    conclusion, notes = judged(SMOOTH, seen(model(stall=1.0)))
    assert conclusion.state is HopState.CLEAR
    assert "but hop 1 did not show it" in notes
    assert "The model stalled" not in notes


def test_a_buffer_is_found_even_when_a_fast_model_fills_it_under_the_threshold():
    run = seen(by_size(model(cadence=0.004, ttft=0.02), 4096))
    assert run.record.verdict == "smooth"
    assert judged(run)[0].state is HopState.BUFFERED


def test_a_very_fast_model_after_a_long_prefill_is_not_called_a_buffer():
    run = seen(model(ttft=1.0, cadence=0.005, speculative=6))
    assert judged(run)[0].state is not HopState.BUFFERED


def test_a_gateway_that_merges_chunks_is_not_taken_for_a_slow_model():
    merged = model(tokens=8, cadence=0.4)
    conclusion, notes = judged(SMOOTH, seen(merged))
    assert conclusion.summary.startswith("buffered between hop 1 and hop 2: 100 chunks were merged into 8")
    assert conclusion.buffer.basis == "inferred"
    assert "stalled" not in notes
    assert judged(seen(merged, proxy=proxy_record(STEADY)))[0].buffer.side == "after_proxy"


def test_one_lost_packet_is_not_a_buffer():
    hiccup = seen(paused(STEADY, 1.0, 1.3))
    conclusion, notes = judged([SMOOTH, hiccup, SMOOTH])
    assert conclusion.state is HopState.CLEAR
    assert "in 1 of 3 runs" in notes
    assert judged([hiccup])[0].state is HopState.UNKNOWN


def test_one_buffered_run_among_clear_ones_asks_for_more_and_two_are_enough():
    assert "in 1 of 4 runs, which could be chance" in judged([BURSTY, *[SMOOTH] * 3])[0].summary
    path = hops([BURSTY, BURSTY, *[SMOOTH] * 8])
    assert next(grounds(path, conclude(path))).endswith("in 2 of 10 runs.")


@pytest.mark.parametrize("clock", [False, True])
def test_the_probes_own_pause_is_blamed_on_nobody(clock):
    steady = model(clock=clock)
    run = seen(paused(steady, 0.5, 1.8), proxy=proxy_record(steady), freezes=[(0.5, 1.799)])
    conclusion, notes = judged(run)
    assert (conclusion.state, notes) == (HopState.UNKNOWN, "")
    assert "the probe itself did not get enough CPU" in conclusion.summary


def test_a_short_pause_of_the_probe_does_not_hide_a_buffer():
    reads = by_size(STEADY, 4096)
    assert judged(seen(reads, freezes=[(reads[1][0] - 0.08, reads[1][0])]))[0].state is HopState.BUFFERED


@pytest.mark.parametrize(
    "reads",
    [
        model(tokens=3),
        by_count(model(tokens=12), 12),
        model(ttft=0.01, cadence=0.0),
        by_count(model(clock=True, cadence=0.0001), 100),
    ],
    ids=["three chunks", "a few at once", "instant", "instant by its clock"],
)
def test_an_answer_with_nothing_to_hold_proves_nothing(reads):
    conclusion, _ = judged(seen(reads))
    assert conclusion.state is HopState.UNKNOWN
    assert "too short or too quick" in conclusion.summary


@pytest.mark.parametrize(
    "run",
    [
        seen(by_size(STEADY, 4096)),
        seen(by_size(STEADY, 4096), {"Server": "envoy"}),
        seen(by_size(STEADY, 4096), NGINX, head_at=0.001),
        seen(by_count(STEADY, 11), NGINX),
        seen(by_count(STEADY, 100), {"Server": "uvicorn"}, head_at=0.001),
    ],
    ids=["no header", "another server", "head not held", "a timer behind nginx", "not compressed"],
)
def test_no_product_is_named_without_evidence(run):
    conclusion, _ = judged(SMOOTH, run)
    assert (conclusion.state, conclusion.buffer.signature.product) == (HopState.BUFFERED, None)
    assert not any(name in conclusion.summary for name in ("nginx", "HAProxy", "Starlette", "Caddy"))


def test_a_server_header_that_was_passed_on_is_no_evidence():
    found = judged(seen(STEADY, NGINX), BURSTY)[0].buffer.signature
    assert found.product is None
    assert "if it is a second nginx" in found.fix
    assert "proxy_pass_header X-Accel-Buffering" in found.fix


def test_holds_after_the_proxy_are_measured_chunk_by_chunk():
    run = seen(later(by_count(STEADY, 5), 0.03), proxy=proxy_record(STEADY))
    assert not run.seen.held  # too small a burst for the probe alone
    assert list(run.sides.after_ms.values()) == pytest.approx([80, 60, 40, 20, 0] * 20, abs=0.01)
    assert run.sides.transit_ms == pytest.approx(30, abs=0.01)
    conclusion, _ = judged(run)
    assert conclusion.summary.startswith("buffered between the proxy and hop 1: ")
    assert conclusion.buffer.basis == "measured"


def test_distance_is_not_buffering():
    conclusion, notes = judged(seen(later(STEADY, 0.4), proxy=proxy_record(STEADY)), admin=True)
    assert conclusion.state is HopState.CLEAR
    assert "Every chunk took 400 ms or more" in notes


def test_a_starved_proxy_is_blamed_and_not_the_nginx_beyond_it():
    sent = paused(paused(STEADY, 0.3, 1.0), 1.2, 2.0)
    buffer = judged(seen(sent, NGINX, proxy_record(STEADY, sent)))[0].buffer
    assert (buffer.side, buffer.signature.product) == ("proxy", None)


def test_with_a_buffer_on_each_side_the_first_is_named_and_the_second_noted():
    arrived = by_count(STEADY, 10)
    conclusion, notes = judged(seen(by_size(arrived, 8192), NGINX, proxy_record(arrived)))
    assert (conclusion.buffer.side, conclusion.buffer.signature.product) == ("before_proxy", None)
    assert "between the proxy and hop 1" in notes


def test_a_hop_is_not_blamed_for_what_its_request_met_before_the_proxy():
    arrived = by_count(STEADY, 20)
    conclusion, _ = judged(
        seen(STEADY, proxy=proxy_record(STEADY)), seen(arrived, proxy=proxy_record(arrived))
    )
    assert conclusion.summary.startswith(
        "buffered between the model and the proxy, but only for requests that enter at hop 2: "
    )


def test_an_admin_port_that_saw_nothing_is_mentioned():
    assert "No request went through the proxy" in judged(SMOOTH, admin=True)[1]
    assert "other than the one at --admin" in judged(seen(STEADY, {"X-Tokengap-Id": "ab"}), admin=True)[1]


@pytest.mark.parametrize(("encoding", "width"), [("utf-8", 120), ("utf-8", 60), ("ascii", 80)])
def test_the_drawing_shows_bursts_and_fits_the_terminal(encoding, width):
    out = io.TextIOWrapper(io.BytesIO(), encoding)
    path = hops([SMOOTH], [seen(by_count(STEADY, 25))], [DOWN])
    draw(Console(file=out, width=width, markup=False), "[red]m", path, conclude(path), [])
    out.seek(0)
    text = out.read()
    smooth, bursty = (line for line in text.splitlines() if line.startswith("  run 1 "))
    assert len(smooth) == len(bursty) == width
    assert [len(line[13:-27].split()) for line in (smooth, bursty)] == [1, 4]
    assert "from [red]m." in text
    assert "run 1: cannot connect" in text


@pytest.mark.parametrize("usage", [False, True])
def test_an_answer_whole_in_one_event_is_buffered(usage):
    buffer = judged(seen(model(merge=100, usage=usage)))[0].buffer
    assert (buffer.signature.shape, buffer.held_ms) == ("whole", pytest.approx(2000, rel=0.1))


def test_merged_events_after_a_clear_hop_are_not_put_down_to_the_server():
    summary = judged(SMOOTH, seen(model(merge=20)))[0].summary
    assert "gateway that merges events" in summary
    assert "--stream-interval" not in summary


def test_events_that_could_be_decoding_steps_are_unsure_until_a_nearer_hop_settles_it():
    steps = seen(model(merge=6, cadence=0.04))
    conclusion, _ = judged(steps)
    assert conclusion.state is HopState.UNKNOWN
    assert "either the model or a buffer" in conclusion.summary
    assert "add a URL nearer the model" in conclusion.summary
    assert "100 chunks were merged into 17" in judged(seen(model(cadence=0.04)), steps)[0].summary


def test_an_api_that_sends_sentences_is_no_buffer():
    part = b'{"content": {"parts": [{"text": "The keeper climbed the stairs at dusk and lit the lamp. "}]}%b}'
    reads = [
        (
            0.4 * number,
            b'data: {"candidates": [%b]}\n\n' % (part % (b', "finishReason": "STOP"' * (number == 8))),
        )
        for number in range(1, 9)
    ]
    conclusion, notes = judged(seen(reads, path="/v1beta/models/m:streamGenerateContent"))
    assert (conclusion.state, notes) == (
        HopState.CLEAR,
        "This API sends whole sentences by design. That is not buffering.",
    )


UVICORN = [("server", "uvicorn"), ("content-type", "text/event-stream")]
PACKED = [(at, gzip.compress(data)) for at, data in by_count(STEADY, 20)]


@pytest.mark.parametrize(
    "run",
    [
        seen(by_count(STEADY, 11), head=UVICORN),
        seen(by_count(STEADY, 11), head=UVICORN, head_at=0.001),
        seen(by_count(STEADY, 100), head=UVICORN),
        seen(PACKED, {"Content-Encoding": "gzip"}),
    ],
    ids=["lower case, head with the first token", "lower case", "whole", "compressed"],
)
def test_what_a_bare_server_also_does_is_no_evidence(run):
    conclusion, notes = judged(run)
    assert (conclusion.buffer.signature.product, conclusion.buffer.signature.evidence) == (None, [])
    assert "HAProxy" not in conclusion.summary + notes
    assert "turn off that hop's compression" not in conclusion.summary


def test_starlette_is_not_named_for_a_server_header_that_another_proxy_passed_on():
    whole = [(2.2, gzip.compress(by_count(STEADY, 100)[0][1]))]
    run = seen(whole, {"Server": "uvicorn", "Content-Encoding": "gzip"}, head_at=0.001)
    assert judged(run)[0].buffer.signature.product is None


def test_an_answer_that_inflates_far_is_not_parsed():
    run = seen([(0.1, gzip.compress(bytes(1 << 20)))] * 1000, {"Content-Encoding": "gzip"})
    assert "decompresses to over" in run.problem


@pytest.mark.parametrize(
    ("headers", "product"),
    [
        ({"server": "envoy", "x-envoy-upstream-service-time": "3"}, "envoy"),
        ({"server": "istio-envoy", "x-envoy-upstream-service-time": "400"}, "envoy"),
        ({"server": "envoy"}, "envoy"),
        ({"server": "envoy", "x-envoy-upstream-service-time": "2150"}, None),
    ],
    ids=["a filter", "in Istio", "without its time", "a buffer behind it"],
)
def test_envoy_is_named_for_a_whole_answer_unless_it_waited_for_it_too(headers, product):
    signature = judged(seen(by_count(STEADY, 100), headers))[0].buffer.signature
    assert (signature.product, "ext_proc" in signature.fix) == (product, bool(product))


def test_envoy_is_only_a_suspect_if_the_hop_before_is_one_too():
    envoy = {"server": "envoy", "x-envoy-upstream-service-time": "3"}
    conclusion, notes = judged(seen(STEADY, envoy), seen(by_count(STEADY, 100), envoy))
    assert conclusion.buffer.signature.product is None
    assert ("For Envoy" in notes, "For Traefik" in notes) == (True, True)


def test_the_lower_case_names_of_envoy_are_no_sign_of_haproxy():
    names = {"content-type": "text/event-stream", "server": "envoy", "x-tokengap-id": "a"}
    assert judged(seen(by_count(STEADY, 11), names))[0].buffer.signature.product is None
