"""Send a chat server requests at random moments, with the lengths of the requests in a log."""

import argparse
import asyncio
import gzip
import json
import random
import time
from pathlib import Path

import aiohttp

LENGTHS = Path(__file__).resolve().parents[1] / "engine/logs/overload.jsonl.gz"
WORDS = ["the", "harbour", "and", "to", "morning", "is", "for", "river", "that", "with", "small", "it", "by"]
TEMPLATE_TOKENS = 30


def parse(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("--rate", type=float, required=True, help="requests a second")
    parser.add_argument("--last-rate", type=float, help="the rate climbs to this")
    parser.add_argument("--seconds", type=float, default=100)
    parser.add_argument("--prompts", type=float, default=1, help="a factor for their lengths")
    parser.add_argument("--answers", type=float, default=1, help="a factor for their lengths")
    parser.add_argument("--no-usage", action="store_true")
    parser.add_argument("--seed", type=int, default=1)
    return parser.parse_args(words)


async def ask(session, options, prompt, tokens):
    body = {"model": options.model, "stream": True, "max_tokens": tokens, "ignore_eos": True}
    body["messages"] = [{"role": "user", "content": prompt}]
    if not options.no_usage:
        body["stream_options"] = {"include_usage": True}
    async with session.post(f"{options.url}/v1/chat/completions", json=body) as response:
        async for _ in response.content.iter_any():
            pass


async def send(options):
    chance, climb = random.Random(options.seed), (options.last_rate or options.rate) - options.rate
    with gzip.open(LENGTHS) as lines:
        records = [each for each in map(json.loads, lines) if "input_tokens" in each]
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=900)
    async with (
        aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
        asyncio.TaskGroup() as tasks,
    ):
        began, at, left = time.monotonic(), 0.0, []
        while (at := at + chance.expovariate(options.rate + climb * at / options.seconds)) < options.seconds:
            left = left or chance.sample(records, len(records))  # so that all long runs have the same mix
            like = left.pop()
            words = max(1, round(like["input_tokens"] * options.prompts) - TEMPLATE_TOKENS)
            prompt = " ".join(
                chance.choices(WORDS, k=words)
            )  # never alike, or the prefix cache would have it
            await asyncio.sleep(began + at - time.monotonic())
            tokens = max(2, round(like["output_tokens"] * options.answers))
            tasks.create_task(ask(session, options, prompt, tokens))


if __name__ == "__main__":
    asyncio.run(send(parse()))
