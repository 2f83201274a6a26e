"""Placing a request among the earlier ones, and repairing what would spoil any backend's cache."""

from __future__ import annotations

from xxhash import xxh3_64_intdigest as digest

from cache.config import CacheConfig
from cache.history import PrefixMatch
from cache.monitor import Monitor
from gateway.dialects.base import ParsedRequest
from gateway.dialects.segments import SegmentMemo
from gateway.pipeline.request import Fingerprint


class Fingerprinter:
    def __init__(self, monitor: Monitor, memo: SegmentMemo) -> None:
        self._monitor = monitor
        self._memo = memo

    def analyze(
        self,
        parsed: ParsedRequest,
        config: CacheConfig,
        key_name: str | None,
        session: str | None,
        request_id: str,
        may_reorder_tools: bool = True,
    ) -> tuple[ParsedRequest, Fingerprint]:
        """The request as it should go out, and its fingerprint. Changes nothing.

        It may run in a thread while the loop commits others: it looks keys up in the monitor, and iterates over none.
        """
        monitor, dialect, owner = self._monitor, parsed.dialect, digest((key_name or "").encode())
        repairs: tuple[str, ...] = ()
        prompt = parsed.prompt
        may_move = config.move_volatile and prompt.preamble and prompt.segments[-1].role in ("user", "tool")
        if moved_lines := monitor.volatile_lines.found_in(owner, prompt) if may_move else []:
            parsed = dialect.with_lines_last(parsed, moved_lines, self._memo)
            repairs += ("move_volatile",)

        def match_of(parsed: ParsedRequest) -> PrefixMatch:
            # Moved lines are not part of the conversation: its next turn will have others.
            prompt = parsed.prompt.continued(len(parsed.prompt.segments) - 1, []) if moved_lines else parsed.prompt
            return monitor.history.match(prompt, parsed.settings, owner, session, request_id)

        match = match_of(parsed)
        if not (config.repair and may_reorder_tools and parsed.prompt.has_tools):
            return parsed, Fingerprint(match, repairs)
        earlier = match.earlier_turn
        if earlier and match.shared:  # the tools come first, so they are the same as they were
            match.turn.tools = earlier.tools
            return parsed, Fingerprint(match, repairs)
        last_turns_tools = earlier.tools if earlier and match.continues else None
        restored = monitor.tool_order.restore(owner, dialect.tools_of(parsed), last_turns_tools)
        if restored.repairs:
            parsed = dialect.with_tools(parsed, restored.tools, self._memo)
            match = match_of(parsed)
        match.turn.tools = restored.tools
        return parsed, Fingerprint(match, (*repairs, *restored.repairs), restored)

    def commit(self, fingerprint: Fingerprint) -> None:
        """The request is going ahead, so later ones may be matched against it."""
        if fingerprint.restored_tools:
            self._monitor.tool_order.remember(fingerprint.restored_tools)
        if fingerprint.match.turn.prompt.segments:
            self._monitor.remember(fingerprint.match)
