"""The proxy in front of real vLLM: its API server, scheduler and engine, on a CPU. `make test-vllm` runs it.

Faults are made by stopping the server's own processes. The engine's log of its steps is the ground truth.
"""

import json
import os
import signal
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from tests.support.hops import HaProxy
from tests.support.processes import Process, Proxy, accepts, free_port, get, run, wait_for

pytestmark = pytest.mark.timeout(1800)

CHAT = "/v1/chat/completions"
PROMPT = "Write a long story about a lighthouse keeper."
USAGE = {"stream_options": {"include_usage": True}}


def said(text):
    return [{"role": "user", "content": text}]


def story(tokens=100, **extra):
    return {"messages": said(PROMPT), "max_tokens": tokens, "ignore_eos": True, **USAGE, **extra}


def long_prompt():
    """Never the same twice, or the prefix cache would have it."""
    return said(f"{time.time()} " + "The ferry leaves the north pier at dawn. " * 150)


class Vllm(Process):
    def __init__(self, folder, *flags):
        self.home, self.port = Path(os.environ["TOKENGAP_TEST_VLLM"]), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        command = [Path(__file__).with_name("up.sh"), self.home, *flags]
        super().__init__(folder, command, {"PORT": str(self.port)})

    def ready(self):
        self.wait_until(lambda: accepts(self.port) and get(self.url + "/health")[0] == 200, 1500)
        ask(self.url, story(8))  # the first answer is slow
        self.front_end = self.process.pid
        self.engine = int(subprocess.check_output(["pgrep", "-P", str(self.front_end), "VLLM::Engine"]))

    def steps(self, answer_id=""):
        """When the engine made each token of that answer, or of any."""
        lines = (self.home / f"{self.port}.steps").read_text().split("\n")[:-1]
        logged = map(json.loads, lines)
        return [at for at, made in logged for name, count in made.items() if count and answer_id in name]

    def true_tpot_ms(self, record):
        steps = self.steps(record["upstream_id"])
        return 1000 * (steps[-1] - steps[0]) / (record["output_tokens"] - 1)

    def pause_engine(self, seconds=2):
        with stopped(self.engine):
            time.sleep(seconds)

    def pause_front_end(self, tokens=40, delay=0.01):
        """Until the engine has made so many more."""
        time.sleep(delay)
        with stopped(self.front_end):
            wanted = len(self.steps()) + tokens
            wait_for(lambda: len(self.steps()) >= wanted, 300)

    def stop(self):
        self.process.terminate()
        self.process.wait(60)  # so that it has the time to end its engine


def ask(url, body, path=CHAT, fault=None, after=20):
    """Read the whole answer, and begin `fault` after so many events. Returns the proxy's id for it."""
    data = json.dumps({"model": "smollm2", "temperature": 0, "stream": True, **body}).encode()
    request = urllib.request.Request(url + path, data, {"Content-Type": "application/json"})
    thread = threading.Thread(target=fault)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=300) as response:
        if after == 0:
            thread.start()
        for number, _ in enumerate((line for line in response if line.startswith(b"data:")), 1):
            if fault and number == after:
                thread.start()
    if fault:
        thread.join()
    return response.headers["X-Tokengap-Id"]


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def measured(proxy, *args, **options):
    return proxy.record(ask(proxy.url, *args, **options))


def worst(record):
    return max(record["stalls"], key=lambda stall: stall["gap_ms"])


def assert_healthy(record):
    """On a CPU the engine can stall by itself."""
    assert (record["outcome"], record["verdict"] in ("smooth", "model")) == ("ok", True), record


class Server:
    """Each subclass has a server of its own, one after the other."""

    flags = ()

    @pytest.fixture(scope="class")
    def vllm(self, tmp_path_factory):
        server = Vllm(tmp_path_factory.mktemp("vllm") / "server", *self.flags)
        try:
            server.ready()
            yield server
        finally:
            server.stop()

    @pytest.fixture
    def proxy(self, start, vllm):
        return start(Proxy, vllm.url)


