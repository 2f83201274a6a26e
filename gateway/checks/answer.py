"""A request and its answer as the checks see them: in chat's terms, whichever dialect they came in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Raw, Struct

from gateway.checks.searches import has_signs_of_a_call
from gateway.dialects.body import Json
from gateway.dialects.transcript import Transcript

if TYPE_CHECKING:
    from gateway.dialects.base import ParsedRequest

_FORM = ("tools", "tool_choice", "response_format")


class ToolCall(Struct, frozen=True):
    name: str
    arguments: str


class Answer(Struct, frozen=True):
    text: str
    calls: list[ToolCall]
    has_other_content: bool = False
    """A refusal, audio, or a hosted tool's work."""


class ExpectedForm(Struct, frozen=True):
    """What the request said of the form of its answer."""

    tools: dict[str, bytes | None] = {}
    """The JSON Schema of each function's arguments, or None for a tool that has none that Stoker can know."""
    tool_choice: Literal["auto", "none", "required"] = "auto"
    forced_tool: str | None = None
    wants_json: bool = False
    schema: bytes | None = None
    """Schemas stay as JSON, since only a worker reads them."""
    may_be_empty: bool = False
    """It continues a prefill, or has stop sequences."""


class _Function(Struct):
    name: str = ""
    parameters: Raw = Raw(b"null")


class _Tool(Struct):
    function: _Function | None = None
    custom: _Function | None = None


class _Schema(Struct):
    schema: Raw = Raw(b"null")


class _Format(Struct):
    type: str = "text"
    json_schema: _Schema | None = None


class _Form(Struct):
    tools: list[_Tool] | None = None
    tool_choice: str | _Tool | None = None
    response_format: _Format | None = None


def answer_of(transcript: Transcript) -> Answer:
    calls = [
        ToolCall(call.name, "".join(call.arguments))
        for call in transcript.calls.values()
        if call.name or call.arguments
    ]
    has_custom_call = len(calls) < len(transcript.calls)  # one that is not a function's has neither name nor arguments
    return Answer("".join(transcript.text), calls, transcript.has_other_content or has_custom_call)


def plain_form(parsed: ParsedRequest, answer: Answer, is_cloud: bool) -> ExpectedForm | None:
    """Where neither the tools nor a format could matter, so that the request need not be read."""
    if answer.calls or parsed.constrains_form or (parsed.prompt.has_tools and has_signs_of_a_call(answer.text)):
        return None
    return ExpectedForm(may_be_empty=_may_be_empty(parsed, is_cloud))


def expected_form(parsed: ParsedRequest, answer: Answer, is_cloud: bool) -> ExpectedForm:
    """`is_cloud`: a cloud provider answered. Raises msgspec.ValidationError if the request is too odd to say."""
    chat, left_out = parsed.dialect.as_chat(parsed, with_history=False)
    form = msgspec.json.decode(msgspec.json.encode({name: chat[name] for name in _FORM if name in chat}), type=_Form)
    called = {each.name for each in answer.calls}
    has_unlisted_tools = left_out and is_cloud
    tools: dict[str, bytes | None] = dict.fromkeys(called) if has_unlisted_tools else {}
    for function in filter(None, (tool.function or tool.custom for tool in form.tools or ())):
        tools[function.name] = _unless_null(function.parameters) if function.name in called else None
    choice, output = form.tool_choice, form.response_format or _Format()
    forced = choice.function.name if isinstance(choice, _Tool) and choice.function else None
    return ExpectedForm(
        tools,
        "required" if forced or choice == "required" else "none" if choice == "none" else "auto",
        forced,
        wants_json=output.type in ("json_object", "json_schema"),
        schema=_unless_null(output.json_schema.schema) if output.json_schema else None,
        may_be_empty=_may_be_empty(parsed, is_cloud),
    )


def chat_response(transcript: Transcript, answer_id: str | None, model: str) -> Json:
    message: Json = {"role": "assistant", "content": "".join(transcript.text)}
    if transcript.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": "".join(call.arguments)}}
            for call in transcript.calls.values()
        ]
    choice = {"index": 0, "message": message, "finish_reason": transcript.finish_reason}
    return {"id": answer_id, "object": "chat.completion", "model": model, "choices": [choice]}


def _may_be_empty(parsed: ParsedRequest, is_cloud: bool) -> bool:
    """Cloud models may rightly say nothing after a tool's result. From a local model, that is a failure."""
    return parsed.may_end_at_once or (is_cloud and [each.role for each in parsed.prompt.segments[-1:]] == ["tool"])


def _unless_null(value: Raw) -> bytes | None:
    return None if value == Raw(b"null") else bytes(value)
