"""Write the dashboard and the alert rules: `make generate`."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from deploy.alerts import thresholds
from deploy.alerts.prometheus import rule_file
from deploy.alerts.thresholds import Thresholds
from grafana.generator.alerts import provisioning_file
from grafana.generator.dashboard import dashboard

ROOT = Path(__file__).parents[1]
HEADER = "# Written by `make generate`. Edit deploy/alerts/thresholds.toml or catalog.py instead.\n"


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def to_yaml(document: object) -> str:
    return HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000)


def files(limits: Thresholds) -> dict[str, str]:
    """By path. A chart cannot read outside its folder, so it gets copies, with blanks that it fills."""
    board = json.dumps(dashboard(limits), indent=2, sort_keys=True) + "\n"
    for_chart = replace(limits, selector="__SELECTOR__", runbook_url="__RUNBOOK_URL__")
    return {
        "deploy/prometheus/rules.yml": to_yaml(rule_file(limits)),
        "deploy/helm/tokengap/files/rules.yml": to_yaml(rule_file(for_chart)),
        "deploy/helm/tokengap/files/dashboard.json": board,
        "grafana/dashboards/tokengap.json": board,
        "grafana/provisioning/alerting/tokengap.yml": to_yaml(provisioning_file(limits)),
    }


def main() -> None:
    try:
        limits = thresholds.load()
    except ValueError as error:
        sys.exit(str(error))
    for path, text in files(limits).items():
        (ROOT / path).write_text(text)
        print(f"wrote {path}")


if __name__ == "__main__":
    main()
