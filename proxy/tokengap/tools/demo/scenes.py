"""Inject the demo's faults. Each conclusion is read back from the proxy, as a user would read it."""

import asyncio
import os
import secrets
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec

from tokengap.judge.reasons import PATIENCE_SECONDS
from tokengap.model.record import Record
from tokengap.model.summary import Finding, Path
from tokengap.model.terms import Cause
from tokengap.model.units import count, duration, percent
from tokengap.supervisor.process import Supervisor
from tokengap.tools.demo.ingress import Ingress
from tokengap.tools.demo.load import RisingLoad
from tokengap.tools.demo.traffic import Caller, Callers
from tokengap.tools.terminal.admin_client import DEFAULT_ADMIN, Admin
from tokengap.wording.advice import CULPRITS
from tokengap.wording.agent_run import Part

CALM_SECONDS = 60.0  # between rounds
RECORD_SECONDS = 3.0
CANARY_SECONDS = 30.0
_CANARY = "the proxy sent itself a test stream through the ingress"
SLOW_TEAM = Caller("research", replica="gpu-2")
# The simulator's parameters for each call, and the seconds that the agent works after it.
AGENT_STEPS = (
    ("tool=true&tokens=25&ttft=300ms", 0.6),
    ("tool=true&tokens=25&stall=400ms&stall_at=1", 1.2),
    ("tool=true&tokens=20&queue=900ms", 0.4),
    ("tokens=80&ttft=450ms", 0.0),
)


class Scene(msgspec.Struct):
    injected: str
    expected: str
    verdict: str | None = None  # None: the proxy said nothing
    evidence: str = ""
    record: Record | None = None


def _of_finding(injected: str, expected: str, finding: Finding | None) -> Scene:
    evidence = ". ".join(finding.text.split(". ")[:2]).removesuffix(".") if finding else ""
    return Scene(injected, expected, expected if finding else None, evidence)


def _commonest_harm(of_tag: Finding) -> str:
    return of_tag.text.partition(". ")[2].removesuffix(".")


