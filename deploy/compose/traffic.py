"""Steady chat traffic for a proxy that stands in front of `tokengap simulate`."""

import asyncio
import math
from time import monotonic

import aiohttp
import click


async def _user(session: aiohttp.ClientSession, url: str, model: str, delay: float, until: float) -> None:
    name, _, faults = model.partition(":")
    body = {
        "model": name,
        "messages": [{"role": "user", "content": "Tell me a story."}],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    team = {"X-Team": f"{name}-team"}
    await asyncio.sleep(delay)
    while monotonic() < until:
        try:
            async with session.post(
                f"{url}/v1/chat/completions?{faults}", json=body, headers=team
            ) as response:
                answer = await response.read()
            failure = None if response.ok else f"{response.status} {answer.decode(errors='replace')}"
        except (aiohttp.ClientError, TimeoutError) as error:
            failure = repr(error)
        if failure:
            click.echo(f"{name}: {failure}", err=True)
        await asyncio.sleep(1 if failure else 0.05)


async def _run(url: str, models: tuple[str, ...], users: int, until: float) -> None:
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
        asyncio.TaskGroup() as tasks,
    ):
        for model in models:
            for number in range(users):
                tasks.create_task(_user(session, url, model, number / users, until))


@click.command()
@click.argument("url")
@click.argument("models", nargs=-1, required=True)
@click.option("--users", default=3, show_default=True, help="Streams at once, for each model.")
@click.option("--seconds", default=math.inf, help="Begin no request after this long.")
def main(url: str, models: tuple[str, ...], users: int, seconds: float) -> None:
    """Each of MODELS is a name, a colon and the simulator's settings: 'stalling:tokens=50&stall=2s'."""
    asyncio.run(_run(url.rstrip("/"), models, users, monotonic() + seconds))


if __name__ == "__main__":
    main()
