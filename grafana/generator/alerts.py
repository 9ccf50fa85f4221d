"""The alerts as a Grafana provisioning file. The SDK's alert model is the HTTP API's, so it is not used."""

import re
from typing import Any

from deploy.alerts.catalog import Alert, alerts
from deploy.alerts.thresholds import Thresholds


def provisioning_file(limits: Thresholds) -> dict[str, Any]:
    group = {
        "orgId": 1,
        "name": "tokengap",
        "folder": "tokengap",
        "interval": limits.evaluation_interval,
        "rules": [_rule(alert, limits) for alert in alerts(limits)],
    }
    return {"apiVersion": 1, "groups": [group]}


def _rule(alert: Alert, limits: Thresholds) -> dict[str, Any]:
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
        "annotations": {key: text.replace("$value", "$values.A.Value") for key, text in annotations.items()},
    }


def _step(ref_id: str, datasource_uid: str, **model: object) -> dict[str, Any]:
    return {
        "refId": ref_id,
        "datasourceUid": datasource_uid,
        "relativeTimeRange": {"from": 600, "to": 0},
        "model": {"refId": ref_id, **model},
    }
