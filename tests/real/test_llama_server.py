"""The official SDKs, a real llama-server and a real HAProxy."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from tests.support.hops import HaProxy
from tests.support.llama import MODEL, LlamaServer
from tests.support.processes import Proxy, run, wait_for

pytestmark = pytest.mark.slow

STORY = [{"role": "user", "content": "Write a long story about a lighthouse keeper."}]
EXACT = {"temperature": 0, "cache_prompt": False}  # a cached prompt can change the arithmetic


@pytest.fixture(scope="module")
def llama(start_for_module):
    return start_for_module(LlamaServer)


def sdk(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


def chat(url, tokens=16, messages=STORY, **extra):
    stream = sdk(url).chat.completions.create(
        model=MODEL, messages=messages, max_tokens=tokens, stream=True, extra_body=EXACT | extra
    )
    return (event.choices[0].delta.content or "" for event in stream)


def responses(url):
    stream = sdk(url).responses.create(
        model=MODEL, input=STORY, max_output_tokens=16, stream=True, extra_body=EXACT
    )
    return (event.delta for event in stream if event.type == "response.output_text.delta")


def messages(url):
    client = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)
    with client.messages.stream(model=MODEL, messages=STORY, max_tokens=16, extra_body=EXACT) as stream:
        yield from stream.text_stream


@pytest.mark.parametrize("api", [chat, responses, messages])
def test_the_sdks_get_the_same_text_through_the_proxy(start, llama, api):
    proxy = start(Proxy, llama.url)
    "".join(api(llama.url))  # where the prompt is cached regardless, both runs then find it so
    direct = "".join(api(llama.url))
    assert "".join(api(proxy.url)) == direct != ""
    record = proxy.record()
    assert (record["outcome"], record["api"], record["model"]) == ("ok", api.__name__, MODEL)
    assert (record["chunks"], record["output_tokens"]) == (16, 16)
    assert record["verdict"] in ("smooth", "model")


def test_requests_back_to_back_all_succeed(start, llama):
    proxy = start(Proxy, llama.url)
    client = sdk(proxy.url)
    for _ in range(30):
        assert list(client.chat.completions.create(model=MODEL, messages=STORY, max_tokens=1, stream=True))


def test_a_neighbours_prefill_is_charged_to_the_model(start, llama):
    proxy = start(Proxy, llama.url)
    long_prompt = [{"role": "user", "content": "Sum up: " + "The sea was calm and the lamp was lit. " * 40}]
    with ThreadPoolExecutor() as pool:
        for number, _ in enumerate(chat(proxy.url, 40, ignore_eos=True)):
            if number == 10:
                neighbour = pool.submit(lambda: list(chat(proxy.url, 1, long_prompt)))
        neighbour.result()
    (record,) = wait_for(lambda: [each for each in proxy.records() if each["chunks"] > 1])
    stall = max(record["stalls"], key=lambda each: each["gap_ms"])
    assert (record["verdict"], stall["cause"], stall["waiting_requests"]) == ("model", "model", 1)
    assert stall["gap_ms"] > 5 * record["gap_ms"]["p50"]


@pytest.mark.parametrize("clock", [False, True], ids=["inferred", "server_clock"])
@pytest.mark.parametrize("options", ["", "option http-no-delay"], ids=["defaults", "http-no-delay"])
def test_haproxy_is_charged_until_it_is_fixed(start, llama, options, clock):
    proxy = start(Proxy, start(HaProxy, llama.port, options).url)
    "".join(chat(proxy.url, 60, ignore_eos=True, timings_per_token=clock))
    record = proxy.record()
    assert record["basis"] == ("server_clock" if clock else "inferred")
    assert (record["verdict"] == "upstream_buffer") == (options == ""), record


@pytest.mark.parametrize("api", ["chat", "completions", "responses", "messages", "llamacpp"])
def test_the_probes_own_requests_make_a_real_model_talk(llama, api):
    result = run("probe", llama.url, "--api", api, "--tokens", 16, "--runs", 1, "--json")
    (only,) = json.loads(result.stdout)["hops"][0]["runs"]
    assert only["chunks"] >= 8
