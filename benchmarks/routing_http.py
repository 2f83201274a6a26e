"""The same outcomes through a running Stoker: scripted models, a real `http` check, and real feedback."""

import json
import tempfile
from collections import deque

from benchmarks.routing_data import Outcomes, Scenario, Score, Served
from benchmarks.routing_simulation import FEEDBACK_DELAY_REQUESTS
from tests.support.gateways import InProcess, Reply, paid
from tests.support.upstreams import OpenAIUpstream, Tokens, Turn


class Examiner(OpenAIUpstream):
    """Every model, and the check. A prompt is a question's number; an answer says whether it is right and passes."""

    def __init__(self, outcomes: Outcomes) -> None:
        super().__init__(self._answer)
        self._outcomes = outcomes
        self.models = {f"model-{at}": name for at, name in enumerate(outcomes.profiles)}

    def endpoints(self):
        return super().endpoints() | {"/check": lambda request, _: {"accepted": said(request.json["response"])[1]}}

    def _answer(self, request):
        if request.path == "/check":
            return Turn()
        question = self._outcomes.questions[int(request.json["messages"][0]["content"].split()[0])]
        answer = question.answers[self.models[request.json["model"]]]
        return Turn(
            json.dumps([answer.is_right, answer.passes]), usage=Tokens(answer.prompt_tokens, answer.output_tokens)
        )


def said(response: dict) -> list[bool]:
    return json.loads(response["choices"][0]["message"]["content"])


def post(gateway: InProcess, path: str, body: dict, headers: dict | None = None) -> Reply:
    reply = gateway.request(path, body, headers)
    if reply.status != 200:
        raise RuntimeError(f"Stoker answered {reply.status} at {path}: {reply.body!r}")
    return reply


def over_http(outcomes: Outcomes, scenario: Scenario) -> Score:
    with tempfile.TemporaryDirectory() as folder, Examiner(outcomes) as examiner:
        backends = {}
        for alias, name in examiner.models.items():
            (rates,) = outcomes.profiles[name].price.tiers
            backends[alias] = paid(
                examiner, model=f"openai/{alias}", price={"input": rates.input, "output": rates.output}
            )
        route = {"backends": list(backends), "min_acceptance": scenario.min_acceptance}
        if scenario.has_check:
            route["checks"] = ["complete", "json", "tool_calls", {"http": f"{examiner.url}/check"}]
        served, unjudged = [], deque()
        with InProcess(folder, {"backends": backends, "routes": {"auto": route}}) as gateway:
            for number, (task, answers) in enumerate(outcomes.questions):
                text = f"{number} " + "why " * min(answer.prompt_tokens for answer in answers.values())
                body = {"model": "auto", "messages": [{"role": "user", "content": text}]}
                reply = post(gateway, "/v1/chat/completions", body, {"x-stoker-task": task})
                record, is_right = gateway.record(reply.id), said(reply.json)[0]
                served.append(Served([each["backend"] for each in record["attempts"]], record["cost_usd"], is_right))
                unjudged.append({"id": reply.id, "accepted": is_right})
                if scenario.has_feedback and len(unjudged) > FEEDBACK_DELAY_REQUESTS:
                    post(gateway, "/v1/feedback", unjudged.popleft())
        return Score.of(served)
