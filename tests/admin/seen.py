from types import SimpleNamespace

import pytest

from tests.admin.traffic import ODD_MODEL, THRESHOLD, TRACE_ID, send
from tests.support.processes import Proxy


@pytest.fixture(scope="module")
def seen(start_for_module, simulator):
    """A proxy that has seen one request of each kind, and their ids. Tests leave it as it is."""
    proxy = start_for_module(Proxy, simulator.url, *THRESHOLD)
    traced = {"X-Request-Id": "order-1", "traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"}
    return SimpleNamespace(
        proxy=proxy,
        smooth=send(proxy, "tokens=5", ODD_MODEL, {"X-Request-Id": "order-10"}),
        model=send(proxy, "tokens=10&stall=1600ms&clock=1", "big", traced),
        buffered=send(proxy, "tokens=80&burst=40&clock=1", "small"),
        failed=send(proxy, "status=503", "small"),
    )
