"""Requests that Stoker makes itself. Each is made for a client: under that client's rules and budget."""

from __future__ import annotations

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from backends.fleet import Fleet
from cache.history import PrefixMatch
from gateway.causes import cause_of
from gateway.dialects.body import Json
from gateway.dialects.counting import can_count, count_request
from gateway.dialects.refresh import refresh_of
from gateway.dialects.table import CHAT, MESSAGES
from gateway.failures import Failure
from gateway.ledger.record import REFRESH, AttemptRecord, Record
from gateway.pipeline.accounts import Accounts, record_ranking
from gateway.pipeline.analyzer import Analyzer, describe
from gateway.pipeline.executor import Executor
from gateway.pipeline.origin import Origin, Result
from gateway.pipeline.ranker import Ranker
from gateway.pipeline.request import Caller, Fingerprint, RequestContext, new_record
from gateway.policy import CurrentPolicy
from routing.filters import must_stay_local


class InternalRequests:
    def __init__(
        self,
        current_policy: CurrentPolicy,
        fleet: Fleet,
        analyzer: Analyzer,
        ranker: Ranker,
        executor: Executor,
        accounts: Accounts,
    ) -> None:
        self._current_policy = current_policy
        self._fleet = fleet
        self._analyzer = analyzer
        self._ranker = ranker
        self._executor = executor
        self._accounts = accounts

    async def ask_model(self, checked: RequestContext, attempts: list[AttemptRecord], backend: str, chat: Json) -> str:
        """The text of a backend's answer to a chat request. What that took is added to `attempts`, whatever happens."""
        local_only = must_stay_local(checked.destination.route, checked.features)
        caller = Caller(checked.caller.key, checked.caller.headers, local_only=local_only, may_name_any_backend=True)
        record = Record(checked.id, 0, CHAT.endpoint)  # never stored: its attempts go into the checked request's
        body = msgspec.json.encode({**chat, "model": backend, "stream": False})
        try:
            request = await self._analyzer.analyze(CHAT, body, caller, checked.id)
            result = await self._executor.execute(request, None, Origin(record))
            return "".join(result.transfer.reader.transcript.text)
        finally:
            attempts += record.attempts

    async def refresh_cache(self, answered: Result) -> bool:
        """Send an answered prompt again, asking for next to nothing. Says whether the cache still held it."""
        policy, backend = self._current_policy(), answered.plan.profile.name
        sent = answered.transfer.upstream_request
        if not policy.config.cache.keep_warm:
            return False
        record = new_record(REFRESH, answered.plan.request.caller.key)
        origin = Origin(
            record, backend=backend, reason="its cache was about to expire", build=lambda *_: refresh_of(sent)
        )
        try:
            policy.access.admit("POST", answered.plan.request.caller.headers)  # a key can expire without a reload
            request = _repeated(answered.plan.request, record.id).under(policy)
            describe(request, record)
            candidates = self._ranker.rank(request).decision.candidates
            if any(each.backend == backend and each.cached_tokens for each in candidates):
                await self._executor.execute(request, None, origin)
            record.status = "ok"
        except Failure as failure:
            record.fail(failure.kind, cause_of(failure))
        finally:
            if record.attempts:
                self._accounts.close_request(record)
        return (record.usage.cached_tokens or 0) > (record.usage.cache_write_tokens or 0)

    async def count_tokens(self, body: bytes, caller: Caller, record: Record) -> int:
        """Exact where the request would go to Anthropic, and else routing's estimate. No model is loaded."""
        request = await self._analyzer.analyze(MESSAGES, body, caller, record.id)
        describe(request, record)
        record_ranking(record, ranking := self._ranker.rank(request))
        if not ranking.decision.candidates:
            return request.features.prompt_tokens
        best = ranking.decision.candidates[0]
        record.backend = best.backend
        if can_count(request.parsed, self._fleet.backends[best.backend].capabilities):
            origin = Origin(record, backend=best.backend, build=count_request, runs_model=False)
            with suppress(Failure):
                result = await self._executor.execute(request, None, origin)
                return result.transfer.reader.usage.prompt_tokens or best.prompt_tokens
        return best.prompt_tokens


def _repeated(request: RequestContext, request_id: str) -> RequestContext:
    """The same prompt as a new request, which continues from itself and asks for one token."""
    turn = request.match.turn
    match = PrefixMatch(turn, turn.session, earlier_turn=turn, continues=True, shared=len(turn.prompt.segments))
    return replace(
        request,
        id=request_id,
        parsed=replace(request.parsed, max_tokens=1),
        features=replace(request.features, max_tokens=1),
        fingerprint=Fingerprint(match),
    )
