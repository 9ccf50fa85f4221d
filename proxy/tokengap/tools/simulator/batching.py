"""A simulated engine whose steps take longer with load, as those of a real one do."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from tokengap.tools.simulator.scenario import Scenario


class Sequence:
    """This is one request in the batch."""

    def __init__(self, scenario: Scenario, prompt_tokens: int) -> None:
        self.scenario, self.prompt_tokens, self.unread = scenario, prompt_tokens, prompt_tokens
        self.tokens, self.stepped = 0, asyncio.Event()

    async def wait_for(self, tokens: int) -> None:
        while self.tokens < tokens:
            self.stepped.clear()
            await self.stepped.wait()


class Batch:
    """The running requests.

    Its costs and limits are those of its oldest request. `lost_seconds` counts the engine's pauses.
    """

    def __init__(self, lost_seconds: Callable[[], float]) -> None:
        self._lost_seconds = lost_seconds
        self._sequences: list[Sequence] = []
        self._stepping: asyncio.Task[None] | None = None

    @contextmanager
    def running(self, scenario: Scenario, prompt_tokens: int) -> Iterator[Sequence]:
        self._sequences.append(sequence := Sequence(scenario, prompt_tokens))
        if not self._stepping or self._stepping.done():
            self._stepping = asyncio.create_task(self._run())
        try:
            yield sequence
        finally:
            self._sequences.remove(sequence)

    async def _run(self) -> None:
        clock = monotonic() - self._lost_seconds()
        while unfinished := [each for each in self._sequences if each.tokens < each.scenario.tokens]:
            seconds, stepping = _step(unfinished)
            clock = max(clock, monotonic() - self._lost_seconds() - seconds / 2) + seconds
            await asyncio.sleep(0)
            while (left := clock + self._lost_seconds() - monotonic()) > 0:
                await asyncio.sleep(max(left, 0.001))
            for each in stepping:
                each.tokens += 1
                each.stepped.set()


def _step(sequences: list[Sequence]) -> tuple[float, list[Sequence]]:
    """Read as much of the prompts as fits. Return the step's time, and who gets a token from it."""
    engine, context = sequences[0].scenario, 0
    room, admitted = engine.step_tokens, sequences[: engine.slots]
    for each in admitted:
        context += 0 if each.unread else each.prompt_tokens + each.tokens
        read = min(room, each.unread)
        room, each.unread = room - read, each.unread - read
    load = engine.context_cost * context + engine.prefill_cost * (engine.step_tokens - room)
    return engine.cadence + load / 1000, [each for each in admitted if not each.unread]
