"""The admin port as scrapers, pollers and broken clients use it."""

import asyncio
import gzip
from types import SimpleNamespace

import pytest

from tests.support.sockets import connect, fetch
from tokengap.ipc.messages import Query
from tokengap.supervisor.queries import QueryQueue

OPENMETRICS = "application/openmetrics-text"


def scrape(proxy, **headers):
    _, answered, body = fetch(int(proxy.admin.rpartition(":")[2]), "GET", "/metrics", headers=headers)
    return dict(answered), body


@pytest.mark.parametrize(
    ("offer", "packed"), [("gzip", True), ("br, GZIP;q=0.5", True), ("gzip;q=0", False), ("identity", False)]
)
def test_metrics_are_compressed_when_that_is_asked_for(seen, offer, packed):
    headers, body = scrape(seen.proxy, **{"Accept-Encoding": offer})
    assert headers.get("Content-Encoding") == ("gzip" if packed else None)
    assert b"tokengap_build_info" in (gzip.decompress(body) if packed else body)


@pytest.mark.parametrize(
    ("accept", "answered"),
    [
        (f"{OPENMETRICS};version=2.0.0,{OPENMETRICS};version=1.0.0;q=0.5", f"{OPENMETRICS}; version=1.0.0"),
        (f"{OPENMETRICS};version=9.9.9", "text/plain; version=0.0.4"),
        ("*/*", "text/plain; version=0.0.4"),
    ],
)
def test_metrics_name_only_a_version_that_they_are_written_in(seen, accept, answered):
    headers, body = scrape(seen.proxy, Accept=accept)
    assert headers["Content-Type"].startswith(answered)
    assert body.endswith(b"# EOF\n") == answered.startswith(OPENMETRICS)


@pytest.mark.parametrize(
    "head",
    [
        b"GET / HTTP/1.1\r\nAuthorization: Bearer SECRET\x01",
        b"GET / HTTP/1.1\r\nAuthorization: Bearer " + b"SECRET" * 1500,
        b"GET /api/streams?q=SECRET SECRET HTTP/1.1",
    ],
    ids=["a control character", "a long header", "a space in the query"],
)
def test_a_malformed_request_is_not_quoted(seen, head):
    with connect(SimpleNamespace(port=int(seen.proxy.admin.rpartition(":")[2]))) as client:
        assert client.ask(head + b"\r\nHost: h\r\n\r\n").status == 400
    scrape(seen.proxy)
    assert "SECRET" not in seen.proxy.stderr


def test_any_number_of_pollers_ask_a_worker_one_question_at_a_time():
    asked, busy = [], []

    async def ask(query):
        assert not busy
        busy.append(query)
        asked.append(query.search)
        await asyncio.sleep(0.001)
        busy.clear()
        return []

    async def poll():
        queries = QueryQueue([SimpleNamespace(ask=ask)], lambda each: False)
        return await asyncio.gather(*(queries.running(Query(search=search)) for search in "ab" * 100))

    assert asyncio.run(poll()) == [[]] * 200
    assert len(asked) <= 3
