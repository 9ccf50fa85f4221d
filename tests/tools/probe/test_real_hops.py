"""Real nginx and HAProxy, broken and fixed, on either side of the proxy."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support.hops import HaProxy, Nginx
from tests.support.processes import Proxy, Simulator, run

GZIP = "gzip on; gzip_types text/event-stream; proxy_http_version 1.1;"
UNBUFFERED = " proxy_buffering off;"
KINDS = {  # the program, its broken and its fixed settings, and what the probe should find
    "nginx": (Nginx, "", UNBUFFERED, {"product": "nginx", "shape": "size", "burst_bytes": 4096}),
    "nginx-tls": (
        Nginx,
        "proxy_http_version 1.1;",
        "proxy_http_version 1.1;" + UNBUFFERED,
        {"product": "nginx", "shape": "size", "burst_bytes": 16384},
    ),
    "nginx-gzip": (Nginx, GZIP, GZIP + UNBUFFERED, {"product": "nginx", "shape": "whole"}),
    "haproxy": (HaProxy, "", "option http-no-delay", {"product": "haproxy", "shape": "timer"}),
}
PLACES = ("before", "after")


@pytest.fixture(scope="module")
def model(start_for_module):
    return start_for_module(Simulator, "--ttft", "50ms", "--cadence", "15ms", "--tokens", "80", "--pad", "50")


@pytest.fixture(scope="module")
def direct_proxy(start_for_module, model):
    return start_for_module(Proxy, model.url)


@pytest.fixture(scope="module", params=KINDS)
def probed(request, start_for_module, model, direct_proxy, certificates):
    """One program's four paths. They are probed side by side, since a probe mostly waits."""
    program, broken, fixed, expected = KINDS[request.param]
    tls = {"tls": certificates.server} if request.param == "nginx-tls" else {}
    paths = {}
    for state, settings in (("broken", broken), ("fixed", fixed)):
        hop = start_for_module(program, model.port, settings, **tls)
        proxy = start_for_module(Proxy, hop.url, *(["--upstream-ca", certificates.ca] if tls else []))
        paths[state, "before"] = [model.url, hop.url, proxy.url], proxy.admin
        hop = start_for_module(program, direct_proxy.port, settings, **tls)
        paths[state, "after"] = [model.url, direct_proxy.url, hop.url], direct_proxy.admin

    def probe(path):
        urls, admin = path
        options = "--json", "--ca-file", certificates.ca
        return run("probe", *urls, *options), run("probe", urls[-1], "--admin", admin, *options)

    with ThreadPoolExecutor(len(paths)) as pool:
        results = dict(zip(paths, pool.map(probe, paths.values()), strict=True))
    return SimpleNamespace(
        expected=expected,
        fix="option http-no-delay" if program is HaProxy else "proxy_buffering off",
        each_hop={key: pair[0] for key, pair in results.items()},
        with_admin={key: pair[1] for key, pair in results.items()},
    )


def answer(result, exit_code):
    assert result.stdout, result.stderr
    document = json.loads(result.stdout)
    assert result.returncode == document["exit_code"] == exit_code, document["summary"]
    return document


@pytest.mark.parametrize(("place", "hop"), [("before", 2), ("after", 3)])
def test_the_broken_hop_is_named_with_its_fix(probed, place, hop):
    document = answer(probed.each_hop["broken", place], 1)
    assert document["summary"].startswith(f"buffered between hop {hop - 1} and hop {hop}: ")
    assert probed.fix in document["summary"]
    assert document["finding"].items() >= (probed.expected | {"hop": hop, "basis": "measured"}).items()


@pytest.mark.parametrize("place", PLACES)
def test_the_proxys_timeline_gives_the_side_from_one_url(probed, place):
    document = answer(probed.with_admin["broken", place], 1)
    assert document["finding"].items() >= (probed.expected | {"side": f"{place}_proxy"}).items()
    assert document["finding"]["held_ms"] > 150


@pytest.mark.parametrize("place", PLACES)
def test_the_fixed_path_is_clear(probed, place):
    assert [hop["state"] for hop in answer(probed.each_hop["fixed", place], 0)["hops"]] == ["clear"] * 3
    (hop,) = answer(probed.with_admin["fixed", place], 0)["hops"]
    assert all(len(each["proxy"]["after"]["held_ms"]) == 80 for each in hop["runs"])
