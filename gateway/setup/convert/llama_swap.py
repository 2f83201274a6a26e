"""llama-swap's config."""

from __future__ import annotations

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from backends.config import Timeouts
from backends.engines.arguments import option
from gateway.setup.convert.draft import Draft, Entry
from gateway.setup.convert.source import Settings, SourceError, as_text
from gateway.setup.convert.swap_commands import KEY_FLAGS, PORT, backend_of, words_of
from gateway.setup.convert.upstreams import api_key, openai_style, price_if_unlisted
from gateway.setup.convert.variables import SECRET_FLAG

_MACRO = re.compile(r"\$\{(env\.)?([\w-]+)\}")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
"""Removed before macros are expanded, since it may name one that is gone."""
_UNITS = {"h": 3600, "m": 60, "s": 1}
_MAX_TEXT = 32 * 1024
_MAX_MACRO_DEPTH = 16

# What to say of a setting that was not read, by its name.
RESTRICTIONS = {
    "strip_?[pP]arams": "clients may now set these fields. To fix one's value, put it in `extra_body`",
    ".*([aA]uth|[aA]llow|[lL]imit|[kK]ey|security|tls).*": "Stoker does not apply this",
}
ADVICE = {
    "groups|matrix|routing|capacities": "Stoker loads together the models that fit, and unloads when memory is short",
    "cmdStop": "Stoker stops a server by signalling its command. Give `docker run` both `--init` and `--rm`",
    "checkEndpoint": "a server is ready when /v1/models or /health answers",
    "ttl|env|healthCheckTimeout": "this applies only to a server that Stoker launches",
    "hooks": "a model is loaded by its first request",
    "profiles|selectors": "write these as `routes`",
}


def convert(source: Settings, path: Path, draft: Draft) -> None:
    macros, models, peers = source.mapping("macros"), source.section("models"), source.section("peers")
    for index, key in enumerate(source.texts("apiKeys")):
        draft.add_key("client", _expand(key, macros), f"apiKeys[{index}]")
    aliases = []
    for name in models.values:
        model = models.section(name)
        model.defaults.append(Settings({"ttl": source.take("globalTTL"), "load": source.take("healthCheckTimeout")}))
        try:
            own = macros | model.mapping("macros") | {"MODEL_ID": name, "PORT": PORT}
            entry = _model(name, model, own, path.absolute().parent, draft, has_keys=source.has("apiKeys"))
            names = [each.get("id") if isinstance(each, dict) else each for each in model.items("aliases")]
            names = [_expand(as_text(each, model.place("aliases")), own) for each in names]
        except SourceError as error:
            draft.leave_out(model.where, str(error))
            model.skip()
        else:
            if group := draft.add_backend(name, entry, model.where):
                aliases += [(group, alias, model.place("aliases")) for alias in names if alias]
    for group, alias, where in aliases:
        draft.add_alias(group, alias, where)
    for name in peers.values:
        _peer(name, peers.section(name), macros, draft)


def _model(name: str, model: Settings, macros: Entry, folder: Path, draft: Draft, *, has_keys: bool) -> Entry:
    hide, where = draft.variables.hide, model.place("cmd")
    command = _COMMENT.sub("", model.text("cmd"))
    words = [
        draft.variables.secret(word, flag, where) if re.fullmatch(SECRET_FLAG, flag) else hide(word, "", where)
        for flag, word in pairwise(["", *words_of(_expand(command, macros))])
    ]
    pairs = (_expand(each, macros).partition("=") for each in model.texts("env"))
    env = hide({variable: value for variable, _, value in pairs}, "", model.place("env"))
    key = option(" ".join(words).split(), *KEY_FLAGS) or env.get("LLAMA_API_KEY") or env.get("VLLM_API_KEY")
    key = key and key.strip("'\"")  # It may stand in a script for `sh -c`.
    if key and not has_keys:  # llama-swap passed the client's key on, and the server checked it.
        draft.add_key("client", key, where)
        draft.loosen(where, "its server's key is now one of Stoker's `keys`, which open all models. Give them `routes`")
    if option(words, "--api-key-file") and not has_keys:
        raise SourceError("its server reads clients' keys from a file. Move them to `apiKeys`, and convert again")

    proxy = hide(_expand(model.text("proxy"), macros), "", model.place("proxy")) or f"http://localhost:{PORT}"
    served_name = _expand(model.text("useModelName"), macros)
    entry = backend_of(words, proxy, served_name or name, folder, model.where, draft)
    if entry["engine"] != "llama.cpp":
        entry |= {"model": entry.get("model", served_name), "api_key": key}
    if "url" not in entry:
        entry |= {"env": entry.get("env", {}) | env} | _lifetime(model)
    return entry | {
        "max_concurrent": round(model.number("concurrencyLimit") or 0) or None,
        "extra_body": _extra_body(name, model.section("filters"), macros, draft),
    }


