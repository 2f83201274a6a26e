import pytest

from gateway.config.starter import STARTER_MODEL
from tests.support.gateways import in_order

pytestmark = pytest.mark.timeout(900)


def test_the_small_model_fails_a_check_the_moe_passes_and_both_are_charged_to_the_one_result(launch):
    models = {"smol": STARTER_MODEL, "granite": "ibm-granite/granite-3.1-1b-a400m-instruct"}
    gateway = launch(
        backends={name: {"engine": "llama.cpp", "model": model, "context": 1024} for name, model in models.items()},
        routes=in_order("smol", "granite", checks=["complete", {"regex": r"^\W*Canberra\W*$"}]),
    )
    question = {"role": "user", "content": "What is the capital of Australia? Answer in one word."}
    record = gateway.record(gateway.chat([question], temperature=0).id)

    assert [(each["backend"], each["outcome"]) for each in record["attempts"]] == [
        ("smol", "rejected"),
        ("granite", "ok"),
    ]
    costs = [each["cost_usd"] for each in record["attempts"]]
    total = gateway.request("/stoker/report").json["total"]
    assert (min(costs) > 0, total["accepted"], total["cost_per_accepted_usd"]) == (True, 1, pytest.approx(sum(costs)))
