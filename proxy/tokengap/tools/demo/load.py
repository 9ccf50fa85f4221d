"""The demo's last scenes: a batching engine's load rises, to near its capacity and then past it."""

import asyncio
import random
from contextlib import suppress

from tokengap.model.summary import Finding
from tokengap.tools.demo.traffic import Caller, Callers
from tokengap.tools.simulator.server import MODEL
from tokengap.tools.terminal.admin_client import Admin

BUSY = Caller("chat", f"{MODEL}-busy", "gpu-4")
ENGINE = "batching=true&prefill_cost=100ms&step_tokens=1024"
LIGHT, NEARLY_FULL, OVERLOAD = 2.5, 0.88, 1.7  # requests a second, and then shares of the capacity
# This engine is full at about 10 requests a second. An early estimate can be far off, so rates have limits.
NEARLY_FULL_RATES, OVERLOAD_RATES = (LIGHT, 9.3), (15.0, 20.0)
STAGE_SECONDS = 40.0


class RisingLoad:
    def __init__(self, callers: Callers, admin: Admin) -> None:
        self._callers, self._admin, self._rate = callers, admin, LIGHT

    async def send(self) -> None:
        """Send requests until cancelled. The running requests then end by themselves."""
        asking = set[asyncio.Task[str | None]]()
        while True:
            # The gaps are nearly even, or a random cluster could miss the objective before the warning.
            await asyncio.sleep(random.uniform(0.6, 1.4) / self._rate)
            caller = BUSY._replace(prompt_tokens=random.randint(400, 1000))
            asking.add(
                task := asyncio.create_task(
                    self._callers.ask(caller, f"{ENGINE}&tokens={random.randint(20, 50)}")
                )
            )
            task.add_done_callback(asking.discard)

    async def until_warned(self) -> Finding | None:
        """Return the warning, if it came while the objective was still met."""
        return await self._watch(
            NEARLY_FULL, NEARLY_FULL_RATES, met=True, words="its capacity.", seen_share=0
        )

    async def until_explained(self) -> Finding | None:
        return await self._watch(OVERLOAD, OVERLOAD_RATES, met=False, words="rose from", seen_share=1.2)

    async def _watch(
        self, share: float, rates: tuple[float, float], *, met: bool, words: str, seen_share: float
    ) -> Finding | None:
        """Send this share of the capacity, until the proxy has seen enough of it and has such a finding."""
        with suppress(TimeoutError):
            async with asyncio.timeout(STAGE_SECONDS):
                while True:
                    summary = await self._admin.summary(model=BUSY.model, window="1m")
                    for engine in summary.engines:
                        capacity = engine.capacity_per_second or 0
                        self._rate = min(max(share * capacity, rates[0]), rates[1])
                        seen = (
                            max((each.per_second for each in engine.peaks), default=0)
                            >= seen_share * capacity
                        )
                        found = [each for each in summary.findings if words in each.text]
                        if found and seen and summary.goodput.met == met:
                            return found[0]
                    await asyncio.sleep(0.5)
        return None
