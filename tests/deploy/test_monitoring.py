"""The Compose stack without containers or Grafana: its traffic and its configuration, with two proxies."""

import json
import math
import os
import re
import signal
import time
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import yaml
from deploy.alerts.prometheus import rule_file
from deploy.alerts.thresholds import Burn

from deploy.alerts import thresholds
from tests.deploy.servers import Alertmanager, Prometheus, Traffic, output
from tests.support.processes import ROOT, Proxy, get, wait_for

COMPOSE = ROOT / "deploy/compose"
DASHBOARD = json.loads((ROOT / "grafana/dashboards/tokengap.json").read_text())
TARGETS = [(panel["title"], target) for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
STALL_ALERTS = {"TokengapTbtP99OverBudget", "TokengapFreezesFastBurn", "TokengapFreezesSlowBurn"}


@pytest.fixture(scope="module")
def stack(start_for_module, simulator, tmp_path_factory):
    start = start_for_module
    alertmanager = start(Alertmanager, COMPOSE / "alertmanager.yml")
    # Wide enough that a busy test machine's own pauses are not stalls.
    flags = ["--stall-threshold=500ms", "--tbt-p99-budget=500ms", "--tbt-p50-budget=100ms"]
    proxies = [start(Proxy, simulator.url, *flags, f"--workers={workers}") for workers in (1, 2)]

    burn = Burn(factor=14.4, long="30s", short="15s", sustained="3s")
    shortened = replace(
        thresholds.load(),
        evaluation_interval="1s",
        window="15s",
        sustained="3s",
        outage="3s",
        hung_seconds=3,
        min_requests=10,
        fast_burn=burn,
        slow_burn=replace(burn, factor=6),
    )
    rules = tmp_path_factory.mktemp("rules") / "rules.yml"
    rules.write_text(yaml.safe_dump(rule_file(shortened)))
    config = yaml.safe_load((COMPOSE / "prometheus.yml").read_text())
    instances = [urlsplit(proxy.admin).netloc for proxy in proxies]
    config["global"]["scrape_interval"] = "2s"
    config["rule_files"] = [str(rules)]
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [alertmanager.address]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = instances
    prometheus = start(Prometheus, config)

    _, *models = yaml.safe_load((COMPOSE / "compose.yml").read_text())["services"]["traffic"]["command"]
    for proxy in proxies:
        start(Traffic, proxy.url, "--users=2", *models)
    each = "count(sum by (instance, model) (increase(tokengap_streams_total[15s])) > 3) == 6"
    wait_for(lambda: prometheus.query(each), 90, "three models on two proxies")
    return SimpleNamespace(
        prometheus=prometheus, alertmanager=alertmanager, proxies=proxies, instances=instances
    )


def filled(expression, instance=".*", model=".*"):
    """As Grafana would send it."""
    for name, value in {"$__rate_interval": "15s", "$instance": instance, "$model": model}.items():
        expression = expression.replace(name, value)
    return expression


def values(stack, expression):
    return [float(series["value"][1]) for series in stack.prometheus.query(expression)]


def ever_fired(stack, model):
    fired = stack.prometheus.query(f'count_over_time(ALERTS{{model="{model}", alertstate="firing"}}[1h])')
    return {series["metric"]["alertname"] for series in fired}


def received(stack, name, model):
    return wait_for(lambda: stack.alertmanager.alerts(alertname=name, model=model), 60, f"{name} for {model}")


def test_a_model_stall_reaches_alertmanager_with_its_cause(stack):
    for name in STALL_ALERTS:
        (alert,) = received(stack, name, "stalling")  # one, though two replicas saw it
        assert alert["labels"]["cause"] == "model"
        assert alert["annotations"]["summary"].endswith("Leading cause: model.")
    assert "TokengapUpstreamBuffering" not in ever_fired(stack, "stalling")


def test_a_whole_response_buffer_reaches_alertmanager_while_p99_looks_perfect(stack):
    (alert,) = received(stack, "TokengapUpstreamBuffering", "buffered")
    assert alert["annotations"]["runbook_url"].endswith("#tokengapupstreambuffering")
    gaps = 'sum by (le) (rate(tokengap_tbt_seconds_bucket{model="buffered"}[1m]))'
    assert values(stack, f"histogram_quantile(0.99, {gaps})")[0] < 0.02  # faster than the model decodes
    assert not STALL_ALERTS & ever_fired(stack, "buffered")


def test_the_healthy_model_raises_neither(stack):
    received(stack, "TokengapTbtP99OverBudget", "stalling")
    assert not {*STALL_ALERTS, "TokengapUpstreamBuffering"} & ever_fired(stack, "healthy")


@pytest.mark.parametrize("narrowed", [False, True], ids=["all", "one model on one replica"])
def test_every_panel_has_data(stack, narrowed):
    choice = {"instance": stack.instances[1], "model": "stalling"} if narrowed else {}
    empty = []
    for title, target in TARGETS:
        found = values(stack, filled(target["expr"], **choice))
        if not found or not all(map(math.isfinite, found)):
            empty.append((title, target["legendFormat"], found))
    assert not empty


def test_the_panels_tell_the_faults_apart(stack):
    def panel(title, model):
        (expression,) = (target["expr"] for name, target in TARGETS if name == title)
        found = stack.prometheus.query(filled(expression, model=model))
        return max(found, key=lambda series: float(series["value"][1]))

    assert panel("Stall seconds by cause", "stalling")["metric"] == {"cause": "model"}
    assert panel("Verdicts", "buffered")["metric"] == {"verdict": "upstream_buffer"}
    assert panel("Verdicts", "healthy")["metric"] == {"verdict": "smooth"}
    assert float(panel("TBT p99 / budget", "stalling")["value"][1]) > 1
    assert float(panel("TBT p99 / budget", "healthy")["value"][1]) < 1


def test_the_variables_offer_each_model_and_replica(stack):
    offered = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        offered[label] = {series["metric"][label] for series in stack.prometheus.query(metric)}
    assert offered == {"model": {"healthy", "stalling", "buffered"}, "instance": set(stack.instances)}


def test_an_exemplar_leads_to_its_stream(stack):
    file = yaml.safe_load((ROOT / "grafana/provisioning/datasources/tokengap.yml").read_text())
    links = file["datasources"][0]["jsonData"]["exemplarTraceIdDestinations"]
    assert all(link["url"].endswith("/#/streams/$${__value.raw}") for link in links)
    (label,) = {link["name"] for link in links}
    (target,) = (t for title, t in TARGETS if title == "Max gap per response" and t["exemplar"])
    query = filled(target["expr"], model="stalling")
    found = stack.prometheus.api("v1/query_exemplars", query=query, start=time.time() - 60)["data"][0]
    exemplar = found["exemplars"][-1]
    status, body = get(f"http://{found['seriesLabels']['instance']}/api/streams/{exemplar['labels'][label]}")
    assert status == 200
    assert json.loads(body)["gap_ms"]["max"] == pytest.approx(float(exemplar["value"]) * 1000)


def test_every_series_that_a_rule_names_exists(stack):
    """The rules' unit tests invent their input, so they cannot notice a renamed metric or label."""
    text = (ROOT / "deploy/prometheus/rules.yml").read_text()
    selectors = set(re.findall(r"\b(?:up|tokengap_\w+)\{[^}]*\}", text))
    assert len(selectors) > 20
    assert [selector for selector in selectors if not stack.prometheus.query(selector)] == []
    rules = stack.prometheus.api("v1/rules")["data"]["groups"][0]["rules"]
    assert {rule["health"] for rule in rules} == {"ok"}


def test_promtool_finds_no_fault_in_the_metrics(stack):
    text = get(stack.proxies[0].admin + "/metrics")[1].decode()
    assert output("promtool", "check", "metrics", stdin=text) == ""


# The tests from here on disturb the stack, so they come last.


def test_a_proxy_that_keeps_freezing_is_blamed_itself(stack):
    def blamed():
        for number in (signal.SIGSTOP, signal.SIGCONT):
            os.kill(worker, number)
            time.sleep(0.8)
        return stack.alertmanager.alerts(alertname="TokengapProxyStalling", instance=stack.instances[0])

    (worker,) = stack.proxies[0].workers()
    wait_for(blamed, 60)


def test_a_hung_stream_is_reported_while_it_hangs(stack):
    with closing(HTTPConnection("127.0.0.1", stack.proxies[1].port)) as connection:
        body = json.dumps({"model": "hung", "stream": True})
        connection.request("POST", "/v1/chat/completions?tokens=4&stall=2m", body)
        received(stack, "TokengapStreamsHung", "hung")


def test_a_proxy_that_stops_is_reported(stack):
    stack.proxies[0].stop()
    wait_for(lambda: stack.alertmanager.alerts(alertname="TokengapDown", instance=stack.instances[0]), 60)
