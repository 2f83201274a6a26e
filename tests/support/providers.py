"""Scripted copies of providers and servers. Each refuses what the real one is known to, and answers in its manner.

The rules come from each one's API reference and from public reports of its errors, not from calls to it.
A copy keeps its objections in `refused`, and takes no turn from the script for one.
"""

import base64
import hashlib
import json
import re
import uuid

from tests.support.upstream_anthropic import AnthropicUpstream, signature
from tests.support.upstream_base import Event, halves, words
from tests.support.upstream_openai import OpenAIUpstream

_COMMON = {
    "model", "messages", "stream", "stream_options", "temperature", "top_p", "max_tokens", "stop", "n", "tools",
    "tool_choice", "parallel_tool_calls", "response_format", "presence_penalty", "frequency_penalty",
}  # fmt: skip


class ChatProvider(OpenAIUpstream):
    """The rules that all share. `name` is the model's, with litellm's name for the provider before it."""

    name = ""
    thought_field = "reasoning_content"

    def __init__(self, default=None, **options):
        super().__init__(default, **{"model": self.name.split("/", 1)[1]} | options)
        self.refused = []

    def endpoints(self):
        return {"/v1/chat/completions": self._chat}

    def objection(self, request):
        found = next(self.objections(request.json), None)
        self.refused += [found] if found else []
        return found

    def objections(self, body):
        waiting = set()
        for message in body["messages"]:
            if message["role"] == "tool" and message.get("tool_call_id") not in waiting:
                yield "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'"
            elif message["role"] == "tool":
                waiting.remove(message["tool_call_id"])
            elif waiting:
                yield "An assistant message with 'tool_calls' must be followed by tool messages responding to each id"
            else:
                waiting = {call["id"] for call in _calls(message)}

    def call_id(self):
        return f"call_{uuid.uuid4().hex[:24]}"

    def message(self, turn, calls):
        thought = {self.thought_field: turn.reasoning} if turn.reasoning and self.thought_field else {}
        said = {"role": "assistant", "content": turn.text or (None if calls else "")}
        return said | thought | ({"tool_calls": calls} if calls else {})

    def deltas(self, message):
        yield from ({self.thought_field: word} for word in words(message.get(self.thought_field)))
        yield from ({"content": word} for word in words(message["content"]))
        yield from self.call_deltas(_calls(message))

    def call_deltas(self, calls):
        for index, call in enumerate(calls):
            yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
            for half in halves(call["function"]["arguments"]):
                yield {"tool_calls": [{"index": index, "function": {"arguments": half}}]}

    def finish_reason(self, calls, is_stream):
        return "tool_calls" if calls else "stop"

    def _chat(self, request, turn):
        calls = [
            {"id": self.call_id(), "type": "function", "function": {"name": name, "arguments": arguments}}
            for name, arguments in turn.calls
        ]
        message, is_stream = self.message(turn, calls), request.json.get("stream")
        ending = {"finish_reason": turn.finish or self.finish_reason(calls, is_stream)}
        if not is_stream:
            return self._whole(request, turn, "chat.completion", {"message": message} | ending)
        opening = [{"delta": {"role": "assistant", "content": ""}}]
        deltas = [{"delta": delta} for delta in self.deltas(message)]
        return self._events(request, turn, "chat.completion.chunk", opening, deltas, {"delta": {}} | ending)