class Scenes:
    def __init__(self, supervisor: Supervisor, callers: Callers, ingress: Ingress, admin: Admin) -> None:
        self._supervisor, self._callers, self._ingress, self._admin = supervisor, callers, ingress, admin

    async def round(self) -> AsyncIterator[Scene]:
        stream, stop_reading = self._stream, partial(asyncio.sleep, 1.5)
        yield await stream("no fault", "smooth", "tokens=60")
        yield await stream("the model stalls for 1.5 s", "model", "tokens=50&stall=1.5s")
        yield await stream("a buffer holds 25 chunks at a time", "upstream_buffer", "tokens=100&burst=25")
        yield await stream("the proxy's worker freezes for 0.8 s", "proxy", "tokens=100", self._freeze)
        yield await stream(
            "the client stops reading for 1.5 s", "client", "tokens=120&pad=4000", stop_reading
        )
        await asyncio.sleep(3)
        load = RisingLoad(self._callers, self._admin)
        sending = asyncio.create_task(load.send())  # the proxy learns that engine during the other scenes
        try:
            self._ingress.buffering = True
            yield await self._agent()
            yield await self._canary("the ingress starts to buffer", buffered=True)
            yield await self._prefill()
            yield await self._slow_team()
            self._ingress.buffering = False
            yield await self._canary("the ingress is fixed", buffered=False)
            yield _of_finding("an engine's load rises", "nearly full", await load.until_warned())
            yield _of_finding("the load rises past the capacity", "overload", await load.until_explained())
        finally:
            sending.cancel()

    async def _stream(
        self, injected: str, expected: str, query: str, midway: Callable[[], Awaitable[object]] | None = None
    ) -> Scene:
        record = await self._record(await self._callers.ask(Caller(), query, midway))
        if not record:
            return Scene(injected, expected)
        evidence = f"longest gap {duration(record.max_gap_ms)}"
        if stall := max(record.stalls or (), key=lambda each: each.gap_ms, default=None):
            own_ms = stall.model_ms if stall.cause is Cause.MODEL else stall.buffering_ms
            evidence += f"; {duration(own_ms)} of it was caused by {CULPRITS[stall.cause]}"
            if stall.cause is Cause.CLIENT:
                evidence += ", so the request does not count as harmed"
        return Scene(injected, expected, record.verdict, evidence, record)

    async def _freeze(self) -> None:
        pids = [worker.process.pid for worker in self._supervisor.fleet.workers]
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            await asyncio.sleep(0.8)
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)

    async def _agent(self) -> Scene:
        trace, id = secrets.token_hex(16), None
        for query, seconds in AGENT_STEPS:
            id = await self._callers.ask(
                Caller("agents", traceparent=f"00-{trace}-{secrets.token_hex(8)}-01"), query
            )
            await asyncio.sleep(seconds)
        scene = Scene(
            f"an agent works between {len(AGENT_STEPS)} calls", "one run", record=await self._record(id)
        )
        if scene.record and scene.record.trace_id:
            admin = "" if self._admin.name == DEFAULT_ADMIN else f" --admin {self._admin.name}"
            run = await self._admin.run(scene.record.trace_id)
            outside = percent(run.parts_ms[Part.OUTSIDE], run.duration_ms)
            scene.verdict, scene.evidence = (
                "one run",
                f"the calls share a trace id; {outside} of the run was the agent's own work between them."
                f" To see them, run tokengap show --trace {scene.record.trace_id}{admin}",
            )
        return scene

    async def _prefill(self) -> Scene:
        id, *_ = await asyncio.gather(
            *(self._callers.ask(Caller(team), "tokens=70") for team in ("chat", "support") * 3),
            self._callers.ask(
                SLOW_TEAM._replace(replica="gpu-1", prompt_tokens=30_000), "ttft=800ms&prefill=1.5s&tokens=30"
            ),
        )
        await asyncio.sleep(PATIENCE_SECONDS)  # the reason is known once the other streams have reported
        scene = Scene("a long prompt stalls other streams", "prefill", record=await self._record(id))
        if scene.record and scene.record.stalls:
            stall = max(scene.record.stalls, key=lambda each: each.gap_ms)
            scene.verdict, scene.evidence = (
                stall.reason or stall.cause,
                f"a stall of {duration(stall.gap_ms)}",
            )
            if stall.blocked_by:
                scene.evidence += f", while the server read the prompt of request {stall.blocked_by}"
        return scene

    async def _slow_team(self) -> Scene:
        async def call(number: int) -> str | None:
            await asyncio.sleep(number / 4)
            caller = SLOW_TEAM._replace(replica=f"gpu-{1 + number % 2}")
            return await self._callers.ask(caller, f"tokens=30&queue={2200 + 30 * number}ms")

        *_, last = await asyncio.gather(*map(call, range(40)))
        await self._record(last)
        scene = Scene("one team's requests wait in a queue", f"team={SLOW_TEAM.team}")
        summary = await self._admin.summary()
        named = {finding.where.get("tag"): finding for finding in summary.findings}
        if worst := next((each for each in summary.tags if f"{each.tag}={each.value}" in named), None):
            scene.verdict = f"{worst.tag}={worst.value}"
            scene.evidence = (
                f"this team is hit hardest: {worst.harmed} of its {count(worst.callers, 'request')} were not"
                f" served well. {_commonest_harm(named[scene.verdict])}"
            )
        return scene

    async def _canary(self, injected: str, *, buffered: bool) -> Scene:
        def verdict(path: Path) -> str:
            return "path buffered" if path.buffered else "path clear" if path.up else "path down"

        scene = Scene(injected, "path buffered" if buffered else "path clear")
        with suppress(TimeoutError):
            async with asyncio.timeout(CANARY_SECONDS):
                while scene.verdict != scene.expected:
                    await asyncio.sleep(0.1)
                    for path in self._supervisor.status().paths:
                        scene.verdict, scene.evidence = verdict(path), f"{_CANARY}: {path.text}"
        return scene

    async def _record(self, id: str | None) -> Record | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(RECORD_SECONDS):
                while id:
                    if (found := await self._admin.explained(id)) and not found.live:
                        return msgspec.structs.replace(found, timeline=None)
                    await asyncio.sleep(0.05)
        return None
