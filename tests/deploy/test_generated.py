"""The dashboard and the rules, as files."""

import json
import re
from dataclasses import replace

import jsonschema
import pytest
import yaml

from deploy import generate
from deploy.alerts import thresholds
from tests.deploy.servers import output
from tests.support.processes import ROOT
from tokengap.config.settings import Settings

LIMITS = thresholds.load()
SCHEMAS = ROOT.parent / "shared/grafana-schemas"
DASHBOARD = json.loads((ROOT / "grafana/dashboards/tokengap.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]


def read(path):
    return yaml.safe_load((ROOT / path).read_text())


RULES = read("deploy/prometheus/rules.yml")["groups"][0]["rules"]


def test_the_committed_files_are_current():
    stale = [path for path, text in generate.files(LIMITS).items() if (ROOT / path).read_text() != text]
    assert not stale, "run `make generate`"


def test_a_threshold_reaches_every_copy_of_the_rules():
    changed = generate.files(replace(LIMITS, buffered_share=0.4321))
    assert ["> 0.4321" in text for path, text in changed.items() if path.endswith(".yml")] == [True] * 3


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [("min_gaps =", "min_gap =", "min_gap"), ("factor = 6, ", "", "factor"), ('"30s"', "30s", "line")],
)
def test_a_mistake_in_the_thresholds_is_named(tmp_path, old, new, said):
    file = tmp_path / "thresholds.toml"
    file.write_text(thresholds.FILE.read_text().replace(old, new))
    with pytest.raises(ValueError, match=said):
        thresholds.load(file)


def test_the_freeze_is_a_bucket_edge():
    assert LIMITS.freeze_seconds in Settings().gap_buckets


def test_promtool_accepts_the_rules_and_their_cases():
    output("promtool", "check", "rules", "--lint-fatal", ROOT / "deploy/prometheus/rules.yml")
    output("promtool", "test", "rules", ROOT / "deploy/prometheus/rules.test.yml")


def test_every_alert_has_a_case_that_is_quiet_then_fires_then_clears():
    stories = [
        (rule["alert"], [bool(c.get("exp_alerts")) for c in checks if c["alertname"] == rule["alert"]])
        for checks in (
            case.get("alert_rule_test", []) for case in read("deploy/prometheus/rules.test.yml")["tests"]
        )
        for rule in RULES
    ]
    assert {name for name, story in stories if story == [False, True, False]} == {r["alert"] for r in RULES}


def test_every_alert_has_a_runbook_entry_and_is_listed():
    headings = re.findall(r"^## (Tokengap\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    linked = [rule["annotations"]["runbook_url"].partition("#")[2] for rule in RULES]
    assert sorted(linked) == sorted(heading.lower() for heading in headings)
    listed = re.findall(r"\(runbook\.md#(tokengap\w+)\)", (ROOT / "docs/alerts.md").read_text())
    assert set(listed) == set(linked)


def test_grafana_gets_the_same_alerts_in_its_own_form():
    (group,) = read("grafana/provisioning/alerting/tokengap.yml")["groups"]
    (datasource,) = read("grafana/provisioning/datasources/tokengap.yml")["datasources"]
    assert len({rule["uid"] for rule in group["rules"]}) == len(RULES)
    for ours, theirs in zip(RULES, group["rules"], strict=True):
        query, condition = theirs["data"]
        assert (theirs["title"], theirs["for"], theirs["labels"]) == (
            ours["alert"],
            ours["for"],
            ours["labels"],
        )
        assert (query["model"]["expr"], query["datasourceUid"]) == (ours["expr"], datasource["uid"])
        assert re.fullmatch(r"[\w-]{1,40}", theirs["uid"])
        assert theirs["condition"] == condition["refId"]
        assert theirs["noDataState"] == "OK"  # a quiet rule returns nothing
        assert not re.search(r"\$value\b", theirs["annotations"]["summary"])  # there, it is not a number


def test_every_panel_says_what_it_measures_and_follows_the_variables():
    for panel in PANELS:
        assert re.findall(r"\*\*(\w+):\*\* \S", panel["description"]) == ["Unit", "Statistic", "Measured"]
        for target in panel["targets"]:
            assert target["datasource"]["uid"] == "${datasource}"
            assert target["expr"].count("tokengap_") == target["expr"].count('{instance=~"$instance"')


def test_the_panels_fill_the_grid_without_overlap():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]


@pytest.mark.skipif(not SCHEMAS.is_dir(), reason="Grafana's JSON Schemas are not beside the checkout")
def test_the_dashboard_fits_grafanas_schemas():
    def check(document, name, definition):
        schema = json.loads((SCHEMAS / f"{name}.jsonschema.json").read_text())
        jsonschema.validate(document, schema | {"$ref": f"#/definitions/{definition}"})

    check(DASHBOARD, "dashboard", "Dashboard")
    for panel in PANELS:
        check(panel["options"], panel["type"], "Options")
        if custom := panel["fieldConfig"]["defaults"].get("custom"):
            check(custom, panel["type"], "FieldConfig")
        for target in panel["targets"]:
            check(target, "prometheus", "Dataquery")
