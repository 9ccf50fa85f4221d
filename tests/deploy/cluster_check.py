"""The chart and the sidecar example, before a real API server: `make test-kubernetes`."""

import pytest
import yaml

from tests.deploy.servers import ApiServer, Etcd, output
from tests.deploy.test_kubernetes import CHART, EVERYTHING, SIDECAR, UPSTREAM, objects, render


@pytest.fixture(scope="module")
def cluster(start_for_module):
    server = start_for_module(ApiServer, start_for_module(Etcd))
    profile = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "llm", "labels": profile}}
    documents = [namespace, _open_kind("ServiceMonitor"), _open_kind("PrometheusRule")]
    for done in (
        server.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(documents)),
        server.kubectl("wait", "--for=condition=Established", "crd", "--all"),
    ):
        assert done.returncode == 0, done.stderr
    return server


def _open_kind(kind):
    """Prometheus Operator's kind, with any fields allowed."""
    plural = kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def dry_run(cluster, text):
    flags = ["--namespace=llm", "--dry-run=server", "--validate=strict", "--warnings-as-errors"]
    return cluster.kubectl("apply", *flags, "-f-", stdin=text)


@pytest.mark.parametrize("values", [UPSTREAM, EVERYTHING], ids=["defaults", "every option"])
def test_the_chart_passes_lint_and_a_restricted_namespace(cluster, values):
    output("helm", "lint", "--strict", CHART, values)
    done = dry_run(cluster, text := render(values))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("(server dry run)") == len(objects(text))


def test_the_sidecar_example_passes_a_restricted_namespace(cluster):
    done = dry_run(cluster, SIDECAR.read_text())
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("runAsNonRoot: true", "runAsNonRoot: false", "PodSecurity"),
        ("livenessProbe", "liveProbe", "unknown field"),
    ],
)
def test_the_dry_run_would_catch_a_mistake(cluster, old, new, said):
    done = dry_run(cluster, render(UPSTREAM).replace(old, new))
    assert done.returncode != 0
    assert said in done.stderr
