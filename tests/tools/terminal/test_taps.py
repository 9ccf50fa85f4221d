import pytest
from msgspec.structs import replace

from tests.support.timed import paced, request, stream
from tokengap.tools.terminal.taps import CannotJoin, Pair, pair_up, share_out

LAG = 30  # the request's way in, and each chunk's way out


def behind(inner, passed, **fields):
    """The edge's record, on a host whose clock is an hour out. `passed` is on the inner tap's axis."""
    return stream([at + LAG for at in passed], began=inner.started - 3600, **fields)


def batched(times, size):
    return [times[min(len(times) - 1, row // size * size + size - 1)] for row in range(len(times))]


@pytest.fixture(params=["timelines", "stalls alone", "no characters"])
def shares(request):
    """Each stall's server, hop and edge, from records as full as the API's, a log's, or those of 0.1.0."""

    def kept(record):
        if request.param == "no characters":
            record = replace(record, stalls=[replace(stall, chars=None) for stall in record.stalls])
        return record if request.param == "timelines" else replace(record, timeline=None)

    return lambda edge, inner: [
        tuple(wait.shares_ms.values()) for wait in share_out(Pair(kept(edge), kept(inner), "")).stalls
    ]


def test_a_servers_stall_through_a_clean_hop_is_the_servers(shares):
    sent = paced(20, stalls={10: 900})
    inner = stream(sent)
    assert shares(behind(inner, sent), inner) == [(900, 0, 0)]


def test_a_hop_that_pauses_and_never_catches_up_is_blamed_though_it_looks_like_the_model(shares):
    inner = stream(paced(60))
    assert shares(behind(inner, paced(60, stalls={10: 900})), inner) == [(20, 880, 0)]


def test_a_servers_stall_inside_a_buffers_hold_is_shared(shares):
    sent = paced(60, stalls={30: 1000})
    inner = stream(sent)
    edge = behind(inner, batched(sent, 20), cause="upstream_buffer")
    assert shares(edge, inner) == [(1000, 380, 0), (20, 380, 0)]


def test_a_gateway_that_merges_chunks_is_told_from_the_server(shares):
    sent = paced(60, stalls={45: 600})
    inner = stream(sent)
    edge = behind(inner, sent[19::20], chars=[80, 160, 240])
    assert shares(edge, inner) == [(20, 380, 0), (600, 380, 0)]


def test_a_gateway_that_splits_chunks_or_runs_one_behind_is_not_blamed(shares):
    sent = paced(20, stalls={10: 900})
    inner = stream(sent)
    split = behind(inner, sorted(sent * 2), chars=list(range(2, 82, 2)))
    assert shares(split, inner) == shares(behind(inner, [*sent[1:], sent[-1]]), inner) == [(900, 0, 0)]


def test_the_edges_own_hold_is_the_edges(shares):
    sent = paced(60)
    inner = stream(sent)
    frozen = [1000 if 300 < at < 1000 else at for at in sent]
    assert shares(behind(inner, frozen, arrived=[at + LAG for at in sent], cause="proxy"), inner) == [
        (20, 0, 680)
    ]


def test_a_hop_that_does_not_read_is_not_the_server(shares):
    sent = paced(20, stalls={10: 900})
    inner = stream(sent, cause="client")
    [(server, hop, _)] = shares(behind(inner, sent), inner)
    assert server <= 20 < 880 <= hop


def test_a_stream_held_whole_is_shared_out_at_its_first_token():
    inner = stream(paced(50))
    hops = share_out(Pair(behind(inner, [1080] * 50), inner, ""))
    assert hops.first_token.shares_ms == {"server": 100, "hop": 1010, "edge": 0}
    assert hops.headline.startswith("Nothing stalled. The hop between the proxies made 91%")


def test_a_hop_that_is_late_to_start_is_named_beside_the_servers_stall():
    inner = stream(paced(20, stalls={10: 2000}))
    hops = share_out(Pair(behind(inner, paced(20, 4970, stalls={10: 600})), inner, ""))
    assert hops.headline == (
        "The server made 100% of the 600 ms in 1 stall."
        " The hop between the proxies made 98% of the 5 s before the first token."
    )


def test_a_gap_that_the_inner_log_does_not_place_makes_the_share_unsure():
    sent = paced(20, stalls={10: 400})
    lenient = stream(sent, stalls=[], stall_count=0, timeline=None)
    hops = share_out(Pair(behind(lenient, sent), lenient, ""))
    assert hops.stalls[0].unsure
    assert "--log-timelines" in hops.advice[-1]


@pytest.mark.parametrize("key", ["upstream_tap_id", "upstream_id", "request_id", "trace_id"])
def test_records_are_paired_by_whichever_id_is_left_from_either_side(key):
    shared = {} if key == "upstream_tap_id" else {key: "same"}
    inner, stranger = stream(paced(10), **shared), stream(paced(10))
    edge = behind(inner, paced(10), **shared or {key: inner.id})
    assert pair_up(edge, [stranger, inner]) == pair_up(inner, [stranger, edge]) == (edge, inner, key)


def test_among_a_traces_calls_the_one_with_the_same_output_is_taken():
    calls = [stream(paced(size), trace_id="t", output_tokens=size) for size in (9, 10, 11)]
    edge = behind(calls[1], paced(10), trace_id="t", output_tokens=10)
    assert pair_up(edge, calls).inner is calls[1]


def test_a_retry_at_another_replica_is_no_second_tap():
    failed = request(request_id="r", outcome="upstream_error", status=503)
    with pytest.raises(CannotJoin, match="No other request shares"):
        pair_up(stream(paced(10), request_id="r"), [failed])


def test_another_call_of_the_trace_at_another_replica_is_no_second_tap():
    with pytest.raises(CannotJoin, match="No other request shares"):
        pair_up(stream(paced(30, 200), trace_id="t"), [stream(paced(10), trace_id="t")])


def test_what_cannot_be_joined_says_why():
    twins = [stream(paced(10), trace_id="t") for _ in range(2)]
    with pytest.raises(CannotJoin, match="2 other requests have the same `trace_id`"):
        pair_up(behind(twins[0], paced(10), trace_id="t"), twins)
    with pytest.raises(CannotJoin, match="No other source has `elsewhere`"):
        pair_up(behind(twins[0], paced(10), trace_id="t", upstream_tap_id="elsewhere"), twins)
