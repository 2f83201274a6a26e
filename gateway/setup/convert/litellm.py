"""A LiteLLM proxy's `config.yaml`."""

from __future__ import annotations

import re
from pathlib import Path

from gateway.setup.convert.draft import Draft
from gateway.setup.convert.litellm_models import backend_of
from gateway.setup.convert.source import Settings, SourceError, as_text, read_source

_DAYS = {"s": 1 / 86400, "m": 1 / 1440, "h": 1 / 24, "d": 1, "w": 7, "mo": 30}
_PERIODS = {1.0: "day", 7.0: "week", 30.0: "month"}
_PERIOD_WORDS = {"hourly": "1h", "daily": "1d", "weekly": "1w", "monthly": "1mo"}
_MAX_INCLUDES = 100

# What to say of a setting that was not read, by its name.
RESTRICTIONS = {
    "[rt]pm|.*_[rt]pm|[rt]pm_.*": "Stoker does not pace a backend. Give keys `limits`, or the backend `max_concurrent`",
    ".*budget.*": "Stoker has one overall `budget`, and one for each key",
    ".*(guardrail|moderation|banned|blocked|injection|presidio|secret_detection|safety|polic).*": (
        "Stoker has no guardrails: prompts reach the model unscreened"
    ),
    "(success_|failure_)?callbacks?": "Stoker runs no callbacks, so any that screen or audit requests are gone",
    "database_url|store_model_in_db": (
        "the keys, teams, budgets and models in LiteLLM's database were not read. Add them to `keys` and `backends`"
    ),
    "api_base|(OPENAI|ANTHROPIC)_(API_BASE|BASE_URL)": "a backend with no `url` goes to the provider itself. Add `url`",
    "[A-Z_]*(REGION|LOCATION|_PROXY|_BASE|_URL)[A-Z_]*": "it may say where prompts go. Set it for Stoker too",
    "access_groups|team_id|tags|.*tag_filtering|models": "any key may use any model. Give each key its `routes`",
    "(?!allowed_fails|allowed_openai).*(allow|auth|enforce|region|residency|limit|upperbound|max_(parallel|request)"
    "|key_generat|default_(team|internal)|admin_only|reject|ssl|zdr|retention|data_collection|rbac).*": (
        "Stoker does not apply this. Enforce it in front of Stoker, or with a key's `routes`, `limits` and `budget`"
    ),
}
ADVICE = {
    "temperature|top_[pk]|min_p|max_(completion_|output_)?tokens|seed|stop|.*_penalty|reasoning.*|think.*": (
        "Stoker has no defaults for a request's fields. To force one on every request, put it in `extra_body`"
    ),
    ".*(retries|retry|cooldown|allowed_fails).*": "Stoker has its own failover and cool-downs",
    "routing_strategy.*|weight": "a route tries its backends in order. `strategy: cost` ranks them by price",
    "cache|cache_params|redis.*": "Stoker stores no answers, and needs no Redis",
    "[A-Z][A-Z0-9_]*": "set these in Stoker's environment",
}


def convert(source: Settings, path: Path, draft: Draft) -> None:
    _include(source, path)
    source.section("environment_variables")  # so that each is reported by its name
    general, library, router = (source.section(f"{each}_settings") for each in ("general", "litellm", "router"))
    _budget(library, draft)  # first: it decides what becomes of a model with no price
    _models(source, path.absolute().parent, draft)
    _aliases(router, "model_group_alias", draft)
    _aliases(library, "model_alias_map", draft)
    router.defaults.append(library)
    _fallbacks(router, draft)
    if secret := general.text("master_key"):
        concurrent = round(general.number("global_max_parallel_requests") or 0)
        limits = {"limits": {"concurrent": concurrent}} if concurrent else {}
        draft.add_key("master", secret, general.place("master_key"), admin=True, **limits)
    else:
        draft.loosen("general_settings.master_key", "the file has none. If LITELLM_MASTER_KEY gave one, add `keys`")


def _include(source: Settings, path: Path) -> None:
    """As in LiteLLM, an included list is added to the file's, and any other setting replaces it."""
    waiting, seen = [path.parent / name for name in source.texts("include")], {path.resolve()}
    while waiting:
        if (file := waiting.pop(0)).resolve() in seen:
            continue
        seen.add(file.resolve())
        if len(seen) > _MAX_INCLUDES:
            raise SourceError(f"it includes more than {_MAX_INCLUDES} files. Join them")
        included = read_source(file)
        waiting += [file.parent / name for name in included.texts("include")]
        for name, value in included.values.items():
            earlier = source.values.get(name)
            source.values[name] = earlier + value if isinstance(value, list) and isinstance(earlier, list) else value


