"""A real Prometheus scrapes two Stokers on one ledger, and is asked what the committed dashboards ask."""

import contextlib
import json
import math
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.live.conftest import installed
from tests.support.gateways import WEATHER, InProcess, free_port, in_order, local, paid, until
from tests.support.upstreams import Tokens, Turn

pytestmark = pytest.mark.timeout(900)

DEPLOY = Path(__file__).parents[2] / "deploy"
BOARDS = [json.loads(path.read_text()) for path in sorted(DEPLOY.glob("grafana/dashboards/*.json"))]
PANELS = {panel["title"]: panel for board in BOARDS for panel in board["panels"] if panel["type"] != "row"}
MOE_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
KEYS = [
    {"name": "me", "key": "secret-me", "admin": True},
    {"name": "prometheus", "key": "secret-scrape", "metrics": True, "routes": []},
]
POLICY = "".join(f"Rule of the house: guests in wing {letter * 3} are served first.\n" for letter in "ghijklmnop" * 15)
TOOLS = [{"type": "function", "function": WEATHER["function"] | {"name": name}} for name in ("rain", "wind")]
HEADLINES = {
    "Cost per accepted result": "cost_per_accepted_usd",
    "Verdict coverage": "verdict_coverage",
    "Acceptance": "acceptance",
    "Cost per passed result": "cost_per_passed_usd",
    "Spend": "cost_usd",
    "Requests": "requests",
    "Hit rate": "hit_rate",
    "Predicted hit rate": "predicted_hit_rate",
    "Saved": "cache_saved_usd",
    "Lost to misses": "cache_lost_usd",
}


class Prometheus:
    """With the shipped config and rules, but these targets and a short interval."""

    def __init__(self, program, folder, gateways):
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        (folder / "key").write_text(KEYS[1]["key"])
        config["scrape_configs"][0]["authorization"]["credentials_file"] = str(folder / "key")
        config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{each.port}" for each in gateways]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.address = f"127.0.0.1:{free_port()}"
        self.command = [program, f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]

    def __enter__(self):
        self.process = subprocess.Popen([*self.command, f"--web.listen-address={self.address}", "--log.level=warn"])
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait(60)

    def get(self, path, parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url, timeout=30) as response:
            return json.load(response)["data"]

    def query(self, expression, by=None, **chosen):
        results = self.get("query", {"query": filled(expression, **chosen)})["result"]
        return {each["metric"].get(by) if by else str(each["metric"]): float(each["value"][1]) for each in results}

    def panel(self, title, by="none", **chosen):
        return self.query(PANELS[title]["targets"][0]["expr"], by, **chosen)

    def sees(self, targets):
        with contextlib.suppress(OSError):
            return self.query("sum(up)") == {"{}": targets}

    def has_data(self, expression):
        values = self.query(expression).values()
        return values and all(map(math.isfinite, values))

    def options(self, variable):
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        return self.get(f"label/{label}/values", {"match[]": filled(series)})


def filled(expression, **chosen):
    """As Grafana would, with every variable at All."""
    values = {"job": "stoker", "window": "1d", "__rate_interval": "10m"}
    values |= dict.fromkeys(("route", "backend", "shape", "task"), ".*") | chosen
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], expression)


def assert_equals_report(prometheus, gateway):
    gateway.request("/stoker/report")  # which stores what is waiting
    report = json.loads(gateway.command("report", "--json").stdout)
    expected, shown = {}, {}
    for title, name in HEADLINES.items():
        expected[title, "none", "1d"] = expected[title, "none", "all"] = {None: report["total"][name]}

    def each(dimension, name):
        rows = report["by"][dimension].items()
        return {value or "(none)": figures[name] for value, figures in rows if figures[name] is not None}

    for dimension in report["by"]:
        expected[f"Per accepted result, by {dimension}", dimension, "1d"] = each(dimension, "cost_per_accepted_usd")
    for title, name in (("Acceptance", "acceptance"), ("Escalations", "escalations"), ("Hit rate", "hit_rate")):
        expected[f"{title}, by backend", "backend", "1d"] = each("backend", name)
    expected["Match with the reference", "route", "1d"] = {"voted": report["agreement"]["voted"]["match_rate"]}
    expected["Dollars lost, by cause", "cause", "1d"] = {miss["cause"]: miss["lost_usd"] for miss in report["misses"]}
    expected = {key: pytest.approx(values) for key, values in expected.items()}

    def agree():
        shown.update(
            {(title, by, window): prometheus.panel(title, by, window=window) for title, by, window in expected}
        )
        return shown == expected

    with contextlib.suppress(AssertionError):  # the next line says what differs
        until(agree, 40)
    assert shown == expected
    assert prometheus.panel("Spend", task="rooms") == {None: pytest.approx(report["by"]["task"]["rooms"]["cost_usd"])}
    return report["total"]


