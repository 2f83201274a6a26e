"""Which `llama-server` to run: the user's own, or the best that Stoker has installed."""

import importlib.util
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from backends.engines.environment import inherited_environment
from backends.llama.binary import SERVER
from backends.llama.builds import Build, Origin, installed_builds
from backends.llama.devices import list_devices
from backends.models.errors import ModelError


def find_builds(configured: str | None, env: Mapping[str, str]) -> list[Build]:
    """The build to run, followed by those to fall back on. If there is none, one is fetched. Blocks."""
    if own := own_build(configured):
        return [own]
    if builds := working_builds(env):
        return builds
    from backends.llama.install import install_first

    install_first()
    return working_builds(env) or installed_builds()  # starting one that does not work will show why


def find_llama_server(configured: str | None = None) -> Path:
    return find_builds(configured, inherited_environment())[0].binary


def own_build(configured: str | None) -> Build | None:
    """The configured binary, else PATH's, else llama-cpp-python's."""
    if configured is None:
        return _executable(SERVER, "PATH") or _from_llama_cpp_python()
    if build := _executable(os.path.expanduser(configured), "config"):  # noqa: PTH111 - Path drops a leading "./"
        return build
    raise ModelError(
        f"The configured {SERVER}, {configured!r}, is not an executable file or a command on PATH. "
        "Correct it, or remove the setting and Stoker will find or fetch one."
    )


def working_builds(env: Mapping[str, str]) -> list[Build]:
    """Stoker's builds that start, the best first. One that sees a GPU beats a newer one that sees none."""
    builds = installed_builds()
    working: list[Build] = []
    for index, build in enumerate(builds):
        try:
            if list_devices(build.binary, env):
                return [build, *working, *builds[index + 1 :]]
        except ModelError:
            continue
        working.append(build)
    return working


def _executable(command: str | Path, origin: Origin) -> Build | None:
    found = shutil.which(command)
    return Build(Path(found).absolute(), origin) if found else None


def _from_llama_cpp_python() -> Build | None:
    spec = importlib.util.find_spec("llama_cpp")
    return _executable(Path(spec.origin).parent / "lib" / SERVER, "llama-cpp-python") if spec and spec.origin else None
