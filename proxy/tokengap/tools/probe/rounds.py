"""Send the requests: one at a time, so that they do not slow each other, and to each hop in turn, so that
a change in the server's load falls on all hops alike."""

from collections.abc import Callable

from tokengap.tools.probe import client, records
from tokengap.tools.probe.apis import Body
from tokengap.tools.probe.hop import Hop
from tokengap.tools.probe.plan import Plan, Target
from tokengap.tools.probe.run import Run, measure

MOST_RUNS = 4  # unless asked for more
_REFUSED = (400, 422)


async def probe(plan: Plan, progress: Callable[[str], None]) -> tuple[str | None, list[Hop]]:
    """The model that was asked, and each hop with its runs."""
    if plan.admin:
        await records.check(plan.admin, plan.admin_token)
    model = await _model(plan, progress)
    hops = [Hop(number, str(target), target.api.name) for number, target in enumerate(plan.targets, 1)]
    bodies = [target.api.bodies(model, plan.tokens, plan.body) for target in plan.targets]
    for number in range(1, (plan.runs or MOST_RUNS) + 1):
        for hop, target, choices in zip(hops, plan.targets, bodies, strict=True):
            if _wants_more(hop, plan.runs):
                progress(f"run {number}, hop {hop.number} of {len(hops)}: {hop.url}")
                hop.runs.append(await _run(plan, target, choices))
    return model, hops


async def _model(plan: Plan, progress: Callable[[str], None]) -> str | None:
    """None if no hop lists one. Many servers with a single model need no name."""
    named = plan.model or (plan.body or {}).get("model")
    if named:
        return str(named)
    for target in plan.targets:
        if target.models_path:
            progress(f"listing the models at {target}")
            if model := await client.list_model(plan, target):
                return model
    return None


def _wants_more(hop: Hop, asked: int | None) -> bool:
    if hop.runs and not hop.usable:
        last = hop.runs[-1].recording
        if last.stopped or (last.status or 0) // 100 in (0, 3, 4):
            return False  # it would fail in the same way
        return asked is not None or len(hop.runs) < 2
    return asked is not None or not hop.agreed


async def _run(plan: Plan, target: Target, bodies: list[Body]) -> Run:
    """Drops from `bodies` those that the hop refuses."""
    recording = await client.record(plan, target, bodies[0])
    while recording.status in _REFUSED and len(bodies) > 1:
        del bodies[0]
        recording = await client.record(plan, target, bodies[0])
    run = measure(recording, plan.stall_seconds)
    if plan.admin and run.seen and (record := await records.find(plan.admin, plan.admin_token, recording)):
        run.add_proxy_record(record)
    return run
