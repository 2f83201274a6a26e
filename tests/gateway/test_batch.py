"""`stoker batch` as a process: what it writes, and what it pays for."""

import re

import pytest

from tests.support.batches import Batch, asked, echo, line, read
from tests.support.gateways import WEATHER, paid
from tests.support.upstream_base import Turn


def test_failures_are_retried_and_a_resume_pays_only_for_what_failed(start, openai_api):
    turns = {
        1: [Turn(status=429, headers={"retry-after": "0"}), Turn(status=500), Turn("Late.")],
        2: [Turn(status=400), Turn("Mended.")],
        3: [Turn("Cut", finish="length")],
        4: [Turn(None, [("weather", {"city": "Oslo"})])],
        5: [Turn(None, [("no_such_tool", {})])],
    }

    def answer(request):
        if "prompt" in request.json:
            return Turn("upon")
        return turns[asked(request)].pop(0) if asked(request) in turns else echo(request)

    openai_api.default = answer
    gateway = start(backends={"big": paid(openai_api)})
    tools = {"tools": [WEATHER]}
    completion = {"custom_id": "e", "url": "/v1/completions", "body": {"prompt": "Once"}}
    lines = [line(0, stream=True), line(1), line(2), line(3, max_tokens=1), line(4, **tools), line(5, **tools)]
    batch = Batch(gateway, [*lines, completion])

    status, said = batch.run("--task", "sums", "--training", batch.training)

    assert status == 1
    assert said.startswith("Forecast: about $")
    assert "6 of 7 lines answered, 1 of them rejected by a check, 1 of them cut off by a token limit, 1 failed" in said
    assert "line 3 ('q2')" in said
    assert [each["custom_id"] for each in read(batch.out) if each["error"]] == ["q2"]
    spent_usd = gateway.request("/stoker/report").json["by"]["task"]["sums"]["cost_usd"]
    assert sum(each["stoker"].get("cost_usd", 0) for each in read(batch.out)) == pytest.approx(spent_usd)
    assert float(re.search(r"Spent \$([\d.]+)", said)[1]) == pytest.approx(spent_usd, rel=0.05)
    assert "accuracy: unknown" in said
    assert gateway.record(read(batch.out)[0]["id"])["shape"] == "batch"

    calls = len(openai_api.requests)
    status, said = batch.run("--training", batch.training)

    assert status == 0
    assert list(map(asked, openai_api.requests[calls:])) == [2]
    assert [each["custom_id"] for each in read(batch.out)] == ["q0", "q1", "q2", "q3", "q4", "q5", "e"]
    examples = read(batch.training)
    assert [each["messages"][-1].get("content") for each in examples] == ["Answer 0", "Late.", "Mended.", None]
    assert examples[-1]["tools"] == [WEATHER]
    assert examples[-1]["messages"][-1]["tool_calls"][0]["function"]["name"] == "weather"
