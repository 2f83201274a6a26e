"""The config that `stoker init` writes: a local model, cloud models, and a route for each of an agent's tiers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gateway.config.starter import STARTER_MODEL
from gateway.policy import DEFAULT_BUDGET
from gateway.setup.cloud_models import CloudModel, Size
from gateway.setup.local_model import Option
from gateway.setup.writer import Commented, literal, render

Providers = Mapping[str, Mapping[Size, CloudModel]]

_LOCAL = "local"
_OLLAMA_PORT = 11434
_ABOUT_OTHERS = "A client that asks for one of these names gets that very model. Other versions go by the routes."
_HEADING = "Written by `stoker init`. Stoker reloads it on every save, and `stoker check` validates it."


@dataclass(frozen=True, slots=True)
class Tier:
    route: str
    aliases: tuple[str, ...]
    maker: str
    size: Size
    comment: str = ""


_TIERS = (  # the first alias that matches wins
    Tier("haiku", ("claude-*haiku*",), "anthropic", "small", "Claude Code asks for Haiku in the background."),
    Tier("sonnet", ("claude-*sonnet*",), "anthropic", "medium"),
    Tier("opus", ("claude-*",), "anthropic", "large"),
    Tier("gpt-small", ("gpt-*-luna*", "gpt-*-mini*", "gpt-*-nano*"), "openai", "small", "The same for Codex."),
    Tier("gpt-large", ("gpt-*-astra*",), "openai", "large"),
    Tier("gpt", ("gpt-*", "codex-*"), "openai", "medium"),
)


def first_config(
    local: Option | None, providers: Providers, others: list[CloudModel], advice: str | None, ollama_host: str = ""
) -> str:
    """`advice` is for a machine on which no model can serve an agent."""
    has_local = local is not None or not providers
    serves_agents = local is not None and not local.unfit_for_agents
    routes = {"auto": _auto(has_local, serves_agents, providers)}
    for tier in _TIERS:
        backends = _backends_for(tier, has_local, serves_agents, providers)
        order = {"strategy": "ordered"} if len(backends) > 1 else {}
        routes[tier.route] = Commented({"backends": backends, **order, "aliases": list(tier.aliases)}, tier.comment)

    entries: dict[str, object] = {_LOCAL: _local_backend(local, ollama_host)} if has_local else {}
    for model in _cloud_models(providers):
        entries[model.backend] = _cloud_backend(model)
    for model in others:
        entries[model.backend] = Commented(_cloud_backend(model), _ABOUT_OTHERS if model is others[0] else "")
    config: dict[str, object] = {"backends": Commented(entries, advice or ""), "routes": routes}
    if providers:
        budget = {"usd": int(DEFAULT_BUDGET.usd), "per": DEFAULT_BUDGET.per}
        config["budget"] = Commented(budget, "The most that the cloud models may cost, all together.")
    return render(config, _HEADING)


def _local_backend(local: Option | None, ollama_host: str) -> Commented:
    if local is None:
        trial = "A trial model, too small for real work. `stoker serve` downloads it."
        return Commented({"engine": "llama.cpp", "model": STARTER_MODEL}, trial)
    found, context = local.found, local.plan.context
    if found.only_in_ollama:
        port = re.search(r":(\d+)/?$", ollama_host)
        url = f"http://127.0.0.1:{port[1] if port else _OLLAMA_PORT}"
        entry = {"engine": "ollama", "url": url, "model": literal(found.name), "context": context}
        return Commented(entry, "Only Ollama can run this model's file, so keep Ollama running.")
    comment = f"From {found.store}, used in place."
    if not found.header.chat_template:
        comment += " Its file has no chat template: if it answers oddly, set `chat_template`."
    return Commented({"engine": "llama.cpp", "model": literal(found.model), "context": context}, comment)


def _cloud_backend(model: CloudModel) -> dict[str, str]:
    return {"engine": "cloud", "model": model.model, "api_key": f"${{{model.key_variable}}}"}


def _cloud_models(providers: Providers) -> list[CloudModel]:
    """Those that a route uses, and one of each other provider, which clients can ask for by its backend's name."""
    used = {_cloud_model_for(tier, providers) for tier in _TIERS} | set(_auto_models(providers))
    sizes: tuple[Size, ...] = ("small", "medium", "large")
    models = (each[size] for each in providers.values() for size in sizes if size == "medium" or each[size] in used)
    return list(dict.fromkeys(models))


def _auto_models(providers: Providers) -> list[CloudModel]:
    first = next(iter(providers.values()), None)
    return list(dict.fromkeys((first["small"], first["medium"]))) if first else []


def _auto(has_local: bool, serves_agents: bool, providers: Providers) -> Commented:
    cloud = [model.backend for model in _auto_models(providers)]
    backends, able = [_LOCAL] * has_local + cloud, [_LOCAL] * serves_agents + cloud[-1:]
    route: dict[str, object] = {"backends": backends}
    if cloud and able != backends:
        route["rules"] = [{"when": {"shape": "agent"}, "use": able}]
    return Commented(route, "Ask for the model `auto` to get the cheapest answer that passes the checks.")


def _cloud_model_for(tier: Tier, providers: Providers) -> CloudModel | None:
    models = providers.get(tier.maker) or next(iter(providers.values()), None)
    return models[tier.size] if models else None


def _backends_for(tier: Tier, has_local: bool, serves_agents: bool, providers: Providers) -> list[str]:
    """Work goes to the model that was asked for. Without its maker's key, an able local model is tried first."""
    cloud = _cloud_model_for(tier, providers)
    if cloud is None:
        return [_LOCAL]
    starts_locally = has_local if tier.size == "small" else serves_agents and tier.maker not in providers
    return [_LOCAL, cloud.backend] if starts_locally else [cloud.backend]
