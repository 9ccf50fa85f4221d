"""A report reaches the supervisor as it left the worker, whatever a caller has put in it."""

import asyncio
from time import monotonic

import pytest

from tests.support.events import DONE, WORD, paced
from tests.support.sockets import connect, post
from tests.worker.test_observer import begin, observe
from tokengap.ipc.encoding import decode, encode
from tokengap.model.terms import Outcome


@pytest.fixture
def report():
    """It has two streams that stalled."""

    async def run():
        observer = observe(reports := [], can_send=False)
        for observation in (begin(observer), begin(observer)):
            times = paced(10, start=monotonic(), cadence=0.2)
            observation.see([(WORD, (at, at, None)) for at in times] + [(DONE, (times[-1], times[-1], None))])
            observation.end(Outcome.OK, times[-1], None)
        observer.report.warnings.add("a warning")
        await observer.finish()
        return reports

    [report] = asyncio.run(run())
    return report


def test_a_report_comes_back_the_same(report):
    decoded = decode(encode(report))
    assert decoded == report
    [traffic] = decoded.traffic.values()
    assert repr(traffic.sums["stalls", "model"]) == "18"


def test_a_value_out_of_range_costs_only_its_own_record(report):
    report.finished[0].record.request_bytes = 10**15
    decoded = decode(encode(report))
    assert decoded.finished == report.finished[1:]
    assert decoded.dropped_records == 1
    assert any("a record was dropped" in warning for warning in decoded.warnings)


def test_a_path_that_is_not_utf_8_stops_no_report(report):
    report.finished[0].record.upstream_address = "unix:/run/\udcff"
    assert decode(encode(report)) == report


def test_a_request_that_states_an_absurd_length_has_its_record(pair):
    _, proxy = pair
    with connect(proxy) as client:
        client.send(post(body=b"").replace(b"Content-Length: 0", b"Content-Length: " + b"9" * 18) + b"{")
    assert proxy.record()["request_bytes"] == 1
