"""One request on its way through the pipeline: who sent it, what it asks, and what has been tried."""

from __future__ import annotations

import random
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from msgspec.structs import replace

from cache.forecast import Outlook
from cache.history import Sighting
from gateway.access import Headers
from gateway.config.model import KeyConfig
from gateway.dialects.base import Call
from gateway.failures import Failure, Remedy
from gateway.ledger.record import Record
from gateway.policy import Destination, Policy
from routing.decision import Objection
from routing.inputs import Demand, Offer
from routing.shape import Opening

MAX_LABEL_CHARS = 200
_SESSION_HEADERS = (b"x-stoker-session", b"x-claude-code-session-id", b"session-id", b"x-session-id")
_BOOLEANS = {b"true": True, b"1": True, b"yes": True, b"false": False, b"0": False, b"no": False}


@dataclass(slots=True)
class Exchange:
    policy: Policy
    key: KeyConfig | None
    headers: Headers
    call: Call
    sighting: Sighting
    destination: Destination
    demand: Demand
    record: Record
    repairs: list[str]
    """Those made before routing, which hold for every backend."""
    offers: list[Offer] = field(default_factory=list)
    outlooks: dict[str, Outlook] = field(default_factory=dict)
    identity: Hashable = None
    """Equal for a request that asks for this one's answer again."""
    was_rejected: bool = False
    opening: Opening | None = None
    ruled_out: dict[str, Objection] = field(default_factory=dict)
    failed_replicas: set[tuple[str, int]] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    remedies: dict[str, frozenset[Remedy]] = field(default_factory=dict)
    exact_room_tokens: dict[str, int] = field(default_factory=dict)
    """Room for the answer, by backend, where an overflow error gave the exact counts."""

    def note_rejection(self, backend: str) -> None:
        self.ruled_out[backend], self.was_rejected = ("tried", "its answer was rejected"), True

    def again(self, endpoint: str) -> Exchange:
        """The same prompt as a new request, which asks for next to no answer."""
        was, record = self.record, new_record(endpoint, self.key)
        record.route, record.shape, record.task = was.route, was.shape, was.task
        record.session, record.conversation = was.session, was.conversation
        call, demand = replace(self.call, max_tokens=1), replace(self.demand, max_tokens=1)
        sighting = Sighting(self.sighting.turn, None, self.sighting.turn, True, len(self.sighting.turn.prompt.segments))
        return Exchange(self.policy, self.key, self.headers, call, sighting, self.destination, demand, record, [])

    def follow(self, policy: Policy) -> None:
        """After a reload, the attempts yet to be made are bound by the new policy."""
        self.key = key = policy.access.admit("POST", self.headers)
        self.policy, self.destination = policy, policy.resolve(self.call.model, key)
        if key and key.local_only:
            self.demand = replace(self.demand, local_only=True)

    @property
    def attempts_used(self) -> int:
        """One that only taught Stoker how to put the request to a backend does not count."""
        return len(self.record.attempts) - len(self.remedies) - len(self.exact_room_tokens)


def new_record(endpoint: str, key: KeyConfig | None) -> Record:
    now = time.time()
    request_id = f"req_{int(now * 1000):012x}{random.getrandbits(80):020x}"  # in time order, which indexes like
    return Record(request_id, now, endpoint, key.name if key else None)


def task_of(headers: Headers) -> str | None:
    return _label(headers.get(b"x-stoker-task", b"").decode(errors="replace"), "x-stoker-task")


def session_of(headers: Headers, call: Call) -> str | None:
    for name in _SESSION_HEADERS:
        if name in headers:
            return _label(headers[name].decode(errors="replace"), name.decode())
    return _label(call.session, "prompt_cache_key")


def wants_local_only(headers: Headers) -> bool:
    wanted = _BOOLEANS.get(headers.get(b"x-stoker-local-only", b"false").strip().lower())
    if wanted is None:  # a guess could send a private prompt away
        raise Failure("invalid_request", "x-stoker-local-only must be true or false.")
    return wanted


def _label(text: str | None, name: str) -> str | None:
    if text and (len(text) > MAX_LABEL_CHARS or not text.isprintable()):
        raise Failure("invalid_request", f"{name} must be printable text of at most {MAX_LABEL_CHARS} characters.")
    return text or None
