"""How agreement shows in the report, `explain`, the metrics and a replay."""

import json

import msgspec
import pytest

from gateway.commands import explain, replay, report
from gateway.ledger.tally import Tally
from gateway.views.agreement import agreement_figures
from routing import agreement
from tests.support.gateways import HELLO, InThread, paid
from tests.support.upstreams import OpenAIUpstream, Tokens, Turn

PRICES = {"tiny": 0.01, "small": 0.03, "mini": 0.1, "big": 10}
CALL_USD = {name: 110 * usd / 1e6 for name, usd in PRICES.items()}
# What small and mini say, and the chance of an audit. The reference says 42.
TRAFFIC = [("42", "42", 1.0), ("7", "7", 1.0), ("42", "42", 1e-12), ("42", "42", 1e-12), ("7", "42", 1e-12)]
SPEND_USD = 5 * (CALL_USD["small"] + CALL_USD["mini"]) + 3 * CALL_USD["big"]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    said = {"big": "42"}
    with OpenAIUpstream(lambda request: Turn(said[request.json["model"]], usage=Tokens(100, 10))) as models:
        backends = {
            name: paid(models, model=f"openai/{name}", price={"input": usd, "output": usd})
            for name, usd in PRICES.items()
        }
        config = {"backends": backends, "routes": {"auto": {"backends": list(backends), "strategy": "agree"}}}
        with InThread(tmp_path_factory.mktemp("votes"), config) as gateway:
            for said["small"], said["mini"], chance in TRAFFIC:
                with pytest.MonkeyPatch.context() as patch:
                    patch.setattr(agreement, "audit_chance", lambda *_, chance=chance: chance)
                    gateway.chat()
            gateway.request("/stoker/report")  # which stores what is waiting
            yield gateway


@pytest.fixture
def replayed(gateway, capsys):
    def replayed(as_json=True, **route):
        path = gateway.folder / "other.yaml"
        routes = {"auto": gateway.config["routes"]["auto"] | route}
        path.write_text(json.dumps(gateway.config | {"state_dir": "state", "routes": routes}))
        replay.run(path, None, as_json)
        return json.loads(capsys.readouterr().out) if as_json else capsys.readouterr().out

    return replayed


def test_the_report_counts_agreement_and_what_it_saved(gateway):
    figures = gateway.request("/stoker/report").json["agreement"]["auto"]
    assert [figures[name] for name in ("requests", "voted", "agreed", "audits", "audits_matched")] == [5, 5, 4, 2, 1]
    assert figures["saving_usd"] == pytest.approx(5 * CALL_USD["big"] - SPEND_USD)


def test_audits_that_were_certain_do_not_speak_for_answers_that_had_none(gateway, capsys):
    report.run(gateway.path, None, as_json=False)
    printed = capsys.readouterr().out
    assert "voters agreed on 80.0% of 5 requests" in printed
    assert "in an unknown share of requests (95% interval: 60.0% to 100.0%). 1 of 2 audits matched." in printed


def test_sampled_audits_give_the_match_rate_an_interval():
    weights = {"audit_weight": 50, "audit_weight_matched": 45, "audit_weight_squared": 50}
    figures = agreement_figures(Tally(agreement_requests=100, agreed=50, sampled_from=50, audits=50, **weights))
    assert figures.match_rate == pytest.approx(0.95)
    assert 0.8 < figures.match_interval[0] < 0.9 < 0.97 < figures.match_interval[1] < 1


def test_the_metrics_equal_the_report(gateway):
    figures = gateway.request("/stoker/report").json["agreement"]["auto"]
    expected = {name: figures[name] for name in ("agreed", "cost_usd", "reference_usd")} | {"match_low": 0.6}
    shown = {name: gateway.metric(f"stoker_report_agreement_{name}", window="all", route="auto") for name in expected}
    assert shown == pytest.approx(expected)


def test_explain_names_the_voters_and_the_reference(gateway, capsys):
    body = {"model": "auto", "messages": HELLO}
    plan = gateway.request("/stoker/explain", body).json["agreement"]
    assert (plan["voters"], plan["reference"]) == (["small", "mini"], "big")
    explain.run(msgspec.json.encode(body), gateway.path, None, None, as_json=False)
    assert "put to the vote of small, mini" in capsys.readouterr().out


def test_explain_says_why_there_is_no_vote(gateway):
    shown = gateway.request("/stoker/explain", {"model": "auto", "messages": HELLO, "n": 2}).json
    assert (shown["backend"], shown["agreement"]["voters"]) == ("big", [])
    assert "several answers" in shown["reason"]


def test_explain_says_when_the_reference_is_out_of_reach(gateway):
    shown = gateway.request(
        "/stoker/explain", {"model": "auto", "messages": HELLO}, {"x-stoker-local-only": "true"}
    ).json
    assert (shown["backend"], bool(shown["agreement"]["obstacle"])) == (None, True)


def test_a_replay_of_the_same_panel_repeats_its_votes(replayed):
    found = replayed()
    assert (found["moved"], found["unknown_votes"], found["accepted_by_vote"]) == (0, 0, 5)
    assert found["estimated"]["cost_usd"] == pytest.approx(SPEND_USD)


def test_a_replay_claims_no_saving_for_voters_that_were_never_asked(replayed):
    assert replayed(voters=["tiny", "mini"])["estimated"]["cost_usd"] == pytest.approx(5 * CALL_USD["big"])
    assert "voters never saw 5 of them" in replayed(as_json=False, voters=["tiny", "mini"])


def test_a_replay_on_one_voter_counts_the_answers_that_it_shared(replayed):
    found = replayed(strategy="ordered", backends=["small"])["estimated"]
    assert (found["accepted"], found["cost_usd"]) == (3, pytest.approx(5 * CALL_USD["small"]))
