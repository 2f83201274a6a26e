"""What may stand at one place in the config, read off the model's annotations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, SecretStr
from pydantic_core import PydanticUndefined


@dataclass(frozen=True)
class Slot:
    """A union, taken apart by the kind of YAML node that each member is written as."""

    fields: dict[str, Any]
    """The annotations of a section's keys."""
    entry: Any
    """The annotation of the values under names that the user chooses."""
    item: Any
    """The annotation of a list's items."""
    choices: tuple[str, ...]
    takes_text: bool
    takes_none: bool
    is_secret: bool

    @classmethod
    def of(cls, annotation: Any) -> Slot:
        fields: dict[str, Any] = {}
        choices: list[str] = []
        entry = item = None
        scalars = []
        for member in _members(annotation):
            origin, arguments = get_origin(member), get_args(member)
            if origin is Literal:
                choices += map(str, arguments)
            elif origin is dict:
                entry = arguments[1]
            elif origin in (tuple, list, frozenset):
                item = item or arguments[0]
            elif isinstance(member, type) and issubclass(member, BaseModel):
                fields |= {info.alias or name: info.rebuild_annotation() for name, info in member.model_fields.items()}
            else:
                scalars.append(member)
        takes_text = any(member is not NoneType for member in scalars)
        return cls(fields, entry, item, tuple(choices), takes_text, NoneType in scalars, SecretStr in scalars)

    @property
    def takes_mapping(self) -> bool:
        return bool(self.fields) or self.entry is not None

    def __str__(self) -> str:
        forms = [f"`{choice}`" for choice in self.choices]
        forms += ["a single value"] * self.takes_text
        forms += ["a list, like [a, b]"] * (self.item is not None)
        forms += [f"`key: value` pairs, like `{next(iter(self.fields), 'name')}: …`"] * self.takes_mapping
        return " or ".join(forms)


def _members(annotation: Any) -> Iterator[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _members(arguments[0])
        for extra in arguments[1:]:
            if isinstance(extra, BeforeValidator) and extra.json_schema_input_type is not PydanticUndefined:
                yield from _members(extra.json_schema_input_type)
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from _members(argument)
    else:
        yield annotation
