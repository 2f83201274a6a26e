"""Getting the fastest llama.cpp for this machine. Run as a module, it does so at the lowest priority."""

import os
import sys
from contextlib import suppress

from backends.engines.environment import inherited_environment
from backends.llama import conda
from backends.llama.builds import Build
from backends.llama.choice import working_builds
from backends.llama.devices import list_devices, worth_using
from backends.llama.failures import noting_failure
from backends.llama.machine import Accelerator, likely_accelerators
from backends.llama.release import install_release
from backends.llama.settings import may_compile, releases_url
from backends.llama.source import compile_engine
from backends.models.errors import ModelError
from backends.models.store import announce

_COMPILED_FOR: dict[str, Accelerator] = {"CUDA": "cuda", "Vulkan": "vulkan", "MTL": "metal", "Metal": "metal"}
_WHY_COMPILE = (
    "The llama.cpp in use is a slow stopgap. Stoker compiles a faster one with idle processor time, and moves to it by "
    "itself. STOKER_LLAMA_BUILD=off prevents this"
)


def install_first() -> None:
    """Something to serve with, without compiling: the release, or else conda-forge's build."""
    release = _release()
    if release is None:
        conda.install_engine()
    elif release.accelerator == "cpu":
        _fetch_gpu_stopgap()


def install_fastest() -> None:
    """The release, or else a build from source. Failures are noted, not raised."""
    release = _release()
    if release is None or release.accelerator == "cpu":
        _fetch_gpu_stopgap()
    builds = working_builds(inherited_environment())
    if may_compile() and (not builds or builds[0].is_stopgap):
        if builds:
            announce(_WHY_COMPILE)
        with noting_failure("source"):
            announce(f"Installed llama.cpp, {compile_engine(_accelerator_seen_by(builds))}")
    if not working_builds(inherited_environment()):
        conda.install_engine()


def _release() -> Build | None:
    if url := releases_url():
        with noting_failure("release"):
            return install_release(url)
    return None


def _fetch_gpu_stopgap() -> None:
    """conda-forge's build brings its own libraries, so it may reach a GPU that the release cannot."""
    if likely_accelerators() != ["cpu"]:
        with suppress(ModelError):
            conda.install_engine()


def _accelerator_seen_by(builds: list[Build]) -> Accelerator:
    devices = worth_using(list_devices(builds[0].binary, inherited_environment())) if builds else ()
    return _COMPILED_FOR.get(devices[0].backend, "vulkan") if devices else "cpu"


def _main() -> int:
    with suppress(OSError):  # some sandboxes forbid even this
        os.nice(19)
        if sys.platform == "linux":
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    try:
        install_fastest()
    except ModelError as error:
        announce(str(error))
        return 1
    return 0


if __name__ == "__main__":
    status = _main()
    sys.stderr.flush()
    os._exit(status)  # rattler's threads can crash an interpreter that is shutting down
