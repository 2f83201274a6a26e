"""From a body to a `RequestContext`: parsing it, and finding its conversation, route and shape."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from backends.threads import LARGE_BODY_BYTES
from cache.monitor import Monitor
from gateway.access import confined_to
from gateway.deferral.deferred import Deferral
from gateway.deferral.selector import Selector
from gateway.dialects.base import Dialect, ParsedRequest
from gateway.dialects.body import reading
from gateway.dialects.segments import SegmentMemo
from gateway.ledger.record import FeaturesRecord, Record, copy_as
from gateway.pipeline.fingerprint import Fingerprinter
from gateway.pipeline.large_bodies import off_the_loop_if_large
from gateway.pipeline.request import Caller, Fingerprint, RequestContext, label
from gateway.policy import MAX_MODEL_NAME_CHARS, CurrentPolicy, Destination, Policy
from routing.escalation import StickyEscalation
from routing.inputs import RequestFeatures
from routing.shape import Shapes

T = TypeVar("T")
_Matched = tuple[ParsedRequest, Fingerprint, str | None]
"""A request as it should go out, its fingerprint and its effort."""


class Analyzer:
    """`analyze` only looks, so `explain` and internal requests leave no trace. A client's request is then committed."""

    def __init__(
        self, current_policy: CurrentPolicy, monitor: Monitor, escalation: StickyEscalation, selector: Selector
    ) -> None:
        self._current_policy = current_policy
        self._memo = SegmentMemo(current_policy().config.cache.memory)
        self._memo_of_large_bodies = SegmentMemo(current_policy().config.cache.memory)
        self._monitor = monitor
        self._one_large_body = asyncio.Lock()
        """So that each is committed before the next is matched: requests that come together often share a prefix."""
        self._shapes = Shapes()
        self._escalation = escalation
        self._selector = selector

    async def analyze(self, dialect: Dialect, body: bytes, caller: Caller, request_id: str) -> RequestContext:
        if len(body) < LARGE_BODY_BYTES:
            return await self._analyze(dialect, body, caller, request_id)
        async with self._one_large_body:
            return await self._analyze(dialect, body, caller, request_id)

    async def _analyze(self, dialect: Dialect, body: bytes, caller: Caller, request_id: str) -> RequestContext:
        policy, key_name = self._current_policy(), caller.key_name

        def read(memo: SegmentMemo) -> tuple[ParsedRequest, Destination, _Matched | None]:
            """A large body goes to its thread only once, unless its tools may be deferred."""
            parsed = dialect.parse(body, memo)
            if (destination := caller.destination(policy, parsed)).route.defer_tools:
                return parsed, destination, None
            return parsed, destination, self._match(parsed, None, policy, caller, request_id, memo)

        parsed, destination, matched = await self._read(len(body), read)
        deferral = None if matched else await self._selector.defer(parsed, key_name)
        parsed, fingerprint, effort = matched or await self._read(
            len(body), self._match, parsed, deferral, policy, caller, request_id
        )
        prompt, turn = parsed.prompt, fingerprint.match.turn
        repeat_key = None if (variant := parsed.variant) is None else (turn.chain[-1], variant, destination.name)
        escalation = self._escalation.assess((key_name, turn.session or turn.conversation), turn.prompt, repeat_key)
        is_chat = dialect.service == "chat"
        features = RequestFeatures(
            route=destination.name,
            shape=self._shapes.of(prompt, time.monotonic(), key_name, caller.is_batch) if is_chat else "embedding",
            prompt_tokens=prompt.tokens,
            service=dialect.service,
            task=caller.task,
            key=key_name,
            tools=prompt.has_tools,
            images=prompt.has_media,
            images_are_past=prompt.has_media and not prompt.asks_about_media,
            max_tokens=parsed.max_tokens,
            choices=parsed.choices,
            stream=parsed.stream,
            local_only=caller.local_only,
            is_conversation=prompt.is_conversation,
            turn=turn.number,
            reused_share=round(prompt.ends[fingerprint.match.shared] / max(prompt.size, 1), 3),
            escalated_from=escalation.backends,
            requested_model=_recordable(parsed.model),
            effort=effort,
            is_confined=confined_to(caller.key) is not None,
            pinned=caller.pinned,
            example=caller.example,
        )
        return RequestContext(
            request_id, policy, caller, parsed, fingerprint, destination, features, escalation, deferral
        )

    def commit(self, request: RequestContext, record: Record) -> None:
        """The request is going ahead. `finish` must follow."""
        describe(request, record)
        if not record.example:  # trying one prompt on each backend is no sign that a conversation is stuck
            self._escalation.commit(record.conversation_key, request.escalation)
        if request.features.service == "chat":
            Fingerprinter(self._monitor, self._memo).commit(request.fingerprint)
            self._shapes.enter(request.parsed.prompt, time.monotonic(), request.features.key)

    def finish(self, request: RequestContext, record: Record) -> None:
        if request.features.service == "chat":
            self._shapes.leave(request.parsed.prompt, request.features.key)
        if (answer := record.answer) and not record.example:
            if record.status == "ok":
                self._escalation.answered(record.conversation_key, answer.backend, request.escalation)
            if answer.outcome == "rejected":
                self._escalation.rejected(record.conversation_key, record.id, answer.backend)

    async def next_round(self, request: RequestContext, deferral: Deferral) -> RequestContext:
        """The same turn, with the tools that were found and the searches that found them. It is committed at once."""
        original = request.original
        parsed, fingerprint, _ = await self._read(
            original.size_bytes, self._match, original, deferral, request.policy, request.caller, request.id
        )
        parsed = await self._read(parsed.size_bytes, deferral.with_exchanges, parsed)
        turn, first_round = fingerprint.match.turn, request.match.turn
        turn.conversation, turn.number = first_round.conversation, first_round.number
        Fingerprinter(self._monitor, self._memo).commit(fingerprint)
        features = replace(request.features, prompt_tokens=parsed.prompt.tokens)
        return replace(request, parsed=parsed, fingerprint=fingerprint, features=features, deferral=deferral)

    def _match(
        self,
        parsed: ParsedRequest,
        deferral: Deferral | None,
        policy: Policy,
        caller: Caller,
        request_id: str,
        memo: SegmentMemo,
    ) -> _Matched:
        parsed = deferral.request(memo) if deferral else parsed
        session = caller.session or label(parsed.session, "prompt_cache_key")
        with reading("request body"):  # a repair reads parts that parsing passed over
            repaired, fingerprint = Fingerprinter(self._monitor, memo).analyze(
                parsed, policy.config.cache, caller.key_name, session, request_id, may_reorder_tools=not deferral
            )
            return repaired, fingerprint, repaired.effort

    def _read(self, size_bytes: int, function: Callable[..., T], *arguments: object) -> Awaitable[T]:
        """The function may run in a thread, so it must change only the memo that it gets as its last argument."""
        memo = self._memo if size_bytes < LARGE_BODY_BYTES else self._memo_of_large_bodies
        return off_the_loop_if_large(size_bytes, function, *arguments, memo)


def describe(request: RequestContext, record: Record) -> None:
    """Put into the record what the analysis found."""
    features, turn = request.features, request.match.turn
    record.route, record.shape, record.task = features.route, features.shape, features.task
    record.requested_model, record.run = features.requested_model, request.caller.run
    record.session, record.conversation = turn.session, turn.conversation
    record.features = copy_as(FeaturesRecord, features)


def _recordable(model: str | None) -> str | None:
    return model[:MAX_MODEL_NAME_CHARS] if model and model.isprintable() else None
