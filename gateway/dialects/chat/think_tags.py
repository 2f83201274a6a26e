"""Thinking that opens an answer's text between `<think>` tags, as it does where a server has no reasoning parser."""

from __future__ import annotations

from gateway.dialects.chat.chunk import Delta

_OPEN, _CLOSE = "<think>", "</think>"
_MOST_HELD_CHARS = 64


class ThinkTags:
    """Holds back only what may yet turn out to be a tag, or the white space beside one."""

    def __init__(self, is_past: bool = False) -> None:
        self.is_past = is_past
        """The answer proper has begun. A tag from here on is part of it."""
        self._held = ""
        self._has_opened = self._has_thought = self._has_closed = False

    def separate(self, delta: Delta, is_last: bool) -> None:
        """Move this piece's thinking from its content to its reasoning."""
        if isinstance(content := delta.content or "", str):
            text, self._held = self._held + content, ""
            thought, delta.content = self._split(text, is_last or bool(delta.tool_calls))
            delta.reasoning_content = delta.reasoning_content or thought

    def _split(self, text: str, is_last: bool) -> tuple[str, str]:
        thought = ""
        if not self._has_opened:
            opening = text.lstrip()
            if not opening.startswith(_OPEN):
                if _OPEN.startswith(opening) and not is_last and len(text) < _MOST_HELD_CHARS:
                    self._held = text
                    return "", ""
                self.is_past = True
                return "", text
            self._has_opened, text = True, opening.removeprefix(_OPEN)
        if not self._has_closed:
            thought, tag, text = (text if self._has_thought else text.lstrip()).partition(_CLOSE)
            self._has_closed = bool(tag)
            thought = thought.rstrip() if tag or is_last else self._without_a_possible_end(thought)
            self._has_thought |= bool(thought)
        text = text.lstrip()
        self.is_past = bool(text)
        return thought, text

    def _without_a_possible_end(self, thought: str) -> str:
        before, bracket, after = thought.rpartition("<")
        sure = (before if bracket and _CLOSE.startswith(bracket + after) else thought).rstrip()
        cut = max(len(sure), len(thought) - _MOST_HELD_CHARS)
        self._held = thought[cut:]
        return thought[:cut]
