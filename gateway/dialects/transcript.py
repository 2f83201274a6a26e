"""What an answer said, in chat's terms, gathered as it passes. It lives only as long as its request."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(slots=True)
class Called:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    """Fragments, to be joined."""
    extra_content: object = None
    """Where Gemini puts its signature."""


@dataclass(slots=True)
class Transcript:
    """Of the first choice, where there are several."""

    text: list[str] = field(default_factory=list)
    calls: dict[int, Called] = field(default_factory=dict)
    """Function calls, by their index in the answer."""
    finish_reason: str | None = None
    has_other_content: bool = False
    """A refusal, audio, a hosted tool's work: something that is neither text nor a function call."""
    has_other_calls: bool = False
    """Some of that is for the client to carry out."""
    searches: list[Called] = field(default_factory=list)
    """Calls to the search tool for deferred tools, once they have been taken out of `calls`."""

    def call(self, index: int) -> Called:
        return self.calls.get(index) or self.calls.setdefault(index, Called())
