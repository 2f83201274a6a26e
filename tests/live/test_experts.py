"""The real Granite MoE through `stoker serve`, under a `vram` cap on Mesa's software Vulkan device."""

import pytest

from tests.support.gateways import until

pytestmark = pytest.mark.timeout(900)

MOE_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
CAP_MIB = 700


def test_a_capped_moe_answers_rightly_and_allocates_what_was_planned(launch):
    granite = {"engine": "llama.cpp", "model": MOE_MODEL, "context": 2048, "vram": f"{CAP_MIB}MiB"}
    gateway = launch(backends={"granite": granite | {"env": {"GGML_VK_VISIBLE_DEVICES": "0"}}})
    until(lambda: gateway.backend("granite")["state"] in ("ready", "down"), 600)

    question = [
        {"role": "system", "content": "Answer in one word."},  # in place of the template's long one
        {"role": "user", "content": "What is the capital of Australia?"},
    ]
    answer = gateway.openai().chat.completions.create(model="auto", messages=question, max_tokens=5, temperature=0)
    assert "Canberra" in answer.choices[0].message.content

    def mib(kind, tier):
        return gateway.metric(f"stoker_backend_{kind}_bytes", backend="granite", tier=tier) / 2**20

    print(gateway.backend("granite")["memory"])
    assert 0 < mib("allocated", "gpu") <= CAP_MIB, "without Mesa's Vulkan drivers there is no device"
    for tier in ("gpu", "ram"):
        assert mib("planned", tier) == pytest.approx(mib("allocated", tier), rel=0.05)
    assert 0 < gateway.metric("stoker_backend_cpu_expert_layers") < 24
    assert gateway.metric("stoker_backend_planned_decode_tokens_per_second") > 0
    assert gateway.backend("granite")["context"] == 2048
