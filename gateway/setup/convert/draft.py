"""The new config as it takes shape, with all that did not carry over."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gateway.config.errors import ConfigError, Problem
from gateway.config.reader import read_config
from gateway.setup.convert.variables import Variables, names_in, unused
from gateway.setup.writer import Commented, render

Entry = dict[str, Any]
_ABOUT_ROUTES = "Clients ask for a route or a backend by its name. Keep one route, or unknown names get answers too."


@dataclass
class Group:
    """A model name that clients ask for."""

    name: str
    backends: list[Entry]
    aliases: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    """The names of other groups."""


class Draft:
    def __init__(self) -> None:
        self.settings: Entry = {}
        self.groups: dict[str, Group] = {}
        self.variables = Variables()
        # Each of these has the places in the old file, by what is to be said of them.
        self.loosened: dict[str, list[str]] = {}
        self.left_out: dict[str, list[str]] = {}
        self.changed: dict[str, list[str]] = {}

    def loosen(self, where: str, text: str) -> None:
        self.loosened.setdefault(text, []).append(where)

    def leave_out(self, where: str, text: str) -> None:
        self.left_out.setdefault(text, []).append(where)

    def change(self, where: str, text: str) -> None:
        self.changed.setdefault(text, []).append(where)

    def add_key(self, name: str, secret: str, where: str, **settings: Any) -> None:
        keys, key = self.settings.setdefault("keys", []), self.variables.secret(secret, f"{name} key", where)
        if all(each["key"] != key for each in keys):
            keys.append({"name": unused(name, [each["name"] for each in keys]), "key": key, **settings})

    def add_backend(self, name: str, entry: Entry, where: str) -> Group | None:
        """One that Stoker would refuse is left out whole, so that it never runs with only part of its settings."""
        entry = {setting: value for setting, value in entry.items() if value not in (None, "", [], {})}
        if problems := problems_in({"backends": {"new": entry}}):
            setting = ".".join(map(str, problems[0].where[2:])) or "entry"
            self.leave_out(where, f"Stoker would refuse its {setting}: {problems[0].text}")
            return None
        group = self.groups.setdefault(name, Group(name, []))
        twin = next((each for each in group.backends if _are_replicas(each, entry)), None)
        if twin:
            urls = twin["url"] if isinstance(twin["url"], list) else [twin["url"]]
            twin["url"] = list(dict.fromkeys([*urls, entry["url"]]))
        elif entry not in group.backends:
            group.backends.append(entry)
        return group

    def add_alias(self, group: Group, alias: str, where: str) -> None:
        if alias not in self.groups and all(alias not in each.aliases for each in self.groups.values()):
            group.aliases.append(alias)
        elif alias != group.name:
            self.leave_out(where, "another model has this name")

    def config(self) -> Entry:
        """A lone backend goes by its group's name. One route at least is needed, or any name would get an answer."""
        groups = list(self.groups.values())
        routed = [each for each in groups if _needs_route(each)] or groups[:1]
        taken = {name for each in groups for name in (each.name, *each.aliases)}

        def claim(name: str) -> str:
            taken.add(name := unused(_safe(name), taken))
            return name

        members = {
            group.name: {claim(_label(group, each)) if group in routed else group.name: each for each in group.backends}
            for group in groups
        }
        routes = {}
        for group in routed:
            name = group.name if _safe(group.name) == group.name else claim(group.name)
            routes[name] = _route(name, group, members)
        backends = {name: entry for each in members.values() for name, entry in each.items()}
        return self.settings | {"backends": backends, "routes": Commented(routes, _ABOUT_ROUTES)}


def problems_in(config: Entry, heading: str = "") -> list[Problem]:
    """What `stoker check` would say, once the variables are set."""
    text = render(config, heading)
    urls = str([backend.get("url") for backend in config["backends"].values()])
    environ = {name: os.environ.get(name) or name for name in names_in(text)}
    environ |= dict.fromkeys(names_in(urls), "80") | dict.fromkeys(re.findall(r"'\$\{(\w+)", urls), "http://127.0.0.1")
    with TemporaryDirectory() as folder:
        path = Path(folder, "stoker.yaml")
        path.write_text(text, encoding="utf-8")
        try:
            read_config(path, environ)
        except ConfigError as error:
            return error.problems
    return []


def _route(name: str, group: Group, members: dict[str, dict[str, Entry]]) -> Entry:
    backends = list(dict.fromkeys(backend for each in (group.name, *group.fallbacks) for backend in members[each]))
    route: Entry = {"backends": backends}
    if aliases := [each for each in (group.name, *group.aliases) if each != name]:
        route["aliases"] = aliases
    if len(backends) > 1:  # With checks, a prompt would also move on when an answer is rejected.
        route |= {"strategy": "ordered", "checks": []}
    return route | ({"max_attempts": len(backends)} if len(backends) > 4 else {})


def _needs_route(group: Group) -> bool:
    return bool(len(group.backends) > 1 or group.aliases or group.fallbacks or _safe(group.name) != group.name)


def _label(group: Group, backend: Entry) -> str:
    is_cloud = backend["engine"] == "cloud"
    return str(backend["model"]) if is_cloud else f"{backend['engine'].removesuffix('-compatible')}/{group.name}"


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._:/@+-]+", "-", name)[:120].strip("._:/@+-") or "default"


def _are_replicas(one: Entry, other: Entry) -> bool:
    return "url" in one and "url" in other and one != other and one | {"url": None} == other | {"url": None}
