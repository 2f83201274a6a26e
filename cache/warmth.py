"""Keeping conversations' paid caches warm: which entries get an hour, and which are refreshed, and when.

For each turn, call `resume`, then `wants_hour`, then `keep` with what the provider reported. Call `due` at `next_due`.
Nothing here reads a clock or sends a request.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Generic, TypeVar

from msgspec import Struct

from cache.lifetimes import Entry, hour_pays_for_a_turn, hour_pays_throughout, outlook
from cache.pauses import MAX_STEPS, Odds, Pauses
from cache.rules import HOUR_SECONDS

CONVERSATION_BYTES = 3000
"""About what following one takes in memory, beside its request."""
MAX_DOUBT = 2.0
"""Upgrades stop at a backend that has lost this many upgraded entries, less a quarter for each one that it kept."""

R = TypeVar("R")


class Billed(Struct, frozen=True):
    """What the provider did with an entry's tokens."""

    read_tokens: int
    lifetime_seconds: float | None
    """Of the last tokens that were written. None if none were."""


@dataclass(slots=True, eq=False)
class Pause(Generic[R]):
    """The time after a conversation's latest turn."""

    conversation: str
    history: Pauses
    entry: Entry
    began_at: float
    lifetime_seconds: float
    is_upgrade: bool
    """The entry was given an hour, though its start was written for five minutes."""
    request: R | None
    """What a refresh would send. It is let go once there will be none."""
    request_bytes: int
    can_refresh: bool = field(init=False)
    renewed_at: float = field(init=False)
    step: int = 0
    reused_tokens: float | None = None
    """Once the conversation has returned: how much of the entry its new prompt begins with."""

    def __post_init__(self) -> None:
        self.can_refresh, self.renewed_at = self.request is not None, self.began_at

    def __lt__(self, other: Pause[R]) -> bool:
        return self.next_step_at < other.next_step_at

    @property
    def next_step_at(self) -> float:
        return self.began_at + (self.step + 1) * self.entry.step_seconds

    @property
    def is_long(self) -> bool:
        return self.lifetime_seconds >= HOUR_SECONDS

    def is_warm(self, now: float) -> bool:
        return now < self.renewed_at + self.lifetime_seconds

    def readable_tokens(self, entry: Entry, now: float) -> float:
        if not (self.is_warm(now) and entry.backend == self.entry.backend):
            return 0
        return entry.tokens if entry.prefix == self.entry.prefix else self.reused_tokens or 0


