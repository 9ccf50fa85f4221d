"""The Compose stack without containers or Grafana: its traffic and its configuration, with two proxies."""

import json
import math
import os
import re
import signal
import time
from contextlib import closing
from http.client import HTTPConnection
from string import Template
from types import SimpleNamespace
from urllib.parse import urlsplit

import msgspec
import pytest
import yaml

from tests.deploy.servers import Alertmanager, Prometheus, Traffic, output, recorded_vllm
from tests.support.engine_logs import lines_of, moved
from tests.support.events import CHAT
from tests.support.fed_admin import FedAdmin
from tests.support.processes import ROOT, Proxy, free_port, get, wait_for
from tests.support.sockets import ask, post
from tokengap.export.monitoring import thresholds
from tokengap.export.monitoring.rule_files import for_prometheus
from tokengap.model.record import Record

pytestmark = pytest.mark.slow

COMPOSE = ROOT / "deploy/compose"
DASHBOARD = json.loads((ROOT / "grafana/dashboards/tokengap.json").read_text())
PANELS = [each for panel in DASHBOARD["panels"] for each in (panel, *panel.get("panels", []))]
TARGETS = [(panel["title"], target) for panel in PANELS for target in panel.get("targets", [])]
# The stack's simulator has a steady pace, and so no capacity.
OF_ENGINES = [(title, target) for title, target in TARGETS if "tokengap_engine_" in target["expr"]]
NOWHERE = f"http://127.0.0.1:{free_port()}"
STALL_ALERTS = {"TokengapTbtP99OverBudget", "TokengapFreezesFastBurn", "TokengapFreezesSlowBurn"}


@pytest.fixture(scope="module")
def vllm():
    with recorded_vllm() as address:
        yield address


@pytest.fixture(scope="module")
def stack(start_for_module, simulator, vllm, tmp_path_factory):
    start = start_for_module
    alertmanager = start(Alertmanager, COMPOSE / "alertmanager.yml")
    # Wide enough that a busy test machine's own pauses are not stalls.
    flags = ["--stall-threshold=500ms", "--tbt-p99-budget=500ms", "--tbt-p50-budget=100ms"]
    flags += ["--max-gap-budget=1s", "--ttft-p50-budget=1s", f"--config={COMPOSE / 'tokengap.toml'}"]
    flags += ["--canary-token=t", "--canary-every=5s", f"--canary-url={NOWHERE}"]
    first = start(Proxy, simulator.url, *flags)
    proxies = [first, start(Proxy, simulator.url, *flags, "--workers=2", f"--canary-url={first.url}")]

    burn = {"factor": 14.4, "long": "30s", "short": "15s", "sustained": "3s"}
    shortened = thresholds.load(
        evaluation_interval="1s",
        window="15s",
        sustained="3s",
        outage="3s",
        confirmed="3s",
        hung_seconds=3,
        min_requests=10,
        fast_burn=burn,
        slow_burn=burn | {"factor": 6},
    )
    rules = tmp_path_factory.mktemp("rules") / "rules.yml"
    rules.write_text(for_prometheus(shortened))
    config = yaml.safe_load((COMPOSE / "prometheus.yml").read_text())
    instances = [urlsplit(proxy.admin).netloc for proxy in proxies]
    config["global"]["scrape_interval"] = "2s"
    config["rule_files"] = [str(rules)]
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [alertmanager.address]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = instances
    config["scrape_configs"].append({"job_name": "vllm", "static_configs": [{"targets": [vllm]}]})
    prometheus = start(Prometheus, config)

    _, *models = yaml.safe_load((COMPOSE / "compose.yml").read_text())["services"]["traffic"]["command"]
    for proxy in proxies:
        start(Traffic, proxy.url, "--users=2", *models)
    each = "count(sum by (instance, model) (increase(tokengap_streams_total[15s])) > 1) == 8"
    wait_for(lambda: prometheus.query(each), 90, "four models on two proxies")
    return SimpleNamespace(
        prometheus=prometheus, alertmanager=alertmanager, proxies=proxies, instances=instances
    )


def filled(expression, **chosen):
    """As Grafana would send it."""
    variables = {each["name"]: each.get("allValue") for each in DASHBOARD["templating"]["list"]}
    return Template(expression).substitute(variables | chosen, __rate_interval="15s")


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
        assert alert["annotations"]["summary"].endswith("Main cause: model.")
    assert "TokengapUpstreamBuffering" not in ever_fired(stack, "stalling")


