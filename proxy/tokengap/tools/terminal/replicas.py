"""Several replicas as one. Counts and histograms are added up and judged anew; percentiles never are."""

from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import TypeVar

from msgspec.structs import asdict, replace

from tokengap.admin.sharing import traffic_of
from tokengap.engine.compare import with_twins
from tokengap.judge.figures import label_figures
from tokengap.model.budgets import Budgets
from tokengap.model.engine import Engine
from tokengap.model.record import Value
from tokengap.model.summary import Finding, Goodput, Instance, Now, Path, Summary
from tokengap.model.traffic import ModelTraffic, Traffic
from tokengap.wording import health
from tokengap.wording.advice import as_sentence, quoted
from tokengap.wording.diagnosis import diagnose
from tokengap.wording.engines import presented

# Counted as a tag while judging, so that one that has most of the harm is named as a tag's value is.
_TAG = "--admin"

Found = TypeVar("Found", bound=Finding)


class Replica(Value, kw_only=True):
    admin: str
    error: str | None = None  # why it did not answer
    instance: Instance | None = None
    goodput: Goodput | None = None
    harmed: int | None = None
    harm_share: float | None = None  # of all harmed requests, if there are any


def _harmed(summary: Summary) -> int:
    return summary.goodput.callers - summary.goodput.good


def _traffic(summaries: Mapping[str, Summary]) -> dict[str, ModelTraffic]:
    """A model's budgets are those of the first replica that has it. Its habits are the busiest one's."""
    models: dict[str, ModelTraffic] = {}
    for admin, summary in summaries.items():
        for name, shared in (summary.traffic or {}).items():
            first = ModelTraffic(Traffic(), shared.budgets, False, shared.shut_out)
            traffic, earlier = traffic_of(shared), models.get(name, first)
            traffic.tagged |= {(f"{_TAG}={admin}", each): number for each, number in traffic.requests.items()}
            earlier.traffic.merge(traffic)
            models[name] = earlier._replace(
                served=earlier.served or shared.served,
                shut_out={who: each for who, each in earlier.shut_out.items() if who in shared.shut_out},
                habits=max(earlier.habits, shared.habits, key=lambda habits: habits.streams),
                budgets_changed=earlier.budgets_changed or shared.budgets_changed,
            )
    return models


def _paths(summaries: Mapping[str, Summary]) -> list[Path]:
    """Return the worst that any replica found through each URL."""
    found = (path for summary in summaries.values() for path in summary.paths)
    return list({path.url: path for path in sorted(found, key=lambda p: (not p.up, p.buffered))}.values())


def _engines(summaries: Mapping[str, Summary]) -> Iterator[Engine]:
    """A proxy beside its server has no name for that replica, so it gets the proxy's."""
    for admin, summary in summaries.items():
        yield from (replace(each, replica=each.replica or admin) for each in summary.engines)


def _at(admin: str, finding: Found) -> Found:
    return replace(finding, text=f"At {quoted(admin)}: {finding.text}")


def _states(summaries: Mapping[str, Summary], errors: Mapping[str, str]) -> Iterator[Finding]:
    for admin, error in errors.items():
        text = f"{quoted(admin)} does not answer, so its requests are missing from every figure."
        yield Finding(level="warning", text=text, advice=as_sentence(error))
    for admin, summary in summaries.items():
        yield from (_at(admin, finding) for finding in health.of_instance(summary.instance))


def merge(summaries: Mapping[str, Summary], errors: Mapping[str, str]) -> Summary:
    """Both are by admin address, and the summaries have their `traffic`. `instance` is the first one's."""
    each, paths = list(summaries.values()), _paths(summaries)
    more = [*_states(summaries, errors), *health.of_paths(paths)]
    engines = presented(with_twins(_engines(summaries)))
    diagnosis = diagnose(models := _traffic(summaries), more=more, engines=engines)
    diagnosis.models = label_figures(diagnosis.models, models, Budgets())
    if diagnosis.findings[0].level != "bad":  # healthy replicas must not hide a failing one
        red = {admin: own.findings[0] for admin, own in summaries.items() if own.findings[0].level == "bad"}
        diagnosis.findings[:0] = [_at(admin, finding) for admin, finding in red.items()]
    if shut_out := sum(summary.goodput.shut_out for summary in each):
        diagnosis.goodput.shut_out, diagnosis.goodput.met = max(shut_out, diagnosis.goodput.shut_out), False
    for finding in diagnosis.findings:
        if finding.where.get("tag", "").startswith(_TAG):
            admin = finding.where.pop("tag").removeprefix(f"{_TAG}=")
            finding.advice = (
                f"Check the model server behind that replica. To see it alone, run"
                f" {quoted(f'tokengap top --admin {admin}')}."
            )
    diagnosis.tags = [tag for tag in diagnosis.tags if tag.tag != _TAG]
    counts = [name for name, value in asdict(each[0].now).items() if isinstance(value, int)]
    now = Now(**{name: sum(getattr(summary.now, name) for summary in each) for name in counts})
    now.longest_stall_ms = max(summary.now.longest_stall_ms or 0 for summary in each) or None
    covered = max(summary.covered_seconds for summary in each)
    fields = asdict(diagnosis) | {"model": each[0].model, "engines": engines}
    periods = (_at(admin, period) for admin, summary in summaries.items() for period in summary.periods)
    fields["periods"] = sorted(periods, key=attrgetter("since"))
    fields["earlier_periods"] = sum(summary.earlier_periods for summary in each)
    reaches = [(summary.reach, admin) for admin, summary in summaries.items() if summary.reach]
    if reaches:
        shortest, admin = min(reaches, key=lambda pair: pair[0].seconds)
        fields["reach"] = replace(shortest, text=f"At {quoted(admin)}: {shortest.text}")
    return replace(each[0], **fields, now=now, paths=paths, covered_seconds=covered, steps=[], traffic=None)


def replicas(summaries: Mapping[str, Summary], errors: Mapping[str, str]) -> list[Replica]:
    """Those that did not answer come first, and then the most harmed."""
    harmed = sum(map(_harmed, summaries.values()))
    return [Replica(admin=admin, error=error) for admin, error in errors.items()] + [
        Replica(
            admin=admin,
            instance=summary.instance,
            goodput=summary.goodput,
            harmed=_harmed(summary),
            harm_share=round(_harmed(summary) / harmed, 6) if harmed else None,
        )
        for admin, summary in sorted(summaries.items(), key=lambda each: -_harmed(each[1]))
    ]
