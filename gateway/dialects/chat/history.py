"""A history on its way to a chat backend. What has settled of it is translated and fitted only once."""

from __future__ import annotations

from itertools import dropwhile
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway.dialects.base import Target
from gateway.dialects.body import Fields, Json
from gateway.dialects.quirks.quirk import Reach
from gateway.dialects.translations import VOICES, Part, Settled, Source, Translations, Voice
from gateway.dialects.workarounds import fit, reach_of


class _Speaker(Struct, gc=False):
    role: str


_SPEAKER = msgspec.json.Decoder(_Speaker)


class History(Struct, frozen=True):
    settled: Settled
    is_fitted: bool
    """What is settled needs no more edits, so the quirks see only the rest."""
    latest: list[Any]
    left_out: tuple[str, ...]

    @property
    def to_be_fitted(self) -> Raw | list[Any]:
        return self.latest if self.is_fitted else Raw(msgspec.json.encode(self.settled.before(self.latest)))

    def completed(self, fitted: Any) -> object:
        """The whole history, from what the quirks made of `to_be_fitted`."""
        return self.settled.before(_from_the_first_answer(fitted)) if self.is_fitted and self.settled.json else fitted


def voice_of(message: Raw) -> Voice:
    return VOICES.get(_SPEAKER.decode(message).role, "user")


def translated_history(source: Source, body: Json, target: Target, translations: Translations) -> History:
    """`body` is the rest of the chat request."""
    reach = _reach(body, target, is_translated=True)
    kept = _fitting(source, body, target, is_translated=True) if reach == "messages" else source
    settled, items = translations.history(kept)
    latest = source.translate(items, settled)
    return History(
        settled, reach != "history", latest.messages, tuple(dict.fromkeys(settled.left_out + latest.left_out))
    )


def own_history(body: Fields, target: Target, translations: Translations) -> History | None:
    """A chat client's. It is None where nothing is gained, as when no quirk edits messages."""
    if not isinstance(messages := body["messages"], Raw) or _reach(body, target, is_translated=False) != "messages":
        return None
    source = Source(messages, voice_of, lambda items, _: Part(items), ("chat",))
    settled, items = translations.history(_fitting(source, body, target, is_translated=False))
    return History(settled, True, items, settled.left_out) if settled.json else None


def _from_the_first_answer(messages: list[Any]) -> list[Any]:
    """Quirks take a later part for a whole history, and may put before it what only the first part should have."""
    return list(dropwhile(lambda each: _role(each) != "assistant", messages))


def _role(message: Raw | Json) -> str:
    return _SPEAKER.decode(message).role if isinstance(message, Raw) else str(message["role"])


def _reach(body: Fields, target: Target, *, is_translated: bool) -> Reach:
    if target.hints.marks or target.hints.for_an_hour:
        return "history"
    return reach_of("chat/completions", body, target.capabilities, target.workarounds, is_translated=is_translated)


def _fitting(source: Source, body: Fields, target: Target, *, is_translated: bool) -> Source:
    """Of the other fields, edits to messages read only the answer's format and whether there are tools."""
    others: Json = {name: value for name, value in body.items() if name == "response_format"}
    others |= {"tools": []} if "tools" in body else {}

    def translate(items: list[Raw], before: Settled) -> Part:
        part = source.translate(items, before)
        request = {**others, "messages": part.messages}
        unfit = fit("chat/completions", request, target.capabilities, target.workarounds, is_translated=is_translated)
        messages = _from_the_first_answer(request["messages"]) if before.json else request["messages"]
        return Part(messages, part.left_out + unfit)

    key = (*source.key, msgspec.json.encode(others), target.capabilities, target.workarounds)
    return replace(source, translate=translate, key=key)
