"""A file of examples: chat bodies, each with the answer that is `expected`."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import msgspec
from msgspec import Struct

from gateway.commands.json_lines import BadLine, Line, read_lines
from gateway.dialects.body import MAX_BODY_BYTES, Json
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import CHAT
from gateway.errors import UserError
from gateway.failures import Failure
from gateway.pipeline.ballots import Form, form_of
from gateway.policy import DEFAULT_ROUTE, Destination, Policy
from routing.votes import Vote, expected_vote, vote

EXPECTED = "expected"
_OTHER_NAMES = ("expected_output", "answer", "ideal", "label", "target", "output", "ground_truth")
"""What other tools call it. Taken for a part of the request, it would go upstream, and the line would be unlabelled."""
_NOT_SENT = ("stream", "stream_options")


class Message(Struct):
    content: str | None = None
    tool_calls: list[Json] | None = None


@dataclass(frozen=True, slots=True)
class Question:
    """A line as it was read."""

    line: int
    fields: Json
    form: Form
    expected: Vote | None


@dataclass(frozen=True, slots=True)
class Example:
    line: int
    id: str
    """The same from run to run, and when its label is corrected."""
    body: bytes
    form: Form
    expected: Vote | None

    def vote_of(self, message: Message) -> Vote | None:
        return vote(message.content, message.tool_calls, **self.form)


def read_examples(path: Path, policy: Policy, route: str | None) -> tuple[Destination, list[Example]]:
    """Raises `UserError` for any line that Stoker would refuse."""
    memo = SegmentMemo(policy.config.cache.memory)
    questions = list(read_lines(path, lambda line: _question(line, memo)))
    if not questions:
        raise UserError(f"{path} has no examples. Write a chat body with `{EXPECTED}` on each line.")
    led_to = {model: policy.leads_to(model) for model in {each.fields.get("model") for each in questions}}
    destination = _destination(policy, route, sorted(name for name in policy.routes if name in led_to.values()))
    examples, seen = [], Counter[bytes]()
    for question in questions:
        fields = question.fields
        if led_to[fields.get("model")] != destination.name:  # an alias stays, as a rule may ask about it
            fields = fields | {"model": destination.name}
        prompt = msgspec.json.encode(fields | {"model": None}, order="sorted")
        digest = hashlib.blake2b(prompt, digest_size=12).digest()
        seen[digest] += 1
        name = f"{digest.hex()}-{seen[digest]}"
        examples.append(Example(question.line, name, msgspec.json.encode(fields), question.form, question.expected))
    return destination, examples


def _question(line: Line, memo: SegmentMemo) -> Question:
    fields = {name: value for name, value in line.fields.items() if name not in _NOT_SENT}
    if EXPECTED not in fields and (misnamed := _misnamed(list(fields))):
        raise BadLine(f"it has `{misnamed}`, but no `{EXPECTED}`. Give the right answer that name.")
    given = fields.pop(EXPECTED, None)
    if not fields.get("messages"):
        raise BadLine(f"it has no `messages`. Each line is a chat body, with `{EXPECTED}` beside its fields.")
    try:
        if len(body := msgspec.json.encode(fields)) > MAX_BODY_BYTES:
            raise BadLine(f"it is larger than the {MAX_BODY_BYTES // 2**20} MiB that a request may be.")
        form = form_of(CHAT.parse(body, memo))
    except Failure as failure:
        raise BadLine(failure.message) from None
    expected = None if given is None else expected_vote(given, **form)
    if given is not None and expected is None:
        raise BadLine(f"no answer could match its `{EXPECTED}`: it is empty, or is a call that its tools do not allow.")
    return Question(line.number, fields, form, expected)


def _misnamed(names: Sequence[str]) -> str | None:
    def is_like(name: str) -> bool:
        return name in _OTHER_NAMES or bool(get_close_matches(name, [EXPECTED], cutoff=0.65))

    return next((name for name in names if is_like(name.strip().lower())), None)


def _destination(policy: Policy, route: str | None, named: list[str]) -> Destination:
    """The route that was given, or else the one that the lines name, or else the default."""
    if route is not None and route not in policy.routes:
        raise UserError(f"There is no route {route!r}. The config has: {', '.join(policy.routes)}.")
    if route is None and len(named) > 1:
        raise UserError(f"The examples name several routes: {', '.join(named)}. Choose one with --route.")
    return policy.routes.get(route or (named[0] if named else DEFAULT_ROUTE)) or next(iter(policy.routes.values()))