def _lifetime(model: Settings) -> Entry:
    ttl = model.number("ttl") or 0
    if ttl < 0:
        ttl = model.defaults[0].number("ttl") or 0
    load = model.number("healthCheckTimeout") or model.number("load") or 0
    return {
        "idle_unload": _duration(ttl) if ttl > 0 else None,
        "timeouts": {"load": _duration(load)} if load > Timeouts().load else None,
    }


def _peer(name: str, peer: Settings, macros: Entry, draft: Draft) -> None:
    url = draft.variables.hide(_expand(peer.text("proxy"), macros), "", peer.place("proxy"))
    key = _expand(peer.text("apiKey"), macros)
    for model in peer.texts("models"):
        if model in draft.groups:
            draft.leave_out(f"{peer.where} ({model})", "another model has this name")
            continue
        entry = openai_style(model, url, model, draft)
        entry |= {
            "api_key": api_key(entry, key, name, peer.place("apiKey"), draft),
            "price": price_if_unlisted(entry, model, draft),
            "extra_body": _extra_body(model, peer.section("filters"), macros, draft),
        }
        draft.add_backend(model, entry, f"{peer.where} ({model})")


def _extra_body(name: str, filters: Settings, macros: Entry, draft: Draft) -> Entry:
    fields = _expand(filters.mapping("setParams"), macros)
    for model, own in _expand(filters.mapping("setParamsByID"), macros).items():
        where = f"{filters.place('setParamsByID')}.{model}"
        if model == name:
            fields |= Settings(own, where).values
        else:
            draft.loosen(where, "a backend has one `extra_body`. For these fields, copy the backend under this name")
    fields.pop("model", None)  # llama-swap ignores it too.
    return dict(draft.variables.hide(fields, "", filters.place("setParams")))


def _expand(value: Any, macros: Entry) -> Any:
    """A macro that stands alone in a request's field keeps its type. `${env.NAME}` stays a variable."""
    if isinstance(value, dict):
        return {_expand(key, macros): _typed(each, macros) for key, each in value.items()}
    if isinstance(value, list):
        return [_typed(each, macros) for each in value]
    if not isinstance(value, str):
        return value
    for _ in range(_MAX_MACRO_DEPTH):
        used = [found[2] for found in _MACRO.finditer(value) if not found[1]]
        if not used:
            return _MACRO.sub(r"${\2}", value)
        if unknown := [name for name in used if name not in macros]:
            raise SourceError(f"the macro `{unknown[0]}` is not defined")
        texts = {name: _macro_text(macros[name], name) for name in set(used)}
        if len(value) + sum(len(texts[name]) for name in used) > _MAX_TEXT:
            break
        for name, text in texts.items():
            value = value.replace(f"${{{name}}}", text)
    raise SourceError("its macros refer to themselves, or expand to too much text")


def _macro_text(value: object, name: str) -> str:
    return _COMMENT.sub("", value) if isinstance(value, str) else as_text(value, f"macros.{name}")


def _typed(value: Any, macros: Entry) -> Any:
    found = _MACRO.fullmatch(value) if isinstance(value, str) else None
    if found and not found[1] and isinstance(macros.get(found[2]), int | float):
        return macros[found[2]]
    return _expand(value, macros)


def _duration(seconds: float) -> str:
    return next(
        (f"{seconds / size:.0f}{unit}" for unit, size in _UNITS.items() if seconds % size == 0), f"{seconds:f}s"
    )
