"""The demo's last scenes: a batching engine's load rises, to near its capacity and then past it."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress

from tokengap.model.summary import Finding, Summary
from tokengap.tools.demo.traffic import Caller, Callers
from tokengap.tools.simulator.server import MODEL
from tokengap.tools.terminal.admin_client import Admin

BUSY = Caller("chat", f"{MODEL}-busy", "gpu-4")
ENGINE = "batching=true&prefill_cost=100ms&step_tokens=1024"
LIGHT, NEARLY_FULL, OVERLOAD = 2.5, 0.92, 1.7  # requests a second, and then shares of the capacity
STAGE_SECONDS = 40.0


class RisingLoad:
    def __init__(self, callers: Callers, admin: Admin) -> None:
        self._callers, self._admin, self._rate = callers, admin, LIGHT

    async def send(self) -> None:
        """It goes on until it is cancelled. Its requests then end by themselves."""
        asking = set[asyncio.Task[str | None]]()
        while True:
            await asyncio.sleep(random.uniform(0.3, 1.7) / self._rate)
            caller = BUSY._replace(prompt_tokens=random.randint(100, 1300))
            asking.add(
                task := asyncio.create_task(
                    self._callers.ask(caller, f"{ENGINE}&tokens={random.randint(20, 50)}")
                )
            )
            task.add_done_callback(asking.discard)

    async def until_warned(self) -> Finding | None:
        """Return the warning, if it came while the objective was still met."""
        await self._raise_to(NEARLY_FULL)
        return await self._finding(
            lambda summary, found: bool(summary.goodput.met) and "its capacity." in found.text
        )

    async def until_explained(self) -> Finding | None:
        await self._raise_to(OVERLOAD)
        return await self._finding(
            lambda summary, found: (
                summary.goodput.met is False and "rose from" in found.text and found.level == "bad"
            )
        )

    async def _raise_to(self, share: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(STAGE_SECONDS):
                while not (known := [e for e in (await self._summary()).engines if e.capacity_per_second]):
                    await asyncio.sleep(0.5)
                self._rate = share * (known[0].capacity_per_second or 0)

    async def _finding(self, wanted: Callable[[Summary, Finding], bool]) -> Finding | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(STAGE_SECONDS):
                while True:
                    summary = await self._summary()
                    if found := next((each for each in summary.findings if wanted(summary, each)), None):
                        return found
                    await asyncio.sleep(0.5)
        return None

    async def _summary(self) -> Summary:
        return await self._admin.summary(model=BUSY.model, window="1m")