class TestDefaults(Server):
    flags = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")

    @pytest.mark.parametrize(
        ("path", "body"),
        [
            (CHAT, story(30)),
            ("/v1/completions", {"prompt": PROMPT, "max_tokens": 30, "ignore_eos": True, **USAGE}),
            ("/v1/responses", {"input": PROMPT, "max_output_tokens": 30}),
            ("/v1/messages", {"messages": said(PROMPT), "max_tokens": 30}),
        ],
        ids=["chat", "completions", "responses", "messages"],
    )
    def test_each_api(self, proxy, path, body):
        record = measured(proxy, body, path)
        assert_healthy(record)
        assert (record["output_tokens"], record["chunks"]) == (30, pytest.approx(30, abs=3))

    def test_several_choices_and_one_pause(self, vllm, proxy):
        record = measured(proxy, story(40, n=3, temperature=1), fault=vllm.pause_engine)
        assert_healthy(record)
        assert (record["choices"], sum(stall["gap_ms"] > 1900 for stall in record["stalls"])) == (3, 1)

    def test_a_pause_in_a_tool_call(self, vllm, proxy):
        """The model is too small to call a tool by itself, so its answer is dictated."""
        call = '<tool_call>{"name": "note", "arguments": {"text": "' + "at dawn " * 20 + '"}}</tool_call>'
        tools = [{"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}]
        body = {"messages": said("Take a note."), "tools": tools, "structured_outputs": {"choice": [call]}}
        record = measured(proxy, body, fault=vllm.pause_engine, after=3)
        assert_healthy(record)
        assert (record["finish_reason"], worst(record)["reason"]) == ("tool_calls", "tool")

    def test_an_engine_that_pauses_stalls_all_its_streams(self, vllm, proxy):
        with ThreadPoolExecutor() as pool:
            neighbour = pool.submit(measured, proxy, story(80))
            records = [measured(proxy, story(80), fault=vllm.pause_engine), neighbour.result()]
        assert [(worst(each)["cause"], worst(each)["reason"]) for each in records] == [
            ("model", "engine")
        ] * 2

    def test_a_neighbours_prefill_is_named(self, proxy):
        ids, long = [], {"messages": long_prompt(), "max_tokens": 4}
        stall = worst(measured(proxy, story(80), fault=lambda: ids.append(ask(proxy.url, long))))
        assert (stall["cause"], stall["reason"], [stall["blocked_by"]]) == ("model", "prefill", ids)

    @pytest.mark.parametrize("counts", [False, True], ids=["weighed by its text", "by running usage"])
    def test_a_front_end_that_pauses_merges_the_backlog(self, vllm, proxy, counts):
        options = {"include_usage": True, "continuous_usage_stats": counts}
        record = measured(proxy, story(stream_options=options), fault=vllm.pause_front_end)
        assert (worst(record)["cause"], worst(record)["reason"]) == ("upstream_buffer", "merged")
        assert record["tpot_ms"] == pytest.approx(vllm.true_tpot_ms(record), rel=0.15)

    def test_a_held_start_does_not_bend_the_pace(self, vllm, proxy):
        body = story(100, messages=long_prompt())
        record = measured(proxy, body, fault=partial(vllm.pause_front_end, delay=0.5), after=0)
        assert record["buffer_held_ms"] > 500
        assert record["tpot_ms"] == pytest.approx(vllm.true_tpot_ms(record), rel=0.35)

    def test_the_whole_answer_in_one_event(self, vllm, proxy):
        body = story(40, messages=long_prompt())
        record = measured(proxy, body, fault=partial(vllm.pause_front_end, delay=0.5), after=0)
        assert (record["chunks"], record["verdict"], record["buffer_reason"]) == (
            1,
            "upstream_buffer",
            "whole",
        )
        assert "tpot_ms" not in record

    def test_a_default_haproxy(self, start, vllm):
        proxy = start(Proxy, start(HaProxy, vllm.port).url)
        for tokens in range(30, 130, 10):
            record = measured(proxy, story(tokens))
            if (pace := vllm.true_tpot_ms(record)) > 80:
                pytest.skip(f"at {pace:.0f} ms a token, the engine is too slow for HAProxy to gather three")
            assert record["verdict"] == "upstream_buffer"

    def test_probe_finds_no_buffer(self, vllm):
        found = run("probe", vllm.url, "--model", "smollm2")
        assert (found.returncode, "haproxy" in found.stdout.lower()) == (0, False), found.stdout

    def test_an_engine_that_dies(self, vllm, proxy):
        """Last, since the server ends with it."""
        record = measured(proxy, story(), fault=lambda: os.kill(vllm.engine, signal.SIGKILL))
        assert (record["outcome"], record["result"]) == ("upstream_error", "failed")


class TestOneAtATimeInTens(Server):
    flags = ("--stream-interval", "10", "--max-num-seqs", "1", "--enable-per-request-metrics")

    def test_a_stream_interval_is_merged(self, vllm, proxy):
        record = measured(proxy, story(100))
        assert (record["verdict"], record["buffer_reason"]) == ("upstream_buffer", "merged")
        assert record["tpot_ms"] == pytest.approx(vllm.true_tpot_ms(record), rel=0.15)

    def test_a_queue_is_a_part_of_ttft(self, proxy):
        ids = []
        ask(proxy.url, story(100), fault=lambda: ids.append(ask(proxy.url, story(10))), after=2)
        record = proxy.record(*ids)
        assert record["ttft_parts_ms"]["queue"] > 0.8 * record["ttft_ms"]


class TestSpeculation(Server):
    draft = {"method": "ngram", "num_speculative_tokens": 5, "prompt_lookup_max": 3, "prompt_lookup_min": 2}
    flags = ("--speculative-config", json.dumps(draft))

    @pytest.mark.parametrize("paused", [False, True])
    def test_its_steps_are_no_buffer(self, vllm, proxy, paused):
        body = story(150, messages=said("Repeat this: " + "The ferry leaves the north pier at dawn. " * 8))
        record = measured(proxy, body, fault=partial(vllm.pause_engine, 0.4) if paused else None, after=10)
        assert_healthy(record)
        assert record["chunks"] < 0.8 * record["output_tokens"]