class Warmth(Generic[R]):
    """`R` is whatever the caller needs to send a refresh. Past `max_bytes`, the longest idle are forgotten."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._bytes = max_bytes, 0
        self._latest: OrderedDict[str, Pause[R]] = OrderedDict()
        self._by_prefix: dict[int, Pause[R]] = {}
        self._schedule: list[Pause[R]] = []
        # Many first turns are one-off questions, which say nothing of conversations that are under way.
        self._after_first_turns, self._after_later_turns = Pauses(), Pauses()
        self._upgrade_doubts: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._latest)

    @property
    def next_due(self) -> float | None:
        return self._schedule[0].next_step_at if self._schedule else None

    def resume(self, conversation: str, shared_size: int, prefixes: Iterable[int], now: float) -> None:
        """A request has come, which begins with `shared_size` bytes of its conversation's last.

        Its `prefixes`, longest first, find the entry of a conversation that the caller no longer knows by name.
        """
        pause = self._latest.get(conversation)
        if pause is None and (pause := next(filter(None, map(self._by_prefix.get, prefixes)), None)):
            del self._latest[pause.conversation]
            self._latest[conversation], pause.conversation, shared_size = pause, conversation, pause.entry.size
        if pause is None or pause.reused_tokens is not None:
            return
        entry = pause.entry
        share = min(shared_size / max(entry.size, 1), 1)
        # One that returns within the margin had no need of the refresh that began this step.
        step = min(max(int((now - pause.began_at - entry.margin_seconds) // entry.step_seconds), 0), pause.step)
        for pauses in (pause.history, self._everyone(entry)):
            pauses.note_return(step, share)
        pause.reused_tokens = share * entry.tokens
        self.stop_refreshing(pause)

    def wants_hour(self, conversation: str, entry: Entry, now: float) -> bool:
        """Changes nothing."""
        if not entry.hour_premium:
            return False
        last = self._latest.get(conversation)
        readable = last.readable_tokens(entry, now) if last else 0
        if last and readable >= entry.tokens:  # nothing will be written
            return last.is_long
        odds, can_refresh = self._odds(last.history if last else Pauses(), entry), last is None or last.can_refresh
        if self._upgrade_doubts.get(entry.backend, 0) < MAX_DOUBT:
            return hour_pays_for_a_turn(entry, odds, can_refresh, entry.tokens - readable)
        if last and readable and (last.is_upgrade or not last.is_long):
            return False
        return readable > entry.tokens / 2 or hour_pays_throughout(entry, odds, can_refresh)

    def keep(
        self, conversation: str, entry: Entry, billed: Billed, sent_at: float, request: R | None, request_bytes: int
    ) -> None:
        """A turn has been answered. `request` is None if it cannot be refreshed."""
        last = self._latest.get(conversation)
        was_long = last is not None and last.is_long
        lifetime_seconds = billed.lifetime_seconds or (last.lifetime_seconds if last else entry.short_seconds)
        rests_on_short = billed.read_tokens > 0 and (last is None or last.is_upgrade or not was_long)
        is_upgrade = lifetime_seconds >= HOUR_SECONDS and rests_on_short
        if last:
            self._learn_of_upgrades(last, entry, billed, sent_at)
            self._forget(last)
        if twin := self._by_prefix.get(entry.prefix):  # one refresh serves both
            self.stop_refreshing(twin)
        history, request_bytes = last.history if last else Pauses(), 0 if request is None else request_bytes
        pause = Pause(conversation, history, entry, sent_at, lifetime_seconds, is_upgrade, request, request_bytes)
        self._latest[conversation] = self._by_prefix[entry.prefix] = pause
        self._bytes += CONVERSATION_BYTES + request_bytes
        if CONVERSATION_BYTES + request_bytes > self._max_bytes:
            self.stop_refreshing(pause)
        self._begin_step(pause)
        while self._bytes > self._max_bytes:
            self._forget(next(iter(self._latest.values())))

    def due(self, now: float) -> list[tuple[Pause[R], R]]:
        """The refreshes to send now. Each is taken to work, unless `note_lost` follows."""
        refreshes = []
        while self._schedule and self._schedule[0].next_step_at <= now:
            pause = heappop(self._schedule)
            if pause.reused_tokens is not None or self._latest.get(pause.conversation) is not pause:
                continue
            pause.step += 1
            if pause.step == MAX_STEPS:
                self._forget(pause)
                continue
            if pause.request is not None and pause.step % pause.entry.steps_in(pause.lifetime_seconds) == 0:
                if self._is_worth_refreshing(pause, now):
                    pause.renewed_at = now
                    refreshes.append((pause, pause.request))
                else:
                    self.stop_refreshing(pause)
            self._begin_step(pause)
        return refreshes

    def note_lost(self, pause: Pause[R]) -> None:
        """Its refresh was not sent, failed, or found the entry gone."""
        pause.renewed_at = pause.began_at
        self.stop_refreshing(pause)

    def stop_refreshing(self, pause: Pause[R]) -> None:
        self._bytes -= pause.request_bytes
        pause.request, pause.request_bytes = None, 0

    def _is_worth_refreshing(self, pause: Pause[R], now: float) -> bool:
        if not pause.is_warm(now) or now >= pause.next_step_at:  # a slow answer, or a machine that slept
            return False
        odds = self._odds(pause.history, pause.entry)
        return outlook(pause.entry, odds, pause.lifetime_seconds, True, pause.step).refreshes_first

    def _learn_of_upgrades(self, last: Pause[R], entry: Entry, billed: Billed, sent_at: float) -> None:
        """Anthropic bills an upgrade's premium only on the new tokens, but does not promise the hour to the rest."""
        readable = last.readable_tokens(entry, sent_at)
        if readable < entry.tokens / 2:
            return
        was_lost, doubts = billed.read_tokens < readable / 2, self._upgrade_doubts.get(entry.backend, 0)
        has_outlasted = last.is_upgrade and sent_at > last.renewed_at + entry.short_seconds
        is_upgrading = not last.is_long and billed.lifetime_seconds == HOUR_SECONDS
        if was_lost and (has_outlasted or is_upgrading):
            self._upgrade_doubts[entry.backend] = doubts + 1
        elif has_outlasted:
            self._upgrade_doubts[entry.backend] = max(doubts - 0.25, -MAX_DOUBT)

    def _begin_step(self, pause: Pause[R]) -> None:
        for pauses in (pause.history, self._everyone(pause.entry)):
            pauses.note_idle(pause.step)
        heappush(self._schedule, pause)

    def _everyone(self, entry: Entry) -> Pauses:
        return self._after_first_turns if entry.is_first_turn else self._after_later_turns

    def _odds(self, history: Pauses, entry: Entry) -> list[Odds]:
        return history.odds(self._everyone(entry))

    def _forget(self, pause: Pause[R]) -> None:
        self.stop_refreshing(pause)
        self._bytes -= CONVERSATION_BYTES
        del self._latest[pause.conversation]
        if self._by_prefix.get(pause.entry.prefix) is pause:
            del self._by_prefix[pause.entry.prefix]