class OpenAI(ChatProvider):
    """A reasoning model, through chat and Responses."""

    name = "openai/gpt-5"
    thought_field = None
    _CHAT = _COMMON | {
        "max_completion_tokens", "reasoning_effort", "seed", "user", "store", "metadata", "service_tier", "verbosity",
        "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "safety_identifier",
    }  # fmt: skip

    def endpoints(self):
        return OpenAIUpstream.endpoints(self)

    def objections(self, body):
        if "input" in body:
            yield from self._responses_objections(body)
            return
        yield from (f"Unknown parameter: '{name}'." for name in body if name not in self._CHAT)
        if "max_tokens" in body:
            yield (
                "Unsupported parameter: 'max_tokens' is not supported with this model. "
                "Use 'max_completion_tokens' instead."
            )
        if body.get("temperature", 1) != 1:
            yield "Unsupported value: 'temperature' does not support that with this model. Only the default (1) is."
        for at, tool in enumerate(body.get("tools", ())):
            if len(tool["function"]["name"]) > 64:
                yield f"Invalid 'tools[{at}].function.name': string too long. Expected a string with maximum length 64"
        for at, message in enumerate(body.get("messages", ())):
            if any(len(call["id"]) > 40 for call in _calls(message)):
                yield f"Invalid 'messages[{at}].tool_calls[0].id': string too long. Expected maximum length 40"
        yield from super().objections(body)

    def _responses_objections(self, body):
        called = set()
        for at, item in enumerate(body["input"] if isinstance(body["input"], list) else ()):
            for name in item.keys() & {"reasoning_content", "reasoning_details", "extra_content", "tool_calls"}:
                yield f"Unknown parameter: 'input[{at}].{name}'."
            if item.get("type") == "reasoning" and not re.fullmatch(r"gAAAA\w{12}", item.get("encrypted_content", "")):
                yield {"message": "The encrypted content could not be verified.", "code": "invalid_encrypted_content"}
            if item.get("id") and not re.fullmatch(r"(?:rs|msg|fc)_[0-9a-f]+", item["id"]):
                yield f"Item with id '{item['id']}' not found."
            if len(item.get("call_id", "")) > 64:
                yield f"Invalid 'input[{at}].call_id': string too long. Expected a string with maximum length 64"
            if item.get("type") == "function_call":
                called.add(item["call_id"])
            if item.get("type") == "function_call_output" and item["call_id"] not in called:
                yield f"No tool call found for function call output with call_id {item['call_id']}."


class OpenAIResponses(OpenAI):
    """A model that uses tools while reasoning only through Responses."""

    name = "openai/gpt-5.6"

    def objections(self, body):
        if "messages" in body and body.get("tools") and body.get("reasoning_effort") != "none":
            yield (
                "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. "
                "Please use /v1/responses instead."
            )
        yield from super().objections(body)


class Anthropic(AnthropicUpstream):
    name = "anthropic/claude-sonnet-4-5"

    def __init__(self, default=None, **options):
        super().__init__(default, **options)
        self.refused = []

    def objection(self, request):
        found = super().objection(request)
        self.refused += [found] if found else []
        return found


class Gemini(ChatProvider):
    """Gemini 3, at its OpenAI-compatible address and through its own API. It signs only an answer's first call."""

    name = "gemini/gemini-3-pro-preview"
    thought_field = None
    DUMMIES = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
    _FIELDS = _COMMON - {"frequency_penalty"} | {"max_completion_tokens", "reasoning_effort", "extra_body", "user"}

    @staticmethod
    def signature(name):
        return base64.b64encode(hashlib.sha512(name.encode()).digest()).decode()

    @classmethod
    def signed(cls, call):
        return {"google": {"thought_signature": cls.signature(call["function"]["name"])}}

    def error_body(self, status, error):
        return [{"error": {"code": status, "message": error, "status": "INVALID_ARGUMENT"}}]

    def endpoints(self):
        own = {
            f"/v1/models/{self.model}:{verb}": self._generate for verb in ("generateContent", "streamGenerateContent")
        }
        return super().endpoints() | own

    def _generate(self, request, turn):
        parts = [{"text": turn.reasoning, "thought": True}] * bool(turn.reasoning)
        parts += [{"text": word} for word in words(turn.text)]
        for number, (name, arguments) in enumerate(turn.calls):
            signed = {"thoughtSignature": self.signature(name)} if number == 0 else {}
            parts.append({"functionCall": {"name": name, "args": json.loads(arguments)}} | signed)
        tokens = turn.tokens(request)
        usage = {"promptTokenCount": tokens.prompt, "candidatesTokenCount": tokens.completion}
        usage["totalTokenCount"] = tokens.prompt + tokens.completion

        def answer(parts, **ending):
            return {"candidates": [{"content": {"role": "model", "parts": parts}, **ending}], "usageMetadata": usage}

        if ":stream" not in request.path:
            return answer(parts, finishReason="STOP")
        return map(Event, [*(answer([part]) for part in parts), answer([{"text": ""}], finishReason="STOP")])

    def _own_objections(self, contents):
        dummies = [base64.b64encode(dummy.encode()).decode() for dummy in self.DUMMIES]
        asks = [at for at, each in enumerate(contents) if each.get("role") == "user" and "text" in each["parts"][0]]
        for at, content in enumerate(contents):
            calls = [part for part in content["parts"] if "function_call" in part or "functionCall" in part]
            for part in calls[:1]:
                given, name = part.get("thoughtSignature"), (part.get("function_call") or part["functionCall"])["name"]
                if given is None and at > asks[-1]:
                    yield "Function call is missing a thought_signature in functionCall parts."
                if given not in (None, self.signature(name), *dummies):
                    yield "Corrupted thought signature."

    def objections(self, body):
        if "contents" in body:
            yield from self._own_objections(body["contents"])
            return
        for name in body.keys() - self._FIELDS:
            yield f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
        messages = body["messages"]
        turn_start = max((at for at, message in enumerate(messages) if message["role"] == "user"), default=0)
        for at, message in enumerate(messages):
            for call in _calls(message)[:1]:
                given = call.get("extra_content", {}).get("google", {}).get("thought_signature")
                if given is None and at > turn_start:
                    yield (
                        "Function call is missing a thought_signature in functionCall parts. This is required for "
                        f"tools to work correctly. Additional data, function call `default_api:"
                        f"{call['function']['name']}` , position {at + 1}."
                    )
                if given not in (None, *self.DUMMIES) and call["extra_content"] != self.signed(call):
                    yield "Corrupted thought signature."
        yield from super().objections(body)

    def call_id(self):
        return f"function-call-{uuid.uuid4().int % 10**19}"

    def message(self, turn, calls):
        return super().message(turn, [call | {"extra_content": self.signed(call)} for call in calls[:1]] + calls[1:])

    def call_deltas(self, calls):
        """Whole, and with no index."""
        return ({"tool_calls": [call]} for call in calls)

    def finish_reason(self, calls, is_stream):
        return "tool_calls" if calls and not is_stream else "stop"