def send_mixed_traffic(first, second, engine, cloud):
    """Returns the id of an accepted request."""
    messages, task = [{"role": "system", "content": POLICY}], {"x-stoker-task": "rooms"}
    for turn, (cached, tools) in enumerate([(0, TOOLS), (1990, TOOLS[::-1]), (0, TOOLS)]):
        engine.script(Turn(usage=Tokens(2000, 2, cached=cached)))
        messages += [{"role": "assistant", "content": "Hello."}] * bool(turn) + [
            {"role": "user", "content": f"{turn}?"}
        ]
        agent = first.chat(messages, task, tools=tools)
    engine.script(Turn(status=500), Turn(""))
    cloud.default = Turn(usage=Tokens(1000, 20, cached=600))
    failed_over, escalated = (second.chat([{"role": "user", "content": text}]) for text in ("Tea?", "Why not coffee?"))
    assert (agent.backend, failed_over.backend, escalated.backend) == ("small", "big", "big")
    assert first.record(first.chat(model="voted").id)["agreement"]["outcome"] == "audited"
    streamed = first.chat(model="moe", stream=True, max_tokens=8)
    assert (streamed.status, first.chat(model="nowhere").status) == (200, 404)
    for gateway, reply, accepted in ((first, agent, True), (second, escalated, True), (first, streamed, False)):
        assert gateway.request("/v1/feedback", {"id": reply.id, "accepted": accepted}).status == 200
    return escalated.id


def test_every_panel_has_data_and_the_headlines_equal_the_report(stack, tmp_path, pytestconfig, engine, openai_api):
    moe = {"engine": "llama.cpp", "model": MOE_MODEL, "context": 1024, "args": ["--threads", "1"]}
    config = {
        "database": f"sqlite:///{tmp_path}/ledger.sqlite",
        "keys": KEYS,
        "budget": {"usd": 5, "per": "day"},
        "backends": {"small": local(engine), "big": paid(openai_api), "other": local(engine, model="other")},
        "routes": in_order("small", "big", rejection_cost=10)
        | {"voted": {"backends": ["small", "other", "big"], "strategy": "agree"}},
    }
    first = stack.enter_context(InProcess(tmp_path / "first", config | {"backends": config["backends"] | {"moe": moe}}))
    second = stack.enter_context(InProcess(tmp_path / "second", config))
    program = installed(pytestconfig, "deploy/bin/prometheus")
    prometheus = stack.enter_context(Prometheus(program, tmp_path, [first, second]))
    until(lambda: prometheus.sees(2), 60)
    until(lambda: first.backend("moe")["state"] == "ready", 600)
    assert first.chat(key=KEYS[1]["key"]).status in (403, 404)

    accepted_id = send_mixed_traffic(first, second, engine, openai_api)
    before = assert_equals_report(prometheus, second)

    targets = [target["expr"] for board in BOARDS for panel in board["panels"] for target in panel.get("targets", ())]
    assert [expression for expression in targets if not prometheus.has_data(expression)] == []
    variables = [each for board in BOARDS for each in board["templating"]["list"] if each["type"] == "query"]
    assert [variable["query"] for variable in variables if not prometheus.options(variable)] == []
    assert prometheus.panel("Errors", "backend") == {"small": 1}  # which increase() alone would miss
    rules = re.findall(r"record: (\S+)", (DEPLOY / "prometheus/alerts.yml").read_text())
    until(lambda: all(prometheus.query(f'{rule}{{window="1h"}}') for rule in rules))

    scrape = first.request("/metrics").body
    subprocess.run([Path(program).with_name("promtool"), "check", "metrics"], input=scrape, check=True)
    for name in re.findall(r"\bstoker_\w+", re.sub(r":stoker_\w+", "", (DEPLOY / "prometheus/alerts.yml").read_text())):
        assert f"\n{name}".encode() in scrape
    assert b"_created" not in scrape

    first.request("/v1/feedback", {"id": accepted_id, "accepted": False})
    replaced = assert_equals_report(prometheus, first)
    assert (before["accepted"], replaced["accepted"], replaced["judged"]) == (3, 2, before["judged"])

    for gateway in (first, second):
        gateway.__exit__()
    until(lambda: prometheus.sees(0))
    second.__enter__()
    second.chat()
    assert assert_equals_report(prometheus, second)["requests"] == before["requests"] + 1
