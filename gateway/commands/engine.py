"""`stoker engine install` and `stoker engine show`."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from pathlib import Path

from backends.engines.environment import engine_environment, inherited_environment
from backends.engines.llama_launch import INSTALLER
from backends.launched.installer import run_installer
from backends.llama.builds import Build
from backends.llama.choice import own_build, working_builds
from backends.llama.devices import MIB, list_devices, worth_using
from backends.llama.failures import forget_failures, latest_failures
from backends.llama.release import forget_rejections
from backends.llama.settings import may_compile, releases_url
from backends.models.errors import ModelError
from backends.models.store import announce
from gateway.commands.settings import config_path, load_for_engines
from gateway.errors import UserError


def install() -> None:
    forget_failures()
    forget_rejections()
    has_ended_well = asyncio.run(run_installer(INSTALLER, announce))
    builds = working_builds(inherited_environment())
    if not (has_ended_well and builds) or (builds[0].is_stopgap and latest_failures()):
        raise UserError("No faster llama.cpp was installed.")
    _print_build(None, inherited_environment())
    if own := own_build(None):
        print(f"Stoker's is {builds[0].binary}. To use it, remove {own.binary}, or name it as a backend's `binary`.")


def show(given: Path | None) -> None:
    path = config_path(given)
    backends = load_for_engines(path).backends if path else {}
    _print_build(None, inherited_environment())
    for name, backend in backends.items():
        if backend.engine == "llama.cpp" and backend.is_launched and (backend.binary or backend.env):
            print(f"\nFor the backend {name}:")
            _print_build(backend.binary, engine_environment(backend))


def _print_build(configured: str | None, env: Mapping[str, str]) -> None:
    try:
        build = own_build(configured) or next(iter(working_builds(env)), None)
        gpus = worth_using(list_devices(build.binary, env)) if build else ()
    except ModelError as error:
        raise UserError(str(error)) from error
    if build is None:
        print("No llama.cpp is installed. `stoker engine install` gets one, as does the first `stoker serve`.")
    else:
        devices = ", ".join(f"{gpu.name} ({gpu.description}, {gpu.total_bytes // MIB:,} MiB)" for gpu in gpus)
        print(f"Build    {build}\nProgram  {build.binary}\nGPUs     {devices or 'none'}")
    _print_prospects(build)


def _print_prospects(build: Build | None) -> None:
    if build and not build.is_stopgap:
        return
    for reason in latest_failures().values():
        print(reason)
    if not (releases_url() or may_compile()):
        print("STOKER_LLAMA_RELEASES and STOKER_LLAMA_BUILD are both off, so no faster build is fetched.")
    elif build:
        print("This is a slow stopgap. While `stoker serve` runs, it gets a faster build, and logs its progress.")
        print("`stoker engine install` gets that build now, or waits for it.")
