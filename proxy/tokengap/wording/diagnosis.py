"""The figures and findings that every view shows. A view is red if the first finding is bad."""

from collections.abc import Iterable, Sequence
from typing import get_args

from msgspec.structs import asdict, replace

from tokengap.judge.conclusions import Evidence, conclusions
from tokengap.judge.denials import shut_out_tags, with_outages
from tokengap.judge.figures import figures, model_figures, tag_rows
from tokengap.judge.load import overloaded_behind, split_by_overload
from tokengap.model.budgets import Budgets
from tokengap.model.engine import Engine
from tokengap.model.summary import Diagnosis, Finding, Level
from tokengap.model.traffic import Models, Traffic
from tokengap.wording.engines import engine_findings, same_overload
from tokengap.wording.findings import all_is_well, finding


def diagnose(
    models: Models, usual: Budgets | None = None, more: Iterable[Finding] = (), engines: Sequence[Engine] = ()
) -> Diagnosis:
    """`more` are findings that traffic cannot give, such as those of `health.py`."""
    by_model = {each.model or "": each for each in model_figures(models)}
    models = with_outages(models)
    total = Traffic.sum(each.traffic for each in models.values())
    overall = figures(total, models.values(), usual or Budgets())
    shut_out = shut_out_tags(models)
    tags = tag_rows(total, shut_out)
    evidence = Evidence(models, total, by_model, overall, [each for each in tags if each.callers], shut_out)
    concluded = conclusions(evidence, lambda each: split_by_overload(each, models, engines))
    found, told = list(more), list[Engine]()
    for each in concluded:
        overloaded = overloaded_behind(each, engines)
        worded = finding(each, overall, by_model, overloaded)
        if overloaded and overloaded in told and any(worded.advice == other.advice for other in found):
            each.missed = [missed._replace(never_met=[]) for missed in each.missed]
            worded = replace(finding(each, overall, by_model), advice=same_overload(overloaded))
        found.append(worded)
        told += filter(None, [overloaded])
    found += engine_findings(list(engines), told)
    found.sort(key=lambda each: get_args(Level).index(each.level))
    state = all_is_well(overall)
    if not found or (found[0].level != "bad" and state.level == "good"):
        # If every objective is met, say that first, and then tell of the few harmed requests.
        found = sorted([*found, state], key=lambda each: each.callers is not None)
    return Diagnosis(**asdict(overall), findings=found, models=list(by_model.values()), tags=tags)