class DeepSeek(ChatProvider):
    """In thinking mode."""

    name = "deepseek/deepseek-v4-pro"

    def objections(self, body):
        if (body.get("response_format") or {}).get("type") == "json_schema":
            yield "This response_format type is unavailable now"
        for at, message in enumerate(body["messages"]):
            if message["role"] == "developer":
                yield f"Failed to deserialize the JSON body: messages[{at}].role: unknown variant `developer`"
            if _calls(message) and message.get("reasoning_content") is None:
                yield f"Missing `reasoning_content` field in the assistant message at message index {at}."
        yield from super().objections(body)

    def call_id(self):
        return f"call_00_{uuid.uuid4().hex[:24]}"


class Mistral(ChatProvider):
    """It refuses every field that it does not know, with a 422. Its thinking is a part of the content."""

    name = "mistral/magistral-medium-latest"
    _FIELDS = _COMMON | {"random_seed", "safe_prompt", "prediction", "prompt_mode", "metadata"}
    _MESSAGE_FIELDS = frozenset({"role", "content", "tool_calls", "tool_call_id", "name", "prefix"})

    def _error(self, status, error, headers=None):
        return super()._error(422 if isinstance(error, dict) else status, error, headers)

    def error_body(self, status, error):
        return {"object": "error", "message": error, "type": "invalid_request_error", "param": None, "code": None}

    def objections(self, body):
        extra = [[name] for name in body if name not in self._FIELDS]
        for at, message in enumerate(body["messages"]):
            extra += [["messages", at, message["role"], name] for name in message if name not in self._MESSAGE_FIELDS]
            for number, call in enumerate(_calls(message)):
                unknown = call.keys() - {"id", "type", "function", "index"}
                extra += [["messages", at, "assistant", "tool_calls", number, name] for name in unknown]
        if extra:
            reason = "Extra inputs are not permitted"
            yield {"detail": [{"type": "extra_forbidden", "loc": ["body", *place], "msg": reason} for place in extra]}
        last = None
        for message in body["messages"]:
            for call in _calls(message):
                if not re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]):
                    yield f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
            if last == "tool" and message["role"] in ("user", "system"):
                yield f"Unexpected role '{message['role']}' after role 'tool'"
            if message["role"] == "assistant" and not (message.get("content") or _calls(message)):
                yield "Assistant message must have either content or tool_calls, but not none."
            last = message["role"]
        yield from super().objections(body)

    def call_id(self):
        return uuid.uuid4().hex[:9]

    def message(self, turn, calls):
        message = super().message(turn, calls)
        if thought := message.pop("reasoning_content", None):
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
            message["content"] = [thinking, *([{"type": "text", "text": turn.text}] if turn.text else [])]
        return message

    def deltas(self, message):
        content = message["content"]
        for part in content if isinstance(content, list) else [{"text": content or ""}]:
            yield {"content": part.get("text", [part])}
        if calls := _calls(message):
            yield {"tool_calls": [call | {"index": index} for index, call in enumerate(calls)]}


