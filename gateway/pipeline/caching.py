"""One attempt's dealings with its backend's cache: what to ask of it beforehand, and what it came to afterwards."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from contextlib import suppress

from cache.breakpoints import will_go_on
from cache.diagnosis import FIXES, Miss
from cache.monitor import Monitor, Report
from cache.recent import Recent
from gateway.dialects.hints import Hints, marks_at
from gateway.ledger.record import CacheRecord
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.exchange import Exchange
from routing.estimates import Estimates
from routing.price import Usage

log = logging.getLogger(__name__)

FIRST_WRITE_SECONDS = 3.0
"""The longest that a request waits for another to write the prefix that they share."""
RECURRING = 3


class Caching:
    def __init__(self, monitor: Monitor, estimates: Estimates) -> None:
        self.excerpts: Recent[str, dict[str, str]] = Recent(256)
        """By request: the words around a difference. They are shown only to the key that sent them."""
        self._monitor = monitor
        self._estimates = estimates
        self._writers: dict[tuple[str, int], Attempt] = {}
        self._misses: Counter[tuple[str | None, str]] = Counter()
        self._lost_usd: dict[tuple[str | None, str], float] = {}

    async def prepare(self, exchange: Exchange, attempt: Attempt) -> Hints:
        """Wait briefly if another request is writing the same prefix, and say what the provider should cache."""
        hints = await self._hints(exchange, attempt)
        attempt.repairs += hints.repairs
        return hints

    async def _hints(self, exchange: Exchange, attempt: Attempt) -> Hints:
        outlook, sighting, call = attempt.outlook, exchange.sighting, exchange.call
        rules, prompt = outlook.site.rules, sighting.turn.prompt
        if not (exchange.policy.config.cache.repair and call.dialect.takes_cache_hints):
            return Hints()
        if rules.keeps == "breakpoints":
            await self._await_first_write(exchange, attempt)
            return Hints(marks_at(prompt, outlook.marks) if outlook.places_marks else ())
        if not rules.takes_key or outlook.prompt_tokens < rules.minimum_tokens or call.has_cache_options:
            return Hints()
        is_likely = will_go_on(sighting) or sighting.shared > 0
        if rules.charges_writes and not is_likely:
            return Hints(skips_write=True)
        if not (is_likely or prompt.has_tools) or call.has_cache_key:
            return Hints()
        # The shortest prefix that can be cached: the same through a conversation, and for all that open alike.
        enough = next((at for at, size in enumerate(prompt.ends) if size >= 4 * rules.minimum_tokens), prompt.opening)
        return Hints(key=f"stoker-{sighting.turn.chain[min(enough, prompt.opening)] % 2**64:016x}")

    def settle(self, exchange: Exchange, attempt: Attempt) -> None:
        for key in self._writes(exchange, attempt):
            if self._writers.get(key) is attempt:
                del self._writers[key]
        attempt.has_begun.set()
        if not (attempt.passage and attempt.passage.reader.began) or exchange.call.dialect.service != "chat":
            return
        reader, made = attempt.passage.reader, attempt.record
        usage, said = reader.usage, reader.transcript
        answer = "".join(said.text[:64]) or next((call.name for call in said.calls.values()), "")
        report = Report(usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens or 0, answer)
        miss = self._monitor.settle(exchange.sighting, attempt.outlook, report, attempt.sent_at)

        made.cache = found = CacheRecord(predicted_tokens=attempt.outlook.cached_tokens)
        found.repairs = [*exchange.repairs, *attempt.passage.repairs, *attempt.repairs]
        if usage.cached_tokens is not None:
            found.saved_usd = self._saved_usd(exchange, attempt)
        if miss:
            self._price(miss, found, exchange, attempt)
            self._tell(miss, found, exchange)

    async def _await_first_write(self, exchange: Exchange, attempt: Attempt) -> None:
        writers = {self._writers.setdefault(key, attempt) for key in self._writes(exchange, attempt)} - {attempt}
        if waits := [writer.has_begun.wait() for writer in writers if not writer.has_begun.is_set()]:
            attempt.repairs.append("waited_for_write")
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*waits), FIRST_WRITE_SECONDS)

    def _writes(self, exchange: Exchange, attempt: Attempt) -> list[tuple[str, int]]:
        outlook, chain = attempt.outlook, exchange.sighting.turn.chain
        return [(attempt.profile.name, chain[length]) for length in outlook.marks if length > outlook.held]

    def _saved_usd(self, exchange: Exchange, attempt: Attempt) -> float:
        """Against no cache at all. Writes count against it."""
        usage, price = attempt.record.usage, attempt.profile.price
        if price.tiers:
            return price.cost_usd(Usage(usage.prompt_tokens, usage.completion_tokens), 0) - attempt.record.cost_usd
        seconds = self._estimates.prefill_seconds(attempt.profile, exchange.demand, usage.cached_tokens or 0)
        return price.cost_usd(usage, seconds)

    def _price(self, miss: Miss, found: CacheRecord, exchange: Exchange, attempt: Attempt) -> None:
        usage, price = attempt.record.usage, attempt.profile.price
        found.miss_cause, found.lost_tokens, found.fix = miss.cause, miss.lost_tokens, FIXES[miss.cause]
        found.where = None if miss.at is None else exchange.call.locate(miss.at)
        seconds = self._estimates.prefill_seconds(attempt.profile, exchange.demand, miss.lost_tokens)
        found.lost_seconds = seconds if attempt.profile.local else None
        found.lost_usd = price.cost_usd(usage, seconds)
        if price.tiers:
            rates = price.rates(usage.prompt_tokens or 0)
            rewritten = min(usage.cache_write_tokens or 0, miss.lost_tokens)
            paid = rewritten * rates.cache_write + (miss.lost_tokens - rewritten) * rates.input
            found.lost_usd = max(paid - miss.lost_tokens * rates.cache_read, 0) / 1e6

    def _tell(self, miss: Miss, found: CacheRecord, exchange: Exchange) -> None:
        record, difference = exchange.record, exchange.sighting.difference
        if difference and miss.at is not None:
            before, after = (text.decode(errors="replace") for text in (difference.before, difference.after))
            self.excerpts.put(record.id, {"before": before, "after": after})
        if miss.lost_tokens:
            key = record.route, miss.cause
            self._misses[key] += 1
            self._lost_usd[key] = lost_usd = self._lost_usd.get(key, 0.0) + found.lost_usd
            if self._misses[key] == RECURRING:
                told = f"{miss.cause} at {found.where}" if found.where else miss.cause
                log.warning(
                    "Route %s keeps missing its cache: %s, $%.4f so far. %s", record.route, told, lost_usd, found.fix
                )
