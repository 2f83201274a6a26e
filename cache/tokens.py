"""Estimating a backend's token counts from sizes, calibrated by the counts that it reports."""

from __future__ import annotations

from operator import mul

from cache.prompt import BYTES_PER_TOKEN, Prompt

LEAST_INFORMATIVE_TOKENS = 64
"""A smaller hit or miss says nothing of how a cache behaves."""
_SPREADS = (30.0, 0.08, 0.2, 3.0)
"""How far each weight may be from its first guess: for the template, a byte of text, a byte of tools, a message."""
_DRIFT = 1e-4
_NOISE = 0.03


Calibration = tuple[list[float], list[list[float]]]
"""The weights, and their covariance."""


class TokenCounter:
    """A Kalman filter over four weights. Tools have their own, as templates spell them out very differently."""

    __slots__ = ("_covariance", "_weights")

    def __init__(self, calibration: Calibration | None = None) -> None:
        self._weights, self._covariance = calibration or (
            [0.0, 1 / BYTES_PER_TOKEN, 1 / BYTES_PER_TOKEN, 0.0],
            [[spread**2 * (row == at) for at, spread in enumerate(_SPREADS)] for row in range(4)],
        )

    def calibration(self) -> Calibration:
        return list(self._weights), [list(row) for row in self._covariance]

    def count(self, text_bytes: int, tools_bytes: int, segments: int) -> float:
        fixed, per_text, per_tools, per_segment = self._weights
        plain = (text_bytes + tools_bytes) / BYTES_PER_TOKEN
        return max(fixed + per_text * text_bytes + per_tools * tools_bytes + per_segment * segments, plain / 2)

    def prefix(self, prompt: Prompt, segments: int) -> float:
        tools_bytes = prompt.tools_size if segments else 0
        return self.count(prompt.ends[segments] - tools_bytes, tools_bytes, segments)

    def learn(self, prompt: Prompt, tokens: int) -> None:
        expected = self.prefix(prompt, len(prompt.segments))
        if abs(tokens - expected) <= 0.01 * tokens + 2 or not is_plausible(prompt, tokens):
            return
        # One odd prompt, all digits perhaps, must not make the next look too long for its backend.
        surprise = min(tokens - expected, expected / 2 + 100)
        sizes = (1.0, prompt.size - prompt.tools_size, prompt.tools_size, len(prompt.segments))
        leaning = [sum(map(mul, row, sizes)) for row in self._covariance]
        variance = sum(map(mul, leaning, sizes)) + (_NOISE * tokens + 3) ** 2
        for at, row in enumerate(self._covariance):
            gain = leaning[at] / variance
            self._weights[at] += gain * surprise
            row[:] = [value - gain * lean for value, lean in zip(row, leaning, strict=True)]
            row[at] += _DRIFT * _SPREADS[at] ** 2


def is_plausible(prompt: Prompt, tokens: int) -> bool:
    """Not so with images, or with history that a provider holds: such counts say nothing of the text."""
    return prompt.tokens / 2.5 <= tokens <= prompt.tokens * 4 + 500 and not prompt.has_media