class XAI(ChatProvider):
    name = "xai/grok-4"

    def error_body(self, status, error):
        return {"code": "Client specified an invalid argument", "error": error}

    def objections(self, body):
        refused = {"reasoning_effort": "reasoningEffort", "presence_penalty": "presencePenalty", "stop": "stop"}
        yield from (f"Model grok-4 does not support parameter {refused[name]}." for name in refused if name in body)
        if any(not (each.get("content") or _calls(each)) for each in body["messages"]):
            yield "An empty message was provided. Every message needs at least one non-empty content element."
        yield from super().objections(body)

    def call_id(self):
        return f"call_{uuid.uuid4().int % 10**8:08}"


class _Comment(Event):
    def encode(self):
        return f": {self.data}\n\n".encode()


class OpenRouter(ChatProvider):
    """With Claude behind it. A stream has a block's text in fragments, and its signature after the answer's text."""

    name = "openrouter/anthropic/claude-sonnet-4.5"
    thought_field = "reasoning"

    @staticmethod
    def detail(thought):
        kind = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        return kind | {"text": thought, "signature": signature(thought)}

    def error_body(self, status, error):
        metadata = {"raw": error, "provider_name": "Anthropic"}
        return {"error": {"message": "Provider returned error", "code": status, "metadata": metadata}}

    def objections(self, body):
        for at, message in enumerate(body["messages"]):
            for detail in message.get("reasoning_details") or ():
                if detail.get("format") == "anthropic-claude-v1" and detail != self.detail(detail.get("text", "")):
                    yield f"messages.{at}.content.0: Invalid `signature` in `thinking` block"
        yield from super().objections(body)

    def call_id(self):
        return f"toolu_vrtx_{uuid.uuid4().hex[:24]}"

    def message(self, turn, calls):
        details = {"reasoning_details": [self.detail(turn.reasoning)]} if turn.reasoning else {}
        return super().message(turn, calls) | details

    def deltas(self, message):
        details = message.get("reasoning_details", ())
        for detail in details:
            for word in words(detail["text"]):
                yield {
                    "content": "",
                    "reasoning": word,
                    "reasoning_details": [detail | {"text": word, "signature": ""}],
                }
        yield from ({"content": word, "reasoning": None, "reasoning_details": []} for word in words(message["content"]))
        for detail in details:
            yield {"reasoning_details": [{name: value for name, value in detail.items() if name != "text"}]}
        yield from self.call_deltas(_calls(message))

    def _events(self, *arguments):
        yield _Comment("OPENROUTER PROCESSING")
        yield from super()._events(*arguments)


class VLLM(ChatProvider):
    """It writes and reads `reasoning`, and passes over `reasoning_content` in silence."""

    name = "hosted_vllm/qwen3"
    thought_field = "reasoning"

    def objections(self, body):
        if body.get("tool_choice") not in (None, "none") and not body.get("tools"):
            yield "When using `tool_choice`, `tools` must be set."
        yield from super().objections(body)

    def call_id(self):
        return f"chatcmpl-tool-{uuid.uuid4().hex}"


class LMStudio(ChatProvider):
    name = "lm_studio/qwen3"

    def error_body(self, status, error):
        return {"error": error}

    def objections(self, body):
        if isinstance(body.get("tool_choice"), dict):
            yield "Invalid tool_choice type: 'object'. Supported string values: none, auto, required"
        if (body.get("response_format") or {}).get("type") == "json_object":
            yield "'response_format.type' must be 'json_schema' or 'text'"
        yield from super().objections(body)

    def call_id(self):
        return str(uuid.uuid4().int % 10**9)


class Ollama(ChatProvider):
    """Its /v1. A stream has each call whole, and all of them at index 0."""

    name = "ollama_chat/qwen3"
    thought_field = "reasoning"

    def objections(self, body):
        if (effort := body.get("reasoning_effort")) not in (None, "none", "low", "medium", "high"):
            yield f'invalid reasoning value: \'{effort}\' (must be "high", "medium", "low", or "none")'
        yield from super().objections(body)

    def call_id(self):
        return f"call_{uuid.uuid4().hex[:8]}"

    def call_deltas(self, calls):
        return ({"tool_calls": [call | {"index": 0}]} for call in calls)


PROVIDERS = (OpenAI, OpenAIResponses, Anthropic, Gemini, DeepSeek, Mistral, XAI, OpenRouter, VLLM, LMStudio, Ollama)


def _calls(message):
    return message.get("tool_calls") or []
