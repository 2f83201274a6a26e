"""What is known of a request before it is routed. It is frozen, but for its `Turn`, which the cache's history owns."""

from __future__ import annotations

import random
import time

from msgspec import Struct
from msgspec.structs import replace

from cache.history import PrefixMatch
from cache.tool_order import RestoredTools
from gateway.access import Headers
from gateway.config.model import KeyConfig
from gateway.deferral.deferred import Deferral
from gateway.dialects.base import ParsedRequest
from gateway.failures import Failure
from gateway.ledger.record import Record
from gateway.policy import Destination, Policy
from routing.escalation import Escalation
from routing.inputs import RequestFeatures

MAX_LABEL_CHARS = 200
_SESSION_HEADERS = (b"x-stoker-session", b"x-claude-code-session-id", b"session-id", b"x-session-id")
_BOOLEANS = {b"true": True, b"1": True, b"yes": True, b"false": False, b"0": False, b"no": False}


class Caller(Struct, frozen=True):
    """Who is asking, and what their headers say."""

    key: KeyConfig | None
    headers: Headers
    task: str | None = None
    session: str | None = None
    local_only: bool = False
    may_name_any_backend: bool = False
    """For a check that asks a model. The route's owner chose that model, so the key need not be allowed to."""
    pinned: str | None = None
    example: str | None = None
    is_batch: bool = False
    """Nobody is waiting for its answer, so it gives way in queues, whatever its shape."""
    run: str | None = None

    @classmethod
    def of(cls, key: KeyConfig | None, headers: Headers) -> Caller:
        session_header = next(filter(headers.__contains__, _SESSION_HEADERS), None)
        session = _header_label(headers, session_header) if session_header else None
        if b"x-stoker-" not in b"".join(headers):
            return cls(key, headers, None, session, bool(key and key.local_only))
        local_only = _BOOLEANS.get(headers.get(b"x-stoker-local-only", b"false").strip().lower())
        if local_only is None:  # a guess could send a private prompt away
            raise Failure("invalid_request", "x-stoker-local-only must be true or false.")
        task = _header_label(headers, b"x-stoker-task")
        pinned, example = _header_label(headers, b"x-stoker-backend"), _header_label(headers, b"x-stoker-example")
        if example and not pinned:
            raise Failure("invalid_request", "x-stoker-example needs x-stoker-backend, to say which is being tried.")
        local_only = local_only or bool(key and key.local_only)
        is_batch = _BOOLEANS.get(headers.get(b"x-stoker-batch", b"").lower(), False)
        run = _header_label(headers, b"x-stoker-run")
        return cls(key, headers, task, session, local_only, pinned=pinned, example=example, is_batch=is_batch, run=run)

    @property
    def key_name(self) -> str | None:
        return self.key.name if self.key else None

    def destination(self, policy: Policy, parsed: ParsedRequest) -> Destination:
        key, default = None if self.may_name_any_backend else self.key, parsed.dialect.default_route
        found = policy.default(default, key) if default and not parsed.model else policy.resolve(parsed.model, key)
        if self.pinned and self.pinned not in found.route.backends:
            choices = ", ".join(found.route.backends)
            raise Failure("invalid_request", f"x-stoker-backend must be a backend of {found.name!r}: {choices}.")
        return found


class Fingerprint(Struct, frozen=True):
    """A prompt's place among the earlier ones, and the repairs that keep it there on any backend."""

    match: PrefixMatch
    repairs: tuple[str, ...] = ()
    restored_tools: RestoredTools | None = None


class RequestContext(Struct, frozen=True):
    id: str
    policy: Policy
    caller: Caller
    parsed: ParsedRequest
    """With the fingerprint's repairs made."""
    fingerprint: Fingerprint
    destination: Destination
    features: RequestFeatures
    escalation: Escalation
    deferral: Deferral | None = None
    """If there is one, all the above is about the request with only the tools that are shown."""

    @property
    def original(self) -> ParsedRequest:
        """With all the tools that an answer may call."""
        return self.deferral.original if self.deferral else self.parsed

    @property
    def has_searched(self) -> bool:
        """Its prompt ends in searches, which its fingerprint leaves out since the next turn will not have them."""
        return self.deferral is not None and self.deferral.round > 1

    @property
    def match(self) -> PrefixMatch:
        return self.fingerprint.match

    def under(self, policy: Policy) -> RequestContext:
        """After a reload, the attempts yet to be made are bound by the new policy. Raises if that bars the caller."""
        if policy is self.policy:
            return self
        caller = replace(self.caller, key=policy.access.admit("POST", self.caller.headers))
        local_only = self.features.local_only or bool(caller.key and caller.key.local_only)
        return replace(
            self,
            policy=policy,
            caller=caller,
            destination=caller.destination(policy, self.parsed),
            features=replace(self.features, local_only=local_only),
        )


def new_record(endpoint: str, key: KeyConfig | None) -> Record:
    now = time.time()
    request_id = f"req_{int(now * 1000):012x}{random.getrandbits(80):020x}"  # in time order, so indexes stay compact
    return Record(request_id, now, endpoint, key.name if key else None)


def label(text: str | None, name: str) -> str | None:
    """A client's name for a task or a session, which will be stored and shown."""
    if text and (len(text) > MAX_LABEL_CHARS or not text.isprintable()):
        raise Failure("invalid_request", f"{name} must be printable text of at most {MAX_LABEL_CHARS} characters.")
    return text or None


def _header_label(headers: Headers, name: bytes) -> str | None:
    return label(headers[name].decode(errors="replace"), name.decode()) if name in headers else None
