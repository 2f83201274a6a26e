"""The compilers and build tools for llama.cpp: the machine's own, or conda-forge's."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from backends.engines.environment import inherited_environment
from backends.llama import conda
from backends.llama.machine import Accelerator, cuda_version
from backends.models.store import engines_folder

_GPU_COMPILERS: Mapping[Accelerator, str] = {"cuda": "nvcc", "vulkan": "glslc"}
_GPU_PACKAGES: Mapping[Accelerator, tuple[str, ...]] = {
    "cuda": ("cuda-nvcc", "cuda-cudart-dev", "cuda-driver-dev", "libcublas-dev"),
    "vulkan": ("shaderc", "spirv-headers", "libvulkan-headers", "libvulkan-loader"),
}


@dataclass(frozen=True, slots=True)
class Toolchain:
    name: str
    env: Mapping[str, str]
    """The whole environment of a build."""

    @property
    def generator(self) -> str:
        return "Ninja" if shutil.which("ninja", path=self.env.get("PATH")) else "Unix Makefiles"


def toolchains(accelerator: Accelerator) -> Iterator[Toolchain]:
    """The machine's own, if it is complete. Then, since that may be too old, one that is fetched when asked for."""
    env = inherited_environment()
    compilers = [env.get("CC", "cc").partition(" ")[0], env.get("CXX", "c++").partition(" ")[0]]
    programs = [*compilers, "cmake", _GPU_COMPILERS.get(accelerator, "cmake")]
    if all(map(shutil.which, programs)) and (shutil.which("ninja") or shutil.which("make")):
        yield Toolchain("system", env)
        if "CC" in env or "CXX" in env:  # the user has chosen the compiler
            return
    yield _fetched(accelerator, env)


def _fetched(accelerator: Accelerator, env: Mapping[str, str]) -> Toolchain:
    """It stays in the cache, because what it compiles uses its libraries."""
    prefix = engines_folder() / f"toolchain-{accelerator}"
    c_package, cxx_package, c, cxx = (
        ("clang", "clangxx", "clang", "clang++") if sys.platform == "darwin" else ("gcc", "gxx", "gcc", "g++")
    )
    specs = [c_package, cxx_package, "cmake", "ninja", *_GPU_PACKAGES.get(accelerator, ())]
    if accelerator == "cuda" and (driver := cuda_version()):
        specs.append(f"cuda-version <={'.'.join(map(str, driver[:2]))}")
    conda.install(prefix, specs, "cmake")
    programs = prefix / "bin"
    own = {"CC": str(programs / c), "CXX": str(programs / cxx), "CMAKE_PREFIX_PATH": str(prefix)}
    return Toolchain("fetched", {**env, **own, "PATH": f"{programs}{os.pathsep}{env.get('PATH', os.defpath)}"})
