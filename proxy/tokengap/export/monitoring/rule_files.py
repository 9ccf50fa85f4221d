"""Write the alerts as a Prometheus rule file, and as a Grafana provisioning file."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tokengap.export.monitoring.alerts import Alert, alerts
from tokengap.export.monitoring.thresholds import AlertThresholds

HEADER = "# Written by `tokengap rules`. To change a number, run it with --thresholds FILE."


def for_prometheus(limits: AlertThresholds) -> str:
    rules = [
        {
            "alert": alert.name,
            "expr": alert.expression,
            "for": alert.sustained,
            "labels": {"severity": alert.severity},
            "annotations": alert.annotations(limits.runbook_url),
        }
        for alert in alerts(limits)
    ]
    return _yaml({"groups": [{"name": "tokengap", "interval": limits.evaluation_interval, "rules": rules}]})


def for_grafana(limits: AlertThresholds) -> str:
    group = {
        "orgId": 1,
        "name": "tokengap",
        "folder": "tokengap",
        "interval": limits.evaluation_interval,
        "rules": [_grafana_rule(alert, limits) for alert in alerts(limits)],
    }
    return _yaml({"apiVersion": 1, "groups": [group]})


def _grafana_rule(alert: Alert, limits: AlertThresholds) -> dict[str, Any]:
    # Grafana expands $VARIABLES in these files, but not in models or annotations: no $ needs doubling.
    annotations = alert.annotations(limits.runbook_url)
    return {
        "uid": re.sub(r"\B(?=[A-Z])", "-", alert.name).lower(),
        "title": alert.name,
        "condition": "B",
        "data": [
            _step("A", limits.grafana_datasource_uid, expr=alert.expression, instant=True, range=False),
            # As in Prometheus, any series that the query returns is an alert, even one whose value is 0.
            _step("B", "__expr__", type="math", expression="$A >= 0"),
        ],
        "noDataState": "OK",
        "execErrState": "Error",
        "for": alert.sustained,
        "labels": {"severity": alert.severity},
        "annotations": annotations | {"summary": _grafana_summary(alert.summary)},
    }


def _grafana_summary(summary: str) -> str:
    """Grafana also expands it when the query fails or returns nothing, as a quiet rule's does.

    There is no value then, and `humanize` would log an error at each evaluation.
    """
    firing = re.sub(r"\$value\b", "$values.A.Value", summary)
    return "{{ if $values.A }}" + firing + "{{ else }}This rule's query failed, or returned nothing.{{ end }}"


def _step(ref_id: str, datasource_uid: str, **model: object) -> dict[str, Any]:
    return {
        "refId": ref_id,
        "datasourceUid": datasource_uid,
        "relativeTimeRange": {"from": 600, "to": 0},
        "model": {"refId": ref_id, **model},
    }


def _yaml(document: dict[str, Any]) -> str:
    return "\n".join((HEADER, *_lines(document), ""))


def _lines(table: dict[str, Any]) -> Iterator[str]:
    """JSON is YAML too. This only lays it out so that the expressions can be read."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield f"{key}:"
            yield from (f"  {line}" for line in _lines(value))
        elif isinstance(value, list):
            yield f"{key}:"
            for item in value:
                yield from (("  " if number else "- ") + line for number, line in enumerate(_lines(item)))
        elif key == "expr":
            yield f"{key}: |-"
            yield from (f"  {line}" for line in value.splitlines())
        else:
            yield f"{key}: {json.dumps(value, ensure_ascii=False)}"
