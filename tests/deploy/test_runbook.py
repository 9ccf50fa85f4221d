"""Every entry of the runbook gives something to run, and what it gives exists."""

import importlib
import re
import shlex

import pytest
import yaml

from tests.deploy.servers import output
from tests.support.processes import ROOT, Proxy, get

RUNBOOK = (ROOT / "docs/runbook.md").read_text()
ENTRIES = dict(entry.split("\n", 1) for entry in RUNBOOK.split("\n## ")[1:])
QUERIES = re.findall(r"```promql\n(.+?)```", RUNBOOK, re.DOTALL)
COMMANDS = [
    shlex.split(line) for line in re.findall(r"(?:^|`)tokengap ([a-z][^`\n]*)", RUNBOOK, re.MULTILINE)
]


def test_every_entry_has_a_command_or_a_query():
    with_one = [name for name, text in ENTRIES.items() if re.search(r"```(sh|promql)\n\w", text)]
    assert "TokengapDown" in with_one
    assert with_one == list(ENTRIES)


def test_it_names_only_metrics_that_the_proxy_has(start, simulator):
    scrape = get(start(Proxy, simulator.url).admin + "/metrics")[1].decode()
    existing = {
        name + ending
        for name, kind in re.findall(r"^# TYPE (\w+) (\w+)$", scrape, re.MULTILINE)
        for ending in (("_bucket", "_sum", "_count") if kind == "histogram" else ("",))
    }
    named = set(re.findall(r"\btokengap_\w+", RUNBOOK))
    assert "tokengap_stall_seconds_sum" in named
    assert named - existing == set()


def test_its_commands_use_only_options_that_exist():
    assert {name for name, *_ in COMMANDS} >= {"top", "report", "probe"}
    for name, *words in COMMANDS:
        command = importlib.import_module(f"tokengap.cli.{name}").command
        options = {option for parameter in command.params for option in parameter.opts}
        assert [word for word in words if word.startswith("--") and word not in options] == []


@pytest.mark.slow
def test_its_queries_are_valid_promql(tmp_path):
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(QUERIES)]
    (file := tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    assert f"{RUNBOOK.count('```promql')} rules found" in output("promtool", "check", "rules", file)
