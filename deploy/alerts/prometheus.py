"""The alerts as a Prometheus rule file."""

from typing import Any

from deploy.alerts.catalog import alerts
from deploy.alerts.thresholds import Thresholds


def rule_file(limits: Thresholds) -> dict[str, Any]:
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
    return {"groups": [{"name": "tokengap", "interval": limits.evaluation_interval, "rules": rules}]}
