"""Two proxies, each beside its own server, as `top` and /metrics show them."""

import json
import time

import msgspec
import pytest

from tests.support.engine_logs import began, lines_of, moved
from tests.support.fed_admin import FedAdmin
from tests.support.processes import get, run
from tokengap.model.record import Record


@pytest.fixture(scope="module")
def admins(start_for_module):
    def records(name):
        lines = moved(sorted(lines_of(name), key=began)[:90], time.time() - 200)
        return [msgspec.convert(each, Record, str_keys=True) for each in lines]

    return [start_for_module(FedAdmin, *records(name)) for name in ("light", "half-speed", "speculation")]


def test_the_gauges_are_there_only_for_a_known_engine(admins):
    known, _, unknown = (get(each.url + "/metrics")[1].decode().splitlines() for each in admins)
    gauges = dict(line.split() for line in known if line.startswith("tokengap_engine_"))
    labels = '{model="llama-70b-sim",replica=""}'
    assert float(gauges[f"tokengap_engine_step_seconds{labels}"]) == pytest.approx(0.016, rel=0.1)
    assert 1 < float(gauges[f"tokengap_engine_capacity_requests_per_second{labels}"]) < 6
    assert f"tokengap_engine_utilization_ratio{labels}" in gauges
    assert not [line for line in unknown if line.startswith("tokengap_engine_")]


def test_a_summary_has_the_engines_of_its_model(admins):
    def engines(query):
        return json.loads(get(f"{admins[0].url}/api/summary{query}")[1])["engines"]

    assert ["profile" in each for each in engines("")] == [False]
    assert engines("?model=another") == []


def test_top_compares_the_engines_of_several_proxies(admins):
    shown = " ".join(run("top", *(f"--admin={each.url}" for each in admins[:2])).stdout.split())
    slow = admins[1].url.removeprefix("http://")
    assert f"{slow}` is slower than the other replicas" in shown
    assert shown.count("slower than the other replicas") == 1
    assert "ENGINES REQ/S CAPACITY" in shown
    assert "is unknown. Tokens come several" in " ".join(run("top", "--admin", admins[2].url).stdout.split())
