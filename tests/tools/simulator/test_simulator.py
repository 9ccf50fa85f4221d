"""Each fault, as the proxy and the SDKs see it."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from tests.support.processes import Proxy, Simulator, run, wait_for
from tests.support.sockets import ask, post
from tokengap.tools.simulator.scenario import Scenario


@pytest.fixture(scope="module")
def proxy(start_for_module, simulator):
    return start_for_module(Proxy, simulator.url, "--tag", "replica=response:X-Replica")


def records(proxy, *queries):
    """Of requests that run side by side."""

    def record(query):
        return proxy.record(ask(proxy, post(f"/v1/chat/completions?{query}", b'{"stream": true}')).id)

    with ThreadPoolExecutor(len(queries)) as pool:
        return list(pool.map(record, queries))


def test_the_sdks_read_the_simulator(simulator):
    ask_for = {"model": "m", "max_tokens": 3, "messages": [{"role": "user", "content": "hi"}]}
    chat = openai.OpenAI(base_url=f"{simulator.url}/v1", api_key="none").chat.completions
    assert (
        "".join(c.choices[0].delta.content or "" for c in chat.create(**ask_for, stream=True))
        == " The keeper climbed"
    )
    assert chat.create(**ask_for).choices[0].message.content == " The keeper climbed"
    with anthropic.Anthropic(base_url=simulator.url, api_key="none").messages.stream(**ask_for) as stream:
        assert stream.get_final_text() == " The keeper climbed"


def test_the_simulator_takes_defaults_from_flags_and_faults_from_the_request(start):
    proxy = start(Proxy, start(Simulator, "--tokens=7", "--ttft=0").url)
    record = proxy.record(ask(proxy, post("/api/chat", b"{}", b"X-Simulate: stall=700ms\r\n")).id)
    assert (record["chunks"], record["verdict"], record["basis"]) == (7, "model", "server_clock")
    assert "try 5ms" in ask(proxy, post("/api/chat?stall=5")).error["message"]
    assert "try 20ms" in run("simulate", "--cadence=20").stderr


@pytest.mark.parametrize("knobs", ["tokens=2", "tokens=5", "tokens=5&merge=2", "tokens=5&merge=all"])
def test_a_tool_call_has_a_name_and_valid_arguments(simulator, knobs):
    chat = openai.OpenAI(base_url=f"{simulator.url}/v1", api_key="none").chat.completions
    headers = {"X-Simulate": f"tool=true&ttft=0&{knobs}"}
    with chat.stream(model="m", messages=[], extra_headers=headers) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert call.function.name == "take_note"
    assert json.loads(call.function.arguments)["note"].startswith(" keeper")


@pytest.mark.parametrize(
    ("knobs", "sizes"),
    [
        ({"merge": 4}, [4, 4, 2]),
        ({"merge": 10**9}, [10]),
        ({"backlog": 0.09, "stall_at": 2}, [1, 1, 5, 1, 1, 1]),
    ],
)
def test_merged_events_hold_every_token_and_leave_with_their_last(knobs, sizes):
    events = list(Scenario(tokens=10, **knobs).events())
    made = list(Scenario(tokens=10).produced())
    assert [len(event.tokens) for event in events] == sizes
    assert [event.at for event in events] == [made[event.tokens[-1] - 1] for event in events]


@pytest.mark.parametrize(
    "fault", ["ttft=500ms&prefill=1s&tokens=2", "stall=1s&shared=true&stall_at=15&tokens=16"]
)
def test_an_engines_pause_stops_the_streams_of_its_replica_alone(proxy, fault):
    neighbour, stranger, _ = records(proxy, "ttft=0&tokens=50", "ttft=0&tokens=50&replica=b", fault)
    assert neighbour["gap_ms"]["max"] > 800 > stranger["gap_ms"]["max"]
    assert neighbour["verdict"] == "model"


def test_a_batching_engine_stalls_its_streams_for_a_long_prompt_and_queues_past_its_slots(proxy):
    def record(query, words=0):
        body = b'{"stream": true, "prompt": "%b"}' % (b"sea " * words)
        target = f"/v1/chat/completions?batching=true&prefill_cost=100ms&{query}"
        return proxy.record(ask(proxy, post(target, body)).id)

    with ThreadPoolExecutor(4) as pool:
        victim, *slots = (
            pool.submit(record, query) for query in ("tokens=200", *["tokens=50&slots=1&replica=s"] * 2)
        )
        wait_for(lambda: (proxy.metric("active_streams") or 0) >= 2)
        guilty = record("tokens=2", 8000)
    assert guilty["input_tokens"] == pytest.approx(8000, abs=20)
    assert victim.result()["gap_ms"]["max"] > 700
    assert max(each.result()["ttft_ms"] for each in slots) > 700
