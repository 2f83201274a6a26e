"""One attempt's dealings with its backend's cache: what to ask of it beforehand, and what it came to afterwards."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from contextlib import suppress

from cache.breakpoints import will_go_on
from cache.diagnosis import FIXES, Miss
from cache.monitor import Monitor, ReportedCounts
from cache.prompt import BYTES_PER_TOKEN
from cache.recent import Recent
from gateway.dialects.hints import Hints, marks_at
from gateway.ledger.record import AttemptRecord, CacheRecord, copy_as
from gateway.pipeline.ranker import AttemptPlan
from gateway.pipeline.request import RequestContext
from gateway.pipeline.transfer import Transfer
from routing.estimates import Estimates
from routing.price import Usage

log = logging.getLogger(__name__)

FIRST_WRITE_SECONDS = 3.0
"""The longest that a request waits for another to write the prefix that they share."""
MISSES_BEFORE_WARNING = 3


class Caching:
    def __init__(self, monitor: Monitor, estimates: Estimates) -> None:
        self._monitor = monitor
        self._estimates = estimates
        self._excerpts: Recent[str, dict[str, str]] = Recent(256)
        self._writers: dict[tuple[str, int], asyncio.Event] = {}
        """For each prefix that is being written to a paid cache: set when the writer's answer has begun."""
        self._misses: Counter[tuple[str, str]] = Counter()
        self._lost_usd: dict[tuple[str, str], float] = {}

    def excerpt(self, request_id: str) -> dict[str, str] | None:
        """The words around the difference that caused a recent miss. Only the key that sent them may see them."""
        return self._excerpts.get(request_id)

    async def prepare(self, plan: AttemptPlan, has_begun: asyncio.Event) -> Hints:
        """Say what the provider should cache. `release` must follow, with the same event.

        Where another request is writing the same prefix, this waits briefly, so as to read it rather than pay again.
        """
        prediction, match, parsed = plan.prediction, plan.request.match, plan.request.parsed
        rules, prompt = prediction.cache_id.rules, match.turn.prompt
        if not (plan.request.policy.config.cache.repair and parsed.dialect.takes_cache_hints):
            return Hints(for_an_hour=prediction.lengthens_marks)
        if rules.keeps == "breakpoints":
            has_waited = await self._await_other_writers(plan, has_begun)
            sent = parsed.prompt if plan.request.has_searched else prompt
            marks = marks_at(sent, prediction.marks) if prediction.places_marks else ()
            return Hints(marks, prediction.lengthens_marks, has_waited=has_waited)
        if not rules.takes_key or prediction.prompt_tokens < rules.minimum_tokens or parsed.has_cache_options:
            return Hints()
        is_likely_reused = will_go_on(match) or match.shared > 0
        if rules.charges_writes and not is_likely_reused:
            return Hints(skips_write=True)
        if not (is_likely_reused or prompt.has_tools) or parsed.has_cache_key:
            return Hints()
        # The key is the shortest prefix that can be cached, so a conversation and all that open alike share one.
        minimum_bytes = rules.minimum_tokens * BYTES_PER_TOKEN
        enough = next((at for at, size in enumerate(prompt.ends) if size >= minimum_bytes), prompt.opening)
        return Hints(key=f"stoker-{match.turn.chain[min(enough, prompt.opening)] % 2**64:016x}")

    def release(self, plan: AttemptPlan, has_begun: asyncio.Event) -> None:
        """The attempt is over, so nothing should wait for its writes."""
        for prefix in _prefixes_written(plan) if self._writers else ():
            if self._writers.get(prefix) is has_begun:
                del self._writers[prefix]
        has_begun.set()

    def diagnose(
        self, plan: AttemptPlan, transfer: Transfer, hints: Hints, attempt: AttemptRecord
    ) -> CacheRecord | None:
        """Learn from the counts that the backend reported, and name and price a miss. None if it read no prompt."""
        request, reader = plan.request, transfer.reader
        if not reader.began or request.features.service != "chat":
            return None
        usage, said = reader.usage, reader.transcript
        answer_start = "".join(said.text[:64]) or next((call.name for call in said.calls.values()), "")
        prompt_tokens = None if request.has_searched else usage.prompt_tokens  # it counts more than was matched
        counts = ReportedCounts(prompt_tokens, usage.cached_tokens, usage.completion_tokens or 0, answer_start)
        miss = self._monitor.settle(request.match, plan.prediction, counts, transfer.sent_at)
        if request.deferral and request.deferral.has_grown and miss and (request.has_searched or miss.at == 0):
            miss = None  # the price of adding a tool, and nothing that the client could mend

        record = self._priced(miss, plan, attempt) if miss else CacheRecord()
        record.predicted_tokens = plan.prediction.cached_tokens
        record.repairs = [*request.fingerprint.repairs, *transfer.upstream_request.repairs, *hints.repairs]
        if usage.cached_tokens is not None:
            record.saved_usd = self._saved_usd(plan, attempt)
        if miss:
            self._report(miss, record, request)
        return record

    async def _await_other_writers(self, plan: AttemptPlan, has_begun: asyncio.Event) -> bool:
        others = {self._writers.setdefault(prefix, has_begun) for prefix in _prefixes_written(plan)} - {has_begun}
        if writing := [other for other in others if not other.is_set()]:
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_WRITE_SECONDS):
                    for other in writing:
                        await other.wait()
        return bool(writing)

    def _saved_usd(self, plan: AttemptPlan, attempt: AttemptRecord) -> float:
        """Against no cache at all. Writes count against it."""
        usage, price = attempt.usage, plan.profile.price
        if price.tiers:
            uncached = Usage(usage.prompt_tokens, usage.completion_tokens)
            return price.cost_usd(uncached, 0) - price.cost_usd(copy_as(Usage, usage), 0)
        return price.cost_usd(Usage(), self._prefill_seconds(plan, usage.cached_tokens or 0))

    def _priced(self, miss: Miss, plan: AttemptPlan, attempt: AttemptRecord) -> CacheRecord:
        usage, price, seconds = attempt.usage, plan.profile.price, self._prefill_seconds(plan, miss.lost_tokens)
        if price.tiers:
            rates = price.rates(usage.prompt_tokens or 0)
            rewritten = min(usage.cache_write_tokens or 0, miss.lost_tokens)
            write_rate = rates.cache_write_1h if usage.cache_write_1h_tokens else rates.cache_write
            paid = rewritten * write_rate + (miss.lost_tokens - rewritten) * rates.input
            lost_usd = max(paid - miss.lost_tokens * rates.cache_read, 0) / 1e6
        else:
            lost_usd = price.cost_usd(Usage(), seconds)
        return CacheRecord(
            miss_cause=miss.cause,
            where=None if miss.at is None else plan.request.parsed.locate(miss.at),
            lost_tokens=miss.lost_tokens,
            lost_usd=lost_usd,
            lost_seconds=seconds if plan.profile.local else None,
            fix=FIXES[miss.cause],
        )

    def _prefill_seconds(self, plan: AttemptPlan, tokens: int) -> float:
        return self._estimates.prefill_seconds(plan.profile, plan.request.features, tokens)

    def _report(self, miss: Miss, record: CacheRecord, request: RequestContext) -> None:
        difference, route = request.match.difference, request.destination.name
        if difference and miss.at is not None:
            before, after = (text.decode(errors="replace") for text in (difference.before, difference.after))
            self._excerpts.put(request.id, {"before": before, "after": after})
        if miss.lost_tokens:
            self._misses[route, miss.cause] += 1
            self._lost_usd[route, miss.cause] = lost_usd = self._lost_usd.get((route, miss.cause), 0) + record.lost_usd
            if self._misses[route, miss.cause] == MISSES_BEFORE_WARNING:
                cause = f"{miss.cause} at {record.where}" if record.where else miss.cause
                log.warning(
                    "Route %s keeps missing its cache: %s, $%.4f so far. %s", route, cause, lost_usd, record.fix
                )


def _prefixes_written(plan: AttemptPlan) -> list[tuple[str, int]]:
    prediction, chain = plan.prediction, plan.request.match.turn.chain
    return [(plan.profile.name, chain[length]) for length in prediction.marks if length > prediction.held]
