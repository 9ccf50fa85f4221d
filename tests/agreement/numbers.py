"""Ask every view for its numbers, for all models and for each, and compare them."""

import json
import re
import shlex
from collections import Counter
from typing import NamedTuple

import pytest

from tests.agreement import views
from tokengap.tools.report.filters import options

COUNTS = ("goodput", "results", "verdicts", "outcomes", "unmeasured", "stalls", "finish_reasons")
SUMS = ("stall_ms", "stall_reason_ms", "ttft_parts_ms")


class View(NamedTuple):
    figures: dict  # with the findings
    lists: (
        list  # for each finding, the ids of its requests; None if it has no filter, or the view has no lists
    )


def _has_list(finding):
    return finding.get("where", {}).keys() - {"model", "models"}


def by_model(summary):
    return {row["model"]: row for each in summary["models"] for row in each.get("pooled", [each])}


def listed(admin, where):
    """The ids that the page gives for these filters, and by why, how many it says are missing."""
    lists = views.api(admin, "streams", window="5m", limit=1000, live_limit=100, **where)
    assert lists["matched"] == len(lists["recent"])
    missing = {each["why"]: each["requests"] for each in lists.get("missing", ())}
    return {record["id"] for record in lists["live"] + lists["recent"]}, missing


def of_page(admin, model=""):
    summary = views.api(admin, "summary", model=model)
    findings = summary["findings"]
    return View(
        summary, [listed(admin, {"model": model} | e["where"])[0] if _has_list(e) else None for e in findings]
    )


def of_top(admins, model=""):
    summary = views.top_json(admins, f"--model={model}")["summary"]
    return View(summary, [None] * len(summary["findings"]))


def of_report(args, model=""):
    """Its lists are those of the options that it prints under each finding."""
    args = [*args, *[f"--model={model}"] * bool(model)]
    diagnosis = views.report(*args)["diagnosis"]

    def ids(finding):
        listing = views.report(*args, "--list", "--limit=1000", *shlex.split(options(finding["where"])))[
            "list"
        ]
        return {record["id"] for record in listing["requests"]}

    return View(diagnosis, [ids(each) if _has_list(each) else None for each in diagnosis["findings"]])


def assert_counts_are_lists(view):
    for finding, ids in zip(view.figures["findings"], view.lists, strict=True):
        if finding.get("callers"):
            assert finding["callers"] == len(ids), finding["text"]
        if ids is not None and (
            said := re.search(r"(?:^|in |refused |: )([\d,]+) (?:of|stream|conn)", finding["text"])
        ):
            assert int(said[1].replace(",", "")) == len(ids), finding["text"]


def assert_same(one, other):
    ours, theirs = one.figures, other.figures
    for name in COUNTS:
        assert ours[name] == theirs[name], name
    for name in SUMS:
        assert ours[name] == pytest.approx(theirs[name], abs=1), name
    for name, budget in ours["budgets"].items():
        for key in ("budget_ms", "by_model", "samples", "over", "met"):
            assert budget.get(key) == theirs["budgets"][name].get(key), (name, key)
    assert ours["tags"] == theirs["tags"]
    assert ours["findings"] == theirs["findings"]
    for our_ids, their_ids in zip(one.lists, other.lists, strict=True):
        assert None in (our_ids, their_ids) or our_ids == their_ids


def assert_series_agree(figures, replicas, model=""):
    """`replicas` has the Scrapes of each."""

    def grown(name, label=None):
        counts = Counter()
        for before, after in replicas:
            for series in (each for each in after if each.partition("{")[0] == f"tokengap_{name}"):
                labels = {
                    key: json.loads(value) for key, value in re.findall(r'(\w+)=("(?:\\.|[^"])*")', series)
                }
                if model in ("", labels["model"]):
                    counts[labels.get(label)] += after[series] - before.get(series, 0)
        return counts

    assert grown("answers_total", "result") == Counter(figures["results"])
    if not model:  # a name earns its label for each API apart
        assert grown("requests_total", "outcome") == Counter(figures["outcomes"])
    assert grown("finish_reasons_total", "reason") == Counter(figures["finish_reasons"])
    timed_out, goodput = grown("timeouts_total", "result"), figures["goodput"]
    assert timed_out.total() == goodput.get("timed_out", 0)
    assert goodput["good"] == figures["results"]["good"] - timed_out["good"]
    assert goodput["callers"] == sum(figures["results"].values()) + goodput["hanging"] + timed_out["none"]
    if not grown("timeouts_total", "side")["upstream"]:  # a counter cannot take a timeout's silence back
        assert grown("streams_total", "verdict") == Counter(figures["verdicts"])
        assert grown("stall_seconds_count", "cause") == Counter(figures["stalls"])
    assert grown("hanging_requests").total() == figures["goodput"]["hanging"]
    for name, budget in figures["budgets"].items():
        assert grown("budget_samples_total", "budget")[name] == budget["samples"]
        assert grown("budget_exceeded_total", "budget")[name] == budget.get("over", 0)