def _models(source: Settings, folder: Path, draft: Draft) -> None:
    credentials = {
        each.text("credential_name"): each.section("credential_values") for each in source.sections("credential_list")
    }
    library = source.section("litellm_settings")
    shared = [
        source.section("router_settings").section("default_litellm_params"),
        Settings({name: library.take(name) for name in ("vertex_project", "vertex_location")}, library.where),
    ]
    for deployment in sorted(source.sections("model_list"), key=_order):
        name, params = deployment.text("model_name"), deployment.section("litellm_params")
        where = f"{deployment.where} ({name})"
        try:
            if not name:
                raise SourceError("it has no `model_name`")
            if (credential := params.text("litellm_credential_name")) and credential not in credentials:
                raise SourceError("its credential is not in `credential_list`")
            params.defaults = [credentials[credential], *shared] if credential else shared
            entry = backend_of(name, params, deployment.section("model_info"), folder, draft)
        except SourceError as error:
            draft.leave_out(where, str(error))
            deployment.skip()
        else:
            draft.add_backend(name, entry, where)
    for group in draft.groups.values():
        if len(group.backends) > 1:
            draft.change(group.name, "its deployments are tried in order, where LiteLLM spread requests over them")


def _order(deployment: Settings) -> tuple[bool, float]:
    order = deployment.section("litellm_params").number("order")
    return order is None, order or 0


def _aliases(settings: Settings, name: str, draft: Draft) -> None:
    for alias, target in settings.mapping(name).items():
        where = f"{settings.place(name)}.{alias}"
        if group := draft.groups.get(as_text(target.get("model") if isinstance(target, dict) else target, where)):
            draft.add_alias(group, alias, where)
        else:
            draft.leave_out(where, "it names a model that is not in the new file")


def _fallbacks(router: Settings, draft: Draft) -> None:
    usual, overflow = _chains(router, "fallbacks", draft), _chains(router, "context_window_fallbacks", draft)
    default = usual.get("*") or _known(router.texts("default_fallbacks"), router.place("default_fallbacks"), draft)
    for name, group in draft.groups.items():
        services = {each.get("serves") for each in group.backends}
        alike = [each for each in default if draft.groups[each].backends[0].get("serves") in services]
        group.fallbacks = [each for each in usual.get(name, alike) if each != name]
        if larger := [each for each in overflow.get(name, ()) if each not in (name, *group.fallbacks)]:
            group.fallbacks += larger
            draft.loosen(name, "its `context_window_fallbacks` now get a prompt after any failure, not only a long one")


def _chains(router: Settings, name: str, draft: Draft) -> dict[str, list[str]]:
    """From a list of `{model: [others]}`. The first entry for a model counts, and a bare name is for all models."""
    chains: dict[str, list[str]] = {}
    for index, item in enumerate(router.items(name)):
        entry = Settings(item if isinstance(item, dict) else {"*": item}, f"{router.place(name)}[{index}]")
        for model in entry.values:
            if model == "*" or _known([model], entry.where, draft):
                chains.setdefault(_group_name(model, draft), _known(entry.texts(model), entry.where, draft))
    return chains


def _known(names: list[str], where: str, draft: Draft) -> list[str]:
    groups = [_group_name(name, draft) for name in names]
    for name in groups:
        if name not in draft.groups:
            draft.leave_out(f"{where} ({name})", "it names a model that is not in the new file")
    return [name for name in groups if name in draft.groups]


def _group_name(name: str, draft: Draft) -> str:
    return next((group.name for group in draft.groups.values() if name in group.aliases), name)


def _budget(library: Settings, draft: Draft) -> None:
    """A period that Stoker lacks becomes a day, with no more to spend than before."""
    if not (usd := library.number("max_budget")):
        return
    where, duration = library.place("max_budget"), library.text("budget_duration").lower()
    if not duration:
        draft.settings["budget"] = {"usd": usd, "per": "month"}
        draft.loosen(where, "it had no `budget_duration`, but Stoker's budget starts again each month")
        return
    if not (found := re.fullmatch(r"([1-9]\d{0,8}) ?(mo|[smhdw])", _PERIOD_WORDS.get(duration, duration))):
        raise SourceError(f"{library.place('budget_duration')} is not a duration. Write it like 30d")
    days = round(int(found[1]) * _DAYS[found[2]], 9)
    per = _PERIODS.get(days, "day")
    draft.settings["budget"] = {"usd": usd if days in _PERIODS else usd * 1e4 // max(days, 1) / 1e4, "per": per}
    draft.change(where, f"the budget is for each calendar {per} in UTC, and what LiteLLM has spent does not count")
