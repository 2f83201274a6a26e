"""From another gateway's file to the text of a `stoker.yaml`, headed by all that the user must know."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import UserError
from gateway.setup.convert import litellm, llama_swap
from gateway.setup.convert.draft import Draft, Entry, problems_in
from gateway.setup.convert.source import Settings, SourceError, read_source
from gateway.setup.convert.variables import Variables, names_in
from gateway.setup.writer import render


@dataclass(frozen=True, slots=True)
class Gateway:
    name: str
    sections: tuple[str, ...]
    """Any of these at the top level marks a file as its."""
    convert: Callable[[Settings, Path, Draft], None]
    restrictions: Mapping[str, str]
    advice: Mapping[str, str]


_GATEWAYS = (
    Gateway(
        "LiteLLM",
        ("model_list", "include", "general_settings", "litellm_settings", "router_settings"),
        litellm.convert,
        litellm.RESTRICTIONS,
        litellm.ADVICE,
    ),
    Gateway("llama-swap", ("models", "peers"), llama_swap.convert, llama_swap.RESTRICTIONS, llama_swap.ADVICE),
)


def whose_config(path: Path) -> str | None:
    """The name of the other gateway, if this is one's config."""
    try:
        gateway = _gateway_of(read_source(path))
    except UserError:
        return None
    return gateway.name if gateway else None


def converted(path: Path) -> str:
    """Raises `UserError`, with the reason, unless the result is a valid config."""
    draft = Draft()
    try:
        source = read_source(path)
        if not (gateway := _gateway_of(source)):
            raise SourceError("it is neither LiteLLM's config, with a `model_list`, nor llama-swap's, with `models`")
        gateway.convert(source, path, draft)
    except SourceError as error:
        raise UserError(f"Cannot convert {path}: {error}.") from None
    if not draft.groups:
        reasons = list(_listed(draft.left_out)) or ["It lists none. Those in a database must be added by hand."]
        raise UserError("\n".join([f"Cannot convert {path}: it has no model that Stoker can serve.", *reasons]))
    for name, where in source.unread():
        if text := _said_of(name, gateway.restrictions):
            draft.loosen(where, text)
        else:
            draft.leave_out(where, _said_of(name, gateway.advice) or "Stoker has no such setting")

    config = draft.config()
    heading = "\n".join(_heading(f"Converted from {path.name}, a {gateway.name} config.", config, draft))
    if problems := problems_in(config, heading):
        told = (f"- {str(problem).partition(': ')[2]}" for problem in problems)
        raise UserError("\n".join([f"Cannot convert {path}: Stoker would refuse the result.", *told]))
    return render(config, heading)


def _heading(opening: str, config: Entry, draft: Draft) -> Iterator[str]:
    yield opening
    for title, lines in (
        ("Set these variables:", list(_variables(config, draft.variables))),
        ("CHECK THESE. A restriction may no longer hold:", list(_listed(draft.loosened))),
        ("Carried over, with a difference:", list(_listed(draft.changed))),
        ("Not carried over:", list(_listed(draft.left_out))),
    ):
        yield from [title, *lines] if lines else []


def _gateway_of(source: Settings) -> Gateway | None:
    if "backends" in map(str.lower, source.values):
        return None
    models = source.values.get("models")
    if isinstance(models, dict) and any(isinstance(each, dict) and "engine" in each for each in models.values()):
        return None  # Stoker's, with a slip.
    return next((each for each in _GATEWAYS if not source.values.keys().isdisjoint(each.sections)), None)


def _said_of(name: str, texts: Mapping[str, str]) -> str | None:
    return next((text for pattern, text in texts.items() if re.fullmatch(pattern, name[:100])), None)


def _variables(config: Entry, variables: Variables) -> Iterator[str]:
    names = names_in(str(config))
    if as_before := [name for name in names if name not in variables.origins]:
        yield f"- {', '.join(as_before)}, as before."
    for name in names:
        if name in variables.origins:
            yield f"- {name}, to the secret at {variables.origins[name]}."


def _listed(notes: Mapping[str, list[str]]) -> Iterator[str]:
    for text, places in notes.items():
        line = f"- {', '.join(dict.fromkeys(places))}: {text}{'.' * (text[-1] != '?')}"
        yield "".join(each if each.isprintable() else " " for each in line)
