"""What a model wants back with its own turn: signatures, encrypted reasoning, and its name for the thought.

Chat clients carry it in chat's own fields. For the others it is sealed into one string, which is opaque but not secret:
a thinking block's signature, or a reasoning item's `encrypted_content`. Stoker keeps none of it.
"""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from xxhash import xxh32_hexdigest

from backends.interface import Capabilities
from gateway.dialects.body import MAX_DEPTH, Json, check_depth, is_too_wide
from gateway.dialects.chat.chunk import Choice, Delta
from gateway.failures import Failure

_CLAUDE = "claude:"
_USUAL_NAME = "reasoning_content"
_TEXT_FIELDS = {"thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}
"""Of each type of block that a stream sends in fragments."""


class ReasoningState(Struct, omit_defaults=True):
    """All or part of one answer's state."""

    maker: str = ""
    says_reasoning: bool = False
    """The thought came as `reasoning`, and not as `reasoning_content`. vLLM reads back no other name."""
    thinking_blocks: list[Json] = []
    """As litellm hands them on. Any Claude takes a Claude's. All else is for its maker alone."""
    reasoning_details: list[Json] = []
    in_fragments: bool = False
    extra_content: Json | None = None
    call_extras: dict[str, Json] = {}
    """Each call's `extra_content`, by the id that the client knows."""

    @property
    def is_opaque(self) -> bool:
        """It holds more than the thought's text would tell."""
        return bool(self.thinking_blocks or self.reasoning_details or self.extra_content or self.call_extras)


class StateCollector:
    """Gathers an answer's state as it passes, until there is a place to seal it into."""

    def __init__(self, maker: str) -> None:
        self._maker = maker
        self.pending = ReasoningState()

    def note(self, choice: Choice, delta: Delta) -> None:
        pending = self.pending
        if delta.reasoning and not delta.reasoning_content:
            pending.says_reasoning = True
        if delta.thinking_blocks:
            pending.thinking_blocks += delta.thinking_blocks
        if delta.reasoning_details and isinstance(delta.reasoning_details, list):
            pending.reasoning_details += [each for each in delta.reasoning_details if isinstance(each, dict)]
            pending.in_fragments = choice.delta is not None
        if isinstance(delta.extra_content, dict):
            pending.extra_content = delta.extra_content

    def note_call(self, call_id: str, extra_content: object) -> None:
        if extra_content and isinstance(extra_content, dict):
            self.pending.call_extras[call_id] = extra_content

    def seal(self) -> str:
        """What has come since the last seal, in base64. It is empty if nothing has."""
        if not (self.pending.is_opaque or self.pending.says_reasoning):
            return ""
        state, self.pending = _merged([self.pending]), ReasoningState()
        state.maker = self._maker
        return base64.b64encode(msgspec.json.encode(state)).decode()


def maker_of(capabilities: Capabilities) -> str:
    """Stands for a model on a kind of server, whatever the config calls it."""
    family = _CLAUDE if is_claude(capabilities) else ""
    return family + xxh32_hexdigest(f"{capabilities.server}/{capabilities.model}".encode())


def is_claude(capabilities: Capabilities) -> bool:
    return "messages" in capabilities.native or "claude" in (capabilities.model or "")


def unsealed(seals: Iterable[str], capabilities: Capabilities) -> ReasoningState:
    """The part of one turn's state that this backend can read."""
    states = [_opened(seal) for seal in seals if seal]
    if not states:
        return ReasoningState()
    maker = maker_of(capabilities)
    own = _merged([state for state in states if state.maker == maker])
    signer = _CLAUDE if is_claude(capabilities) else maker
    blocks = _joined([block for state in states if state.maker.startswith(signer) for block in state.thinking_blocks])
    own.thinking_blocks = [block for block in blocks if block.get("signature") or block.get("data")]
    own.reasoning_details = [detail for detail in own.reasoning_details if not _lacks_signature(detail)]
    return own


def is_readable(seal: str, capabilities: Capabilities) -> bool:
    """This backend made it, or is a Claude and finds signed thinking in it."""
    is_own = bool(seal) and _opened(seal).maker == maker_of(capabilities)
    return is_own or bool(unsealed([seal], capabilities).thinking_blocks)


def restored(message: Json, state: ReasoningState) -> Json:
    """An assistant's chat message, with its state where it came."""
    fields = {
        "thinking_blocks": state.thinking_blocks,
        "reasoning_details": state.reasoning_details,
        "extra_content": state.extra_content,
    }
    whole: Json = message | {name: value for name, value in fields.items() if value}
    if state.says_reasoning and _USUAL_NAME in whole:
        whole["reasoning"] = whole.pop(_USUAL_NAME)
    if state.call_extras and "tool_calls" in whole:
        whole["tool_calls"] = [
            call | {"extra_content": extra} if (extra := state.call_extras.get(call["id"])) else call
            for call in message["tool_calls"]
        ]
    return whole


def _opened(seal: str) -> ReasoningState:
    try:
        document = base64.b64decode(seal)
        if is_too_wide(document):
            raise ValueError
        check_depth(document, MAX_DEPTH)
        state = msgspec.json.decode(document, type=ReasoningState | list[Json])
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise Failure(
            "invalid_request",
            "A thinking block's `signature` or a reasoning item's `encrypted_content` is damaged: leave it out.",
        ) from None
    return state if isinstance(state, ReasoningState) else ReasoningState(_CLAUDE, thinking_blocks=state)


def _merged(states: Sequence[ReasoningState]) -> ReasoningState:
    details = [detail for state in states for detail in state.reasoning_details]
    in_fragments = any(state.in_fragments for state in states)
    return ReasoningState(
        says_reasoning=any(state.says_reasoning for state in states),
        thinking_blocks=_joined([block for state in states for block in state.thinking_blocks]),
        reasoning_details=_joined(details) if in_fragments else details,
        in_fragments=in_fragments,
        extra_content=next((state.extra_content for state in reversed(states) if state.extra_content), None),
        call_extras={call_id: extra for state in states for call_id, extra in state.call_extras.items()},
    )


def _joined(fragments: list[Json]) -> list[Json]:
    """A stream's fragments as whole blocks. A signature covers all of its block's text, and ends the block."""
    runs: list[list[Json]] = []
    for fragment in fragments:
        if runs and _continues(runs[-1], fragment):
            runs[-1].append(fragment)
        else:
            runs.append([fragment])
    return [_block(run) for run in runs]


def _continues(run: list[Json], fragment: Json) -> bool:
    first = run[0]
    is_same_block = fragment.get("type") == first.get("type") and fragment.get("index") in (None, first.get("index"))
    return is_same_block and str(first.get("type")) in _TEXT_FIELDS and not run[-1].get("signature")


def _block(run: list[Json]) -> Json:
    if len(run) == 1:
        return run[0]
    field = _TEXT_FIELDS[run[0]["type"]]
    later = {name: value for fragment in run for name, value in fragment.items() if value not in (None, "")}
    return run[0] | later | {field: "".join(str(fragment.get(field) or "") for fragment in run)}


def _lacks_signature(detail: Json) -> bool:
    """Claude refuses its own thought without it, as when an answer was cut short."""
    is_claudes = detail.get("format") == "anthropic-claude-v1" and detail.get("type") == "reasoning.text"
    return is_claudes and not detail.get("signature")
