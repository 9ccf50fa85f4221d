"""Ask each view about some traffic."""

import json
import re
import subprocess
from typing import NamedTuple

from click.testing import CliRunner

from tests.support.processes import ROOT, get, need
from tokengap.cli import main

WINDOW = 10  # scrapes, half a minute apart


def page(admin):
    """The headline."""
    return json.loads(get(f"{admin}/api/summary")[1])["findings"][0]


def top(admins):
    done = CliRunner().invoke(main, ["top", "--json", *(f"--admin={admin}" for admin in admins)])
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)["summary"]["findings"][0]


def check(*args):
    """The exit code of `report --check`, and the headline."""
    done = CliRunner().invoke(main, ["report", "--check", "--json", *map(str, args)], catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout)["findings"][0]


def scrape(admin):
    lines = (line.rpartition(" ") for line in get(f"{admin}/metrics")[1].decode().splitlines())
    return {series: float(value) for series, _, value in lines if not series.startswith("#")}


class Scrapes(NamedTuple):
    """Of one replica, on either side of the traffic."""

    before: dict
    after: dict

    def steady(self, series):
        """The same traffic comes in every window."""
        start, end = self.before.get(series, 0), self.after[series]
        return (
            f"{start}+{(end - start) / WINDOW:f}x{4 * WINDOW}" if _counts(series) else f"{end}+0x{4 * WINDOW}"
        )

    def once(self, series):
        """It all comes between two scrapes, and never again. A series that it made was not there before."""
        earlier = f"{self.before[series]}+0x{3 * WINDOW}" if series in self.before else f"_x{3 * WINDOW + 1}"
        return f"{earlier} {self.after[series]}+0x{WINDOW}"


def _counts(series):
    return series.partition("{")[0].endswith(("_total", "_bucket", "_count", "_sum"))


def alerts(jobs, shape, minute, folder):
    """For each job, which is a list of its replicas' Scrapes, the labels of the alerts that are firing."""
    rules = ROOT / "deploy/prometheus/rules.yml"
    used = set(re.findall(r"tokengap_\w+", rules.read_text()))
    inputs = []
    for job, replicas in enumerate(jobs.values()):
        for instance, scrapes in enumerate(replicas):
            target = f'job="tokengap-{job}",instance="{instance}"'
            inputs.append({"series": f"up{{{target}}}", "values": f"1+0x{4 * WINDOW}"})
            for series in scrapes.after:
                name, _, labels = series.rstrip("}").partition("{")
                if name in used:
                    inputs.append(
                        {"series": f"{name}{{{target},{labels}}}", "values": shape(scrapes, series)}
                    )
    # promtool prints a query's result only when it is not what was expected, which here is nothing.
    query = {"expr": 'ALERTS{alertstate="firing"}', "eval_time": f"{minute}m", "exp_samples": []}
    case = {"interval": "30s", "input_series": inputs, "promql_expr_test": [query]}
    file = folder / "rules.test.yml"
    file.write_text(json.dumps({"rule_files": [str(rules)], "evaluation_interval": "1m", "tests": [case]}))
    done = subprocess.run([need("promtool"), "test", "rules", file], capture_output=True, text=True)
    said = done.stdout + done.stderr
    assert done.returncode == 0 or "got:" in said, said
    firing = [dict(re.findall(r'(\w+)="([^"]*)"', labels)) for labels in re.findall(r"\{__name__.*?\}", said)]
    return {name: [each for each in firing if each["job"] == f"tokengap-{n}"] for n, name in enumerate(jobs)}


def fired(alert, firing):
    """`alert` is a name, then LABEL=VALUE for each label that it must have."""
    wanted = dict(pair.split("=") for pair in f"alertname={alert}".split())
    return any(wanted.items() <= labels.items() for labels in firing)
