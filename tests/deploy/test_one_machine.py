"""Compose and systemd, as far as their own tools can check them without an engine or an init."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.deploy.servers import output
from tests.support.processes import ROOT, TOKENGAP, need
from tokengap.config.load import load
from tokengap.config.settings import SETTINGS
from tokengap.config.values import duration

pytestmark = pytest.mark.slow

UNIT = (ROOT / "deploy/systemd/tokengap.service").read_text()


@pytest.fixture(scope="module")
def services():
    text = output("docker-compose", "--file", ROOT / "deploy/compose/compose.yml", "config", "--format=json")
    return json.loads(text)["services"]


def test_compose_publishes_on_localhost_only_and_mounts_what_exists(services):
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    sources = [Path(volume["source"]) for each in services.values() for volume in each.get("volumes", [])]
    assert {source.exists() for source in sources} == {True}
    assert (Path(services["proxy"]["build"]["context"]) / "Dockerfile").exists()


def test_the_compose_proxy_drains_before_it_is_killed(services):
    proxy = services["proxy"]
    environ, (config,) = dict(proxy["environment"]), proxy["volumes"]
    assert environ.pop("TOKENGAP_CONFIG") == config["target"]
    assert environ.keys() <= {setting.variable for setting in SETTINGS.values()}
    assert load({}, environ, config["source"]).drain_timeout < duration(proxy["stop_grace_period"])


def test_compose_gives_grafana_what_its_provisioning_expects(services):
    grafana, folder = services["grafana"], ROOT / "grafana/provisioning"
    variables = re.findall(r"(?<!\$)\$\{(\w+)\}", (folder / "datasources/tokengap.yml").read_text())
    assert set(variables) == {name for name in grafana["environment"] if name.startswith("TOKENGAP_")}
    (provider,) = yaml.safe_load((folder / "dashboards/tokengap.yml").read_text())["providers"]
    mounts = {volume["target"]: Path(volume["source"]) for volume in grafana["volumes"]}
    assert (mounts[provider["options"]["path"]] / "tokengap.json").exists()


def test_systemd_has_no_complaint_about_the_unit(tmp_path):
    unit = tmp_path / "tokengap.service"
    unit.write_text(UNIT.replace("/opt/tokengap/bin/tokengap", TOKENGAP))
    done = subprocess.run([need("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "tokengap.service" not in done.stderr  # an unknown key is only a warning


def test_the_units_settings_load_and_drain_before_it_is_killed():
    settings = load({}, {}, str(ROOT / "deploy/systemd/tokengap.toml"))
    assert settings.drain_delay + settings.drain_timeout < int(re.search(r"TimeoutStopSec=(\d+)", UNIT)[1])
