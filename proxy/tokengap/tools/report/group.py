"""Make a report's tables for one model, or for all models, from their traffic."""

from collections.abc import Mapping

from tokengap.judge.counting import HELD_MS
from tokengap.judge.figures import goodput_of_part
from tokengap.model.histogram import Histogram
from tokengap.model.judgement import Judgement
from tokengap.model.summary import Figures
from tokengap.model.terms import Cause, Outcome
from tokengap.model.traffic import Traffic
from tokengap.model.units import iso_time, ms
from tokengap.tools.report.budgets import marked
from tokengap.tools.report.document import Group, Slice, StallTime
from tokengap.tools.report.estimate import estimate
from tokengap.tools.report.measures import LOAD, MEANINGS, figure_of, in_bands

_GAVE_UP = (Outcome.CLIENT_ABORT, Outcome.UPSTREAM_TIMEOUT)


def _outcome(judged: Judgement) -> str:
    return "http_4xx" if judged.outcome is Outcome.OK and (judged.status or 0) >= 400 else str(judged.outcome)


def group(traffic: Traffic, steps: Mapping[int, Traffic], judged: Figures, tokens: int | None) -> Group:
    figures = {name: figure for name in MEANINGS if (figure := figure_of(traffic, name))}
    asked = Traffic({each: requests for each, requests in traffic.requests.items() if each.asked})
    # Only gaps count here. A diagnosis also counts the time of answers that a buffer held whole.
    stall_ms = {c: round(judged.stall_ms[c] - traffic.sums.get((HELD_MS, c), 0), 3) for c in Cause}
    stalled = {cause: sum(n for j, n in asked.requests.items() if cause in j.causes) for cause in Cause}
    return Group(
        goodput=judged.goodput,
        results=judged.results,
        budgets=list(marked(judged, figures)),
        requests=sum(asked.requests.values()),
        streams=figures["ttft"].requests if "ttft" in figures else 0,
        stalled_streams=asked.number(lambda j: j.causes),
        unmeasured_streams=asked.number(lambda j: j.unmeasured and not j.verdict),
        sentence_streams=asked.number(lambda j: j.sentences),
        ended_waiting=asked.number(lambda j: j.outcome in _GAVE_UP and not (j.verdict or j.unmeasured)),
        outcomes=dict(asked.by(_outcome).most_common()),
        verdicts={verdict: streams for verdict, streams in judged.verdicts.items() if streams},
        figures=figures,
        stalls={
            cause: StallTime(
                total_ms=spent, share=round(spent / sum(stall_ms.values()), 4), streams=stalled[cause]
            )
            for cause, spent in stall_ms.items()
            if spent >= 1
        },
        tbt_by_concurrency=in_bands(traffic, "tbt", "concurrency"),
        tbt_by_output_length=in_bands(traffic, "tbt", "output_tokens", "chunks"),
        ttft_by_input_length=in_bands(traffic, "ttft", "input_tokens"),
        steps=[slice_of(iso_time(at), steps[at], judged.goodput.objective) for at in sorted(steps)],
        estimate=estimate(figures, tokens) if tokens else None,
    )


def _spread(samples: Histogram | None) -> dict[str, float]:
    if not (samples and samples.samples > 0):
        return {"samples": 0}
    return {"samples": samples.samples, "p50": ms(samples.percentile(50)), "p99": ms(samples.percentile(99))}


def slice_of(name: str, traffic: Traffic, objective: float) -> Slice:
    harms = traffic.by(lambda j: str(j.harm) if j.harm else None)
    tables = {name: traffic.table(name) for name in ("results", "stall_ms", "stall_reason_ms")}
    return Slice(
        name=name,
        requests=sum(traffic.requests.values()),
        goodput=goodput_of_part(traffic, objective),
        harm=max(sorted(harms), key=harms.__getitem__, default=None),
        denied=traffic.number(lambda j: j.denied),
        ttft_ms=_spread(traffic.figure("ttft")),
        tbt_ms=_spread(traffic.figure("tbt")),
        concurrency=int(traffic.histograms[LOAD].max),
        **{name: {key: each for key, each in table.items() if each} for name, table in tables.items()},
    )
