"""The timeouts of a real Envoy and a real nginx, on each side of the proxy. All wait at the same time."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.events import CHAT, DONE
from tests.support.hops import Envoy, Nginx
from tests.support.processes import Proxy, run, wait_for
from tests.support.sockets import ask, post

pytestmark = pytest.mark.slow

CALLERS = 12  # a busy test machine fires some timers too late to be evidence
BUDGETS = ("--ttft-p50-budget=30s", "--ttft-p99-budget=30s", "--tbt-p50-budget=1s", "--tbt-p99-budget=1s")
BUDGETS += ("--stall-threshold=600ms", "--max-gap-budget=900ms")
LONG, THINKING, HUNG = "tokens=85&cadence=200ms", "ttft=20s", "stall=1h&stall_at=3&cadence=400ms"
SILENCE = "proxy_buffering off; proxy_read_timeout 8s;"


def answer(hop, query, model, after):
    time.sleep(after)
    with suppress(EOFError, OSError):
        return ask(hop, post(f"{CHAT}?{query}", b'{"model": "%b", "stream": true}' % model.encode())).body
    return b""


@pytest.fixture(scope="module")
def seen(start_for_module, simulator):
    """By the name of each case, which is also its model's, the proxy that it passed and its answers."""
    start = start_for_module
    inner = start(Proxy, start(Envoy, simulator.port).url, *BUDGETS)
    envoy, nginx = start(Envoy, inner.port, "default-timeout"), start(Nginx, inner.port, SILENCE)
    before_envoy = start(Proxy, start(Envoy, simulator.port, "default-timeout").url, *BUDGETS)
    before_nginx = start(Proxy, start(Nginx, simulator.port, SILENCE).url, *BUDGETS)
    cases = {
        "shipped": (inner, start(Envoy, inner.port), LONG),
        "envoy-in-front": (inner, envoy, LONG),
        "envoy-in-front-thinking": (inner, envoy, THINKING),
        "envoy-behind": (before_envoy, before_envoy, LONG),
        "nginx-in-front-thinking": (inner, nginx, THINKING),
        "nginx-behind-thinking": (before_nginx, before_nginx, THINKING),
        "nginx-behind-hung": (before_nginx, before_nginx, HUNG),
    }
    with ThreadPoolExecutor(len(cases) * CALLERS) as pool:
        asked = {
            name: [pool.submit(answer, hop, query, name, n / 4) for n in range(CALLERS)]
            for name, (_, hop, query) in cases.items()
        }
    for name, (proxy, *_) in cases.items():
        wait_for(lambda: sum(each["model"] == name for each in proxy.records()) == CALLERS)  # noqa: B023
    return {name: (cases[name][0], [each.result() for each in own]) for name, own in asked.items()}


def findings(seen, name):
    return seen[name][0].summary(f"?model={name}")["findings"]


def test_the_envoy_that_we_ship_lets_a_long_answer_pass_on_both_sides(seen):
    assert all(body.endswith(DONE) for body in seen["shipped"][1])
    assert seen["shipped"][0].metric("timeouts_total", model="shipped") == 0


@pytest.mark.parametrize(
    ("name", "says", "suspect"),
    [
        (
            "envoy-in-front",
            "client's side of this proxy, 15 s after the request began.",
            "Envoy's route timeout",
        ),
        (
            "envoy-in-front-thinking",
            "15 s after the request began, before any output",
            "Envoy's route timeout",
        ),
        ("envoy-behind", "upstream of this proxy, 15 s after the request began.", "Envoy's route timeout"),
        ("nginx-in-front-thinking", "client's side of this proxy, 8 s after", "in each hop"),
        ("nginx-behind-thinking", "upstream of this proxy, 8 s after", "in each hop"),
    ],
)
def test_a_timeout_is_the_headline_with_its_length_and_side(seen, name, says, suspect):
    proxy, headline = seen[name][0], findings(seen, name)[0]
    assert (headline["level"], headline["callers"] >= CALLERS * 2 / 3) == ("bad", True), headline
    assert says in headline["text"]
    assert suspect in headline["advice"]
    assert proxy.metric("timeouts_total", model=name) == headline["callers"]


def test_the_model_is_not_blamed_for_the_second_that_envoy_takes_to_close(seen):
    proxy, _ = seen["envoy-behind"]
    assert all(record["stalls"][-1]["open"] for record in proxy.records())
    assert "KV cache" not in str(findings(seen, "envoy-behind"))
    done = run("report", "--check", proxy.log, *BUDGETS[:4])
    assert (done.returncode, "timeout upstream" in " ".join(done.stdout.split())) == (1, True)


def test_a_hang_leads_and_the_timeout_that_ended_it_comes_second(seen):
    first, second, *_ = findings(seen, "nginx-behind-hung")
    assert "went silent" in first["text"]
    assert "after 8 s of silence" in second["text"]
