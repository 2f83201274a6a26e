"""When an engine that has failed is started again, and what requests are told meanwhile."""

from __future__ import annotations

from dataclasses import dataclass

BACK_OFF_SECONDS = (0.25, 1.0, 4.0, 15.0)
"""The wait before each restart in a row. After the last one, only a request tries again."""
REST_SECONDS = 30.0
"""How long requests are refused once the restarts are used up."""


@dataclass(slots=True)
class BackOff:
    failures: int = 0
    """In a row."""
    retry_at: float = 0.0
    refusal: str | None = None
    """What requests are told until then. Without one, they wait for the restart."""

    @property
    def is_used_up(self) -> bool:
        return self.failures > len(BACK_OFF_SECONDS)

    def seconds_left(self, now: float) -> float:
        return max(0.0, self.retry_at - now)

    def note_failure(self, error: str, now: float, *, had_loaded: bool) -> None:
        """An engine that crashed while serving is likely to load again, so it is worth waiting for."""
        self.failures += 1
        self.retry_at = now + (REST_SECONDS if self.is_used_up else BACK_OFF_SECONDS[self.failures - 1])
        self.refusal = None if had_loaded and not self.is_used_up else error
