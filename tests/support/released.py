"""Opening a ledger that an earlier release wrote, as if no time had passed."""

import json
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from gateway.commands import replay
from tests.support.gateways import HELLO

FORMAT_1 = Path(__file__).parents[1] / "released" / "format-1"


def config_of_format_1(local, paid):
    text = (FORMAT_1 / "config.yaml").read_text()
    return yaml.safe_load(text.replace("LOCAL_URL", local.url).replace("PAID_URL", paid.url))


def answers_then(database, monkeypatch):
    """Also sets the clock back: budgets go by the calendar, and evidence fades."""
    answers = json.loads((FORMAT_1 / f"{database}.json").read_text())
    real_time, offset = time.time, answers["at"] - time.time()
    monkeypatch.setattr(time, "time", lambda: real_time() + offset)
    return answers


def assert_holds(new, old, where=""):
    """Every field is still there with its value. There may be new ones."""
    if isinstance(old, dict):
        for name, value in old.items():
            assert_holds(new[name], value, f"{where}.{name}")
    elif isinstance(old, list):
        for index, (now, then) in enumerate(zip(new, old, strict=True)):
            assert_holds(now, then, f"{where}[{index}]")
    else:
        assert new == (pytest.approx(old, rel=1e-4) if isinstance(old, float) else old), where


def without_weighted_figures(report):
    """That release did not weight these by traffic. The counts and the spend that they are made from must hold."""

    def without(figures, is_backend=False):
        weighted = {"cost_per_accepted_usd", *(() if is_backend else ("acceptance", "acceptance_interval"))}
        return {name: value for name, value in figures.items() if name not in weighted}

    by = {
        name: {value: without(figures, name == "backend") for value, figures in rows.items()}
        for name, rows in report["by"].items()
    }
    return report | {"total": without(report["total"]), "by": by}


def assert_opens_whole(gateway, then, capsys):
    assert_holds(gateway.request("/stoker/report").json, without_weighted_figures(then["report"]))
    assert_holds(gateway.request("/stoker/requests").json, then["records"])
    for name in ("key", "backend", "route", "task", "status"):
        for value in {record[name] for record in then["records"]} - {None}:
            found = gateway.request(f"/stoker/requests?{urlencode({name: value})}").json
            assert [each["id"] for each in found] == [each["id"] for each in then["records"] if each[name] == value]
    retried = [each["id"] for each in gateway.request("/stoker/requests?retried=true").json]
    assert retried == [each["id"] for each in then["records"] if len(each["attempts"]) > 1] != []
    assert_holds(gateway.status()["budgets"], then["budgets"])
    for asked, learned in then["acceptance"].items():
        route, task = asked.split()
        explained = gateway.request("/stoker/explain", {"model": route, "messages": HELLO}, {"x-stoker-task": task})
        assert_holds({each["backend"]: each for each in explained.json["candidates"]}, learned, asked)
    replay.run(gateway.path, None, as_json=True)
    assert_holds(json.loads(capsys.readouterr().out), then["replay"])


def assert_takes_feedback(gateway, then):
    """On an old request, an old session and an old conversation, and beside new traffic."""
    answered = [record for record in then["records"] if record["status"] == "ok" and record["attempts"]]
    unjudged = [record for record in answered if not record["verdict"]]
    alone = next(record for record in unjudged if not record["session"])
    in_session = [record for record in unjudged if record["session"] == "later"]

    assert gateway.request("/v1/feedback", {"id": alone["id"], "accepted": True}).json["requests"] == [alone["id"]]
    for name in ("later", in_session[0]["conversation"]):
        judged = gateway.request("/v1/feedback", {"session": name, "accepted": False}).json["requests"]
        assert sorted(judged) == sorted(record["id"] for record in in_session)
    assert gateway.chat().status == 200

    total, before = gateway.request("/stoker/report").json["total"], then["report"]["total"]
    assert (total["requests"], total["accepted"]) == (before["requests"] + 1, before["accepted"] + 1)
    assert total["judged"] == before["judged"] + 1 + len(in_session)
    assert gateway.record(alone["id"])["verdict"] == "accepted"
