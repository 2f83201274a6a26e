"""Two real models vote, and a scripted one is their reference."""

import pytest

from gateway.config.starter import STARTER_MODEL
from tests.support.gateways import paid
from tests.support.upstreams import Tokens, Turn

pytestmark = pytest.mark.timeout(900)

MODELS = {"smol": STARTER_MODEL, "granite": "ibm-granite/granite-3.1-1b-a400m-instruct"}
MOST_AUDITS_IN_A_ROW = 20


def test_smollm2_and_granite_are_served_when_they_agree_and_else_the_reference(launch, openai_api):
    voters = {
        name: {"engine": "llama.cpp", "model": model, "context": 1024, "args": ["--threads", "1"]}
        for name, model in MODELS.items()
    }
    gateway = launch(
        backends=voters | {"big": paid(openai_api)},
        routes={"auto": {"backends": [*voters, "big"], "strategy": "agree"}},
    )

    def ask(question, reference_says):
        openai_api.default = Turn(reference_says, usage=Tokens(1000, 5))
        reply = gateway.chat([{"role": "user", "content": question}], temperature=0, max_tokens=24)
        record = gateway.record(reply.id)
        assert {each["backend"] for each in record["attempts"] if each["outcome"] == "ok"} >= set(voters)
        return reply.json["choices"][0]["message"]["content"], record

    text, record = ask("How many days are in a week?", "Seven")
    assert (record["agreement"]["outcome"], record["backend"], text) == ("disagreed", "big", "Seven")

    for audits in range(MOST_AUDITS_IN_A_ROW):
        text, record = ask("What is 2 + 2? Answer with only the number.", "4")
        if record["agreement"]["outcome"] != "audited":
            break
        assert record["agreement"]["matched"], audits
    assert (record["agreement"]["outcome"], record["verdict_source"]) == ("agreed", "agreement")
    assert (record["backend"] in voters, "4" in text, len(openai_api.requests)) == (True, True, 1 + audits)

    figures = gateway.request("/stoker/report").json["agreement"]["auto"]
    assert (figures["agreed"], figures["audits_matched"], audits > 0) == (audits + 1, audits, True)
