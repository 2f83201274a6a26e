"""A value with details that an answer may leave out."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, eq=False)
class Qualified:
    """Details count where both sides give them: "5" agrees with "5 km" and with "5 miles", but those two differ."""

    value: Hashable
    details: Mapping[str, Hashable]

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> bool:
        theirs = other if isinstance(other, Qualified) else Qualified(other, {})
        shared = self.details.keys() & theirs.details.keys()
        return self.value == theirs.value and all(self.details[kind] == theirs.details[kind] for kind in shared)


def qualified(value: Hashable, **details: Hashable | None) -> Qualified:
    given = {kind: detail for kind, detail in details.items() if detail is not None}
    if isinstance(value, Qualified):
        return Qualified(value.value, {**value.details, **given})
    return Qualified(value, given)