def test_a_whole_response_buffer_reaches_alertmanager_while_p99_looks_perfect(stack):
    (alert,) = received(stack, "TokengapUpstreamBuffering", "buffered")
    assert alert["annotations"]["runbook_url"].endswith("#tokengapupstreambuffering")
    gaps = 'sum by (le) (rate(tokengap_tbt_seconds_bucket{model="buffered"}[1m]))'
    assert values(stack, f"histogram_quantile(0.99, {gaps})")[0] < 0.02  # faster than the model decodes
    assert not STALL_ALERTS & ever_fired(stack, "buffered")


def test_goodput_pages_with_the_leading_result_and_spares_the_well_served(stack):
    for model, result in (("stalling", "stalled"), ("buffered", "buffered")):
        assert result in {alert["labels"]["result"] for alert in received(stack, "TokengapGoodputLow", model)}
    assert ever_fired(stack, "healthy") == ever_fired(stack, "batch") == set()


def test_a_dead_path_is_named_and_a_sound_one_is_not(stack):
    (alert,) = wait_for(lambda: stack.alertmanager.alerts(alertname="TokengapPathDown"), 60)
    assert NOWHERE in alert["annotations"]["summary"]
    wait_for(lambda: values(stack, "tokengap_path_hold_seconds"), 60)
    assert not stack.alertmanager.alerts(alertname="TokengapPathBuffered")


@pytest.mark.parametrize("narrowed", [False, True], ids=["all", "every variable set"])
def test_every_panel_has_data(stack, narrowed):
    choice = {
        "job": "tokengap",
        "instance": stack.instances[1],
        "model": "(stalling|buffered|smollm2)",
        "tag": "team",
    }
    empty = []
    for title, target in (each for each in TARGETS if each not in OF_ENGINES):
        found = values(stack, filled(target["expr"], **choice if narrowed else {}))
        if not found or not all(map(math.isfinite, found)):
            empty.append((title, target["legendFormat"], found))
    assert not empty


def test_the_panels_of_engines_and_the_query_for_scaling_have_data(start):
    lines = moved(lines_of("light"), time.time() - 200)
    admin = start(FedAdmin, *(msgspec.convert(each, Record, str_keys=True) for each in lines))
    job = {"job_name": "tokengap", "static_configs": [{"targets": [urlsplit(admin.url).netloc]}]}
    prometheus = start(Prometheus, {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    wait_for(lambda: prometheus.query("tokengap_engine_step_seconds"), 60)
    recipe = yaml.safe_load((ROOT / "docs/capacity.md").read_text().split("```yaml")[1].split("```")[0])
    scaling = recipe["spec"]["triggers"][0]["metadata"]["query"].replace("llama-70b", "llama-70b-sim")
    queries = [scaling, *(filled(target["expr"], model="llama-70b-sim") for _, target in OF_ENGINES)]
    assert [len(prometheus.query(each)) for each in queries] == [1] * 5


def test_the_table_has_a_whole_row_for_each_model_on_each_replica(stack):
    columns = [
        stack.prometheus.query(filled(t["expr"])) for title, t in TARGETS if title == "Models and replicas"
    ]
    rows = {frozenset(tuple(each["metric"].items()) for each in column) for column in columns}
    assert [len(each) for each in rows] == [8]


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
    assert float(panel("TTFT p99 / budget", "batch")["value"][1]) < 1
    assert panel("Results", "stalling")["metric"] == {"result": "stalled"}
    assert panel("Stall seconds by reason", "buffered")["metric"]["reason"] == "whole"
    assert panel("Models below objective", ".*")["value"][1] == "2"
    assert panel("Stall seconds by tag", ".*")["metric"] == {"tag": "team", "value": "stalling-team"}


def test_the_variables_offer_what_there_is(stack):
    offered = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        offered[variable["name"]] = {each["metric"][label] for each in stack.prometheus.query(filled(metric))}
    assert offered["model"] >= {"healthy", "stalling", "buffered", "batch"}
    assert offered["instance"] == set(stack.instances)
    assert (offered["job"], offered["tag"], offered["vllm_job"]) == ({"tokengap"}, {"team"}, {"vllm"})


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
    text = (ROOT / "deploy/prometheus/rules.yml").read_text().replace('"unknown"', '"healthy"')
    selectors = set(re.findall(r"\b(?:up|tokengap_\w+)\{[^}]*\}", text))
    assert len(selectors) > 20
    for model in (b"healthy", b"never-served"):  # a status has no series until it is given
        ask(stack.proxies[0], post(f"{CHAT}?status=400", b'{"model": "%b", "stream": true}' % model))
    wait_for(lambda: values(stack, 'count(tokengap_responses_total{code="400"})') == [2])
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
