"""Stoker and its upstreams for the soak, on loopback, and the config that keeps changing."""

import os
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import yaml

from benchmarks.soak_upstream import PRICE, VOTER

PAID = {
    "paid": {"engine": "openai-compatible", "local": False},
    "claude": {"engine": "cloud", "model": "anthropic/claude-sonnet-5-5"},
    "gpt": {"engine": "cloud", "model": "openai/gpt-5.6"},
    "gemini": {"engine": "cloud", "model": "gemini/gemini-3.8-flash"},  # through litellm
}
LIMITS = {
    "hasty": {"requests_per_minute": 20},
    "wordy": {"tokens_per_minute": 10_000},
    "narrow": {"concurrent": 4},
}
BUDGETED = ("thrifty", "frugal")
KEYS = ("owner", "member", *LIMITS, *BUDGETED)

_ROOT = Path(__file__).parents[1]
_UPSTREAM = [sys.executable, "-m", "benchmarks.soak_upstream"]


def authorization(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer dummy-key-of-{key}"}


class Site:
    def __init__(self, folder: Path, seed: str, stack: ExitStack) -> None:
        self.folder, self._seed, self._stack = folder, seed, stack
        names = ("a", "b", *PAID)
        with ExitStack() as taken:
            listeners = [taken.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(len(names) + 1)]
            self.port, *ports = [each.getsockname()[1] for each in listeners]
        self.url = f"http://127.0.0.1:{self.port}"
        self.urls = {name: f"http://127.0.0.1:{port}" for name, port in zip(names, ports, strict=True)}
        for name, port in zip(names, ports, strict=True):
            self._start(*_UPSTREAM, "--port", str(port), "--seed", seed + name, *["--paid"] * (name in PAID))
        launcher = shlex.join(["exec", "env", f"PYTHONPATH={_ROOT}", *_UPSTREAM])
        (folder / "python").write_text(f'#!/bin/sh\n{launcher} "$@"\n')
        (folder / "python").chmod(0o755)
        self.edit(0, budget_usd=0.001)
        self.stoker = self._start(sys.executable, "-m", "gateway", "serve", "--config", str(folder / "stoker.yaml"))

    def edit(self, number: int, budget_usd: float) -> None:
        """Each edit changes a limit and the set of backends. Every fifth is a mistake."""
        timeouts = {"first_token": "4s", "idle": "3s"}
        local = {"engine": "openai-compatible", "local": True, "url": self.urls["a"], "timeouts": timeouts}
        launched = {"engine": "sglang", "model": "soak", "python": "./python", "args": ["--seed", self._seed]}
        account = {"api_key": "dummy", "price": PRICE, "timeouts": timeouts}
        backends = {
            "pair": local | {"url": [self.urls["a"], self.urls["b"]], "max_concurrent": 30 + number % 2 * 30},
            "launched": launched | {"timeouts": timeouts},
            **{name: settings | account | {"url": self.urls[name]} for name, settings in PAID.items()},
            **{name: local | {"url": self.urls[name], "model": f"{VOTER}-{name}"} for name in "ab"},
            "vectors": local | {"serves": "embedding"},
            "steady": local | {"timeouts": {}},
            f"spare-{number % 2}": local | ({"contxt": 1} if number % 5 == 4 else {}),
        }
        ordered = {"strategy": "ordered"}
        vote = {"strategy": "agree", "voters": ["a", "b"], "reference": "claude", "defer_tools": True}
        routes = {
            "auto": ordered | {"backends": ["pair", "paid"]},
            "engine": ordered | {"backends": ["launched", f"spare-{number % 2}", "pair"]},
            "cheapest": {"backends": ["pair", "launched", "paid"]},
            "anthropic": ordered | {"backends": ["claude", "gpt"], "defer_tools": True},
            "openai": ordered | {"backends": ["gpt", "claude"], "defer_tools": True},
            "litellm": ordered | {"backends": ["gemini", "paid"], "defer_tools": True},
            "deferring": ordered | {"backends": ["pair", "claude"], "defer_tools": True},
            "vote": vote | {"backends": ["a", "b", "claude"]},
        }
        own = {name: {"limits": limits} for name, limits in LIMITS.items()} | {"owner": {"admin": True}}
        own |= {name: {"budget": {"usd": budget_usd, "per": "month"}} for name in BUDGETED}
        keys = [{"name": name, "key": f"dummy-key-of-{name}"} | own.get(name, {}) for name in KEYS]
        config = {"server": {"port": self.port}, "state_dir": "state", "budget": "none", "keys": keys}
        (self.folder / "draft").write_text(yaml.safe_dump(config | {"backends": backends, "routes": routes}))
        (self.folder / "draft").rename(self.folder / "stoker.yaml")

    def kill_engine(self) -> bool:
        for child in psutil.Process(self.stoker.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if child.cmdline()[: len(_UPSTREAM)] == _UPSTREAM:
                    child.kill()
                    return True
        return False

    def _start(self, *command: str) -> subprocess.Popen[bytes]:
        """The access log is written, and thrown away."""
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        with (self.folder / "log.txt").open("a") as log:
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log, env=env, cwd=_ROOT)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process
