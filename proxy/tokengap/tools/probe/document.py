"""The probe's answer for a script. As in the log, a value that does not exist is absent."""

from typing import Any

from tokengap.tools.probe.holds import Hold
from tokengap.tools.probe.hop import Hop
from tokengap.tools.probe.judge import EXIT_CODES, Finding, Judgement
from tokengap.tools.probe.run import Run
from tokengap.tools.probe.sides import Sides

_FIGURES = ("chunks", "output_tokens", "ttft_ms", "gap_ms", "model_gap_ms", "basis")


def document(model: str | None, hops: list[Hop], judgement: Judgement, notes: list[str]) -> dict[str, Any]:
    return _present(
        result=judgement.result,
        exit_code=judgement.exit_code,
        summary=judgement.summary,
        finding=judgement.finding and _finding(judgement.finding),
        notes=notes,
        model=model,
        hops=[
            _present(
                hop=hop.number,
                url=hop.url,
                api=hop.api,
                state=judgement.states[hop.number],
                reason=hop.reason,
                runs=[_run(run) for run in hop.runs],
            )
            for hop in hops
        ],
    )


def failure(reason: str) -> dict[str, Any]:
    summary = f"could not tell: {reason}"
    return {
        "result": "unknown",
        "exit_code": EXIT_CODES["unknown"],
        "summary": summary,
        "notes": [],
        "hops": [],
    }


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _finding(finding: Finding) -> dict[str, Any]:
    found = finding.signature
    return _present(
        hop=finding.hop,
        clear_hop=finding.clear_hop,
        side=finding.side,
        basis="measured" if finding.measured else "inferred",
        held_ms=round(finding.held_ms, 3),
        shape=found.shape,
        burst_bytes=found.burst_bytes,
        period_ms=found.period_ms,
        product=found.product,
        evidence=found.evidence,
        fix=found.fix,
    )


def _hold(hold: Hold) -> dict[str, Any]:
    basis = "measured" if hold.measured else "inferred"
    return {"held": hold.held, "longest_ms": round(hold.longest_ms, 3), "basis": basis}


def _run(run: Run) -> dict[str, Any]:
    hold, timeline = run.longest_hold or run.seen, run.timeline
    stalls = [stall for stall in run.fields.get("stalls", ()) if stall["cause"] != "proxy"]  # the probe's own
    return _present(
        status=run.recording.status,
        problem=run.problem,
        **{name: run.fields.get(name) for name in _FIGURES},
        stalls=stalls if run.seen else None,
        hold=hold and _hold(hold),
        timeline={
            "chunk": timeline["chunk"],
            "produced_ms": timeline["produced_ms"],
            "arrived_ms": timeline["sent_ms"],
        }
        if timeline
        else None,
        proxy=run.sides and _sides(run.sides),
    )


def _sides(sides: Sides) -> dict[str, Any]:
    after = {"chunk": list(sides.after_ms), "held_ms": list(sides.after_ms.values())}
    return _present(
        id=sides.record["id"],
        verdict=sides.record.get("verdict"),
        holds={side: _hold(hold) for side, hold in sides.holds.items()},
        transit_ms=sides.transit_ms and round(sides.transit_ms, 3),
        after=after if sides.after_ms else None,
    )
