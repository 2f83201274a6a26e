"""A conversation with tools and thinking in each dialect, kept as users of the official SDKs keep it.

`step` asks for the next answer, adds it to the history with a result for each call, and returns what it said.
A client that is `forgetful` keeps only the text and the calls.
"""

import json
from dataclasses import dataclass
from functools import cache

from tests.support.gateways import WEATHER

_FUNCTION = WEATHER["function"]
_RESULT = "Sunny."


@dataclass(frozen=True)
class Said:
    text: str
    calls: list
    """(name, arguments)"""


@cache
def _client(make):
    """Making one takes longer than a request."""
    return make()


class Conversation:
    def __init__(self, gateway, *, forgetful=False):
        self.gateway = gateway
        self.forgetful = forgetful
        self.history = []

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self


class ChatConversation(Conversation):
    def step(self, model, stream):
        request = {"model": model, "messages": self.history, "tools": [WEATHER], "reasoning_effort": "low"}
        client = _client(self.gateway.openai)
        answer = client.chat.completions.create(**request, max_tokens=4000, stream=stream)
        message = _gathered(answer) if stream else answer.choices[0].message.model_dump(exclude_none=True)
        calls = message.get("tool_calls", [])
        if self.forgetful:
            bare = [{name: call[name] for name in ("id", "type", "function")} for call in calls]
            message = {"role": "assistant", "content": message.get("content")} | ({"tool_calls": bare} if bare else {})
        self.history += [message, *({"role": "tool", "tool_call_id": call["id"], "content": _RESULT} for call in calls)]
        called = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]
        return Said(message.get("content") or "", called)


def _gathered(chunks):
    """Texts are joined, and so are the fragments of a list's member that share its index."""
    message = {}
    for chunk in chunks:
        for choice in chunk.choices:
            _gather(message, choice.delta.model_dump(exclude_none=True))
    for call in message.get("tool_calls", ()):
        del call["index"]
    return message


def _gather(whole, delta):
    for name, value in delta.items():
        if name in ("content", "reasoning", "reasoning_content", "text", "thinking", "arguments"):
            whole[name] = whole.get(name, "") + value
        elif name == "function":
            _gather(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            for fragment in value:
                members = whole.setdefault(name, [])
                begun = [each for each in members if "index" in each and each["index"] == fragment.get("index")]
                members += [] if begun else [{}]
                _gather(begun[0] if begun else members[-1], fragment)
        else:
            whole[name] = value


class MessagesConversation(Conversation):
    def step(self, model, stream):
        tool = {"name": _FUNCTION["name"], "input_schema": _FUNCTION["parameters"]}
        request = {"model": model, "messages": self.history, "tools": [tool], "max_tokens": 4000}
        request["thinking"] = {"type": "enabled", "budget_tokens": 2000}
        client = _client(self.gateway.anthropic)
        if stream:
            with client.messages.stream(**request) as events:
                content = events.get_final_message().content
        else:
            content = client.messages.create(**request).content
        kept = [block.model_dump(exclude_none=True) for block in content]
        kept = [block for block in kept if not (self.forgetful and block["type"] == "thinking")]
        self.history.append({"role": "assistant", "content": kept})
        if calls := [block for block in content if block.type == "tool_use"]:
            self.say([{"type": "tool_result", "tool_use_id": call.id, "content": _RESULT} for call in calls])
        text = "".join(block.text for block in content if block.type == "text")
        return Said(text, [(call.name, call.input) for call in calls])


class ResponsesConversation(Conversation):
    def step(self, model, stream):
        request = {"model": model, "input": self.history, "tools": [{"type": "function", "strict": False, **_FUNCTION}]}
        request |= {"reasoning": {"effort": "low"}, "store": False, "max_output_tokens": 4000}
        client = _client(self.gateway.openai)
        answer = client.responses.create(**request, stream=stream)
        if stream:  # as Codex does, which never reads the closing event's copy
            output = [event.item for event in answer if event.type == "response.output_item.done"]
        else:
            output = answer.output
        kept = [item for item in output if not (self.forgetful and item.type == "reasoning")]
        calls = [item for item in output if item.type == "function_call"]
        self.history += [item.model_dump(exclude_none=True) for item in kept]
        self.history += [{"type": "function_call_output", "call_id": call.call_id, "output": _RESULT} for call in calls]
        text = "".join(part.text for item in output if item.type == "message" for part in item.content)
        return Said(text, [(call.name, json.loads(call.arguments)) for call in calls])


CONVERSATIONS = {"chat": ChatConversation, "messages": MessagesConversation, "responses": ResponsesConversation}
