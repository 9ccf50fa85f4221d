"""Whatever the collector does, only spans are lost."""

import socket
import time

import pytest

from tests.export.traces.collector import Collector, ask
from tests.support.processes import Proxy, get


def exporting_to(url):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        "OTEL_BSP_SCHEDULE_DELAY": "20",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "120",
    }


@pytest.mark.parametrize("trouble", ["refuses", "never answers"])
def test_a_dead_collector_delays_neither_requests_nor_shutdown(start, simulator, trouble):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if trouble == "never answers":
            dead.listen()
        proxy = start(Proxy, simulator.url, env=exporting_to(f"http://127.0.0.1:{dead.getsockname()[1]}"))
        began = time.monotonic()
        for _ in range(5):
            assert proxy.record(ask(proxy))["outcome"] == "ok"
        assert get(proxy.admin + "/readyz")[0] == 200
        if trouble == "refuses":
            proxy.wait_until(lambda: "(Connection refused); streams are not affected" in proxy.stderr)
        proxy.process.terminate()
        assert proxy.process.wait(20) == 0
        assert time.monotonic() - began < 10  # the SDK by itself would wait 30 s
    assert proxy.stderr.endswith("/v1/traces: 5\n")


def test_trouble_and_recovery_are_each_said_once(start, simulator):
    with Collector() as collector:
        collector.status = 401
        proxy = start(Proxy, simulator.url, env=exporting_to(collector.url))
        for _ in range(3):
            proxy.record(ask(proxy))
        proxy.wait_until(lambda: "HTTP 401" in proxy.stderr)
        collector.status = 200
        collector.span(ask(proxy))
        proxy.wait_until(lambda: " again\n" in proxy.stderr)
    assert proxy.stderr.count("cannot send spans") == proxy.stderr.count(" again\n") == 1
