"""The cloud models that the keys in the environment can reach."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Literal

from backends.cloud.price_table import listing

Size = Literal["small", "medium", "large"]


@dataclass(frozen=True, slots=True)
class CloudModel:
    backend: str
    model: str
    key_variable: str


@dataclass(frozen=True, slots=True)
class Provider:
    name: str
    key_variable: str
    models: Mapping[Size, tuple[str, str]]
    """For each size: a word for the backend's name, and the provider's name for the model."""
    others: tuple[str, ...] = ()
    """Models that an agent's user may choose by name."""


PROVIDERS = (  # the first that has a key stands in for a maker that has none
    Provider(
        "anthropic",
        "ANTHROPIC_API_KEY",
        {
            "small": ("haiku", "claude-haiku-5-5"),
            "medium": ("sonnet", "claude-sonnet-5-5"),
            "large": ("opus", "claude-opus-5-5"),
        },
        (
            *(f"claude-sonnet-{version}" for version in ("4-6", "5")),
            *(f"claude-opus-{version}" for version in ("4-6", "4-7", "4-8", "5")),
            *(f"claude-fable-{version}" for version in ("5", "5-1")),
        ),
    ),
    Provider(
        "openai",
        "OPENAI_API_KEY",
        {"small": ("luna", "gpt-6-luna"), "medium": ("sol", "gpt-6.2-sol"), "large": ("astra", "gpt-6.3-astra")},
    ),
    Provider(
        "gemini",
        "GEMINI_API_KEY",
        {"small": ("flash-lite", "gemini-flash-lite-latest"), "medium": ("pro", "gemini-pro-latest")},
    ),
    Provider("openrouter", "OPENROUTER_API_KEY", {"medium": ("sol", "openai/gpt-6.2-sol")}),
    Provider(
        "deepseek", "DEEPSEEK_API_KEY", {"small": ("flash", "deepseek-flash"), "medium": ("pro", "deepseek-v4-pro")}
    ),
    Provider(
        "mistral",
        "MISTRAL_API_KEY",
        {"small": ("small", "mistral-small-latest"), "medium": ("large", "mistral-large-latest")},
    ),
    Provider("xai", "XAI_API_KEY", {"medium": ("grok", "grok-4.7")}),
    Provider("groq", "GROQ_API_KEY", {"medium": ("gpt-oss", "openai/gpt-oss-120b")}),
)


def reachable(environ: Mapping[str, str], today: date) -> dict[str, dict[Size, CloudModel]]:
    """By provider and size. A provider's medium model stands in for a size that it lacks."""
    found = {}
    for provider in (each for each in PROVIDERS if environ.get(each.key_variable, "").strip()):
        models = {
            size: CloudModel(f"{provider.name}-{word}", model, provider.key_variable)
            for size, (word, name) in provider.models.items()
            if (model := _current(provider.name, name, today))
        }
        if medium := models.get("medium"):
            stand_ins: dict[Size, CloudModel] = {"small": medium, "large": medium}
            found[provider.name] = stand_ins | models
    return found


def chosen_by_name(providers: Collection[str], today: date) -> list[CloudModel]:
    """Each backend has its model's name, which outranks a route's pattern."""
    return [
        CloudModel(name, model, provider.key_variable)
        for provider in PROVIDERS
        for name in provider.others
        if provider.name in providers and (model := f"{provider.name}/{name}") == _current(provider.name, name, today)
    ]


def _current(provider: str, name: str, today: date) -> str | None:
    """The model, or its successor once the price table says that it is retired. None if that has no price."""
    seen = set()
    while name not in seen and (listed := listing(f"{provider}/{name}")):
        if not listed.retired_on or listed.retired_on > today.isoformat():
            return f"{provider}/{name}"
        seen.add(name)
        name = (listed.successor or name).removeprefix(f"{provider}/")
    return None
