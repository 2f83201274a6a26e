"""`stoker tune`."""

from __future__ import annotations

import asyncio
import shlex
import time
from contextlib import suppress
from pathlib import Path

from backends.config import BackendConfig
from backends.engines.arguments import service_of
from backends.engines.engine import LaunchError
from backends.engines.environment import engine_environment
from backends.engines.gguf_model import fetch_model
from backends.engines.llama_launch import Launcher
from backends.interface import BackendError
from backends.llama.choice import find_builds
from backends.models.errors import ModelError
from backends.relay import Relay
from backends.threads import in_thread
from backends.tuning.search import Comparison, search
from backends.tuning.settings import is_left_to_us
from backends.tuning.stopwatch import Stopwatch
from backends.tuning.variants import variants
from gateway.commands.remote import ask
from gateway.commands.settings import config_source, load_for_engines
from gateway.config.model import Config
from gateway.errors import UserError


def run(name: str | None, given: Path | None, model: str | None, minutes: float) -> None:
    config = load_for_engines(config_source(given, model), model)
    tunable = [each for each, backend in config.backends.items() if _is_tunable(backend)]
    if not tunable:
        raise UserError("There is nothing to tune: the config has no chat model on a llama.cpp that Stoker launches.")
    if name and name not in tunable:
        choices = ", ".join(tunable)
        raise UserError(f"{name!r} is not a chat model on a llama.cpp that Stoker launches. These are: {choices}.")
    asyncio.run(_tune_all([name] if name else tunable, config, minutes))


def _is_tunable(backend: BackendConfig) -> bool:
    return backend.engine == "llama.cpp" and backend.is_launched and service_of(backend) in (None, "chat")


async def _tune_all(names: list[str], config: Config, minutes: float) -> None:
    with suppress(UserError):
        ask(config, "/ready")
        _say("Stoker is running. Its engines hold memory and its traffic adds noise, so it is better stopped.")
    relay = Relay()
    try:
        for name in names:
            await _tune(name, config, relay, minutes)
    finally:
        await relay.close()


async def _tune(name: str, config: Config, relay: Relay, minutes: float) -> None:
    launcher = await _launcher(config.backends[name])
    if launcher.model.serves != "chat":
        _say(f"{name} is not a chat model, so it is left as it is.")
        return
    _say(f"Tuning {name} for at most {minutes:g} min, on llama.cpp, {launcher.build}.")
    if launcher.build.is_stopgap:
        _say("Settings hold for one build only, and `stoker engine install` gets a faster one. Best run that first.")
    stopwatch = Stopwatch(name, launcher, config.memory, relay, config.state_dir)
    tuned = launcher.tuned.load()
    times, started = None, time.monotonic()
    try:
        async with asyncio.timeout(minutes * 60):
            times, memory = await stopwatch.calibrate({**launcher.defaults, **tuned})
            _say(f"As it is: chat {times.chat:.2f} s, agent {times.agent:.2f} s.")
            to_try = variants(launcher, memory)
            async for comparison in search({**launcher.defaults, **tuned}, times, to_try, stopwatch.measure):
                elapsed = int(time.monotonic() - started)
                _say(f"{elapsed // 60:3}:{elapsed % 60:02}  {_describe(comparison)}")
                if comparison.is_kept:  # saved at once, so that nothing is lost to an interruption
                    tuned = {**tuned, comparison.variant.setting: comparison.variant.arguments}
                    launcher.tuned.save(tuned)
    except TimeoutError:
        if times is None:
            raise UserError(f"{name} could not be timed even once in that time. Allow more --minutes.") from None
        _say("Time is up. With more --minutes, the rest would be tried too.")
    except (LaunchError, BackendError, OSError) as error:
        raise UserError(f"{name} {error}") from error
    changes = [
        shlex.join(arguments) or f"no {setting}"
        for setting, arguments in tuned.items()
        if arguments != launcher.defaults.get(setting, ()) and is_left_to_us(setting, launcher.config)
    ]
    _say(f"`stoker serve` runs {name} with: {', '.join(changes)}" if changes else "Nothing beat the defaults.")


async def _launcher(backend: BackendConfig) -> Launcher:
    def make() -> Launcher:
        return Launcher.of(backend, fetch_model(backend), find_builds(backend.binary, engine_environment(backend))[0])

    try:
        return await in_thread(make)
    except ModelError as error:
        raise UserError(str(error)) from error


def _describe(comparison: Comparison) -> str:
    what = f"{comparison.variant.setting}: {comparison.variant.label}"
    if comparison.times is None:
        return f"{what:44} does not run"
    chat, agent = (old / new - 1 for old, new in zip(comparison.incumbent_times, comparison.times, strict=True))
    return f"{what:44} speed of chat {chat:+4.0%}, agent {agent:+4.0%}{'  kept' if comparison.is_kept else ''}"


def _say(line: str) -> None:
    print(line, flush=True)
