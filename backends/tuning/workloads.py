"""The two requests that tuning times: a chat, which is mostly writing, and an agent's turn, which reads and edits."""

from __future__ import annotations

import inspect
from dataclasses import dataclass

import msgspec

from backends import slots
from backends.launched import launch, process, supervisor

_CHARACTERS_PER_TOKEN = 3  # few, so that the prompt fits the context with any tokenizer
_READ_SECONDS, _WRITE_SECONDS = 3.0, 1.5
_MOST_READ_TOKENS = 8192
_LEAST_WRITTEN_TOKENS, _MOST_WRITTEN_TOKENS = 32, 256


@dataclass(frozen=True, slots=True)
class Workloads:
    read_tokens: int = 0
    """About how much the agent has read before the file that it edits."""
    written_tokens: int = _LEAST_WRITTEN_TOKENS

    @classmethod
    def sized(cls, context: int, read_per_second: float, written_per_second: float) -> Workloads:
        """Each takes a few seconds at these speeds: long enough to time, and short enough to repeat."""
        read = min(read_per_second * _READ_SECONDS, _MOST_READ_TOKENS, context / 2 - 512)
        written = min(written_per_second * _WRITE_SECONDS, _MOST_WRITTEN_TOKENS, context / 8)
        return cls(max(round(read), 0), max(round(written), _LEAST_WRITTEN_TOKENS))

    @property
    def chat(self) -> bytes:
        return _request("Tell me at length how a lighthouse keeper spent a winter's day.", self.written_tokens)

    @property
    def agent(self) -> bytes:
        # Stoker's own source is real code, and is always at hand.
        read = "\n".join(map(inspect.getsource, (supervisor, launch, process)))
        prompt = (
            f"For context, this is part of a project:\n{read[: self.read_tokens * _CHARACTERS_PER_TOKEN]}\n\n"
            f"Now the file to edit:\n```python\n{inspect.getsource(slots)[:1200]}```\n"
            "Rename the class `Slots` to `Places`. Reply with the whole file to edit, and nothing else."
        )
        return _request(prompt, self.written_tokens)


def _request(prompt: str, tokens: int) -> bytes:
    """Every run does the same work: nothing is cached, and the answer has a fixed length."""
    fixed = {"temperature": 0, "max_tokens": tokens, "ignore_eos": True, "cache_prompt": False}
    no_thinking = {"chat_template_kwargs": {"enable_thinking": False}}  # or the edit would never be reached
    return msgspec.json.encode({"messages": [{"role": "user", "content": prompt}], **fixed, **no_thinking})
