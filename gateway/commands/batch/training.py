"""The accepted answers as chat fine-tuning data. It is made anew from the input and the output by each run."""

from __future__ import annotations

from pathlib import Path

import msgspec
import xxhash

from gateway.commands.batch.inputs import Input, Request
from gateway.commands.batch.output import Output, replace_file
from gateway.commands.batch.results import Result, json_line
from gateway.dialects.body import Json
from gateway.dialects.table import CHAT
from gateway.errors import UserError

_REQUEST_FIELDS = ("tools", "parallel_tool_calls", "functions")
_FINISHED = ("stop", "tool_calls", "function_call")


def check_replaceable(path: Path, source: Input) -> None:
    """Only a file of examples from this input may be written over."""
    try:
        if not path.exists():
            path.touch()
            path.unlink()
            return
        prompts = {_hash(request.body.get("messages")) for request in source.requests(source.entries)}
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                is_torn = line.startswith(b'{"messages"') and not line.endswith((b"\n", b"}"))
                if line.strip() and not is_torn and _prompt_in(line) not in prompts:
                    raise UserError(
                        f"{path} does not belong to this input: its line {number} is no example from it. "
                        "It is untouched. Give another --training."
                    )
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None


def write_training(path: Path, source: Input, output: Output) -> int:
    """The number of examples."""
    answered = source.requests({custom_id for custom_id in output.stored if output.has_answer(custom_id)})
    examples = (example_of(request, output.result(request.custom_id)) for request in answered)
    return replace_file(path, map(json_line, filter(None, examples)))


def example_of(request: Request, result: Result) -> Json | None:
    notes = result.stoker
    is_unconfirmed = notes.agreement is not None and notes.agreement.outcome == "unconfirmed"
    if request.dialect is not CHAT or not result.response or notes.verdict == "rejected" or is_unconfirmed:
        return None
    choice: Json = next(iter(msgspec.json.decode(result.response.body).get("choices") or ()), {})
    message = choice.get("message") or {}
    answer = {name: message[name] for name in ("content", "function_call") if message.get(name)}
    if calls := message.get("tool_calls"):
        answer["tool_calls"] = [{name: value for name, value in call.items() if name != "index"} for call in calls]
    if not answer or message.get("refusal") or choice.get("finish_reason") not in _FINISHED:
        return None
    offered = {name: request.body[name] for name in _REQUEST_FIELDS if request.body.get(name) not in (None, [])}
    return {"messages": [*request.body["messages"], {"role": "assistant", **answer}], **offered}


def _prompt_in(line: bytes) -> int | None:
    try:
        return _hash(msgspec.json.decode(line)["messages"][:-1])
    except (msgspec.DecodeError, UnicodeError, KeyError, TypeError):
        return None


def _hash(messages: object) -> int:
    return xxhash.xxh3_64_intdigest(msgspec.json.encode(messages, order="sorted"))
