"""A provider's cache for one traced conversation, with Anthropic's prices. It shares no code with Stoker's policy."""

from dataclasses import dataclass

BLOCK_TOKENS = 64
SHORT, LONG = 300, 3600
READ, SHORT_WRITE, LONG_WRITE, OUTPUT = 0.3, 3.75, 6.0, 15.0
"""Sonnet's, in USD per million tokens."""


def shared_tokens(first: dict, second: dict) -> int:
    """How far two traced requests begin alike."""
    if first is second:
        return first["in"]
    blocks = 0
    for (start, count), (other_start, other_count) in zip(first["blocks"], second["blocks"], strict=False):
        blocks += min(count, other_count) * (start == other_start)
        if start != other_start or count != other_count:
            break
    return min(blocks * BLOCK_TOKENS, first["in"], second["in"]) * (first["model"] == second["model"])


@dataclass
class Written:
    request: dict
    used_at: float
    long_tokens: int
    """How many of its leading tokens last an hour."""

    def alive_tokens(self, now: float) -> int:
        age = now - self.used_at
        return self.request["in"] if age <= SHORT else self.long_tokens if age <= LONG else 0


class Provider:
    """With `upgrades`, a one-hour write keeps its whole prefix. Without, each token lasts as it was first paid for."""

    def __init__(self, upgrades: bool) -> None:
        self.usd = 0.0
        self._upgrades = upgrades
        self._entries: list[Written] = []

    def ask(self, request: dict, now: float, for_an_hour: bool, output_tokens: int) -> int:
        """Bill a request that has a breakpoint at its end, and return the tokens that were read."""
        self._entries = [entry for entry in self._entries if entry.alive_tokens(now)]
        read, found = 0, None
        for entry in reversed(self._entries):
            alive = entry.alive_tokens(now)
            if alive > read and (tokens := min(shared_tokens(entry.request, request), alive)) > read:
                read, found = tokens, entry
        written, long_tokens = request["in"] - read, 0
        self.usd += (
            read * READ + written * (LONG_WRITE if for_an_hour else SHORT_WRITE) + output_tokens * OUTPUT
        ) / 1e6
        if found and found.alive_tokens(now) == found.request["in"]:
            found.used_at = now
        if found and not self._upgrades:
            long_tokens = min(found.long_tokens, read)
        if for_an_hour and (self._upgrades or long_tokens == read):
            long_tokens = request["in"]
        if written:
            self._entries.append(Written(request, now, long_tokens))
        return read
