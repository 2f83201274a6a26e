"""OpenAI's requests in the form of Ollama's own API (https://docs.ollama.com/api)."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from backends.config import BackendConfig
from backends.engines.answers import at
from backends.engines.engine import Translation
from backends.engines.gguf_model import LONGEST_DEFAULT_CONTEXT
from backends.engines.ollama_answers import ChatAnswer, CompletionAnswer, EmbeddingAnswer
from backends.interface import CannotBeSent, Capabilities, Outgoing

Json = dict[str, Any]

_SAMPLING = (
    "temperature", "top_p", "top_k", "min_p", "typical_p", "seed", "presence_penalty", "frequency_penalty",
    "repeat_penalty", "repeat_last_n",
)  # fmt: skip
OPTIONS = frozenset({
    *_SAMPLING, "repetition_penalty", "stop", "max_tokens", "max_completion_tokens", "tools", "tool_choice",
    "response_format", "json_object", "logprobs", "top_logprobs", "suffix",
})  # fmt: skip
THINKING_OPTIONS = frozenset(
    {"reasoning_effort", "reasoning", "thinking", "think", "enable_thinking", "chat_template_kwargs"}
)
_WHOLE_OR_REFUSED = {"truncate": False, "shift": False}
_LEVELS = {"minimal": "low", "low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "high"}


def translate(request: Outgoing, told: Capabilities, config: BackendConfig) -> Translation:
    """Raises `CannotBeSent`."""
    if config.is_local and (told.supports.get("remote") or (config.model or "").endswith((":cloud", "-cloud"))):
        raise CannotBeSent("Ollama runs this model in its cloud. Say `local: false` to allow that")
    if request.endpoint not in _ENDPOINTS:
        raise CannotBeSent(f"Ollama has no {request.endpoint}")
    body = msgspec.json.decode(request.body, type=Json)
    if (body.get("n") or 1) > 1:
        raise CannotBeSent("Ollama gives only one choice")
    # It must be the same in every request: with another, Ollama loads the model again.
    context = (config.context or told.context or LONGEST_DEFAULT_CONTEXT) if config.engine == "ollama" else None
    try:
        return _ENDPOINTS[request.endpoint](body, request.stream, context, told)
    except (AttributeError, KeyError, TypeError, msgspec.DecodeError):
        raise CannotBeSent("a message, a tool or an option is not in the form that OpenAI's API has") from None


def _chat(body: Json, stream: bool, context: int | None, told: Capabilities) -> Translation:
    tools, must_call = _tools(body)
    sent = _generation(body, stream, context) | {
        "messages": _messages(body["messages"]),
        "tools": tools or None,
        "think": _think(body, told.supports),
    }
    if must_call:  # Ollama has no `tool_choice`, but it can hold an answer to a schema
        sent["format"] = {"anyOf": [_call_schema(tool["function"]) for tool in tools]}
    return Translation("/api/chat", _encoded(sent), ChatAnswer(body.get("model") or "", stream, must_call))


def _completion(body: Json, stream: bool, context: int | None, told: Capabilities) -> Translation:
    prompt = body["prompt"][0] if isinstance(body["prompt"], list) and len(body["prompt"]) == 1 else body["prompt"]
    if not isinstance(prompt, str) or not (prompt or body.get("suffix")):
        raise CannotBeSent("Ollama continues only a single text, which must not be empty")
    # The template is what lays out a suffix. Without one, it would make a question of the text.
    form = {"suffix": body["suffix"]} if body.get("suffix") else {"raw": True}
    # It takes an empty prompt for an order to load the model, and a cursor may stand at a file's start.
    sent = _generation(body, stream, context) | form | {"prompt": prompt or "\n"}
    return Translation("/api/generate", _encoded(sent), CompletionAnswer(body.get("model") or "", stream))


def _embedding(body: Json, stream: bool, context: int | None, told: Capabilities) -> Translation:
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    if not all(isinstance(text, str) for text in texts):
        raise CannotBeSent("Ollama embeds only text, not tokens")
    sent = {
        "model": body.get("model"),
        "input": texts,
        "dimensions": body.get("dimensions"),
        "truncate": False,
        "options": {"num_ctx": context, "num_batch": context},  # an input must fit one batch
    }
    answer = EmbeddingAnswer(body.get("model") or "", body.get("encoding_format") == "base64")
    return Translation("/api/embed", _encoded(sent), answer)


_ENDPOINTS: Mapping[str, Callable[[Json, bool, int | None, Capabilities], Translation]] = {
    "chat/completions": _chat,
    "completions": _completion,
    "embeddings": _embedding,
}


def _generation(body: Json, stream: bool, context: int | None) -> Json:
    stop, logprobs = body.get("stop"), body.get("logprobs")
    options = {name: body.get(name) for name in _SAMPLING} | {
        "repeat_penalty": body.get("repeat_penalty", body.get("repetition_penalty")),
        "stop": [stop] if isinstance(stop, str) else stop or None,
        "num_predict": body.get("max_completion_tokens") or body.get("max_tokens"),
        "num_ctx": context,
    }
    return _WHOLE_OR_REFUSED | {
        "model": body.get("model"),
        "stream": stream,
        "options": _present(options),
        "format": _format(body.get("response_format") or {}),
        # In a completion, `logprobs` is the number of alternatives.
        "logprobs": (logprobs is not None and logprobs is not False) or None,
        "top_logprobs": logprobs if type(logprobs) is int else body.get("top_logprobs"),
    }


def _format(wanted: Json) -> object:
    if wanted.get("type") not in ("json_object", "json_schema"):
        return None
    return at(wanted, "json_schema", "schema") or wanted.get("schema") or "json"


def _think(body: Json, supports: Mapping[str, bool]) -> bool | str | None:
    """None leaves it to the model. One that cannot think refuses to be asked."""
    effort = body.get("reasoning_effort") or at(body, "reasoning", "effort") or body.get("think")
    switches = (
        at(body, "chat_template_kwargs", "enable_thinking"),
        body.get("enable_thinking"),
        at(body, "reasoning", "enabled"),
        None if (kind := at(body, "thinking", "type")) is None else kind != "disabled",
        None if effort is None else effort not in ("none", False),
    )
    is_wanted = next((switch for switch in switches if isinstance(switch, bool)), None)
    if is_wanted is None or not supports.get("reasoning"):
        return None
    if supports.get("reasoning_levels"):  # such a model always thinks
        return _LEVELS.get(str(effort), "medium") if is_wanted else "low"
    return is_wanted


def _tools(body: Json) -> tuple[list[Json], bool]:
    """Those that the model may call, and whether it must."""
    tools, choice = body.get("tools") or [], body.get("tool_choice")
    if any(tool.get("type", "function") != "function" for tool in tools):
        raise CannotBeSent("Ollama takes only function tools")
    if choice == "none":
        return [], False
    if not isinstance(choice, dict):
        return tools, bool(tools) and choice == "required"
    allowed = choice.get("allowed_tools") or {"mode": "required", "tools": [choice]}
    names = [each["function"]["name"] for each in allowed["tools"]]
    if not (chosen := [tool for tool in tools if tool["function"]["name"] in names]):
        raise CannotBeSent("`tool_choice` names a tool that is not among `tools`")
    return chosen, allowed.get("mode") == "required"


def _call_schema(function: Json) -> Json:
    # The parameters' own references start at the root, where they no longer stand.
    arguments = _inlined(parameters := function.get("parameters") or {"type": "object"}, parameters, ())
    properties = {"name": {"const": function["name"]}, "arguments": arguments}
    return {"type": "object", "properties": properties, "required": ["name", "arguments"]}


def _inlined(schema: Any, root: Json, within: tuple[str, ...]) -> Any:
    """A reference inside a referenced part allows any value, which also ends one that leads back to itself."""
    if isinstance(schema, list):
        return [_inlined(each, root, within) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if isinstance(reference := schema.get("$ref"), str):
        return {} if within else _inlined(at(root, *reference.split("/")[1:]) or {}, root, (reference,))
    return {key: _inlined(value, root, within) for key, value in schema.items() if key not in ("$defs", "definitions")}


def _messages(messages: list[Json]) -> list[Json]:
    sent: list[Json] = []
    name_of_call: dict[object, str] = {}
    for message in messages:
        text, images = _content(message.get("content") or "")
        calls = message.get("tool_calls") or []
        name_of_call |= {call.get("id"): call["function"]["name"] for call in calls}
        role, answered = message["role"], message.get("tool_call_id")
        thought = message.get("reasoning_content") or message.get("reasoning")
        fields = {
            "role": "system" if role == "developer" else role,
            "content": text,
            "images": images or None,
            "thinking": thought if isinstance(thought, str) else None,
            "tool_calls": [_call(call) for call in calls] or None,
            "tool_call_id": answered,
            "tool_name": name_of_call.get(answered, message.get("name")) if role == "tool" else None,
        }
        sent.append(_present(fields))
    return sent


def _content(content: str | list[Json]) -> tuple[str, list[str]]:
    if isinstance(content, str):
        return content, []
    texts, images = [], []
    for part in content:
        if isinstance(text := part.get("text", part.get("refusal")), str):
            texts.append(text)
            continue
        address = str(at(part, "image_url", "url") or part.get("image_url"))
        header, _, data = address.partition(",")
        if not (header.startswith("data:") and header.endswith(";base64")):
            raise CannotBeSent("beside text, Ollama takes only images that are in the request, as base64")
        images.append(data)
    return "\n".join(texts), images


def _call(call: Json) -> Json:
    arguments = call["function"].get("arguments") or {}
    if isinstance(arguments, str):
        try:
            arguments = msgspec.json.decode(arguments, type=Json)
        except msgspec.DecodeError:  # a model once wrote it so, and it will be in every later turn
            arguments = {"arguments": arguments}
    return _present({"id": call.get("id"), "function": {"name": call["function"]["name"], "arguments": arguments}})


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _encoded(fields: Json) -> bytes:
    return msgspec.json.encode(_present(fields))
