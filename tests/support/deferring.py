"""An agent with many tools, in each dialect. It reads answers with the official SDKs' accumulators."""

import json
from dataclasses import dataclass
from functools import lru_cache

import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.lib.streaming.responses import ResponseStreamState

from tests.support.gateways import Gateway
from tests.support.upstreams import Turn

SEARCH = "search_tools"
QUESTION = "What is the weather in Paris?"
PARIS, MAIL = {"city": "Paris"}, {"to": "Ann"}


def function(name, description, argument="id"):
    schema = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"name": name, "description": description, "parameters": schema}


FUNCTIONS = [
    *(function(f"ledger_{n}", f"Reads entry {n} of a bookkeeping journal. " * 10) for n in range(22)),
    function("get_weather", "The weather in a city.", "city"),
    function("send_mail", "Sends an email.", "to"),
]


def searches(query="email", text=None, **more):
    return Turn(text, [(SEARCH, {"query": query})], **more)


def mails(text=None, **more):
    return Turn(text, [("send_mail", MAIL)], **more)


def shown(request):
    """The names of the tools in an upstream's request."""
    return [tool.get("function", tool).get("name") for tool in request.json.get("tools", ())]


_openai, _anthropic = lru_cache(1)(Gateway.openai), lru_cache(1)(Gateway.anthropic)  # a client is slow to make


@dataclass
class Answer:
    id: str
    text: str
    calls: list
    is_calling: bool
    tokens: tuple
    request_id: str


class Agent:
    def __init__(self, gateway, stream, functions=FUNCTIONS):
        self.gateway, self.stream = gateway, stream
        self.tools = [self.tool(each) for each in functions]
        self.model = "auto"
        self.history = []
        self.events = []

    def ask(self, question=QUESTION, **fields):
        """The answer joins the history, with a result for each call."""
        self.history += [{"role": "user", "content": question}] * bool(question)
        return self.send({"model": self.model, "tools": self.tools} | fields)


class ChatAgent(Agent):
    required = "required"

    def tool(self, function):
        return {"type": "function", "function": function}

    def forcing(self, name):
        return {"type": "function", "function": {"name": name}}

    def send(self, fields):
        api, fields = _openai(self.gateway).chat.completions, fields | {"messages": self.history}
        if self.stream:
            state = ChatCompletionStreamState()
            stream = api.create(**fields, stream=True, stream_options={"include_usage": True})
            self.events, headers = list(stream), stream.response.headers
            for chunk in self.events:
                state.handle_chunk(chunk)
            whole = state.get_final_completion()
            assert len({chunk.id for chunk in self.events}) == 1
            assert sum(bool(each.finish_reason) for chunk in self.events for each in chunk.choices) == 1
        else:
            raw = api.with_raw_response.create(**fields)
            whole, headers = raw.parse(), raw.headers
            self.events = [whole]
        choice, usage = whole.choices[0], whole.usage
        calls = choice.message.tool_calls or []
        assert choice.message.role == "assistant"
        assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
        echoed = [
            {"id": each.id, "type": "function", "function": each.function.model_dump(include={"name", "arguments"})}
            for each in calls
        ]
        self.history.append({"role": "assistant", "content": choice.message.content})
        self.history[-1] |= {"tool_calls": echoed} if calls else {}
        self.history += [{"role": "tool", "tool_call_id": each.id, "content": "Done."} for each in calls]
        return Answer(
            whole.id,
            choice.message.content or "",
            [(each.function.name, json.loads(each.function.arguments)) for each in calls],
            choice.finish_reason == "tool_calls",
            (usage.prompt_tokens, usage.completion_tokens),
            headers["x-stoker-request-id"],
        )


class MessagesAgent(Agent):
    @property
    def required(self):
        return {"type": "any"}

    def tool(self, function):
        return {
            "name": function["name"],
            "description": function["description"],
            "input_schema": function["parameters"],
        }

    def forcing(self, name):
        return {"type": "tool", "name": name}

    def send(self, fields):
        api, fields = _anthropic(self.gateway).messages, fields | {"messages": self.history, "max_tokens": 4000}
        if self.stream:
            with api.stream(**fields) as stream:
                self.events = list(stream)
                whole, headers = stream.get_final_message(), stream.response.headers
            kinds = [event.type for event in self.events]
            assert [kinds.count(f"message_{part}") for part in ("start", "delta", "stop")] == [1, 1, 1]
            for kind in ("content_block_start", "content_block_stop"):
                assert [each.index for each in self.events if each.type == kind] == [*range(len(whole.content))]
        else:
            raw = api.with_raw_response.create(**fields)
            whole, headers = raw.parse(), raw.headers
            self.events = [whole]
        calls = [block for block in whole.content if block.type == "tool_use"]
        self.history.append(
            {"role": "assistant", "content": [each.to_dict(exclude_none=True) for each in whole.content]}
        )
        results = [{"type": "tool_result", "tool_use_id": each.id, "content": "Done."} for each in calls]
        self.history += [{"role": "user", "content": results}] * bool(results)
        return Answer(
            whole.id,
            "".join(block.text for block in whole.content if block.type == "text"),
            [(each.name, each.input) for each in calls],
            whole.stop_reason == "tool_use",
            (whole.usage.input_tokens, whole.usage.output_tokens),
            headers["x-stoker-request-id"],
        )


class ResponsesAgent(Agent):
    required = "required"

    def tool(self, function):
        return {"type": "function", **function}

    def forcing(self, name):
        return {"type": "function", "name": name}

    def send(self, fields):
        api, fields = _openai(self.gateway).responses, fields | {"input": self.history, "store": False}
        if self.stream:
            stream = api.create(**fields, stream=True)
            self.events, headers = list(stream), stream.response.headers
            state = ResponseStreamState(input_tools=[], text_format=openai.omit)
            for event in self.events:
                state.handle_event(event)
            whole = self.events[-1].response
            assert [each.sequence_number for each in self.events] == [*range(len(self.events))]
            assert [each.response.id for each in self.events if each.type == "response.created"] == [whole.id]
            done = [(each.output_index, each.item) for each in self.events if each.type == "response.output_item.done"]
            assert sorted(done, key=lambda each: each[0]) == [*enumerate(whole.output)]
        else:
            raw = api.with_raw_response.create(**fields)
            whole, headers = raw.parse(), raw.headers
            self.events = [whole]
        assert len(whole.tools) == len(fields["tools"])
        calls = [item for item in whole.output if item.type == "function_call"]
        self.history += [item.to_dict() for item in whole.output]
        self.history += [{"type": "function_call_output", "call_id": each.call_id, "output": "Done."} for each in calls]
        return Answer(
            whole.id,
            whole.output_text,
            [(each.name, json.loads(each.arguments)) for each in calls],
            bool(calls),
            (whole.usage.input_tokens, whole.usage.output_tokens),
            headers["x-stoker-request-id"],
        )
