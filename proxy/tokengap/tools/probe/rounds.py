"""Send the requests: one at a time, so that they do not slow each other, and to each hop in turn, so that
a change in the server's load falls on all hops alike."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from time import monotonic

import orjson

from tokengap.fetch import apis
from tokengap.fetch.apis import Body, Destination
from tokengap.fetch.client import Client
from tokengap.model.record import Record
from tokengap.path import canary
from tokengap.path.hop import MOST_RUNS
from tokengap.path.recording import Recording
from tokengap.path.run import measure
from tokengap.tools.probe.locate import ProbeHop
from tokengap.tools.probe.sides import ProbeRun
from tokengap.tools.terminal.admin_client import Admin

_REFUSED = (400, 422)
_LISTING_SECONDS = 10
_ENDING_SECONDS = 5.0  # for a live request to get its record
_REPORT_SECONDS = 0.5  # a record on its way from a worker is neither live nor stored


@dataclass(frozen=True)
class Plan:
    targets: list[Destination]
    client: Client
    model: str | None
    tokens: int
    runs: int | None  # None: two, and more where they disagree
    stall_seconds: float
    canary: bool
    admin: Admin | None = field(repr=False)
    body: Body | None = field(repr=False)


async def probe(plan: Plan, progress: Callable[[str], None]) -> tuple[str | None, list[ProbeHop]]:
    """Return the model that was asked, and each hop with its runs."""
    if plan.admin:
        await plan.admin.lists(q="probe-")  # a wrong port or token shows before any model is put to work
    if plan.canary:
        model, bodies = None, [[plan.body or canary.body(plan.model)] for _ in plan.targets]
    else:
        model = plan.model or (plan.body or {}).get("model") or await _listed_model(plan, progress)
        bodies = [target.api.bodies(model, plan.tokens, plan.body) for target in plan.targets]
    hops = [ProbeHop(str(each), number=n, api=each.api.name) for n, each in enumerate(plan.targets, 1)]
    for number in range(1, (plan.runs or MOST_RUNS) + 1):
        for hop, target, candidates in zip(hops, plan.targets, bodies, strict=True):
            if not _hopeless(hop) and (plan.runs or not hop.settled):
                progress(f"run {number}, hop {hop.number} of {len(hops)}: {hop.url}")
                hop.runs.append(await _run(plan, target, candidates))
    return model, hops


async def _listed_model(plan: Plan, progress: Callable[[str], None]) -> str | None:
    """Return the first model that a hop lists.

    Finding none is no error: many servers with one model need no name, and a server that is down fails later.
    """
    client = replace(plan.client, timeout_seconds=min(_LISTING_SECONDS, plan.client.timeout_seconds))
    for target in plan.targets:
        if target.models_path:
            progress(f"listing the models at {target}")
            with suppress(orjson.JSONDecodeError):
                if model := apis.first_model(
                    orjson.loads((await client.record(target, target.models_path)).body)
                ):
                    return model
    return None


def _hopeless(hop: ProbeHop) -> bool:
    """Say whether another run would fail in the same way."""
    last = hop.runs[-1].recording if hop.runs and not hop.usable else None
    return bool(last and (last.stopped or (last.status or 0) // 100 in (0, 3, 4)))


async def _run(plan: Plan, target: Destination, bodies: list[Body]) -> ProbeRun:
    """Send one request and measure it. The bodies that the hop refuses are removed from `bodies`."""
    while (
        recording := await plan.client.record(target, target.path, bodies[0])
    ).status in _REFUSED and bodies[1:]:
        del bodies[0]
    measured = (canary.measure if plan.canary else measure)(recording, plan.stall_seconds)
    run = ProbeRun(**vars(measured))
    if plan.admin and run.seen and (record := await _proxy_record(plan.admin, recording)):
        run.add_proxy_record(record)
    return run


async def _proxy_record(admin: Admin, recording: Recording) -> Record | None:
    """Fetch the proxy's record by the proxy's id or by ours, because a gateway may drop either one."""
    began, id = monotonic(), recording.header("x-tokengap-id")
    while True:
        record = await admin.explained(id) if id.isalnum() else None
        if record is None:
            lists = await admin.lists(q=recording.request_id)
            record = await admin.explained(found[0].id) if (found := lists.live + lists.recent) else None
        if record and not record.live:
            return record
        if monotonic() - began > (_ENDING_SECONDS if record else _REPORT_SECONDS):
            return None
        await asyncio.sleep(0.05)
