"""The table of quirks at work: which edits a backend needs, what a refusal teaches, and who that is remembered for."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any

from backends.interface import Capabilities, Endpoint
from cache.recent import Recent
from gateway.dialects.body import Fields, Json
from gateway.dialects.quirks.draft import Draft
from gateway.dialects.quirks.quirk import Memory, Quirk, Reach
from gateway.dialects.quirks.table import QUIRKS
from gateway.failures import Workaround

MOST_LESSONS = 32
"""For one backend and one audience. Clients can make up fields without end."""
_AUDIENCES_KEPT = 4096
_MEMORY = {quirk.name: quirk.memory for quirk in QUIRKS}


def workarounds_for(refusal: str) -> tuple[Workaround, ...]:
    """The likeliest first."""
    unquoted = refusal.replace("\\n", " ").replace("\\", "")  # errors come quoted in others, to any depth
    text = " ".join(unquoted.split())
    found = [(quirk.name, quirk.refusal(text)) for quirk in QUIRKS if quirk.refusal]
    return tuple(f"{name}:{argument}" if argument else name for name, argument in found if argument is not None)


def fit(
    endpoint: Endpoint,
    body: Json,
    capabilities: Capabilities,
    workarounds: frozenset[Workaround],
    *,
    is_translated: bool = False,
) -> tuple[str, ...]:
    """Edit the body for one backend, and return the names of what that cost."""
    draft = Draft(endpoint, body, capabilities)
    for quirk, argument in _edits(endpoint, workarounds, is_translated, *_traits(capabilities)):
        if quirk.edit:
            quirk.edit(draft)
        elif quirk.edit_with:
            quirk.edit_with(draft, argument)
    return tuple(dict.fromkeys(draft.left_out))


def reach_of(
    endpoint: Endpoint,
    body: Fields,
    capabilities: Capabilities,
    workarounds: frozenset[Workaround],
    *,
    is_translated: bool = False,
) -> Reach:
    """Of the edits that `fit` would make."""
    reach: Reach = "options"
    for quirk, _ in _edits(endpoint, workarounds, is_translated, *_traits(capabilities)):
        if quirk.spans_turns and quirk.spans_turns(body):
            return "history"
        if quirk.edits_messages:
            reach = "messages"
    return reach


def _traits(it: Capabilities) -> tuple[Any, ...]:
    return it.server, it.model, it.needs_strict_roles, *it.supports.items()


@lru_cache(maxsize=1024)
def _edits(
    endpoint: Endpoint,
    workarounds: frozenset[Workaround],
    is_translated: bool,
    server: str,
    model: str | None,
    needs_strict_roles: bool,
    *supports: tuple[str, bool],
) -> tuple[tuple[Quirk, str], ...]:
    capabilities = Capabilities(model, server, dict(supports), needs_strict_roles=needs_strict_roles)
    learned = [each.partition(":") for each in sorted(workarounds)]
    edits = []
    for quirk in QUIRKS:
        arguments = [argument for name, _, argument in learned if name == quirk.name]
        holds = quirk.holds and (is_translated or not quirk.is_for_translations) and quirk.holds(capabilities)
        if endpoint in quirk.endpoints:
            edits += [(quirk, argument) for argument in arguments or [""] * bool(holds)]
    return tuple(edits)


class Lessons:
    """The workarounds that have got an answer out of a model, for as long as Stoker runs."""

    def __init__(self) -> None:
        self._known: Recent[Hashable, frozenset[Workaround]] = Recent(_AUDIENCES_KEPT)
        self._models: set[Hashable] = set()

    def recall(self, model: Hashable, key: str | None, effort: str | None) -> frozenset[Workaround]:
        if model not in self._models:
            return frozenset()
        return frozenset().union(*[self._known.get(each) or () for each in _audiences(model, key, effort).values()])

    def note(self, model: Hashable, key: str | None, effort: str | None, workarounds: Iterable[Workaround]) -> None:
        for workaround in workarounds:
            if audience := _audiences(model, key, effort).get(_MEMORY.get(workaround.partition(":")[0], "request")):
                known = self._known.get(audience) or frozenset()
                if len(known) < MOST_LESSONS:
                    self._known.put(audience, known | {workaround})
                    self._models.add(model)


def _audiences(model: Hashable, key: str | None, effort: str | None) -> dict[Memory, Hashable]:
    return {"backend": (model,), "key": (model, key), "effort": (model, key, effort)}
