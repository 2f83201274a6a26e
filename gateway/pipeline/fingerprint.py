"""Placing a request among the earlier ones, and repairing what would spoil any backend's cache."""

from __future__ import annotations

from xxhash import xxh3_64_intdigest as digest

from cache.config import CacheConfig
from cache.history import Sighting
from cache.monitor import Monitor
from cache.prompt import Prompt
from gateway.dialects import edits
from gateway.dialects.base import Call
from gateway.dialects.segments import SegmentMemo
from gateway.ledger.record import Record


def fingerprint(
    call: Call, record: Record, config: CacheConfig, monitor: Monitor, memo: SegmentMemo, is_trial: bool
) -> tuple[Call, Sighting, list[str]]:
    """The call as it should go out, and the repairs that made it so. A trial, such as `explain`, leaves no trace."""
    owner = digest((record.key or "").encode())
    repairs: list[str] = []
    may_move = config.move_volatile and call.prompt.preamble and call.prompt.segments[-1].role in ("user", "tool")
    if lines := monitor.volatile_lines.found_in(owner, call.prompt) if may_move else []:
        call = edits.with_lines_last(call, lines, memo)
        repairs.append("move_volatile")

    def recognise() -> Sighting:
        # Moved lines are not part of the conversation: its next turn will have others.
        prompt = Prompt.of(list(call.prompt.segments[:-1])) if lines else call.prompt
        return monitor.history.recognise(prompt, call.settings, owner, record.session, record.id)

    sighting = recognise()
    if config.repair and call.prompt.has_tools:
        relative = sighting.relative
        if relative and sighting.shared:
            tools = relative.tools
        else:
            last_turns = relative.tools if relative and sighting.continues else None
            tools, restored = monitor.tool_order.restore(owner, edits.tools_of(call), last_turns, remember=not is_trial)
            if restored:
                call = edits.with_tools(call, tools, memo)
                sighting = recognise()
                repairs += restored
        sighting.turn.tools = tools
    if not is_trial and call.dialect.service == "chat" and call.prompt.segments:
        monitor.remember(sighting)
    return call, sighting, repairs
