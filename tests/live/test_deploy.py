"""The files in deploy/, through their own tools. Nothing here needs a daemon or a cluster."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gateway.config.model import ServerConfig
from gateway.config.reader import read_config
from tests.live.conftest import installed
from tests.support.gateways import STOKER

DEPLOY = Path(__file__).parents[2] / "deploy"
SECRETS = {name: f"dummy-{name}" for name in ("STOKER_KEY", "SCRAPE_KEY", "GRAFANA_PASSWORD")}
CLOSING_SECONDS = 15


@pytest.fixture
def tool(pytestconfig):
    return lambda name: installed(pytestconfig, f"deploy/bin/{name}")


@pytest.fixture
def run(tmp_path):
    def run(*command, env=None, fails=False):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)} | (env or {})
        done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done

    return run


def scrapers(config):
    return [key.key.get_secret_value() for key in config.keys if key.metrics]


def test_each_alert_fires_and_stays_quiet_when_it_should(run, tool):
    rules, tests = DEPLOY / "prometheus/alerts.yml", DEPLOY / "prometheus/alerts.test.yml"
    run(tool("promtool"), "check", "config", "--syntax-only", DEPLOY / "prometheus/prometheus.yml")
    run(tool("promtool"), "check", "rules", "--lint-fatal", rules)
    run(tool("promtool"), "test", "rules", tests)
    cases = [case for test in yaml.safe_load(tests.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {(case["alertname"], bool(case["exp_alerts"])) for case in cases} == {
        (alert, fires) for alert in re.findall(r"alert: (\w+)", rules.read_text()) for fires in (True, False)
    }


def test_compose_is_valid_on_loopback_and_has_no_default_secret(run, tool):
    command = [tool("docker-compose"), "--env-file", os.devnull, "--file", DEPLOY / "compose/compose.yaml"]
    command += ["config", "--format", "json"]
    services = json.loads(run(*command, env=SECRETS).stdout)["services"]
    published = {(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", ())}
    assert published == {("stoker", "127.0.0.1"), ("grafana", "127.0.0.1")}
    mounts = [volume for service in services.values() for volume in service["volumes"] if volume["type"] == "bind"]
    assert {Path(mount["source"]).exists() for mount in mounts} == {True}
    for name in SECRETS:
        assert name in run(*command, env=SECRETS | {name: ""}, fails=True).stderr

    config, env = DEPLOY / "compose/config/stoker.yaml", services["stoker"]["environment"]
    run(STOKER, "check", "--config", config, env=env)
    assert read_config(config, env).server.drain + CLOSING_SECONDS < 90
    assert scrapers(read_config(config, env)) == [SECRETS["SCRAPE_KEY"]]
    assert services["stoker"]["stop_grace_period"] == "1m30s"


def test_kubernetes_is_valid_names_every_engine_and_leaves_time_to_drain(run, tool, tmp_path):
    built, config = tmp_path / "built.yaml", tmp_path / "stoker.yaml"
    text = run(tool("kubectl"), "kustomize", DEPLOY / "kubernetes").stdout
    objects = {(each["kind"], each["metadata"]["name"].split("-")[0]): each for each in yaml.safe_load_all(text)}
    validate = [Path(sys.executable).with_name("kubernetes-validate"), "--strict", built]
    built.write_text(text)
    assert run(*validate).stdout.count("INFO") == len(objects)  # an unknown kind would only be warned of
    built.write_text(text.replace("preStop", "preStopp"))
    run(*validate, fails=True)

    config.write_text(objects["ConfigMap", "stoker"]["data"]["stoker.yaml"])
    documented = re.search(r"for name in ([A-Z_ ]+);.*\n.*kubectl", (DEPLOY.parent / "docs/deploy.md").read_text())
    env = {name: f"dummy-{name}" for name in documented[1].split()}
    run(STOKER, "check", "--config", config, env=env)

    settings, pod = read_config(config, env), objects["Deployment", "stoker"]["spec"]["template"]["spec"]
    pause_seconds = int(pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause_seconds + settings.server.drain + CLOSING_SECONDS
    assert scrapers(settings) == [env["SCRAPE_KEY"]]
    assert len(settings.backends["agents"].url) == objects["StatefulSet", "sglang"]["spec"]["replicas"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_systemd_unit_verifies_and_leaves_time_to_drain(run, tmp_path):
    text, unit = (DEPLOY / "systemd/stoker.service").read_text(), tmp_path / "stoker.service"
    unit.write_text(text.replace("/opt/stoker/bin/stoker", STOKER))
    assert "stoker.service" not in run("systemd-analyze", "verify", unit).stderr  # a misspelt setting only warns
    assert int(re.search(r"^TimeoutStopSec=(\d+)", text, re.MULTILINE)[1]) > ServerConfig().drain + CLOSING_SECONDS
