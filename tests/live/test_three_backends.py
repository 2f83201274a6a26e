"""The main job: real llama.cpp, real SGLang and a scripted Anthropic behind one name."""

import pytest

from gateway.config.starter import STARTER_MODEL
from tests.support.gateways import claude, until

pytestmark = pytest.mark.timeout(900)

MANUAL = " ".join(f"Rule {number}: be brief and kind when the customer asks." for number in range(110))


def test_each_shape_reaches_its_engine_and_second_turns_hit_the_cache(launch, sglang_backend, anthropic_api):
    gateway = launch(
        backends={
            "laptop": {"engine": "llama.cpp", "model": STARTER_MODEL, "context": 4096, "args": ["--threads", "1"]},
            "agents": sglang_backend,
            "sonnet": claude(anthropic_api),
        },
        routes={
            "auto": {
                "backends": ["laptop", "agents", "sonnet"],
                "rules": [
                    {"when": {"shape": "chat"}, "use": ["laptop", "sonnet"]},
                    {"when": {"shape": "agent"}, "use": ["agents", "sonnet"]},
                ],
            }
        },
    )
    until(lambda: all(backend["state"] == "ready" for backend in gateway.status()["backends"]), 600)
    create = gateway.openai().chat.completions.with_raw_response.create

    def two_turns(*messages):
        first = create(model="auto", messages=messages, max_tokens=12, temperature=0)
        said = {"role": "assistant", "content": first.parse().choices[0].message.content}
        second = create(model="auto", messages=[*messages, said, {"role": "user", "content": "Why?"}], max_tokens=12)
        records = [gateway.record(each.headers["x-stoker-request-id"]) for each in (first, second)]
        assert records[1]["usage"]["cached_tokens"] >= 0.9 * records[0]["usage"]["prompt_tokens"]
        return [(record["shape"], record["backend"]) for record in records]

    question = {"role": "user", "content": "What is the capital of France?"}
    assert two_turns(question) == [("chat", "laptop")] * 2
    assert two_turns({"role": "system", "content": MANUAL}, question) == [("agent", "agents")] * 2

    # The first is far too long by any estimate. The second looks as if it might fit, so the engine itself refuses it.
    for text in (MANUAL * 8, "7 3 9 1 " * 900):
        answer = create(model="auto", messages=[{"role": "user", "content": text}], max_tokens=12)
        assert (answer.headers["x-stoker-backend"], answer.parse().choices[0].message.content) == ("sonnet", "Hello.")
    assert len(anthropic_api.requests) == 2


def test_llama_cpp_python_answers_a_streamed_chat(launch, llama_cpp_python):
    gateway = launch(backends={"python": llama_cpp_python})
    question = [{"role": "user", "content": "What is the capital of France?"}]
    stream = gateway.openai().chat.completions.create(model="auto", messages=question, temperature=0, stream=True)
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in stream)
    record = gateway.record(stream.response.headers["x-stoker-request-id"])
    assert (record["status"], record["cost_basis"], record["usage"]["cached_tokens"]) == ("ok", "estimated", None)
