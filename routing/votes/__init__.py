"""An answer's vote: what is left of it when wording is set aside. Two answers agree when their votes are equal.

False agreement is the costly error, since it serves a wrong answer, while false disagreement only costs a call. So
where a rule is in doubt, the vote is the whole text. Votes hold parts of answers: compare them, and never store them.
"""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from routing.votes.calls import NoCall, calls_vote
from routing.votes.fields import json_vote
from routing.votes.prose import declines
from routing.votes.text import Verbatim, text_vote

Vote: TypeAlias = Hashable


def vote(
    text: str | None,
    calls: Sequence[Mapping[str, Any]] | None = None,
    *,
    tools: Sequence[Mapping[str, Any]] | None = None,
    schema: Mapping[str, Any] | None = None,
    agent_turn: bool = False,
) -> Vote | None:
    """The vote of an answer, or None if it is empty, broken or declines. None agrees with nothing, not even None.

    `calls` and `tools` are in chat's form, `{"function": {"name": ...}}`, or are the function objects alone. `schema`
    is the JSON schema that the request asks for, or `{}` for any JSON. On an `agent_turn`, such as one that follows a
    tool's result, an answer without a call is judged by its text. On any other with tools, it says that no tool fits.
    """
    if calls:
        return calls_vote(calls, tools or ())
    said = text_vote(text or "", schema)
    if not tools or agent_turn or schema is not None:
        return None if declines(text or "") else said
    return None if said is None else NoCall(said)


def expected_vote(
    expected: object,
    *,
    tools: Sequence[Mapping[str, Any]] | None = None,
    schema: Mapping[str, Any] | None = None,
    agent_turn: bool = False,
) -> Vote | None:
    """The vote that a right answer has. `expected` is text, a JSON value, an assistant's message, or tool calls.

    With tools, an empty list means that none should be called.
    """
    if isinstance(expected, dict) and (expected.get("tool_calls") or expected.get("role") == "assistant"):
        expected = expected.get("tool_calls") or expected.get("content") or []
    listed: list[Any] = expected if isinstance(expected, list) else [expected]
    if tools and all(_is_call(item) for item in listed):
        return calls_vote(listed, tools) if listed else NoCall(None)
    if isinstance(expected, str):
        said = text_vote(expected, schema)
    else:
        said = json_vote(expected, schema) if isinstance(expected, dict) else text_vote(json.dumps(expected), schema)
    if said is None or not tools or agent_turn or schema is not None:
        return said
    return NoCall(said, is_expected=True)


def agree(one: Vote | None, other: Vote | None) -> bool:
    return one is not None and one == other


def is_comparable(cast: Vote | None) -> bool:
    """False for no vote, and for open prose and programs, where a right answer may well differ from another."""
    return cast is not None and not isinstance(cast, Verbatim)


def _is_call(item: object) -> bool:
    return isinstance(item, dict) and (isinstance(item.get("function"), dict) or {"name", "arguments"} <= item.keys())
